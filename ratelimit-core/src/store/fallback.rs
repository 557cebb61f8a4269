//! The local fallback: a store around another one, which applies the failure mode when that fails.
//!
//! Its counters in memory follow the other store's balances, so an outage gives no fresh budgets. What it
//! admits meanwhile is charged to the other store afterwards.

use std::sync::Arc;

use smallvec::SmallVec;

use super::error::{Cause, StoreError};
use super::interface::{Answer, BoxFuture, Doubt, Failure, Outcome, Store};
use super::memory::MemoryStore;
use super::request::{Action, Check, Decision, Request, Waited, Wants};
use super::settlement::{Change, Confirmation, Effect, Settlement, Terms};
use crate::Health;
use crate::algorithm::Receipt;
use crate::policy::OnStoreFailure;

pub(crate) struct LocalFallback<S>(Arc<Stores<S>>);

struct Stores<S> {
    inner: S,
    local: Arc<MemoryStore>,
}

impl<S> LocalFallback<S> {
    pub(crate) fn new(inner: S, local: Arc<MemoryStore>) -> Self {
        Self(Arc::new(Stores { inner, local }))
    }
}

impl<S: Store + 'static> Store for LocalFallback<S> {
    fn decide(&self, request: &Request<'_>) -> Answer {
        // A ban by hand and a reset hold in this process even if the other store fails.
        if let Action::Ban(Some(_)) | Action::Reset = request.action {
            drop(self.0.local.decide(request));
        }
        if let Some(waited) = request.check().and_then(|check| check.waited) {
            let error = match waited {
                Waited::Timeout => StoreError::new(
                    Cause::Timeout,
                    "Redis has not answered since this process started",
                ),
                Waited::Deadline => StoreError::new(
                    Cause::Overload,
                    "Redis had not decided the call by its deadline",
                ),
            };
            return Answer::Now(self.0.degrade(request, error.into()));
        }
        let stores = Arc::clone(&self.0);
        self.0.inner.decide(request).then(request, move |request, outcome| match outcome {
            Ok(decision) => {
                stores.local.follow(request, &decision);
                Ok(decision)
            }
            Err(failure) => stores.degrade(request, failure),
        })
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        // The others say nothing new of what this process has spent.
        if let Terms::Prompt | Terms::Whole = settlement.terms {
            drop(self.0.local.settle(&Settlement { terms: Terms::Prompt, ..*settlement }));
        }
        self.0.inner.settle(settlement)
    }

    fn lead(&self) -> i64 {
        self.0.inner.lead()
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.0.inner.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.0.local.report_health(health).await;
            self.0.inner.report_health(health).await;
        })
    }
}

impl<S: Store> Stores<S> {
    /// Applies the failure mode.
    #[cold]
    fn degrade(&self, request: &Request<'_>, failure: Failure) -> Outcome {
        let action = match request.action {
            // Nobody is banned on one process's word.
            Action::Check(check) => Action::Check(Check { starts_bans: false, ..check }),
            Action::Peek => Action::Peek,
            Action::Ban(_) | Action::Reset | Action::Restore => return Err(failure),
        };
        let mut decision = match request.on_failure {
            OnStoreFailure::Deny => return Err(failure),
            // The other store is still admitting calls, so one admitted here could exceed the limit.
            OnStoreFailure::Local if failure.error.cause() == Cause::Overload => {
                return Err(failure);
            }
            OnStoreFailure::Local => self.local.decide_now(&Request { action, ..*request })?,
            OnStoreFailure::Allow => Decision::admitted(self.local.now()),
        };
        if let Some(check) = request.check().filter(|_| decision.is_admitted) {
            match failure.doubt {
                Some(Doubt { date, ran }) => {
                    (decision.date, decision.receipts) = (date, Vec::new());
                    ran();
                }
                None => self.charge_late(request, &decision),
            }
            // The other store will have every charge, even one that memory had no room for.
            if check.wants == Wants::Receipts {
                decision.receipts.resize(request.items.len(), None);
                for receipt in &mut decision.receipts {
                    receipt.get_or_insert(Receipt::dated(decision.date));
                }
            }
        }
        Ok(Decision { degraded: Some(failure.error), ..decision })
    }

    fn charge_late(&self, request: &Request<'_>, decision: &Decision) {
        let charged = request.items.iter().filter(|item| item.charge.cost > 0);
        let changes =
            charged.map(|item| Change { item: *item, effect: Effect::Charge(decision.date) });
        let (changes, Request { policy, context, .. }) =
            (changes.collect::<SmallVec<[_; 4]>>(), *request);
        drop(self.inner.settle(&Settlement {
            policy,
            context,
            changes: &changes,
            terms: Terms::Late,
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fake::{Fake, Scene};

    fn setup() -> (Scene, Fake, LocalFallback<Fake>) {
        let scene = Scene::new();
        let inner = Fake::new(scene.memory());
        let store = LocalFallback::new(inner.clone(), scene.memory());
        (scene, inner, store)
    }

    #[tokio::test]
    async fn an_outage_goes_on_from_the_last_balance_of_the_inner_store() {
        let (scene, inner, store) = setup();
        assert_eq!(scene.admitted(&inner, 1).await + scene.admitted(&store, 1).await, 2);
        inner.fail(Cause::Timeout);
        assert_eq!(scene.admitted(&store, 5).await, 1);
        assert!(scene.check(&store).await.unwrap().degraded.is_some());
    }

    #[tokio::test]
    async fn an_outage_keeps_denying_what_others_exhausted() {
        let (scene, inner, store) = setup();
        scene.admitted(&inner, 3).await;
        assert_eq!(scene.admitted(&store, 1).await, 0);
        inner.fail(Cause::Timeout);
        assert_eq!(scene.admitted(&store, 1).await, 0);
    }

    #[tokio::test]
    async fn allow_admits_every_call_and_deny_passes_the_error_on() {
        let (mut scene, inner, store) = setup();
        inner.fail(Cause::Timeout);
        scene.on_failure = OnStoreFailure::Allow;
        assert_eq!(scene.admitted(&store, 5).await, 5);
        scene.on_failure = OnStoreFailure::Deny;
        assert!(scene.check(&store).await.is_err());
    }

    #[tokio::test]
    async fn a_backlog_is_never_decided_locally() {
        let (mut scene, inner, store) = setup();
        inner.fail(Cause::Overload);
        assert!(scene.check(&store).await.is_err());
        scene.on_failure = OnStoreFailure::Allow;
        assert_eq!(scene.admitted(&store, 5).await, 5);
    }

    #[tokio::test]
    async fn a_degraded_charge_is_refunded_in_memory() {
        let (scene, inner, store) = setup();
        inner.fail(Cause::Timeout);
        let decision = scene.check(&store).await.unwrap();
        scene.refund(&store, &decision).await;
        assert_eq!(scene.admitted(&store, 5).await, 3);
    }
}
