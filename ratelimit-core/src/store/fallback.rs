//! The local fallback: a store around another one, which applies the failure mode when that fails.
//!
//! Its counters in memory follow the other store's decisions, so an outage gives no fresh budgets.

use std::sync::Arc;

use super::adjustment::Adjustment;
use super::error::{Cause, StoreError};
use super::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use super::memory::MemoryStore;
use super::plan::Plan;
use crate::Health;
use crate::policy::OnStoreFailure;
use crate::time::Micros;

pub(crate) struct LocalFallback<S> {
    inner: S,
    local: Arc<MemoryStore>,
}

impl<S> LocalFallback<S> {
    pub(crate) fn new(inner: S, local: Arc<MemoryStore>) -> Self {
        Self { inner, local }
    }
}

impl<S: Store> Store for LocalFallback<S> {
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        let local = Arc::clone(&self.local);
        self.inner.check(plan).then(plan, move |plan, outcome| {
            match outcome {
                Ok(()) if plan.fits() => local.follow_admission(plan),
                Ok(()) => local.follow_denial(&plan.items),
                Err(error) => {
                    // Nobody is banned on one process's word.
                    plan.starts_bans = false;
                    degrade(plan, error, |plan| local.check(plan))?;
                    if plan.failure_mode == OnStoreFailure::Allow {
                        plan.is_waived = true;
                        plan.items.iter_mut().for_each(|item| item.charge.cost = 0);
                    }
                }
            }
            Ok(())
        })
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        let local = Arc::clone(&self.local);
        self.inner.peek(plan).then(plan, move |plan, outcome| {
            outcome.or_else(|error| degrade(plan, error, |plan| local.peek(plan)))
        })
    }

    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        drop(self.local.adjust(plan, adjustments));
        self.inner.adjust(plan, adjustments)
    }

    /// A ban by hand holds in this process even if the other store fails.
    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        if length.is_some() {
            drop(self.local.ban(plan, length));
        }
        let local = Arc::clone(&self.local);
        self.inner
            .ban(plan, length)
            .then(plan, move |plan, outcome| outcome.inspect(|()| local.follow_denial(&plan.items)))
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        drop(self.local.reset(plan));
        self.inner.reset(plan)
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        self.inner.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.local.report_health(health).await;
            self.inner.report_health(health).await;
        })
    }
}

/// Applies the failure mode. `ask_memory` answers at once, and under `local` it cannot fail.
fn degrade(
    plan: &mut Plan<'_>,
    error: StoreError,
    ask_memory: impl FnOnce(&mut Plan<'_>) -> Answer,
) -> Outcome {
    match plan.failure_mode {
        OnStoreFailure::Deny => return Err(error),
        // The other store is still admitting calls, so one admitted here could exceed the limit.
        OnStoreFailure::Local if error.cause() == Cause::Overload => return Err(error),
        OnStoreFailure::Local => drop(ask_memory(plan)),
        OnStoreFailure::Allow => {}
    }
    plan.degraded = Some(error);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::fake::{Fake, Scene, refund};

    fn setup() -> (Scene, Fake, LocalFallback<Fake>) {
        let scene = Scene::new();
        let inner = Fake::new(scene.memory());
        let store = LocalFallback::new(inner.clone(), scene.memory());
        (scene, inner, store)
    }

    #[tokio::test]
    async fn an_outage_goes_on_from_what_the_inner_store_admitted() {
        let (scene, inner, store) = setup();
        assert_eq!(scene.admitted(&store, 2).await, 2);
        inner.fail(Cause::Timeout);
        assert_eq!(scene.admitted(&store, 5).await, 1);
        assert!(scene.check(&store).await.0.degraded.is_some());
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
        scene.failure_mode = OnStoreFailure::Allow;
        assert_eq!(scene.admitted(&store, 5).await, 5);
        scene.failure_mode = OnStoreFailure::Deny;
        assert!(scene.check(&store).await.1.is_err());
    }

    #[tokio::test]
    async fn a_backlog_is_never_decided_locally() {
        let (mut scene, inner, store) = setup();
        inner.fail(Cause::Overload);
        assert!(scene.check(&store).await.1.is_err());
        scene.failure_mode = OnStoreFailure::Allow;
        assert_eq!(scene.admitted(&store, 5).await, 5);
    }

    #[tokio::test]
    async fn a_degraded_charge_is_refunded_in_memory() {
        let (scene, inner, store) = setup();
        inner.fail(Cause::Timeout);
        let (plan, _) = scene.check(&store).await;
        store.adjust(&plan, &[refund(&plan)]).await;
        assert_eq!(scene.admitted(&store, 5).await, 3);
    }
}
