//! What this process holds of one counter, and how much more it should ask for.

use std::sync::Arc;

use tokio::sync::watch;

use crate::algorithm::{Balance, Charge, Detail, Receipt};
use crate::clock::Clock;
use crate::store::request::{Decision, OwnedRequest};
use crate::time::{Micros, SECOND};

/// A slice lasts for this part of the window, so that dating it at its end costs little.
const PARTS_OF_WINDOW: u64 = 64;
/// `sliding.lua` takes a later date for a clock that has stepped back.
const LONGEST_LIFE: Micros = SECOND;
/// A counter is busy once it has had this many calls within two lives.
const BUSY_CALLS: u64 = 16;
/// A slice is at most the room divided by this, so that many processes cannot hold it all.
const SHARES_OF_ROOM: u64 = 16;
/// Nothing is prefetched from the last of this many parts of a limit.
const PARTS_OF_LIMIT: u64 = 10;
/// A slice for fewer calls saves nothing, since it takes a round trip to get and one to give back.
const FEWEST_CALLS: u64 = 4;

/// A time by both clocks. One stops in a suspend and the other can step, so a slice must satisfy both.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) steady: Micros,
    pub(super) wall: Micros,
}

impl Now {
    pub(super) fn of(clock: &Clock) -> Self {
        Self { steady: clock.now(), wall: clock.wall() }
    }

    fn is_within(self, span: Micros, start: Self) -> bool {
        self.steady < start.steady + span && self.wall < start.wall + span
    }
}

/// Returns how long a slice of this charge's counter may be spent for.
pub(super) fn life(charge: &Charge) -> Micros {
    LONGEST_LIFE.min(charge.window / PARTS_OF_WINDOW)
}

pub(super) struct Slice {
    /// The check that charged it, which has one item.
    pub(super) request: Arc<OwnedRequest>,
    pub(super) receipt: Option<Receipt>,
    balance: Balance,
    pub(super) left: u64,
    asked_at: Now,
    life: Micros,
}

impl Slice {
    pub(super) fn new(request: Arc<OwnedRequest>, decision: &Decision, asked_at: Now) -> Self {
        let (charge, balance) = (request.borrow().items[0].charge, decision.balances[0]);
        // What is not dated at its end comes back when its period ends.
        let life = if let Detail::Slice(life) = charge.detail {
            life
        } else {
            life(&charge).min(balance.refill)
        };
        Self { request, receipt: decision.receipts[0], balance, left: charge.cost, asked_at, life }
    }

    pub(super) fn ends_at(&self) -> Micros {
        self.asked_at.steady + self.life
    }

    fn covers(&self, cost: u64, now: Now) -> bool {
        self.left >= cost && now.is_within(self.life, self.asked_at)
    }
}

/// A request for a slice. Whoever waits for the slice is told when this is dropped.
pub(super) struct Ask {
    pub(super) size: u64,
    /// This is from before it is sent.
    pub(super) at: Now,
    open: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct Stock {
    /// The oldest comes first, and is spent first.
    slices: Vec<Slice>,
    /// The demand during the life that began at `since`, and during the one before.
    demand: [Demand; 2],
    since: Micros,
    /// The store's latest answer, and when it came.
    balance: Balance,
    balance_at: Micros,
    /// The size of the one slice that is on its way, and its ask.
    awaited: Option<(u64, watch::Receiver<()>)>,
    /// When it may next ask for a slice.
    ask_after: Micros,
    /// When it may next spend one.
    spend_after: Micros,
}

#[derive(Clone, Copy, Default)]
struct Demand {
    calls: u64,
    /// The cost of the calls whose counters were all busy, since only those can be served from slices.
    cost: u64,
}

impl Stock {
    pub(super) fn covers(&self, charge: &Charge, now: Now) -> bool {
        now.steady >= self.spend_after
            && self.slices.iter().any(|slice| slice.covers(charge.cost, now))
    }

    /// Takes a charge out of the oldest slice that covers it, and returns that slice's receipt.
    pub(super) fn spend(&mut self, charge: &Charge, now: Now) -> Option<Receipt> {
        let slice = self.slices.iter_mut().find(|slice| slice.covers(charge.cost, now))?;
        slice.left -= charge.cost;
        slice.receipt
    }

    /// Returns the counter as this process last saw it, without what its own slices have left.
    pub(super) fn balance(&self, now: Now) -> Balance {
        let age = now.steady.saturating_sub(self.balance_at);
        Balance {
            at: self.balance.at + age,
            used: self.balance.used.saturating_sub(unspent(&self.slices)),
            wait: 0,
            refill: self.balance.refill.saturating_sub(age),
        }
    }

    pub(super) fn held(&self) -> u64 {
        unspent(&self.slices) + self.awaited_size()
    }

    fn awaited_size(&self) -> u64 {
        self.awaited.as_ref().map_or(0, |(size, _)| *size)
    }

    /// If that overfills the counter, no slice from before it is spent, even one that is still on its way.
    pub(super) fn note_overspend(&mut self, charge: &Charge, now: Now) {
        self.balance.used = self.balance.used.saturating_add(charge.cost);
        if self.balance.used.saturating_add(self.awaited_size()) > charge.capacity {
            self.spend_after = now.steady + life(charge);
        }
    }

    pub(super) fn note_balance(&mut self, balance: Balance, now: Now) {
        (self.balance, self.balance_at) = (balance, now.steady);
    }

    /// Counts a call, and returns whether the counter is busy.
    pub(super) fn note_call(&mut self, charge: &Charge, now: Now) -> bool {
        let (age, life) = (now.steady.saturating_sub(self.since), life(charge));
        if age >= life {
            let last = if age < 2 * life { self.demand[0] } else { Demand::default() };
            (self.demand, self.since) = ([Demand::default(), last], now.steady);
        }
        self.demand[0].calls += 1;
        self.demand[0].calls + self.demand[1].calls >= BUSY_CALLS
    }

    /// Counts the cost of a call that slices could serve. Returns how much to hold, unless the counter is too full.
    pub(super) fn note_cost(&mut self, charge: &Charge) -> Option<u64> {
        let room = charge.capacity.saturating_sub(self.balance.used);
        let (least, most) = (FEWEST_CALLS * charge.cost.max(1), room / SHARES_OF_ROOM);
        if least > most || room < charge.capacity / PARTS_OF_LIMIT {
            return None;
        }
        self.demand[0].cost = self.demand[0].cost.saturating_add(charge.cost);
        let size = self.demand[0].cost.max(self.demand[1].cost).min(most);
        (size >= least).then_some(size)
    }

    /// Starts to ask for a slice of this size, if those in hand are half spent or half over.
    pub(super) fn ask(&mut self, size: u64, charge: &Charge, now: Now) -> Option<Ask> {
        let is_fresh = |slice: &&Slice| {
            slice.covers(0, now) && now.is_within(life(charge) / 2, slice.asked_at)
        };
        let lasting = unspent(self.slices.iter().filter(is_fresh));
        if lasting > size / 2 || self.awaited.is_some() || now.steady < self.ask_after {
            return None;
        }
        let (open, closed) = watch::channel(());
        self.awaited = Some((size, closed));
        Some(Ask { size, at: now, open })
    }

    /// Returns whether this is the stock that made the ask, which a reset may have replaced since.
    pub(super) fn awaits(&self, ask: &Ask) -> bool {
        self.awaited.as_ref().is_some_and(|(_, own)| own.same_channel(&ask.open.subscribe()))
    }

    /// Returns a future that ends when the slice that is now on its way has come, or will not.
    pub(super) fn arrival(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (_, mut closed) = self.awaited.clone()?;
        Some(async move { drop(closed.changed().await) })
    }

    /// Takes the slice that it awaits. After none, or one that came too late, it asks no more for a while.
    pub(super) fn receive(&mut self, slice: Option<Slice>, now: Now) {
        let is_useful = slice.as_ref().is_some_and(|slice| {
            now.is_within(life(&slice.request.borrow().items[0].charge), slice.asked_at)
        });
        (self.awaited, self.ask_after) =
            (None, if is_useful { 0 } else { now.steady + LONGEST_LIFE });
        if let Some(slice) = slice {
            self.note_balance(slice.balance, now);
            self.slices.push(slice);
        }
    }

    /// Removes the slices that end by `time`.
    pub(super) fn take_ended(&mut self, time: Micros) -> Vec<Slice> {
        let ended: Vec<_> = self.slices.extract_if(.., |slice| slice.ends_at() <= time).collect();
        self.balance.used = self.balance.used.saturating_sub(unspent(&ended));
        ended
    }

    pub(super) fn is_idle(&self) -> bool {
        self.slices.is_empty() && self.awaited.is_none()
    }
}

fn unspent<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> u64 {
    slices.into_iter().map(|slice| slice.left).sum()
}
