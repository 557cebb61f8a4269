//! Reports how calls were decided.

use super::policies::Label;
use crate::error::Error;
use crate::metrics::{self, Reporter};
use crate::policy::Definition;

#[inline(always)]
pub(crate) fn admitted(definition: &Definition, is_degraded: bool) {
    if metrics::IS_ENABLED {
        let outcome = if is_degraded { Label::Degraded } else { Label::Allowed };
        Reporter::of(definition).count(outcome, None);
    }
}

pub(crate) fn refused(definition: &Definition, error: &Error, shadow: bool) {
    let (telemetry, policy) = (Reporter::of(definition), &*definition.name);
    let is_mistake = error.is_mistake();
    let outcome = match () {
        () if is_mistake => Label::Error,
        () if shadow => Label::Shadow,
        () if error.is_degraded() => Label::Degraded,
        () => Label::Denied,
    };
    let tightest = error.tightest();
    telemetry.count(outcome, tightest.map(|limit| limit.index));

    if let Some(limit) = tightest {
        if tracing::enabled!(tracing::Level::INFO)
            && let Some(suppressed) = telemetry.samplers.denials.sample()
        {
            let (wait, degraded) = (limit.wait().map(tracing::field::debug), error.is_degraded());
            let limit = limit.id();
            tracing::info!(
                policy,
                limit,
                wait,
                shadow,
                degraded,
                suppressed,
                "rate limit exceeded"
            );
        }
    } else if error.is_blocked() {
        if tracing::enabled!(tracing::Level::INFO)
            && let Some(suppressed) = telemetry.samplers.denials.sample()
        {
            let wait = error.retry_after().map(tracing::field::debug);
            tracing::info!(policy, wait, suppressed, "a rate-limit override blocked a call");
        }
    } else if is_mistake && let Some(suppressed) = telemetry.samplers.mistakes.sample() {
        crate::log::error!(policy, shadow, suppressed, "{error}");
    }
}
