//! Takes a call to its decision: at once where no I/O or sleep is needed, otherwise in a future.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::plan::{Plan, Purpose};
use super::{Engine, Limiter, Permit, conclusion};
use crate::policy::{Call, Shape};
use crate::store::Verdict;
use crate::{Error, RateContext};

/// A decision, or the future of one. It borrows nothing, so it costs its caller no `Send` bound.
#[doc(hidden)]
#[must_use]
pub struct Admission(State);

enum State {
    Decided(Result<Permit, Error>),
    Pending(Pin<Box<dyn Future<Output = Result<Permit, Error>> + Send>>),
}

/// Asks the current limiter about a call, in the current context with `fields` laid over it.
#[doc(hidden)]
#[inline]
pub fn admit(call: Call<'_>, fields: Option<&RateContext>) -> Admission {
    let admitted = Limiter::with_current(|limiter| match &limiter.engine {
        None => Admission::decided(Ok(Permit::EMPTY)),
        Some(engine) => engine.admit_here(call, fields),
    });
    admitted.unwrap_or_else(|error| {
        Admission::decided(conclusion::refuse(call.shape, &call.terms, error.into()))
    })
}

impl Engine {
    #[inline(never)]
    fn admit_here(self: &Arc<Self>, call: Call<'_>, fields: Option<&RateContext>) -> Admission {
        RateContext::with_current(|context| match fields {
            None => self.admit(call, context),
            Some(fields) => self.admit(call, &context.under(fields)),
        })
    }

    pub(super) fn admit(self: &Arc<Self>, call: Call<'_>, context: &RateContext) -> Admission {
        let mut plan = Plan::new(call.terms);
        if let Err(error) = self.plan(&mut plan, call, context, Purpose::Check) {
            return Admission::decided(conclusion::refuse(call.shape, &plan.terms, error));
        }
        let verdict = if !plan.impossible.is_empty() {
            Some(Verdict::Denied { is_degraded: false })
        } else if plan.claim.lines.is_empty() {
            Some(Verdict::Admitted { is_degraded: false })
        } else {
            self.store.check_here(&mut plan.claim, &plan.terms)
        };
        match verdict {
            Some(verdict) if !plan.may_wait(&verdict) => {
                Admission::decided(self.conclude(call.shape, &mut plan, verdict))
            }
            verdict => {
                self.store.address(&mut plan.claim, call.shape, context, self.ipv6_prefix);
                Admission(State::Pending(Box::pin(Arc::clone(self).pursue(
                    Arc::clone(call.shape),
                    plan,
                    verdict,
                ))))
            }
        }
    }

    async fn pursue(
        self: Arc<Self>,
        shape: Arc<Shape>,
        mut plan: Plan,
        verdict: Option<Verdict>,
    ) -> Result<Permit, Error> {
        let started = self.clock.now();
        let mut verdict = match verdict {
            Some(verdict) => verdict,
            None => self.store.check(&mut plan.claim, &plan.terms).await,
        };
        if plan.may_wait(&verdict) {
            verdict = Box::pin(self.wait_for_slot(&mut plan, verdict, started)).await;
        }
        self.conclude(&shape, &mut plan, verdict)
    }
}

impl Plan {
    #[inline]
    pub(super) fn may_wait(&self, verdict: &Verdict) -> bool {
        matches!(verdict, Verdict::Denied { .. })
            && self.terms.wait > 0
            && !self.terms.shadow
            && self.impossible.is_empty()
    }
}

impl Admission {
    #[inline]
    fn decided(decision: Result<Permit, Error>) -> Self {
        Self(State::Decided(decision))
    }
}

impl Future for Admission {
    type Output = Result<Permit, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            State::Decided(decision) => Poll::Ready(std::mem::replace(decision, Ok(Permit::EMPTY))),
            State::Pending(future) => future.as_mut().poll(cx),
        }
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}
