//! The memory store: it locks the tables of a call, and then decides it.

use super::tables::{Locked, MemoryStore};
use crate::Health;
use crate::algorithm::{Balance, Counter};
use crate::policy::OnStoreFailure;
use crate::store::adjustment::{Adjustment, Change};
use crate::store::error::{Cause, StoreError};
use crate::store::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use crate::store::plan::{Item, Plan};
use crate::time::Micros;

const FULL: &str = "the memory store is full of counters in use: raise `max_counters`";

impl Store for MemoryStore {
    /// A limit whose counter finds no room is skipped, unless the failure mode is `deny`.
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        let (items, mut locked) = (&mut plan.items[..], Locked::new(self));
        locked.lock(items);
        let (now, mut all_fit, mut all_exist) = (locked.now, true, true);
        for (at, item) in items.iter_mut().enumerate() {
            item.balance = Balance::default();
            let Some(counter) = locked.counter(at) else {
                all_exist = false;
                continue;
            };
            counter.set_numbers(&item.charge);
            if let wait @ 1.. = counter.wait(&item.charge, now) {
                (item.balance, all_fit) = (counter.balance(wait, now), false);
            }
        }
        if !all_fit {
            if plan.starts_bans {
                locked.start_bans(plan, None, Plan::calls_for);
            }
            return Answer::Now(Ok(()));
        }
        locked.is_strict = plan.failure_mode == OnStoreFailure::Deny;
        if !all_exist && !locked.create_missing(items) {
            if locked.is_strict {
                return Answer::Now(Err(StoreError::new(Cause::MemoryFull, FULL)));
            }
            plan.degraded = Some(StoreError::new(Cause::MemoryFull, FULL));
        }
        locked.charge_all(plan);
        if plan.is_watched {
            for (at, item) in plan.items.iter_mut().enumerate() {
                item.balance = locked.counter(at).map_or(item.balance, |own| own.balance(0, now));
            }
        }
        Answer::Now(Ok(()))
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for (at, item) in plan.items.iter_mut().enumerate() {
            if let Some(counter) = locked.counter(at) {
                item.balance = counter.peek(&item.charge, now);
            }
        }
        Answer::Now(Ok(()))
    }

    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for adjustment in adjustments {
            let (at, mut charge) = (adjustment.at, adjustment.charge(plan));
            match &adjustment.change {
                Change::Refund(receipts) => {
                    if let (Some(counter), Some(own)) = (locked.counter(at), receipts.memory) {
                        counter.refund(&charge, &own, now);
                    }
                }
                Change::LateRefund(late) => {
                    if let (Some(counter), Some(own)) = (locked.counter(at), late.lock().memory) {
                        counter.refund(&charge, &own, now);
                    }
                }
                kind @ (Change::Overspend(_) | Change::LocalOverspend) => {
                    if let Some(counter) = locked.find_or_create(&plan.items, at) {
                        // A counter in use keeps its numbers, which may be newer than this call's.
                        if counter.is_empty() {
                            counter.set_numbers(&charge);
                        }
                        charge.cost = counter.bounded(charge.cost);
                    }
                    let receipt = locked.charge(at, &charge);
                    if let Change::Overspend(Some(late)) = kind {
                        late.lock().memory = receipt;
                    }
                }
                Change::Backfill => {}
            }
        }
        Confirmation::default()
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let has_room = locked.start_bans(plan, length, |_, _| true);
        Answer::Now(has_room.then_some(()).ok_or_else(|| StoreError::new(Cause::MemoryFull, FULL)))
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for (at, item) in plan.items.iter().enumerate() {
            if let Some(counter) = locked.counter(at) {
                *counter = Counter::new(&item.charge, now);
            }
        }
        Answer::Now(Ok(()))
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(async { Ok(()) })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        health.counters = self.counters();
        health.evictions = self.evictions();
        Box::pin(async {})
    }
}

impl Locked<'_> {
    /// Starts the bans that `is_due` picks, and returns whether all had room.
    #[cold]
    fn start_bans<'p>(
        &mut self,
        plan: &mut Plan<'p>,
        length: Option<Micros>,
        is_due: fn(&Plan<'p>, &Item) -> bool,
    ) -> bool {
        let (now, mut has_room) = (self.now, true);
        for at in 0..plan.items.len() {
            let item = plan.items[at];
            if !is_due(plan, &item) {
                continue;
            }
            match self.find_or_create(&plan.items, at) {
                Some(counter) => {
                    counter.ban(plan.steps(&item), length, now);
                    plan.items[at].balance = counter.peek(&item.charge, now);
                }
                None => has_room = false,
            }
        }
        has_room
    }
}
