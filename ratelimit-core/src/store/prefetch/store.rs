//! Serves calls from slices, gets those from the inner store, and gives back what is left of them.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use parking_lot::Mutex;

use super::stock::{Ask, Moment, Slice, life};
use super::table::{Id, Table, Wanted, id};
use crate::algorithm::{Detail, Member};
use crate::clock::Clock;
use crate::grammar::Kind;
use crate::policy::OnStoreFailure;
use crate::store::adjustment::{Adjustment, Change};
use crate::store::error::{Cause, StoreError};
use crate::store::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use crate::store::plan::{Item, Plan};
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
    /// A call that lacks a slice of any counter goes to the inner store whole.
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        if !plan.options.prefetch {
            return self.0.inner.check(plan);
        }
        let mut table = self.0.table(plan).lock();
        // The time is read under the lock, so a thread that waited for it spends nothing late.
        if let Some(wanted) = table.spend(plan, Moment::now(&self.0.clock)) {
            drop(table);
            self.0.fetch(plan, wanted);
            return Answer::Now(Ok(()));
        }
        let held = table.held(&plan.items);
        drop(table);
        match self.0.pass_on(plan) {
            answer if held.iter().all(|held| *held == 0) => answer,
            Answer::Now(outcome) if !is_denied_for(&held, plan) => Answer::Now(outcome),
            answer => {
                let (shared, answer) = (Arc::clone(&self.0), answer.into_future(plan));
                Answer::Later(Box::pin(async move {
                    match answer.await {
                        (plan, _) if is_denied_for(&held, &plan) => shared.try_again(plan).await,
                        answer => answer,
                    }
                }))
            }
        }
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        self.0.inner.peek(plan)
    }

    /// A call that was served from a slice has that slice's receipts.
    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        for Adjustment { at, amount, change } in adjustments {
            if plan.options.prefetch
                && let Change::Overspend(_) | Change::LocalOverspend = change
                && let Some(stock) = self.0.table(plan).lock().stock(&id(&plan.items[*at]))
            {
                stock.note_overspend(*amount, &plan.items[*at].charge, Moment::now(&self.0.clock));
            }
        }
        self.0.inner.adjust(plan, adjustments)
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        self.0.inner.ban(plan, length)
    }

    /// The slices need not go back, since their charges are cleared too.
    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        // The lock is kept, so that no slice is asked for between the two.
        let mut table = self.0.table(plan).lock();
        table.remove(|key| plan.items.iter().any(|item| item.key == *key));
        self.0.inner.reset(plan)
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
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

/// Returns whether the call was denied, and would have fitted without what is `held` of each counter.
fn is_denied_for(held: &[u64], plan: &Plan<'_>) -> bool {
    let would_fit = |(item, held): (&Item, &u64)| {
        item.fits() || item.balance.used + item.charge.cost <= item.charge.capacity + held
    };
    !plan.fits() && plan.items.iter().zip(held).all(would_fit)
}

impl<S: Store + 'static> Shared<S> {
    /// Has the inner store decide, and learns from its answer.
    fn pass_on(self: &Arc<Self>, plan: &mut Plan<'_>) -> Answer {
        let shared = Arc::clone(self);
        self.inner.check(plan).then(plan, move |plan, outcome| {
            if outcome.is_ok() && plan.degraded.is_none() && plan.fits() {
                let now = Moment::now(&shared.clock);
                let wanted = shared.table(plan).lock().observe(&plan.items, now);
                shared.fetch(plan, wanted);
            }
            outcome
        })
    }

    /// Gives back the slices that a call was denied for, and asks once more.
    async fn try_again(
        self: &Arc<Self>,
        mut plan: Box<Plan<'static>>,
    ) -> (Box<Plan<'static>>, Outcome) {
        let ids: Vec<_> = plan.items.iter().filter(|item| !item.fits()).map(id).collect();
        self.recall(self.table(&plan), &ids).await;
        plan.start_over(Member::default());
        self.pass_on(&mut plan).into_future(&mut plan).await
    }

    /// Asks the inner store for slices. Each then has a task that keeps it until its end.
    fn fetch(self: &Arc<Self>, plan: &Plan<'_>, wanted: Wanted) {
        for (at, ask) in wanted {
            let Ok(runtime) = background::runtime() else { return };
            let Item { limit, key, mut charge, .. } = plan.items[at];
            charge.cost = ask.size;
            if charge.kind == Kind::Sliding {
                charge.detail = Detail::Slice(life(&charge));
            }
            let slice = &mut plan.sibling();
            // Only the inner store itself may grant a slice, and it must give a receipt.
            (slice.failure_mode, slice.options.settled) = (OnStoreFailure::Deny, true);
            slice.add(limit, key, charge);
            runtime.spawn(Arc::clone(self).keep(ask, self.inner.check(slice).into_future(slice)));
        }
    }

    async fn keep(
        self: Arc<Self>,
        ask: Ask,
        answer: BoxFuture<'static, (Box<Plan<'static>>, Outcome)>,
    ) {
        let (plan, outcome) = answer.await;
        let (table, id) = (self.table(&plan), id(&plan.items[0]));
        let mut slice = (outcome.is_ok() && plan.fits()).then(|| Slice::new(plan, ask.at));
        let ends_at = slice.as_ref().map(Slice::ends_at);
        if let Some(stock) = table.lock().stock(&id).filter(|stock| stock.awaits(&ask)) {
            stock.receive(slice.take(), Moment::now(&self.clock));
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
        for Slice { plan, left, .. } in slices.into_iter().filter(|slice| slice.left > 0) {
            let refund =
                Adjustment { at: 0, amount: left, change: Change::Refund(plan.receipts(0)) };
            drop(self.inner.adjust(&plan, &[refund]));
        }
    }

    fn table(&self, plan: &Plan<'_>) -> &Mutex<Table> {
        &self.tables[(self.hasher.hash_one(&plan.definition.name) >> 32) as usize % TABLES]
    }
}
