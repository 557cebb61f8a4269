//! The future that a rate-limited function awaits before its body.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::store::BoxFuture;
use crate::{Error, Permit};

/// A decision, or the future of one. It borrows nothing, so it costs its caller no `Send` bound.
#[doc(hidden)]
#[must_use]
pub struct PendingDecision(State);

enum State {
    Admitted(Permit),
    Refused(Option<Error>),
    Later(BoxFuture<'static, Result<Permit, Error>>),
}

impl PendingDecision {
    #[inline]
    pub(super) fn ready(decision: Result<Permit, Error>) -> Self {
        Self(decision.map_or_else(|error| State::Refused(Some(error)), State::Admitted))
    }

    pub(super) fn later(
        future: impl Future<Output = Result<Permit, Error>> + Send + 'static,
    ) -> Self {
        Self(State::Later(Box::pin(future)))
    }
}

impl Future for PendingDecision {
    type Output = Result<Permit, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            State::Admitted(permit) => Poll::Ready(Ok(std::mem::replace(permit, Permit::EMPTY))),
            State::Refused(error) => {
                Poll::Ready(Err(error.take().expect("a future ends only once")))
            }
            State::Later(future) => future.as_mut().poll(cx),
        }
    }
}

impl fmt::Debug for PendingDecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingDecision").finish_non_exhaustive()
    }
}
