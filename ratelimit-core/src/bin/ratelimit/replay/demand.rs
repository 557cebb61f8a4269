//! Measures what each caller has asked of one limit in its current window, denied or not.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ahash::AHashMap;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use ratelimit_core::Period;
use ratelimit_core::admin::{Algorithm, SLIDING_PARTS};

use super::trial::Trial;
use super::words::timestamp;
use crate::time::{Micros, micros};

/// What a caller has asked for, up to and with one request.
#[derive(Clone, Copy)]
pub(super) struct Asked {
    pub(super) exact: u64,
    /// What a large sliding limit would count, since its charges merge and come back late.
    pub(super) merged: u64,
}

pub(super) enum Demand {
    /// A sliding limit or a bucket is measured in any window.
    Rolling(Rolling),
    Periods(Periods),
    Values(Values),
}

impl Demand {
    pub(super) fn new(trial: &Trial, zone: Option<&TimeZone>) -> Self {
        let window = micros(trial.spec.window());
        let periods = |calendar| Self::Periods(Periods { window, calendar, ..Periods::default() });
        match trial.spec.algorithm() {
            Algorithm::Fixed => periods(None),
            Algorithm::Calendar => {
                periods(Some((trial.period(), zone.cloned().unwrap_or(TimeZone::UTC))))
            }
            Algorithm::Distinct => Self::Values(Values { window, ..Values::default() }),
            _ => Self::Rolling(Rolling { window, ..Rolling::default() }),
        }
    }

    /// Adds a request, which is no earlier than the last.
    pub(super) fn add(&mut self, now: Micros, caller: u32, member: u32, cost: u64) -> Asked {
        let exact = match self {
            Self::Rolling(rolling) => return rolling.add(now, caller, cost),
            Self::Periods(periods) => periods.add(now, caller, cost),
            Self::Values(values) => values.add(now, caller, member),
        };
        Asked { exact, merged: exact }
    }
}

/// Returns a caller's element of a list, which grows to have it.
pub(super) fn entry<T: Default>(list: &mut Vec<T>, caller: u32) -> &mut T {
    if list.len() <= caller as usize {
        list.resize_with(caller as usize + 1, T::default);
    }
    &mut list[caller as usize]
}

#[derive(Default)]
pub(super) struct Rolling {
    window: Micros,
    /// The charges of all callers in the last window, with one for each caller and time.
    charges: VecDeque<Charge>,
    expired: usize,
    sums: Vec<Sum>,
}

struct Charge {
    time: Micros,
    cost: u64,
    caller: u32,
    /// Whether the caller has a later charge in the same part of the window, which this merges with.
    merges: bool,
}

#[derive(Default)]
struct Sum {
    used: u64,
    /// The cost of the expired charges that have merged with one that has not.
    lingering: u64,
    /// How many charges of any caller came up to and with this caller's newest.
    newest: usize,
}

impl Rolling {
    fn add(&mut self, now: Micros, caller: u32, cost: u64) -> Asked {
        while let Some(old) = self.charges.front().filter(|old| old.time + self.window <= now) {
            let sum = &mut self.sums[old.caller as usize];
            sum.used = sum.used.saturating_sub(old.cost);
            sum.lingering = if old.merges { sum.lingering.saturating_add(old.cost) } else { 0 };
            self.charges.pop_front();
            self.expired += 1;
        }
        let sum = entry(&mut self.sums, caller);
        sum.used = sum.used.saturating_add(cost);
        match sum.newest.checked_sub(self.expired + 1).map(|at| &mut self.charges[at]) {
            _ if cost == 0 => {}
            Some(newest) if newest.time == now => newest.cost = newest.cost.saturating_add(cost),
            newest => {
                if let Some(newest) = newest {
                    let part = |time| time * SLIDING_PARTS / self.window;
                    newest.merges = part(newest.time) == part(now);
                }
                self.charges.push_back(Charge { time: now, cost, caller, merges: false });
                sum.newest = self.expired + self.charges.len();
            }
        }
        Asked { exact: sum.used, merged: sum.used.saturating_add(sum.lingering) }
    }
}

#[derive(Default)]
pub(super) struct Periods {
    window: Micros,
    calendar: Option<(Period, TimeZone)>,
    end: Micros,
    /// The end of each caller's latest period, and what it asked for in that period.
    sums: Vec<(Micros, u64)>,
}

impl Periods {
    fn add(&mut self, now: Micros, caller: u32, cost: u64) -> u64 {
        if now >= self.end {
            self.end = match &self.calendar {
                Some((period, zone)) => {
                    next_turn(*period, zone, timestamp(now)).unwrap_or(Micros::MAX)
                }
                None => (now / self.window + 1) * self.window,
            };
        }
        let sum = entry(&mut self.sums, caller);
        *sum = (self.end, if sum.0 == self.end { sum.1.saturating_add(cost) } else { cost });
        sum.1
    }
}

/// Returns when the next period of a calendar starts.
fn next_turn(period: Period, zone: &TimeZone, now: Timestamp) -> Option<Micros> {
    let today = zone.to_datetime(now).date();
    let (first, length) = match period {
        Period::Day => (today, 1.day()),
        Period::Week => (today - today.weekday().to_monday_zero_offset().days(), 1.week()),
        Period::Month => (today.first_of_month(), 1.month()),
        _ => (today.first_of_year(), 1.year()),
    };
    // Where clocks go back over midnight, the next date may have started already.
    let mut turns = first.series(length).filter_map(|date| zone.to_timestamp(date.into()).ok());
    turns.find(|turn| *turn > now)?.as_microsecond().try_into().ok()
}

#[derive(Default)]
pub(super) struct Values {
    window: Micros,
    last_seen: AHashMap<(u32, u32), Micros>,
    /// Has each caller and value once, at a time no later than when it was last seen.
    oldest: BinaryHeap<Reverse<(Micros, (u32, u32))>>,
    counts: Vec<u64>,
}

impl Values {
    fn add(&mut self, now: Micros, caller: u32, member: u32) -> u64 {
        while let Some(&Reverse((time, pair))) = self.oldest.peek()
            && time + self.window <= now
        {
            self.oldest.pop();
            let seen = self.last_seen[&pair];
            if seen > time {
                self.oldest.push(Reverse((seen, pair)));
            } else {
                self.last_seen.remove(&pair);
                self.counts[pair.0 as usize] -= 1;
            }
        }
        let count = entry(&mut self.counts, caller);
        if self.last_seen.insert((caller, member), now).is_none() {
            self.oldest.push(Reverse((now, (caller, member))));
            *count += 1;
        }
        *count
    }
}
