//! Serves calls from slices, gets those from the inner store, and gives back what is left of them.

use std::sync::Arc;

use ahash::RandomState;
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::stock::{Moment, Slice, Stock, life};
use crate::algorithm::{Charge, Detail};
use crate::clock::Clock;
use crate::grammar::Kind;
use crate::policy::OnStoreFailure;
use crate::store::adjustment::{Adjustment, Change};
use crate::store::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use crate::store::plan::{Item, Key, Plan};
use crate::time::Micros;
use crate::{Health, background};

const TABLES: usize = 16;
/// From this size on, a table that would have to grow first forgets the counters that hold no slice.
const FEWEST_BEFORE_SWEEP: usize = 16_384;

/// A slice is only for calls with the number that it was charged under.
type Table = HashMap<(Key, u64), Stock, RandomState>;
/// The position of an item in its plan, and the size of the slice to get for it.
type Wanted = SmallVec<[(usize, u64); 4]>;

pub(crate) struct Prefetch<S>(Arc<Shared<S>>);

struct Shared<S> {
    inner: S,
    clock: Clock,
    /// All the counters of a policy are in one table, so that one lock makes a call all or nothing.
    tables: [Mutex<Table>; TABLES],
    hasher: RandomState,
}

impl<S> Prefetch<S> {
    pub(crate) fn new(inner: S, clock: Clock) -> Self {
        Self(Arc::new(Shared {
            inner,
            clock,
            tables: Default::default(),
            hasher: RandomState::new(),
        }))
    }
}

impl<S: Store + 'static> Store for Prefetch<S> {
    /// A call that lacks a slice of any counter goes to the inner store whole.
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        if !plan.options.prefetch {
            return self.0.inner.check(plan);
        }
        if let Some(wanted) = self.0.spend(plan) {
            self.0.fetch(plan, &wanted);
            return Answer::Now(Ok(()));
        }
        let shared = Arc::clone(&self.0);
        self.0.inner.check(plan).then(plan, move |plan, outcome| {
            if outcome.is_ok() && plan.degraded.is_none() && plan.fits() {
                shared.fetch(plan, &shared.observe(plan));
            }
            outcome
        })
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        self.0.inner.peek(plan)
    }

    /// A call that was served from a slice has that slice's receipts.
    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        self.0.inner.adjust(plan, adjustments)
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        self.0.inner.ban(plan, length)
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        self.0.table(plan).retain(|(key, _), _| plan.items.iter().all(|item| item.key != *key));
        self.0.inner.reset(plan)
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        for table in &self.0.tables {
            let slices: Vec<_> =
                table.lock().values_mut().flat_map(|stock| stock.take_ended(Micros::MAX)).collect();
            self.0.give_back(slices);
        }
        self.0.inner.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        self.0.inner.report_health(health)
    }
}

impl<S: Store + 'static> Shared<S> {
    /// Admits the call if slices cover all its items, and then returns the slices to renew.
    fn spend(&self, plan: &mut Plan<'_>) -> Option<Wanted> {
        let (mut table, mut wanted) = (self.table(plan), Wanted::new());
        // The time is read under the lock, so a thread that waited for it spends nothing late.
        let now = Moment::now(&self.clock);
        let is_covered =
            |item: &Item| table.get(&id(item)).is_some_and(|stock| stock.covers(&item.charge, now));
        if !plan.items.iter().all(is_covered) {
            return None;
        }
        for at in 0..plan.items.len() {
            let Item { charge, .. } = &plan.items[at];
            let stock = table.get_mut(&id(&plan.items[at]))?;
            let (balance, receipts) = stock.spend(charge, now);
            let size = stock.note_call(charge, now).then(|| stock.note_cost(charge)).flatten();
            wanted.extend(
                size.filter(|size| stock.starts_to_ask(*size, charge, now)).map(|size| (at, size)),
            );
            plan.items[at].balance = balance;
            if plan.may_adjust() {
                *plan.receipts_mut(at) = receipts;
            }
        }
        Some(wanted)
    }

    /// Counts a call that the inner store admitted. If all its counters are busy and roomy, returns their slices.
    fn observe(&self, plan: &Plan<'_>) -> Wanted {
        let (mut table, now) = (self.table(plan), Moment::now(&self.clock));
        if table.len() >= FEWEST_BEFORE_SWEEP && table.len() + plan.items.len() > table.capacity() {
            table.retain(|_, stock| !stock.is_idle());
            let kept = table.len();
            table.reserve(kept);
        }
        let mut are_busy = true;
        for item in &plan.items {
            let stock = table.entry(id(item)).or_default();
            stock.note_balance(item.balance, now);
            are_busy &= stock.note_call(&item.charge, now);
        }
        if !are_busy {
            return Wanted::new();
        }
        let sizes = plan.items.iter().map(|item| table.get_mut(&id(item))?.note_cost(&item.charge));
        let sizes: SmallVec<[_; 4]> = sizes.collect();
        if sizes.contains(&None) {
            return Wanted::new();
        }
        let wanted = sizes.into_iter().flatten().enumerate().filter(|(at, size)| {
            let item = &plan.items[*at];
            table
                .get_mut(&id(item))
                .is_some_and(|stock| stock.starts_to_ask(*size, &item.charge, now))
        });
        wanted.collect()
    }

    /// Asks the inner store for slices. Each then has a task that keeps it until its end.
    fn fetch(self: &Arc<Self>, plan: &Plan<'_>, wanted: &Wanted) {
        for (at, size) in wanted {
            let Ok(runtime) = background::runtime() else { return };
            let Item { limit, key, charge, .. } = plan.items[*at];
            let detail = if charge.kind == Kind::Sliding {
                Detail::Slice(life(&charge))
            } else {
                charge.detail
            };
            let slice = &mut plan.sibling();
            // Only the inner store itself may grant a slice, and it must give a receipt.
            (slice.failure_mode, slice.options.settled) = (OnStoreFailure::Deny, true);
            slice.add(limit, key, Charge { cost: *size, detail, ..charge });
            let asked_at = Moment::now(&self.clock);
            runtime
                .spawn(Arc::clone(self).keep(self.inner.check(slice).into_future(slice), asked_at));
        }
    }

    async fn keep(
        self: Arc<Self>,
        answer: BoxFuture<'static, (Box<Plan<'static>>, Outcome)>,
        asked_at: Moment,
    ) {
        let (plan, outcome) = answer.await;
        let (table, id) = (self.table_of(&plan), id(&plan.items[0]));
        let slice = (outcome.is_ok() && plan.fits()).then(|| Slice::new(plan, asked_at));
        let ends_at = slice.as_ref().map(Slice::ends_at);
        // If the stock is gone, a reset has cleared the slice's charge too.
        table.lock().entry(id).and_modify(|stock| stock.receive(slice, Moment::now(&self.clock)));
        let Some(ends_at) = ends_at else { return };
        self.clock.sleep_until(ends_at).await;
        let ended = table.lock().get_mut(&id).map(|stock| stock.take_ended(ends_at));
        self.give_back(ended.unwrap_or_default());
    }

    fn give_back(&self, slices: Vec<Slice>) {
        for Slice { plan, left, .. } in slices.into_iter().filter(|slice| slice.left > 0) {
            let refund =
                Adjustment { at: 0, amount: left, change: Change::Refund(plan.receipts(0)) };
            drop(self.inner.adjust(&plan, &[refund]));
        }
    }

    fn table(&self, plan: &Plan<'_>) -> MutexGuard<'_, Table> {
        self.table_of(plan).lock()
    }

    fn table_of(&self, plan: &Plan<'_>) -> &Mutex<Table> {
        &self.tables[(self.hasher.hash_one(&plan.definition.name) >> 32) as usize % TABLES]
    }
}

fn id(item: &Item) -> (Key, u64) {
    (item.key, item.charge.capacity)
}
