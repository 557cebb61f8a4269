//! Turns a verdict into the caller's result, and tells the metrics, the log and the request of it.

use std::sync::Arc;

use super::plan::{Plan, status_of};
use super::{Engine, Permit, Trail};
use crate::error::Cause;
use crate::policy::{Shape, Terms};
use crate::store::Verdict;
use crate::telemetry::Outcome;
use crate::{Error, LimitStatus};

impl Engine {
    #[inline]
    pub(super) fn conclude(
        self: &Arc<Self>,
        shape: &Arc<Shape>,
        plan: &mut Plan,
        verdict: Verdict,
    ) -> Result<Permit, Error> {
        let cause = match verdict {
            Verdict::Admitted { is_degraded } => {
                let outcome = if is_degraded { Outcome::Degraded } else { Outcome::Allowed };
                shape.telemetry.decisions.count(outcome, None);
                if !plan.terms.shadow {
                    Trail::admitted(&plan.terms, || plan.statuses(shape));
                }
                return Ok(Permit::new(self, shape, plan, is_degraded));
            }
            Verdict::Denied { is_degraded } => {
                Cause::Limited { limits: exceeded(shape, plan), is_degraded }
            }
            Verdict::Unavailable(failure) => Cause::Unavailable(failure),
        };
        let error = Error::new(shape, cause);
        let is_degraded = error.is_degraded();
        refuse(shape, &plan.terms, error)?;
        // Shadow mode lets the call through, uncharged.
        Ok(Permit::new(self, shape, &mut Plan::new(plan.terms), is_degraded))
    }
}

fn exceeded(shape: &Arc<Shape>, plan: &mut Plan) -> Vec<LimitStatus> {
    if plan.impossible.is_empty() {
        let mut exceeded = Vec::with_capacity(plan.claim.lines.len());
        for line in plan.claim.lines.iter().filter(|line| !line.fits()) {
            exceeded.push(status_of(shape, line));
        }
        exceeded
    } else {
        std::mem::take(&mut plan.impossible)
    }
}

/// Reports a refusal and gives it to the caller, unless the policy is in shadow mode.
#[cold]
pub(super) fn refuse(shape: &Shape, terms: &Terms, error: Error) -> Result<Permit, Error> {
    let (telemetry, policy, shadow) = (&shape.telemetry, &*shape.name, terms.shadow);
    let is_fault = !error.is_limited() && !error.is_unavailable();
    let outcome = match () {
        () if is_fault => Outcome::Error,
        () if shadow => Outcome::Shadow,
        () if error.is_degraded() => Outcome::Degraded,
        () => Outcome::Denied,
    };
    let tightest = error.tightest();
    telemetry.decisions.count(outcome, tightest.map(|limit| limit.index));

    if let Some(limit) = tightest {
        if tracing::enabled!(tracing::Level::INFO)
            && let Some(suppressed) = telemetry.denials.sample()
        {
            let (wait, degraded) = (limit.wait().map(tracing::field::debug), error.is_degraded());
            tracing::info!(
                policy,
                limit = limit.id(),
                wait,
                shadow,
                degraded,
                suppressed,
                "rate limit exceeded"
            );
        }
    } else if is_fault && let Some(suppressed) = telemetry.faults.sample() {
        tracing::error!(policy, shadow, suppressed, "{error}");
    }

    if shadow {
        return Ok(Permit::EMPTY);
    }
    Trail::refused(terms, &error);
    Err(error)
}
