//! A set of members, for `concurrent` (running bodies) and `distinct` (values seen).

use super::Member;
use crate::time::Micros;

#[derive(Clone, Debug)]
struct Place {
    member: Member,
    seen_at: Micros,
    /// Whether more than one call has claimed it, so that no single refund may free it.
    is_shared: bool,
}

/// Places in the order in which they were last seen.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster(Vec<Place>);

impl Roster {
    /// Drops the members not seen within the window, and gives how many are left.
    #[inline(never)]
    pub(super) fn expire(&mut self, window: Micros, now: Micros) -> u64 {
        let expired = self.0.partition_point(|place| place.seen_at + window <= now);
        self.0.drain(..expired);
        self.0.len() as u64
    }

    #[inline(never)]
    pub(super) fn contains(&self, member: &Member) -> bool {
        self.position(member).is_some()
    }

    /// Adds or renews a member. Gives whether it is new, and the time that it is logged at.
    #[inline(never)]
    pub(super) fn record(&mut self, member: Member, now: Micros) -> (bool, Micros) {
        let seen_at = self.0.last().map_or(now, |last| last.seen_at.max(now));
        let is_shared = self.position(&member).map(|index| self.0.remove(index)).is_some();
        self.0.push(Place { member, seen_at, is_shared });
        (!is_shared, seen_at)
    }

    /// When the last of the `count` oldest members was seen.
    #[inline(never)]
    pub(super) fn time_of(&self, count: u64) -> Micros {
        let oldest = self.0.iter().zip(0..count).last();
        oldest.map_or(0, |(place, _)| place.seen_at)
    }

    /// Removes a member, and gives how many are left. With `added_at`, only if the call at that
    /// time is the one claim on its place.
    pub(super) fn remove(&mut self, member: &Member, added_at: Option<Micros>) -> u64 {
        self.0.retain(|place| {
            place.member != *member
                || added_at.is_some_and(|at| place.is_shared || place.seen_at != at)
        });
        self.0.len() as u64
    }

    fn position(&self, member: &Member) -> Option<usize> {
        self.0.iter().position(|place| place.member == *member)
    }
}
