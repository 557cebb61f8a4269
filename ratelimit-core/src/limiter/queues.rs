//! Who is waiting on which counter, and in what order.
//!
//! A waiter's number is its place in every queue, so no two waiters can be waiting for each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ahash::RandomState;
use hashbrown::HashMap;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::store::{Item, Key};
use crate::time::{MILLISECOND, Micros, SECOND};

/// A waiter that is this late for its turn is reminded, and loses its place if it is as late again.
const GRACE: Micros = 50 * MILLISECOND;
/// A new call does not wait for a reminder to a waiter that is this late.
const LONG_OVERDUE: Micros = 5 * GRACE;
/// A waiter that is asking the store is not late until after this long.
const TIME_TO_ASK: Micros = SECOND;

/// Older calls have lower numbers.
pub(super) type Arrival = u64;

#[derive(Default)]
pub(super) struct Queues {
    queues: HashMap<Key, Queue, RandomState>,
    seats: BTreeMap<Arrival, Seat>,
}

#[derive(Default)]
struct Queue {
    places: BTreeMap<Arrival, Place>,
    /// What the store last said was used. The waiters that fit beside it together may all ask at once, or
    /// the queue could move no faster than one call for each round trip.
    used: u64,
}

struct Place {
    cost: u64,
    /// Callers may have different numbers for one counter.
    capacity: u64,
    /// Whether it sleeps until older waiters make way, and not until a time of its own.
    is_behind: bool,
}

/// One waiter, whichever queues it is in.
struct Seat {
    /// All the counters of its call.
    keys: SmallVec<[Key; 4]>,
    /// When its counter will have room for it, or 0 if that is not known.
    ready_at: Micros,
    /// When it should ask the store. If it does not, its future is no longer being polled.
    due_at: Micros,
    is_woken: bool,
    is_reminded: bool,
    signal: Arc<Signal>,
}

/// How the queues reach a waiter.
#[derive(Default)]
pub(super) struct Signal {
    pub(super) changed: Notify,
    pub(super) is_evicted: AtomicBool,
}

/// A counter that a call waits for.
#[derive(Clone, Copy)]
pub(super) struct Reason<'a> {
    pub(super) item: &'a Item,
    /// What the store says is used, if it has said.
    pub(super) used: u64,
    /// The call cannot go before this. It is 0 for a slot, which may come free at any time.
    pub(super) ready_at: Micros,
    pub(super) is_behind: bool,
}

impl Seat {
    fn wake(&mut self, now: Micros) {
        if !std::mem::replace(&mut self.is_woken, true) {
            (self.ready_at, self.due_at) = (0, now);
            self.signal.changed.notify_one();
        }
    }
}

impl Queues {
    pub(super) fn waiters(&self) -> usize {
        self.seats.len()
    }

    pub(super) fn has_queue(&self, key: &Key) -> bool {
        self.queues.contains_key(key)
    }

    /// Returns whether the waiter has a seat, and nothing has woken it since it last asked.
    pub(super) fn is_asleep(&self, waiter: Arrival) -> bool {
        self.seats.get(&waiter).is_some_and(|seat| !seat.is_woken)
    }

    /// If the item would take room that older waiters need, returns a time before which it cannot go.
    pub(super) fn behind_until(&self, waiter: Arrival, item: &Item) -> Option<Micros> {
        let queue = self.queues.get(&item.key).filter(|_| item.charge.cost > 0)?;
        let mut older = queue.places.range(..waiter).filter(|(_, it)| it.cost > 0).peekable();
        let (&(first, place), mut total) = (older.peek()?, queue.used + item.charge.cost);
        let is_behind = older.any(|(_, place)| {
            total += place.cost;
            total > item.charge.capacity
        });
        // With a higher number than the first waiter's, the call may fit beside it sooner.
        let is_sure = place.capacity >= item.charge.capacity;
        is_behind.then(|| if is_sure { self.seats[first].ready_at } else { 0 })
    }

    /// Notes that the waiter is about to ask the store.
    pub(super) fn asking(&mut self, waiter: Arrival, now: Micros) {
        if let Some(seat) = self.seats.get_mut(&waiter) {
            (seat.is_woken, seat.is_reminded, seat.due_at) = (false, false, now + TIME_TO_ASK);
        }
    }

    /// Notes what the store has just said of a counter.
    pub(super) fn note_used(&mut self, key: &Key, used: u64) {
        self.queues.get_mut(key).into_iter().for_each(|queue| queue.used = used);
    }

    /// Gives the waiter a place on the counter of each reason, and takes away any others.
    pub(super) fn sit(
        &mut self,
        waiter: Arrival,
        signal: &Arc<Signal>,
        items: &[Item],
        reasons: &[Reason<'_>],
        due_at: Micros,
        now: Micros,
    ) {
        let ready_at = reasons.iter().map(|reason| reason.ready_at).max().unwrap_or(0);
        let (keys, signal) = (items.iter().map(|item| item.key).collect(), Arc::clone(signal));
        let mut seat = Seat { keys, ready_at, due_at, is_woken: false, is_reminded: false, signal };
        let before = self.seats.remove(&waiter);
        // What woke it while it was asking may be newer than its answer.
        if before.as_ref().is_some_and(|before| before.is_woken) {
            seat.wake(now);
        }
        for &Reason { item, used, is_behind, .. } in reasons {
            let queue = self.queues.entry(item.key).or_insert(Queue { used, ..Queue::default() });
            let place = Place { cost: item.charge.cost, capacity: item.charge.capacity, is_behind };
            let is_new = queue.places.insert(waiter, place).is_none();
            // A slot may have been freed before there was a queue to tell.
            if is_new && !is_behind && item.charge.kind.has_slots() {
                seat.wake(now);
            }
        }
        self.seats.insert(waiter, seat);
        let is_left = |key: &&Key| reasons.iter().all(|reason| reason.item.key != **key);
        for key in before.iter().flat_map(|before| &before.keys).filter(is_left) {
            self.leave_queue(waiter, key, now);
        }
    }

    pub(super) fn leave(&mut self, waiter: Arrival, now: Micros) {
        let Some(seat) = self.seats.remove(&waiter) else { return };
        seat.keys.iter().for_each(|key| self.leave_queue(waiter, key, now));
        seat.signal.changed.notify_one();
    }

    fn leave_queue(&mut self, waiter: Arrival, key: &Key, now: Micros) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        if queue.places.remove(&waiter).is_none() {
            return;
        }
        if queue.places.is_empty() {
            self.queues.remove(key);
        }
        self.move_up(key, waiter, now);
    }

    /// Frees a seat: one whose waiter is long overdue, or else that of the newest in the longest queue.
    pub(super) fn evict(&mut self, now: Micros) {
        let overdue = self.seats.iter().find(|(_, seat)| now >= seat.due_at + LONG_OVERDUE);
        if let Some((&waiter, _)) = overdue {
            return self.leave(waiter, now);
        }
        let end = |Queue { places, .. }: &Queue| Some((places.len(), *places.last_key_value()?.0));
        if let Some((_, newest)) = self.queues.values().filter_map(end).max() {
            self.seats[&newest].signal.is_evicted.store(true, SeqCst);
            self.leave(newest, now);
        }
    }

    /// Wakes the waiters that are no longer behind anyone on the counter. Those that were waiting for a time
    /// wake too if they came at `from` or later, since there may be more room for them.
    pub(super) fn move_up(&mut self, key: &Key, from: Arrival, now: Micros) {
        let Some(queue) = self.queues.get_mut(key) else { return };
        let mut older = 0;
        for (waiter, place) in &mut queue.places {
            let Some(seat) = self.seats.get_mut(waiter) else { continue };
            if older > 0 && place.cost > 0 && queue.used + older + place.cost > place.capacity {
                // It looks again at when those ahead of it are due, in case they do not take their turn.
                return seat.signal.changed.notify_one();
            }
            older += place.cost;
            if std::mem::take(&mut place.is_behind) || *waiter >= from {
                seat.wake(now);
            }
        }
    }

    /// Wakes every waiter whose call has one of the counters that `is_changed`.
    pub(super) fn wake(&mut self, is_changed: impl Fn(&Key) -> bool, now: Micros) {
        let seats = self.seats.values_mut().filter(|seat| seat.keys.iter().any(&is_changed));
        seats.for_each(|seat| seat.wake(now));
    }

    /// Takes the places of older waiters on the counter that have missed their turn. One that is polled
    /// again gets its place back. Returns when to look again, if any older waiter is left.
    pub(super) fn pass_over(&mut self, waiter: Arrival, key: &Key, now: Micros) -> Option<Micros> {
        let is_new = !self.seats.contains_key(&waiter);
        loop {
            let older = self.queues.get(key)?.places.range(..waiter).map(|(older, _)| *older);
            let first = older.clone().next()?;
            let Seat { due_at, is_reminded, .. } = self.seats[&first];
            if now < due_at + GRACE {
                return Some(due_at + GRACE);
            }
            if is_reminded || is_new && now >= due_at + LONG_OVERDUE {
                self.leave(first, now);
                continue;
            }
            // The whole process may have stalled. All are reminded at once, so that many cost no more than one.
            for older in older {
                if let Some(seat) = self.seats.get_mut(&older).filter(|seat| !seat.is_reminded) {
                    seat.wake(now);
                    (seat.is_reminded, seat.due_at) = (true, now);
                }
            }
        }
    }
}
