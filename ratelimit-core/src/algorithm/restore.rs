//! Makes a counter from what another store has saved, so that a tool can ask it the same questions.

use super::{Bucket, Counter, Demand, Member, State};
use crate::time::Micros;

/// What an algorithm saves beside the amount used. Lists are oldest first.
#[derive(Debug)]
pub(crate) enum Saved {
    /// The time and count of each entry of a sliding window.
    Log(Vec<(Micros, u64)>),
    /// The time of a fixed window's latest charge.
    Latest(Micros),
    /// The time that a bucket is refilled up to, and its credit towards the next token.
    Refilled(Micros, u64),
    /// When each member of a roster was last seen.
    Places(Vec<(Micros, Member)>),
}

impl Counter {
    /// `None` if `saved` is of another algorithm than the demand's.
    pub(crate) fn restore(demand: &Demand, used: u64, saved: Saved) -> Option<Self> {
        let mut counter = Self { used, ..Self::new(demand) };
        match (&mut counter.state, saved) {
            (State::Sliding(log), Saved::Log(entries)) => {
                // In a window of one microsecond no two entries share a slice, so none is merged.
                for (at, count) in entries {
                    log.record(count, demand.capacity, 1, at);
                }
            }
            (State::Fixed(fixed), Saved::Latest(at)) => _ = fixed.record(at),
            (State::Bucket(bucket), Saved::Refilled(at, credit)) => {
                *bucket = Bucket::restore(demand.rate, at, credit);
            }
            (State::Concurrent(roster) | State::Distinct(roster), Saved::Places(places)) => {
                let recorded = places.into_iter().map(|(at, member)| roster.record(member, at));
                counter.used = recorded.map(|(is_new, _)| u64::from(is_new)).sum();
            }
            _ => return None,
        }
        Some(counter)
    }
}
