//! What every store does.

use std::pin::Pin;

use super::adjustment::Adjustment;
use super::error::StoreError;
use super::plan::Plan;
use crate::Health;
use crate::time::Micros;

/// Keeps counters. Each method acts on all the items of a plan in one atomic step.
///
/// A method starts its work before it returns, so two calls reach the counters in the order in which
/// they were made. The plan has at least one item.
pub(crate) trait Store: Send + Sync {
    /// Charges every item if all of them fit, and otherwise none.
    ///
    /// It fills in the balances, so [`Plan::fits`] then says which it was. After a denial only
    /// the items that do not fit are sure to have one. If the plan `starts_bans`, a denial starts
    /// those that it [calls for](Plan::calls_for), which then do not fit either.
    fn check(&self, plan: &mut Plan<'_>) -> Answer;

    /// Fills in the balances that a check would find, and changes no counter.
    fn peek(&self, plan: &mut Plan<'_>) -> Answer;

    /// Changes the charges of a plan that was admitted, in order. It never denies.
    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation;

    /// Starts each item's ban, for `length` or else for its next step, and fills in the balances.
    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer;

    /// Clears the counters.
    fn reset(&self, plan: &mut Plan<'_>) -> Answer;

    /// Ends when the store has every adjustment so far, or fails within five seconds.
    fn flush(&self) -> BoxFuture<'_, Outcome>;

    /// Tries the store, and adds how it is doing to `health`.
    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()>;
}

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Whether the store worked. What it found is in the plan.
pub(crate) type Outcome = Result<(), StoreError>;

/// A store's outcome, which memory has at once and Redis has later.
#[must_use]
pub(crate) enum Answer {
    Now(Outcome),
    /// The future has taken the plan's contents, and gives them back with the outcome.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory never waits"))]
    Later(BoxFuture<'static, (Box<Plan<'static>>, Outcome)>),
}

impl Answer {
    /// Runs `step` once the outcome is known. This is how one store wraps another.
    #[cfg(feature = "redis")]
    pub(super) fn then(
        self,
        plan: &mut Plan<'_>,
        step: impl FnOnce(&mut Plan<'_>, Outcome) -> Outcome + Send + 'static,
    ) -> Self {
        match self {
            Self::Now(outcome) => Self::Now(step(plan, outcome)),
            Self::Later(future) => Self::Later(Box::pin(async {
                let (mut plan, outcome) = future.await;
                let outcome = step(&mut plan, outcome);
                (plan, outcome)
            })),
        }
    }

    /// Returns a future of the plan and the outcome, whenever the store has it.
    pub(crate) fn into_future(
        self,
        plan: &mut Plan<'_>,
    ) -> BoxFuture<'static, (Box<Plan<'static>>, Outcome)> {
        match self {
            Self::Now(outcome) => Box::pin(std::future::ready((plan.take(), outcome))),
            Self::Later(future) => future,
        }
    }
}

/// Ends when the store has an adjustment, or has failed. The adjustment goes on if this is dropped.
#[derive(Default)]
pub(crate) struct Confirmation(Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>);

impl Confirmation {
    #[cfg(feature = "redis")]
    pub(crate) fn after(future: impl Future<Output = ()> + Send + Sync + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl Future for Confirmation {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut std::task::Context<'_>) -> std::task::Poll<()> {
        if let Some(future) = &mut self.0 {
            std::task::ready!(future.as_mut().poll(cx));
            self.0 = None;
        }
        std::task::Poll::Ready(())
    }
}
