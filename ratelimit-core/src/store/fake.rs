//! What the tests of the wrapping stores share: a store that answers later or fails, and a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::error::{Cause, StoreError};
use super::interface::{Answer, BoxFuture, Store};
use super::memory::{MemoryStore, Role};
use super::request::{Action, Check, Decision, Item, Key, OwnedRequest, Request, Wants};
use super::settlement::{Change, Confirmation, Effect, Settlement, Terms};
use crate::Health;
use crate::algorithm::{Charge, Detail};
use crate::clock::{Clock, ManualClock};
use crate::context::RateContext;
use crate::description::{Description, LimitDescription};
use crate::grammar::Kind;
use crate::policy::{Definition, OnStoreFailure};
use crate::time::SECOND;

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
}

impl Store for Fake {
    fn decide(&self, request: &Request<'_>) -> Answer {
        self.calls.fetch_add(1, SeqCst);
        let error = self.error.lock().clone();
        let outcome =
            error.map_or_else(|| self.memory.decide_now(request), |error| Err(error.into()));
        Answer::Later(Box::pin(std::future::ready((OwnedRequest::new(request), outcome))))
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        self.calls.fetch_add(1, SeqCst);
        self.memory.settle(settlement)
    }

    fn lead(&self) -> i64 {
        0
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.memory.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        self.memory.report_health(health)
    }
}

/// A clock, and a call to one sliding limit that starts at 3 in a minute.
pub(super) struct Scene {
    pub(super) clock: ManualClock,
    pub(super) number: u64,
    pub(super) is_settled: bool,
    pub(super) on_failure: OnStoreFailure,
    policy: Arc<Definition>,
}

impl Scene {
    pub(super) fn new() -> Self {
        let limits = vec![LimitDescription::new(Vec::new(), Kind::Sliding, 60_000)];
        let policy =
            Arc::new(Definition::new("p", Description { limits, ..Description::default() }));
        let on_failure = OnStoreFailure::Local;
        Self { clock: ManualClock::new(), number: 3, is_settled: false, on_failure, policy }
    }

    pub(super) fn memory(&self) -> Arc<MemoryStore> {
        MemoryStore::new(Clock::Manual(self.clock.clone()), 100, Role::Store, Arc::new(|_| {}))
    }

    fn item(&self) -> Item {
        let (kind, window, number) = (Kind::Sliding, 60 * SECOND, self.number);
        let charge = Charge {
            kind,
            is_soft: false,
            window,
            number,
            capacity: number,
            cost: 1,
            detail: Detail::None,
        };
        Item { limit: 0, key: Key { limit: 1, values: [0; 3] }, charge }
    }

    /// Starts the action now, and returns the future of its outcome.
    pub(super) fn ask(
        &self,
        store: &dyn Store,
        action: Action,
    ) -> BoxFuture<'static, Result<Decision, StoreError>> {
        let (context, items) = (&RateContext::new(), &[self.item()]);
        let (policy, context, on_failure) = (&self.policy, context.into(), self.on_failure);
        let answer = store.decide(&Request { policy, context, items, action, on_failure });
        Box::pin(async { answer.outcome().await.map_err(|failure| failure.error) })
    }

    pub(super) fn check(
        &self,
        store: &dyn Store,
    ) -> BoxFuture<'static, Result<Decision, StoreError>> {
        let check = Check {
            wants: Wants::Receipts,
            starts_bans: false,
            is_settled: self.is_settled,
            waited: None,
        };
        self.ask(store, Action::Check(check))
    }

    pub(super) fn refund(&self, store: &dyn Store, decision: &Decision) -> Confirmation {
        let changes =
            &[Change { item: self.item(), effect: Effect::Refund(decision.receipts[0].unwrap()) }];
        let (policy, context) = (&self.policy, &RateContext::new());
        store.settle(&Settlement { policy, context: context.into(), changes, terms: Terms::Prompt })
    }

    pub(super) async fn admitted(&self, store: &dyn Store, calls: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..calls {
            admitted +=
                usize::from(self.check(store).await.is_ok_and(|decision| decision.is_admitted));
        }
        admitted
    }
}
