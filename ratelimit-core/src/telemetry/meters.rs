//! The metrics, through the `metrics` facade.

use metrics::{Key, Label, Level, Metadata};

use super::Outcome;

/// In the order of [`Outcome`].
const OUTCOMES: [&str; 5] = ["allowed", "denied", "shadow", "degraded", "error"];

/// A policy's counters of decisions.
///
/// It keeps keys and not handles, which would miss a recorder that is installed later.
#[derive(Debug)]
pub(crate) struct Decisions(Box<[[Key; 5]]>);

impl Decisions {
    pub(super) fn new<'a>(policy: &str, limit_ids: impl Iterator<Item = &'a str>) -> Self {
        let keys = std::iter::once("none").chain(limit_ids).map(|limit| {
            OUTCOMES.map(|outcome| {
                let labels = vec![
                    Label::new("policy", policy.to_owned()),
                    Label::new("limit", limit.to_owned()),
                    Label::new("outcome", outcome),
                ];
                Key::from_parts("ratelimit_decisions_total", labels)
            })
        });
        Self(keys.collect())
    }

    /// Counts one decision, against the index of the limit that was exceeded, if any.
    #[inline]
    pub(crate) fn count(&self, outcome: Outcome, limit: Option<usize>) {
        static METADATA: Metadata<'static> = Metadata::new("ratelimit_core", Level::INFO, None);
        let key = &self.0[limit.map_or(0, |index| index + 1)][outcome as usize];
        metrics::with_recorder(|recorder| recorder.register_counter(key, &METADATA)).increment(1);
    }
}

pub(super) fn count_evictions(counters: usize) {
    metrics::counter!("ratelimit_evictions_total").increment(counters as u64);
}

#[cfg(feature = "redis")]
pub(crate) fn time_store(latency: std::time::Duration) {
    metrics::histogram!("ratelimit_store_latency_seconds").record(latency);
}

#[cfg(feature = "redis")]
pub(crate) fn count_store_error(kind: &'static str) {
    metrics::counter!("ratelimit_store_errors_total", "kind" => kind).increment(1);
}

#[cfg(feature = "redis")]
pub(crate) fn set_breaker(node: &str, is_open: bool) {
    metrics::gauge!("ratelimit_breaker_open", "node" => node.to_owned()).set(u8::from(is_open));
}

#[cfg(feature = "overrides")]
pub(crate) fn set_overrides(unmatched: usize, is_stale: bool) {
    metrics::gauge!("ratelimit_overrides_unmatched")
        .set(u32::try_from(unmatched).unwrap_or(u32::MAX));
    metrics::gauge!("ratelimit_overrides_stale").set(u8::from(is_stale));
}
