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

/// Each variant is one word, so that an admission is passed in registers.
enum State {
    Admitted(Permit),
    Refused(Option<Error>),
    Pending(Box<Pursuit>),
}

type Pursuit = Pin<Box<dyn Future<Output = Result<Permit, Error>> + Send>>;

/// Asks the current limiter about a call, in the current context with `fields` laid over it.
#[doc(hidden)]
pub fn admit(call: &Call<'_>, fields: Option<&RateContext>) -> Admission {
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
    fn admit_here(self: &Arc<Self>, call: &Call<'_>, fields: Option<&RateContext>) -> Admission {
        RateContext::with_current(
            fields,
            #[inline(always)]
            |context| match self.try_express(call, context) {
                Some(()) => Admission::decided(Ok(Permit::EMPTY)),
                None => self.admit(call, context),
            },
        )
    }

    #[inline(never)]
    pub(super) fn admit(self: &Arc<Self>, call: &Call<'_>, context: &RateContext) -> Admission {
        let plan = &mut Plan::new(call.terms);
        if let Err(error) = self.plan(plan, call, context, Purpose::Check) {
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
                Admission::decided(self.conclude(call.shape, plan, verdict))
            }
            verdict => self.defer(call, context, plan, verdict),
        }
    }

    #[inline(never)]
    fn defer(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: &RateContext,
        plan: &mut Plan,
        verdict: Option<Verdict>,
    ) -> Admission {
        self.store.address(&mut plan.claim, call.shape, context, self.ipv6_prefix);
        // Boxed apart, since a future would copy it at every step of its making.
        let plan = Box::new(std::mem::replace(plan, Plan::new(call.terms)));
        let pursuit = Box::pin(Arc::clone(self).pursue(Arc::clone(call.shape), plan, verdict));
        Admission(State::Pending(Box::new(pursuit)))
    }

    async fn pursue(
        self: Arc<Self>,
        shape: Arc<Shape>,
        mut plan: Box<Plan>,
        verdict: Option<Verdict>,
    ) -> Result<Permit, Error> {
        let deadline = if plan.terms.wait > 0 { self.clock.now() + plan.terms.wait } else { 0 };
        let mut verdict = match verdict {
            Some(verdict) => verdict,
            None => self.store.check(&mut plan.claim, &plan.terms).await,
        };
        if plan.may_wait(&verdict) {
            verdict = Box::pin(self.wait_for_slot(&mut plan, verdict, deadline)).await;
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
        Self(decision.map_or_else(|error| State::Refused(Some(error)), State::Admitted))
    }
}

impl Future for Admission {
    type Output = Result<Permit, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            State::Admitted(permit) => Poll::Ready(Ok(std::mem::replace(permit, Permit::EMPTY))),
            State::Refused(error) => {
                Poll::Ready(Err(error.take().expect("a future ends only once")))
            }
            State::Pending(pursuit) => Pin::as_mut(pursuit).poll(cx),
        }
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission").finish_non_exhaustive()
    }
}
