//! The calls that sleep in `wait`, and when it is each one's turn to ask the store.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::queues::{Queues, Seat, Standing, Ticket};
use crate::clock::Clock;
use crate::grammar::MAX_LIMITS;
use crate::store::{Item, Key};
use crate::time::{MILLISECOND, Micros};

/// Another process does not say when it frees a slot, so waiters also ask at these intervals.
const FIRST_POLL: Micros = 50 * MILLISECOND;
const SLOWEST_POLL: Micros = 400 * MILLISECOND;

pub(super) struct Waiters {
    most: usize,
    next_ticket: AtomicU64,
    /// While this is false, no call takes the lock.
    has_any: AtomicBool,
    queues: Mutex<Queues>,
}

impl Waiters {
    pub(super) fn new(most: usize) -> Self {
        Self { most, next_ticket: 0.into(), has_any: false.into(), queues: Mutex::default() }
    }

    /// Returns whether any of the items' counters has a queue.
    pub(super) fn any_on(&self, items: &[Item]) -> bool {
        self.has_any.load(SeqCst)
            && self.change(|queues| items.iter().any(|item| queues.has_queue(&item.key)))
    }

    /// Wakes whoever is next on a counter that this process has given something back to.
    pub(super) fn room_freed(&self, key: &Key) {
        if self.has_any.load(SeqCst) {
            self.change(|queues| queues.wake(key, 0));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queues) -> T) -> T {
        let mut queues = self.queues.lock();
        let output = change(&mut queues);
        if queues.waiters() > self.most {
            queues.evict();
        }
        self.has_any.store(queues.waiters() > 0, SeqCst);
        output
    }
}

/// One call that waits. It leaves its queues when it is dropped.
pub(super) struct Waiter<'a> {
    waiters: &'a Waiters,
    clock: &'a Clock,
    ticket: Ticket,
    deadline: Micros,
    signal: Arc<Notify>,
    /// For each limit, whether it has ever denied the call. The call stays in those queues to the end,
    /// or two counters that fill by turns could starve it.
    was_denied: [bool; MAX_LIMITS],
    /// For each limit, whether the call is in its queue.
    is_queued: [bool; MAX_LIMITS],
    poll: Micros,
}

/// What a waiter does next.
enum Step {
    Ask,
    SleepUntil(Micros),
    GiveUp,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(waiters: &'a Waiters, clock: &'a Clock, longest: Micros) -> Self {
        let (ticket, deadline) = (waiters.next_ticket.fetch_add(1, SeqCst), clock.now() + longest);
        let (signal, was_denied, is_queued) = Default::default();
        Self { waiters, clock, ticket, deadline, signal, was_denied, is_queued, poll: 0 }
    }

    /// Sleeps until the call should ask again, given the store's latest answer in `items`.
    ///
    /// It returns false if the call must give up. The items that it waited for then do not fit.
    pub(super) async fn turn(&mut self, items: &mut [Standing]) -> bool {
        let answered_at = self.clock.now();
        let timed = items.iter().filter(|item| !item.charge.kind.has_slots());
        let ready_at = answered_at + timed.map(|item| item.balance.wait).max().unwrap_or(0);
        let is_denied = !items.iter().all(|item| item.balance.fits());
        if is_denied && ready_at.max(answered_at + 1) > self.deadline {
            return false;
        }
        let mut ask_at = ready_at;
        if is_denied && ready_at == answered_at {
            // The first try is at once, for a slot that was freed before the call was in the queue.
            ask_at = self.deadline.min(answered_at + self.poll);
            self.poll = (2 * self.poll).clamp(FIRST_POLL, SLOWEST_POLL);
        }
        for item in items.iter().filter(|item| !item.balance.fits()) {
            self.was_denied[item.limit] = true;
            self.waiters.change(|queues| queues.note_room(item));
        }
        loop {
            let waiters = self.waiters;
            match waiters.change(|queues| self.step(queues, items, ready_at, ask_at)) {
                Step::Ask => return true,
                Step::SleepUntil(time) => self.sleep_until(time).await,
                Step::GiveUp => break,
            }
        }
        self.waiters.change(|queues| self.explain(queues, items, answered_at));
        false
    }

    /// Tells the waiters behind it how much room the call has left them.
    pub(super) fn admitted(&self, items: &[Standing]) {
        if self.waiters.has_any.load(SeqCst) {
            self.waiters.change(|queues| items.iter().for_each(|item| queues.note_room(item)));
        }
    }

    /// Takes its place in the queues that have denied it, and in those where it is behind another.
    fn step(
        &mut self,
        queues: &mut Queues,
        items: &[Standing],
        ready_at: Micros,
        ask_at: Micros,
    ) -> Step {
        let (now, is_woken) = (self.clock.now(), queues.is_woken(self.ticket));
        let is_evicted = is_woken.is_none() && self.is_queued.contains(&true);
        if is_evicted {
            return Step::GiveUp;
        }
        let blocked_until = |item| queues.blocked_until(self.ticket, item, now);
        let step = match items.iter().filter_map(blocked_until).max() {
            None if now >= ask_at || is_woken == Some(true) => Step::Ask,
            None => Step::SleepUntil(ask_at),
            Some(time) if time.max(now + 1) > self.deadline => Step::GiveUp,
            Some(_) => Step::SleepUntil(self.deadline),
        };
        for item in items {
            let keeps_place = matches!(step, Step::Ask) && self.is_queued[item.limit];
            self.is_queued[item.limit] =
                self.was_denied[item.limit] || keeps_place || blocked_until(item).is_some();
        }
        if !matches!(step, Step::GiveUp) {
            let seat = Seat::new(ready_at, self.deadline, Arc::clone(&self.signal));
            let places = items.iter().filter(|item| self.is_queued[item.limit]);
            queues.sit(self.ticket, seat, places);
        }
        step
    }

    /// Brings the balances up to now, with a wait on each counter that the call is queued on.
    fn explain(&self, queues: &Queues, items: &mut [Standing], answered_at: Micros) {
        let now = self.clock.now();
        for item in items.iter_mut().filter(|item| self.is_queued[item.limit]) {
            let blocked_until = queues.blocked_until(self.ticket, item, now).unwrap_or(now);
            let age = if item.charge.kind.has_slots() { 0 } else { now - answered_at };
            let balance = &mut item.balance;
            balance.wait =
                balance.wait.saturating_sub(age).max(blocked_until.saturating_sub(now)).max(1);
            balance.refill = balance.refill.saturating_sub(age);
        }
    }

    async fn sleep_until(&self, time: Micros) {
        let (mut woken, mut sleep) =
            (pin!(self.signal.notified()), pin!(self.clock.sleep_until(time)));
        poll_fn(|cx| match woken.as_mut().poll(cx) {
            Poll::Pending => sleep.as_mut().poll(cx),
            Poll::Ready(()) => Poll::Ready(()),
        })
        .await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.waiters.has_any.load(SeqCst) {
            self.waiters.change(|queues| queues.leave(self.ticket));
        }
    }
}
