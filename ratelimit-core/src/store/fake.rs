//! What the tests of the wrapping stores share: a store that answers later or fails, and a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::adjustment::{Adjustment, Change};
use super::error::{Cause, StoreError};
use super::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use super::memory::MemoryStore;
use super::plan::{Key, Plan};
use crate::Health;
use crate::algorithm::{Charge, Detail};
use crate::clock::{Clock, ManualClock};
use crate::context::RateContext;
use crate::grammar::Kind;
use crate::policy::{CallOptions, Definition, OnStoreFailure};
use crate::time::{Micros, SECOND};

/// A memory store that answers later, counts its calls and can be told to fail. Clones are one store.
#[derive(Clone)]
pub(super) struct Fake {
    memory: Arc<MemoryStore>,
    calls: Arc<AtomicUsize>,
    error: Arc<Mutex<Option<StoreError>>>,
}

impl Fake {
    pub(super) fn new(memory: Arc<MemoryStore>) -> Self {
        Self { memory, calls: Arc::default(), error: Arc::default() }
    }

    pub(super) fn fail(&self, cause: Cause) {
        *self.error.lock() = Some(StoreError::new(cause, "it was told to fail"));
    }

    pub(super) fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    fn ask(
        &self,
        plan: &mut Plan<'_>,
        method: impl FnOnce(&MemoryStore, &mut Plan<'_>) -> Answer,
    ) -> Answer {
        self.calls.fetch_add(1, SeqCst);
        let failure = self.error.lock().clone().map(|error| Answer::Now(Err(error)));
        Answer::Later(failure.unwrap_or_else(|| method(&self.memory, plan)).into_future(plan))
    }
}

impl Store for Fake {
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        self.ask(plan, MemoryStore::check)
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        self.ask(plan, MemoryStore::peek)
    }

    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        self.calls.fetch_add(1, SeqCst);
        self.memory.adjust(plan, adjustments)
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        self.ask(plan, |memory, plan| memory.ban(plan, length))
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        self.ask(plan, MemoryStore::reset)
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        self.memory.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        self.memory.report_health(health)
    }
}

/// Returns the refund of a scene's call.
pub(super) fn refund(plan: &Plan<'_>) -> Adjustment {
    Adjustment { at: 0, amount: 1, change: Change::Refund(plan.receipts(0)) }
}

/// A clock, and a call to one sliding limit that starts at 3 in a minute.
pub(super) struct Scene {
    pub(super) clock: ManualClock,
    pub(super) number: u64,
    pub(super) options: CallOptions,
    pub(super) failure_mode: OnStoreFailure,
}

impl Scene {
    pub(super) fn new() -> Self {
        let (options, failure_mode) =
            (CallOptions { direct: true, ..CallOptions::new() }, OnStoreFailure::Local);
        Self { clock: ManualClock::new(), number: 3, options, failure_mode }
    }

    pub(super) fn memory(&self) -> Arc<MemoryStore> {
        MemoryStore::new(Clock::Manual(self.clock.clone()), 100, Arc::new(|_| {}))
    }

    pub(super) fn plan(&self) -> Box<Plan<'static>> {
        let definition = Arc::new(Definition::new("p", true, Box::default(), None));
        let (context, number, window) = (RateContext::new(), self.number, 60 * SECOND);
        let mut plan = Plan::new(&definition, &context, self.options, self.failure_mode);
        let charge = Charge {
            kind: Kind::Sliding,
            window,
            number,
            capacity: number,
            cost: 1,
            detail: Detail::None,
        };
        let key = Key { limit: 1, values: [0; 3] };
        plan.add(0, key, charge);
        plan.take()
    }

    /// Starts a check now, and returns the future of its answer.
    pub(super) fn check(
        &self,
        store: &impl Store,
    ) -> BoxFuture<'static, (Box<Plan<'static>>, Outcome)> {
        let plan = &mut self.plan();
        store.check(plan).into_future(plan)
    }

    pub(super) async fn admitted(&self, store: &impl Store, calls: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..calls {
            let (plan, outcome) = self.check(store).await;
            admitted += usize::from(outcome.is_ok() && plan.fits());
        }
        admitted
    }
}
