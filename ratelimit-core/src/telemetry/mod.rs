//! What the limiter tells operators: metrics and log events. No caller's value appears in either.

#[cfg(feature = "metrics")]
mod meters;
#[cfg(not(feature = "metrics"))]
#[path = "no_meters.rs"]
mod meters;
mod sampler;

pub(crate) use self::meters::*;
pub(crate) use self::sampler::Sampler;

/// How a call was decided.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Allowed,
    Denied,
    /// It would have been refused, but the policy is in shadow mode.
    Shadow,
    /// It was decided, either way, without the store.
    Degraded,
    /// It could not be decided: a field was missing, or a number was invalid.
    Error,
}

/// What each policy keeps in order to report on itself.
#[derive(Debug)]
pub(crate) struct PolicyTelemetry {
    pub(crate) decisions: Decisions,
    pub(crate) denials: Sampler,
    pub(crate) faults: Sampler,
}

impl PolicyTelemetry {
    pub(crate) fn new<'a>(policy: &str, limit_ids: impl Iterator<Item = &'a str>) -> Self {
        Self {
            decisions: Decisions::new(policy, limit_ids),
            denials: Sampler::new(),
            faults: Sampler::new(),
        }
    }
}

pub(crate) fn attached_to_nothing() {
    static SAMPLER: Sampler = Sampler::new();
    if let Some(suppressed) = SAMPLER.sample() {
        tracing::warn!(
            suppressed,
            "`RateContext::attach` was called outside any scope, so its fields are lost: \
             add a `ContextLayer` outside this code, or use `scope`"
        );
    }
}

/// Behind Redis, eviction loses only the record for an outage, and on a busy service is routine.
pub(crate) fn evicted(counters: usize, is_behind_redis: bool) {
    static SAMPLER: Sampler = Sampler::new();
    count_evictions(counters);
    if !is_behind_redis && let Some(suppressed) = SAMPLER.sample() {
        tracing::warn!(
            counters,
            suppressed,
            "the rate limiter's memory is full, so it evicted its least used counters: \
             raise `max_counters` if this traffic is legitimate"
        );
    }
}
