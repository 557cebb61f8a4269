//! The calls that sleep in `wait`: what each one waits for, and when it asks the store again.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::Poll;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::queues::{Arrival, Queues, Reason, Signal};
use crate::algorithm::Balance;
use crate::clock::Clock;
use crate::grammar::MAX_LIMITS;
use crate::store::{Decision, Item, Key};
use crate::time::{MILLISECOND, Micros, SECOND};

/// Nothing tells a waiter of what other processes do, or that an override has ended, so it asks this often.
const POLL: Micros = SECOND;
/// A waiter that is next for a slot asks more often, at intervals that double between these two.
const FIRST_SLOT_POLL: Micros = 50 * MILLISECOND;
const SLOWEST_SLOT_POLL: Micros = 400 * MILLISECOND;

pub(super) struct Waiters {
    most: usize,
    clock: Clock,
    arrivals: AtomicU64,
    /// While this is false, no call takes the lock.
    has_any: AtomicBool,
    queues: Mutex<Queues>,
}

impl Waiters {
    pub(super) fn new(most: usize, clock: Clock) -> Arc<Self> {
        let (arrivals, has_any, queues) = Default::default();
        Arc::new(Self { most, clock, arrivals, has_any, queues })
    }

    /// Returns whether any of the items' counters has a queue.
    pub(super) fn any_on(&self, items: &[Item]) -> bool {
        self.if_any(|queues, _| items.iter().any(|item| queues.has_queue(&item.key)))
    }

    /// Wakes whoever is next on a counter that this process has given something back to.
    pub(super) fn room_freed(&self, key: &Key) {
        self.if_any(|queues, now| queues.move_up(key, 0, now));
    }

    /// Wakes every call that has one of these counters, which have been reset or banned.
    pub(super) fn counters_changed(&self, items: &[Item]) {
        let is_changed = |key: &Key| items.iter().any(|item| item.key == *key);
        self.if_any(|queues, now| queues.wake(is_changed, now));
    }

    #[inline]
    fn if_any<T: Default>(&self, change: impl FnOnce(&mut Queues, Micros) -> T) -> T {
        if self.has_any.load(SeqCst) { self.change(change) } else { T::default() }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queues, Micros) -> T) -> T {
        let mut queues = self.queues.lock();
        let now = self.clock.now();
        let output = change(&mut queues, now);
        if queues.waiters() > self.most {
            queues.evict(now);
        }
        self.has_any.store(queues.waiters() > 0, SeqCst);
        output
    }
}

#[cfg(feature = "overrides")]
impl crate::overrides::Listener for Waiters {
    fn overrides_changed(&self) {
        self.if_any(|queues, now| queues.wake(|_| true, now));
    }
}

/// One call that may wait. It leaves its queues when it is dropped.
pub(super) struct Waiter<'a> {
    waiters: &'a Waiters,
    arrival: Arrival,
    longest: Micros,
    deadline: Micros,
    /// It has none until it first sleeps.
    signal: Option<Arc<Signal>>,
    /// Whether its last peek found room for it beside the older waiters.
    is_cleared: bool,
    slot_poll: Micros,
    answered_at: Micros,
    held_up: [HeldUp; MAX_LIMITS],
}

/// How long one limit has lacked room for a call.
#[derive(Default)]
struct HeldUp {
    /// The time up to the last answer.
    total: Micros,
    /// When it ends, by the last answer.
    until: Micros,
}

/// Why a call has given up. Each list has a balance for each item.
pub(super) struct Denial {
    /// For its caller. Where older waiters are in its way, the balance has their wait.
    pub(super) balances: SmallVec<[Balance; 4]>,
    /// For its bans, which only a limit that is really exhausted may start.
    pub(super) exhausted: SmallVec<[Balance; 4]>,
}

/// What a waiter does with an answer that did not admit it.
enum Step {
    Ask,
    SleepUntil(Micros),
    GiveUp,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(waiters: &'a Waiters, longest: Micros) -> Self {
        let now = waiters.clock.now();
        Self {
            waiters,
            arrival: waiters.arrivals.fetch_add(1, SeqCst),
            longest,
            deadline: now + longest,
            signal: None,
            is_cleared: false,
            slot_poll: 0,
            answered_at: now,
            held_up: Default::default(),
        }
    }

    /// Starts a try. Returns whether older waiters may need the room, so that the call may only peek.
    pub(super) fn must_peek(&mut self, items: &[Item]) -> bool {
        let is_behind = self.waiters.if_any(|queues, now| {
            self.pass_over(queues, items, now);
            queues.asking(self.arrival, now);
            items.iter().any(|item| queues.behind_until(self.arrival, item).is_some())
        });
        !std::mem::take(&mut self.is_cleared) && is_behind
    }

    /// Leaves the queues, and tells the waiters behind it how much room the call has left them.
    pub(super) fn admitted(&mut self, items: &[Item], decision: &Decision) {
        self.signal = None;
        self.waiters.if_any(|queues, now| {
            note_used(queues, items, decision);
            queues.leave(self.arrival, now);
        });
    }

    /// Sleeps until the call should try again, given a denial or a peek, unless it must give up.
    pub(super) async fn turn(&mut self, items: &[Item], answer: &Decision) -> Result<(), Denial> {
        let waiters = self.waiters;
        let mut balances = answer.balances.clone();
        balances.resize(items.len(), Balance::default());
        let step = waiters.change(|queues, now| {
            note_used(queues, items, answer);
            let step = self.step(queues, items, &mut balances, now);
            for item in items {
                queues.move_up(&item.key, Arrival::MAX, now);
            }
            step
        });
        match step {
            Step::Ask => self.is_cleared = true,
            Step::SleepUntil(time) if !self.is_evicted() => self.sleep_until(time, items).await,
            _ => return Err(Denial { balances, exhausted: self.exhausted(items, answer) }),
        }
        Ok(())
    }

    /// Returns the store's balances, in which a limit fits unless it alone outlasts the call's whole wait.
    fn exhausted(&self, items: &[Item], answer: &Decision) -> SmallVec<[Balance; 4]> {
        let judge = |(item, balance): (&Item, &Balance)| {
            let outlasts = self.held_up[item.limit].total + balance.wait > self.longest;
            if outlasts { *balance } else { Balance::default() }
        };
        items.iter().zip(&answer.balances).map(judge).collect()
    }

    fn is_evicted(&self) -> bool {
        self.signal.as_ref().is_some_and(|signal| signal.is_evicted.load(SeqCst))
    }

    /// Takes a place on the counters that are the reason for the call's wait, and on no other.
    fn step(
        &mut self,
        queues: &mut Queues,
        items: &[Item],
        balances: &mut [Balance],
        now: Micros,
    ) -> Step {
        let mut reasons: SmallVec<[_; 4]> = (items.iter().zip(balances))
            .filter_map(|(item, balance)| self.reason(queues, item, balance, now))
            .collect();
        self.note_held_up(&reasons, now);
        let Some(last) = reasons.iter().copied().max_by_key(|reason| reason.ready_at) else {
            return Step::Ask;
        };
        if last.ready_at.max(now + 1) > self.deadline || self.is_evicted() {
            queues.leave(self.arrival, now);
            return Step::GiveUp;
        }
        // Full slots come first: a place there idles nothing, since the call moves on once one is free.
        reasons.retain(|reason| reason.item.charge.kind.has_slots());
        let due_at = if reasons.is_empty() {
            reasons.push(last);
            if last.is_behind { self.deadline } else { last.ready_at }
        } else if reasons.iter().all(|reason| reason.is_behind) {
            self.deadline
        } else {
            let poll = self.slot_poll.max(FIRST_SLOT_POLL);
            self.slot_poll = (2 * self.slot_poll).clamp(FIRST_SLOT_POLL, SLOWEST_SLOT_POLL);
            self.deadline.min(now + poll)
        };
        queues.sit(self.arrival, self.signal.get_or_insert_default(), items, &reasons, due_at, now);
        Step::SleepUntil(due_at.min(now + POLL))
    }

    /// Returns why the call cannot have this item now, if it cannot, and adds a queue's wait to the balance.
    fn reason<'i>(
        &self,
        queues: &Queues,
        item: &'i Item,
        balance: &mut Balance,
        now: Micros,
    ) -> Option<Reason<'i>> {
        // Only a value that `distinct` has counted already fits a full counter. It takes no room.
        let needs_room = !item.charge.is_soft
            && (!balance.fits() || balance.used + item.charge.cost <= item.charge.capacity);
        let behind_until = queues.behind_until(self.arrival, item).filter(|_| needs_room);
        if let Some(time) = behind_until {
            balance.wait = balance.wait.max(time.saturating_sub(now)).max(1);
        }
        let ready_at = if item.charge.kind.has_slots() { 0 } else { now + balance.wait };
        let (used, is_behind) = (balance.used, behind_until.is_some());
        (!balance.fits()).then_some(Reason { item, used, ready_at, is_behind })
    }

    fn note_held_up(&mut self, reasons: &[Reason<'_>], now: Micros) {
        let since = std::mem::replace(&mut self.answered_at, now);
        for HeldUp { until, total } in &mut self.held_up {
            *total += std::mem::take(until).min(now).saturating_sub(since);
        }
        for &Reason { item, ready_at, is_behind, .. } in reasons {
            self.held_up[item.limit].until = if is_behind { Micros::MAX } else { ready_at };
        }
    }

    fn pass_over(&self, queues: &mut Queues, items: &[Item], now: Micros) -> Option<Micros> {
        items.iter().filter_map(|item| queues.pass_over(self.arrival, &item.key, now)).min()
    }

    /// Sleeps until `time` or until it is woken, and meanwhile sees that those ahead take their turns.
    async fn sleep_until(&self, time: Micros, items: &[Item]) {
        let Some(signal) = &self.signal else { return };
        while let Some(next) = self.waiters.change(|queues, now| {
            (now < time && queues.is_asleep(self.arrival))
                .then(|| self.pass_over(queues, items, now).map_or(time, |next| next.min(time)))
        }) {
            let mut changed = pin!(signal.changed.notified());
            let mut sleep = pin!(self.waiters.clock.sleep_until(next));
            poll_fn(|cx| match changed.as_mut().poll(cx) {
                Poll::Pending => sleep.as_mut().poll(cx),
                Poll::Ready(()) => Poll::Ready(()),
            })
            .await;
        }
    }
}

/// Tells the queues the balances that are sure to be right. A remembered denial knows only what does not fit.
fn note_used(queues: &mut Queues, items: &[Item], answer: &Decision) {
    for (item, balance) in items.iter().zip(&answer.balances) {
        if answer.is_admitted || !balance.fits() {
            queues.note_used(&item.key, balance.used);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.signal.is_some() {
            self.waiters.if_any(|queues, now| queues.leave(self.arrival, now));
        }
    }
}
