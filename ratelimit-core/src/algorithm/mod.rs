//! The arithmetic of the limits. It is handed the time and does no I/O.
//!
//! The Redis script does the same arithmetic in Lua, file for file, and the model tests hold the
//! two to the same answers.

mod bucket;
mod fixed;
#[cfg(feature = "cli")]
mod restore;
mod roster;
mod sliding;

use self::bucket::Bucket;
#[cfg(feature = "redis")]
pub(crate) use self::bucket::CHARGED_MODULUS;
use self::fixed::Fixed;
#[cfg(feature = "cli")]
pub(crate) use self::restore::Saved;
use self::roster::Roster;
use self::sliding::Sliding;
use crate::policy::Kind;
use crate::time::{Micros, SECOND};

/// The most that a counter records as used. Overspend beyond it is dropped, to stay exact in Lua.
const MAX_USED: u64 = 100_000_000_000_000;
/// The longest wait that is reported, about a century.
const MAX_WAIT: Micros = 36_500 * 86_400 * SECOND;
/// When a running body will end is unknown, so this stands in for the wait.
pub(crate) const CONCURRENT_HINT: Micros = SECOND;

/// A running body's lease, or the digest of a value that `distinct` counts.
pub(crate) type Member = [u8; 16];

/// What one call asks of one counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Demand {
    pub(crate) kind: Kind,
    pub(crate) window: Micros,
    /// The limit's number. Stores are never given 0.
    pub(crate) rate: u64,
    /// The most that can be in use: a bucket's burst, and otherwise the number.
    pub(crate) capacity: u64,
    /// At most the capacity in a check, and at most 1 where members are counted.
    pub(crate) cost: u64,
    pub(crate) member: Member,
}

/// A counter as a call left it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub(crate) used: u64,
    /// How long until the call would have fitted, so 0 if it did.
    pub(crate) wait: Micros,
    /// How long until some of what is used comes back.
    pub(crate) refill: Micros,
}

/// Identifies a charge, so that a refund can take back no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) generation: u32,
    pub(crate) at: Micros,
    /// A bucket's running total of charges, this one included.
    pub(crate) charged: u64,
}

/// One budget's use of one limit.
#[derive(Clone, Debug)]
pub(crate) struct Counter {
    window: Micros,
    capacity: u64,
    used: u64,
    /// Changes whenever the counter is charged from empty, as it is after a reset, or is clamped.
    generation: u32,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Sliding(Sliding),
    Fixed(Fixed),
    Bucket(Bucket),
    Concurrent(Roster),
    Distinct(Roster),
}

impl Counter {
    pub(crate) fn new(demand: &Demand) -> Self {
        let state = match demand.kind {
            Kind::Sliding => State::Sliding(Sliding::default()),
            Kind::Fixed => State::Fixed(Fixed::default()),
            Kind::Bucket => State::Bucket(Bucket::new(demand.rate)),
            Kind::Concurrent => State::Concurrent(Roster::default()),
            Kind::Distinct => State::Distinct(Roster::default()),
        };
        Self { window: demand.window, capacity: demand.capacity, used: 0, generation: 0, state }
    }

    /// Lets go of what has expired or refilled by `now`. The other methods assume it was called.
    #[inline(always)]
    pub(crate) fn advance(&mut self, now: Micros) {
        let Self { window, used, .. } = *self;
        self.used = match &mut self.state {
            State::Sliding(log) => used - log.expire(window, now),
            State::Fixed(fixed) => fixed.carried_over(used, window, now),
            State::Bucket(bucket) => bucket.refill(used, window, now),
            State::Concurrent(_) => used,
            State::Distinct(roster) => roster.expire(window, now),
        };
    }

    /// Takes on the demand's numbers. What was used stays used, up to a bucket's lowered burst.
    #[inline(always)]
    pub(crate) fn apply(&mut self, demand: &Demand) {
        if let State::Bucket(bucket) = &mut self.state {
            let used = bucket.apply(self.used, self.capacity, demand);
            if used < self.used {
                // Whose charges the clamp forgave is unknown, so none may be refunded any more.
                self.generation = self.generation.wrapping_add(0x9e37_79b9);
            }
            self.used = used;
        }
        self.capacity = demand.capacity;
    }

    /// Whether this is a sliding window that is in use at `now`, under this capacity, and has room.
    #[inline(always)]
    pub(crate) fn takes_more(&mut self, cost: u64, capacity: u64, now: Micros) -> bool {
        let State::Sliding(log) = &mut self.state else { return false };
        self.used -= log.expire(self.window, now);
        self.used > 0 && self.capacity == capacity && self.used + cost <= capacity
    }

    /// What `charge` comes to for a counter that `takes_more`.
    #[inline(always)]
    pub(crate) fn add_more(&mut self, cost: u64, now: Micros) {
        if let State::Sliding(log) = &mut self.state {
            log.record(cost, self.capacity, self.window, now);
            self.used += cost;
        }
    }

    /// How long until the demand fits.
    #[inline(always)]
    pub(crate) fn wait(&self, demand: &Demand, now: Micros) -> Micros {
        let excess = (self.used + demand.cost).saturating_sub(demand.capacity);
        if excess == 0 {
            return 0;
        }
        match &self.state {
            State::Distinct(roster) if roster.contains(&demand.member) => 0,
            _ => self.time_to_free(excess, now),
        }
    }

    #[inline(always)]
    pub(crate) fn reading(&self, wait: Micros, now: Micros) -> Reading {
        let refill = if self.is_empty() { 0 } else { self.time_to_free(1, now) };
        Reading { used: self.used, wait, refill }
    }

    /// What a check would read, without taking on the demand's numbers.
    pub(crate) fn preview(&self, demand: &Demand, now: Micros) -> Reading {
        let read = |counter: &Self| counter.reading(counter.wait(demand, now), now);
        if !matches!(self.state, State::Bucket(_)) {
            return read(self);
        }
        let mut copy = self.clone();
        copy.apply(demand);
        read(&copy)
    }

    /// Adds the demand's cost, which is not 0, whether or not it fits.
    #[inline(always)]
    pub(crate) fn charge(&mut self, demand: &Demand, now: Micros, generation: u32) -> Stamp {
        if self.is_empty() {
            self.generation = generation;
        }
        let cost = demand.cost.min(MAX_USED.saturating_sub(self.used)).max(1);
        let (added, at, charged) = match &mut self.state {
            State::Sliding(log) => (cost, log.record(cost, self.capacity, self.window, now), 0),
            State::Fixed(fixed) => (cost, fixed.record(now), 0),
            State::Bucket(bucket) => {
                let (at, charged) = bucket.record(cost);
                (cost, at, charged)
            }
            State::Concurrent(roster) | State::Distinct(roster) => {
                let (is_new, at) = roster.record(demand.member, now);
                (is_new.into(), at, 0)
            }
        };
        self.used += added;
        Stamp { generation: self.generation, at, charged }
    }

    /// Takes back up to the demand's cost, of whatever is left of the stamped charge.
    pub(crate) fn refund(&mut self, demand: &Demand, stamp: &Stamp, now: Micros) {
        let Self { window, used, .. } = *self;
        self.used = match &mut self.state {
            State::Concurrent(roster) => roster.remove(&demand.member, None),
            _ if stamp.generation != self.generation => used,
            State::Sliding(log) => used - log.refund(demand.cost, stamp.at, window, now),
            State::Fixed(fixed) => used - fixed.refund(demand.cost.min(used), stamp.at, window),
            State::Bucket(bucket) => bucket.refund(used, demand, stamp),
            State::Distinct(roster) => roster.remove(&demand.member, Some(stamp.at)),
        };
    }

    /// Raises what is used to what another store read, for about as long as its wait.
    #[cfg(feature = "redis")]
    pub(crate) fn catch_up(&mut self, reading: &Reading, now: Micros) {
        let Some(unseen @ 1..) = reading.used.checked_sub(self.used) else { return };
        match &mut self.state {
            State::Sliding(log) => {
                log.backdate(unseen, (now + reading.wait).saturating_sub(self.window));
            }
            State::Fixed(fixed) => _ = fixed.record(now),
            State::Bucket(_) => {}
            State::Concurrent(_) | State::Distinct(_) => return,
        }
        self.used = reading.used;
    }

    #[cfg(feature = "redis")]
    pub(crate) fn has_numbers_of(&self, demand: &Demand) -> bool {
        self.capacity == demand.capacity
            && !matches!(&self.state, State::Bucket(bucket) if bucket.rate != demand.rate)
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.used == 0
    }

    /// The share that is used, in 2^-32ths, or `None` if the counter must never be evicted.
    pub(crate) fn eviction_rank(&self) -> Option<u128> {
        let is_kept = 2 * self.used >= self.capacity || matches!(self.state, State::Concurrent(_));
        (!is_kept).then(|| (u128::from(self.used) << 32) / u128::from(self.capacity))
    }

    /// How long until `amount` of what is used has come back.
    #[inline(always)]
    fn time_to_free(&self, amount: u64, now: Micros) -> Micros {
        let freed_at = match &self.state {
            State::Sliding(log) => log.time_of(amount) + self.window,
            State::Fixed(fixed) => fixed.end(self.window),
            State::Bucket(bucket) => bucket.refilled_at(amount, self.window),
            State::Concurrent(_) => now + CONCURRENT_HINT,
            State::Distinct(roster) => roster.time_of(amount) + self.window,
        };
        freed_at - now
    }
}
