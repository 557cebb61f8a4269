//! Serves calls from slices, gets those from the inner store, and gives back what is left of them.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use parking_lot::Mutex;

use super::stock::{Ask, Now, Slice, life};
use super::table::{Id, Table, Wanted, id};
use crate::algorithm::{Balance, Detail};
use crate::clock::Clock;
use crate::policy::{Definition, OnStoreFailure};
use crate::store::error::{Cause, StoreError};
use crate::store::interface::{Answer, BoxFuture, Outcome, Store};
use crate::store::request::{Action, Check, Decision, Item, OwnedRequest, Request, Wants};
use crate::store::settlement::{Change, Confirmation, Effect, Settlement, Terms};
use crate::time::Micros;
use crate::{Health, background};

const TABLES: usize = 16;
/// This is just over the inner store's, whose error says more.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(4_600);
const NOT_FLUSHED: &str =
    "Redis has not taken back every prefetched slice: flush again, or they stay charged";

pub(crate) struct Prefetch<S: Store + 'static>(Arc<Shared<S>>);

struct Shared<S> {
    inner: S,
    clock: Clock,
    tables: [Mutex<Table>; TABLES],
    hasher: RandomState,
}

impl<S: Store> Prefetch<S> {
    pub(crate) fn new(inner: S, clock: Clock) -> Self {
        let (tables, hasher) = Default::default();
        Self(Arc::new(Shared { inner, clock, tables, hasher }))
    }
}

impl<S: Store> Store for Prefetch<S> {
    fn decide(&self, request: &Request<'_>) -> Answer {
        match request.action {
            Action::Check(check) if request.policy.description.prefetch => {
                self.0.check(request, check)
            }
            // The slices need not go back, since their charges are cleared too.
            Action::Reset => {
                // The lock is kept, so that no slice is asked for between the two.
                let mut table = self.0.table(request.policy).lock();
                table.remove(|key| request.items.iter().any(|item| item.key == *key));
                self.0.inner.decide(request)
            }
            _ => self.0.inner.decide(request),
        }
    }

    /// A call that was served from a slice has that slice's receipt.
    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        for Change { item, effect } in settlement.changes {
            if settlement.policy.description.prefetch
                && let Effect::Charge(_) = effect
                && let Some(stock) = self.0.table(settlement.policy).lock().stock(&id(item))
            {
                stock.note_overspend(&item.charge, Now::of(&self.0.clock));
            }
        }
        self.0.inner.settle(settlement)
    }

    fn lead(&self) -> i64 {
        self.0.inner.lead()
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        let flush = async {
            for table in &self.0.tables {
                let ids = table.lock().ids_in_use();
                self.0.recall(table, &ids).await;
            }
            self.0.inner.flush().await
        };
        Box::pin(async {
            let Ok(runtime) = background::runtime() else { return flush.await };
            let outcome = background::timeout(runtime, FLUSH_TIMEOUT, flush).await;
            outcome.unwrap_or_else(|_| Err(StoreError::new(Cause::Timeout, NOT_FLUSHED)))
        })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        self.0.inner.report_health(health)
    }
}

impl<S: Store> Drop for Prefetch<S> {
    fn drop(&mut self) {
        for table in &self.0.tables {
            let slices = table.lock().remove(|_| true);
            self.0.give_back(slices);
        }
    }
}

/// Returns the counters that denied a call, if it would have fitted without what is `held` of each.
fn denied_for(held: &[u64], items: &[Item], outcome: &Outcome) -> Option<Vec<Id>> {
    let Ok(Decision { is_admitted: false, balances, .. }) = outcome else { return None };
    let would_fit = |((item, balance), held): ((&Item, &Balance), &u64)| {
        (balance.used + item.charge.cost <= item.charge.capacity + held).then(|| id(item))
    };
    let denials = items.iter().zip(balances).zip(held).filter(|((_, balance), _)| !balance.fits());
    denials.map(would_fit).collect()
}

impl<S: Store + 'static> Shared<S> {
    /// A call that lacks a slice of any counter goes to the inner store whole.
    fn check(self: &Arc<Self>, request: &Request<'_>, check: Check) -> Answer {
        let mut table = self.table(request.policy).lock();
        // The time is read under the lock, so a thread that waited for it spends nothing late.
        if let Some((decision, wanted)) =
            table.spend(request.items, check.wants, Now::of(&self.clock))
        {
            drop(table);
            self.fetch(request, wanted);
            return Answer::Now(Ok(decision));
        }
        let held = table.held(request.items);
        drop(table);
        let action = Action::Check(Check { wants: check.wants.max(Wants::Balances), ..check });
        let request = &Request { action, ..*request };
        let answer = match self.pass_on(request) {
            answer if held.iter().all(|held| *held == 0) => return answer,
            Answer::Now(outcome) if denied_for(&held, request.items, &outcome).is_none() => {
                return Answer::Now(outcome);
            }
            answer => answer,
        };
        // A call that is denied for the slices of its own process gives them back, and asks once more.
        let (shared, request) = (Arc::clone(self), OwnedRequest::new(request));
        Answer::Later(Box::pin(async move {
            let mut outcome = answer.outcome().await;
            if let Some(ids) = denied_for(&held, request.borrow().items, &outcome) {
                shared.recall(shared.table(request.borrow().policy), &ids).await;
                outcome = shared.pass_on(&request.borrow()).outcome().await;
            }
            (request, outcome)
        }))
    }

    /// Has the inner store decide, and learns from its answer.
    fn pass_on(self: &Arc<Self>, request: &Request<'_>) -> Answer {
        let shared = Arc::clone(self);
        self.inner.decide(request).then(request, move |request, outcome| {
            if let Ok(Decision { is_admitted: true, degraded: None, balances, .. }) = &outcome {
                let now = Now::of(&shared.clock);
                let wanted =
                    shared.table(request.policy).lock().observe(request.items, balances, now);
                shared.fetch(request, wanted);
            }
            outcome
        })
    }

    /// Asks the inner store for slices. Each then has a task that keeps it until its end.
    fn fetch(self: &Arc<Self>, request: &Request<'_>, wanted: Wanted) {
        for (at, ask) in wanted {
            let Ok(runtime) = background::runtime() else { return };
            let mut item = request.items[at].costing(ask.size);
            if item.charge.kind.slides() {
                item.charge.detail = Detail::Slice(life(&item.charge));
            }
            // Only the inner store itself may grant a slice.
            let check = Check {
                wants: Wants::Receipts,
                starts_bans: false,
                is_settled: true,
                waited: None,
            };
            let (action, on_failure) = (Action::Check(check), OnStoreFailure::Deny);
            let slice = &Request { items: &[item], action, on_failure, ..*request };
            runtime.spawn(Arc::clone(self).keep(
                ask,
                OwnedRequest::new(slice),
                self.inner.decide(slice),
            ));
        }
    }

    async fn keep(self: Arc<Self>, ask: Ask, request: Arc<OwnedRequest>, answer: Answer) {
        let decision = answer.outcome().await.ok().filter(|decision| decision.is_admitted);
        let (table, id) = (self.table(request.borrow().policy), id(&request.borrow().items[0]));
        let mut slice = decision.map(|decision| Slice::new(request, &decision, ask.at));
        let ends_at = slice.as_ref().map(Slice::ends_at);
        if let Some(stock) = table.lock().stock(&id).filter(|stock| stock.awaits(&ask)) {
            stock.receive(slice.take(), Now::of(&self.clock));
        }
        self.give_back(slice);
        drop(ask);
        if let Some(ends_at) = ends_at {
            self.clock.sleep_until(ends_at).await;
            self.give_back_ended(table, &id, ends_at);
        }
    }

    /// Gives back all the slices of some counters, once those on their way have come.
    async fn recall(&self, table: &Mutex<Table>, ids: &[Id]) {
        for id in ids {
            let arrival = table.lock().stock(id).and_then(|stock| stock.arrival());
            if let Some(arrival) = arrival {
                arrival.await;
            }
            self.give_back_ended(table, id, Micros::MAX);
        }
    }

    fn give_back_ended(&self, table: &Mutex<Table>, id: &Id, time: Micros) {
        let ended = table.lock().stock(id).map(|stock| stock.take_ended(time));
        self.give_back(ended.unwrap_or_default());
    }

    fn give_back(&self, slices: impl IntoIterator<Item = Slice>) {
        for Slice { request, receipt, left, .. } in slices {
            let Some(receipt) = receipt.filter(|_| left > 0) else { continue };
            let Request { policy, context, items, .. } = request.borrow();
            let changes =
                &[Change { item: items[0].costing(left), effect: Effect::Refund(receipt) }];
            drop(self.inner.settle(&Settlement { policy, context, changes, terms: Terms::Prompt }));
        }
    }

    fn table(&self, policy: &Definition) -> &Mutex<Table> {
        &self.tables[(self.hasher.hash_one(&policy.name) >> 32) as usize % TABLES]
    }
}
