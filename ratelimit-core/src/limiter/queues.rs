//! Who is waiting on which counter, and in what order.
//!
//! A waiter's ticket is its place in every queue, so no two waiters can be waiting for each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::RandomState;
use hashbrown::HashMap;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::algorithm::{Balance, Charge};
use crate::store::{self, Key};
use crate::time::{Micros, SECOND};

/// A waiter that is still here this long after its deadline is not being polled, and holds up nobody.
const ABANDONED_AFTER: Micros = SECOND;

/// Older calls have lower tickets.
pub(super) type Ticket = u64;

/// What a waiter asks of one counter, and what the store last said of that.
pub(super) struct Standing {
    pub(super) limit: usize,
    key: Key,
    pub(super) charge: Charge,
    pub(super) balance: Balance,
}

impl Standing {
    /// An item that has no balance fits.
    pub(super) fn all(items: &[store::Item], balances: &[Balance]) -> SmallVec<[Self; 3]> {
        let standing = |(at, &store::Item { limit, key, charge }): (usize, _)| Self {
            limit,
            key,
            charge,
            balance: balances.get(at).copied().unwrap_or_default(),
        };
        items.iter().enumerate().map(standing).collect()
    }
}

#[derive(Default)]
pub(super) struct Queues {
    queues: HashMap<Key, Queue, RandomState>,
    seats: HashMap<Ticket, Seat, RandomState>,
}

#[derive(Default)]
struct Queue {
    /// The cost of each waiter.
    costs: BTreeMap<Ticket, u64>,
    /// What the store last said was free. The waiters that fit in it together may all ask at once, or
    /// the queue could move no faster than one call for each round trip.
    room: u64,
}

/// One waiter, whichever queues it is in.
pub(super) struct Seat {
    keys: SmallVec<[Key; 2]>,
    /// When the limits that denied it should have room for it.
    ready_at: Micros,
    deadline: Micros,
    /// Whether there may be room for it sooner.
    is_woken: bool,
    signal: Arc<Notify>,
}

impl Seat {
    pub(super) fn new(ready_at: Micros, deadline: Micros, signal: Arc<Notify>) -> Self {
        Self { keys: SmallVec::new(), ready_at, deadline, is_woken: false, signal }
    }
}

impl Queues {
    pub(super) fn waiters(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn has_queue(&self, key: &Key) -> bool {
        self.queues.contains_key(key)
    }

    /// Returns whether the waiter has been woken since it sat down, or `None` if it has no seat.
    pub(super) fn is_woken(&self, ticket: Ticket) -> Option<bool> {
        self.seats.get(&ticket).map(|seat| seat.is_woken)
    }

    /// If an older waiter must go first on the item's counter, returns when the oldest should be ready.
    pub(super) fn blocked_until(
        &self,
        ticket: Ticket,
        item: &Standing,
        now: Micros,
    ) -> Option<Micros> {
        let queue = self.queues.get(&item.key)?;
        let ahead = queue.costs.range(..ticket).map(|(ticket, cost)| (&self.seats[ticket], cost));
        let mut ahead = ahead.filter(|(seat, _)| now < seat.deadline + ABANDONED_AFTER).peekable();
        let (ready_at, mut total) = (ahead.peek()?.0.ready_at, weight(item));
        let is_blocked = ahead.any(|(_, cost)| {
            total += cost;
            total > queue.room
        });
        is_blocked.then_some(ready_at)
    }

    /// Puts the waiter in the queues of these items, and takes it out of any others.
    pub(super) fn sit<'a>(
        &mut self,
        ticket: Ticket,
        mut seat: Seat,
        items: impl Iterator<Item = &'a Standing>,
    ) {
        for item in items {
            self.queues.entry(item.key).or_default().costs.insert(ticket, weight(item));
            seat.keys.push(item.key);
        }
        let before = self.seats.remove(&ticket).map(|before| before.keys).unwrap_or_default();
        for key in before.iter().filter(|key| !seat.keys.contains(key)) {
            self.leave_queue(ticket, key);
        }
        if !seat.keys.is_empty() {
            self.seats.insert(ticket, seat);
        }
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        let Some(seat) = self.seats.remove(&ticket) else { return };
        seat.keys.iter().for_each(|key| self.leave_queue(ticket, key));
        seat.signal.notify_one();
    }

    /// Takes the seat of the newest waiter in the longest queue.
    pub(super) fn evict(&mut self) {
        let ends = self
            .queues
            .values()
            .filter_map(|Queue { costs, .. }| Some((costs.len(), *costs.last_key_value()?.0)));
        if let Some((_, newest)) = ends.max() {
            self.leave(newest);
        }
    }

    /// Notes what the store has just said of the item's counter.
    pub(super) fn note_room(&mut self, item: &Standing) {
        if let Some(queue) = self.queues.get_mut(&item.key) {
            queue.room = match (item.balance.fits(), item.charge.kind.has_steps()) {
                (false, _) => 0,
                (true, true) => u64::MAX,
                (true, false) => item.charge.capacity.saturating_sub(item.balance.used),
            };
        }
    }

    /// Wakes the waiters from this ticket on that nobody is blocking on the counter.
    pub(super) fn wake(&mut self, key: &Key, from: Ticket) {
        let Some(queue) = self.queues.get(key) else { return };
        let mut total = 0;
        for (at, (ticket, cost)) in queue.costs.iter().enumerate() {
            total += cost;
            if at > 0 && total > queue.room {
                break;
            }
            if let Some(seat) = self.seats.get_mut(ticket).filter(|_| *ticket >= from)
                && !std::mem::replace(&mut seat.is_woken, true)
            {
                seat.signal.notify_one();
            }
        }
    }

    fn leave_queue(&mut self, ticket: Ticket, key: &Key) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        queue.costs.remove(&ticket);
        if queue.costs.is_empty() {
            self.queues.remove(key);
        }
        self.wake(key, ticket);
    }
}

/// A call that costs nothing still waits its turn.
fn weight(item: &Standing) -> u64 {
    item.charge.cost.max(1)
}
