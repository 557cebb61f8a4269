//! What every store does.

use std::pin::Pin;
use std::sync::Arc;

use super::error::StoreError;
use super::request::{Decision, OwnedRequest, Request};
use super::settlement::{Confirmation, Settlement};
use crate::Health;
use crate::time::Micros;

/// Keeps counters.
///
/// A method starts its work before it returns, so two calls reach a counter in the order in which
/// they were made.
pub(crate) trait Store: Send + Sync {
    /// Acts on all the request's items in one atomic step.
    fn decide(&self, request: &Request<'_>) -> Answer;

    /// Applies the changes once, late if need be.
    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation;

    /// Returns how far its clock is ahead of this process's.
    fn lead(&self) -> i64;

    /// Ends when the store has every settlement so far, or fails within five seconds.
    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>>;

    /// Tries the store, and adds how it is doing to `health`.
    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()>;
}

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) type Outcome = Result<Decision, Failure>;

/// The future has a copy of the request, and gives that back with the outcome.
pub(crate) type LaterOutcome = BoxFuture<'static, (Arc<OwnedRequest>, Outcome)>;

/// A request that the store could not decide.
pub(crate) struct Failure {
    pub(crate) error: StoreError,
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory is never in doubt"))]
    pub(super) doubt: Option<Doubt>,
}

/// A check that the store may yet charge. Dropping this says that its call did not run.
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory is never in doubt"))]
pub(super) struct Doubt {
    /// When the store was asked, which is the date of the call.
    pub(super) date: Micros,
    /// Says that the call ran all the same. The store then sees that it is charged once.
    pub(super) ran: Box<dyn FnOnce() + Send>,
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self { error, doubt: None }
    }
}

/// A store's outcome, which memory has at once and Redis has later.
#[must_use]
pub(crate) enum Answer {
    Now(Outcome),
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory never waits"))]
    Later(LaterOutcome),
}

impl Answer {
    /// Runs `step` once the outcome is known. This is how one store wraps another.
    #[cfg(feature = "redis")]
    pub(super) fn then(
        self,
        request: &Request<'_>,
        step: impl FnOnce(&Request<'_>, Outcome) -> Outcome + Send + 'static,
    ) -> Self {
        match self {
            Self::Now(outcome) => Self::Now(step(request, outcome)),
            Self::Later(future) => Self::Later(Box::pin(async {
                let (request, outcome) = future.await;
                let outcome = step(&request.borrow(), outcome);
                (request, outcome)
            })),
        }
    }

    pub(crate) async fn outcome(self) -> Outcome {
        match self {
            Self::Now(outcome) => outcome,
            Self::Later(future) => future.await.1,
        }
    }
}
