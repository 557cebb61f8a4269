//! What stands in for `meters.rs` without the `metrics` feature.

use super::Outcome;

#[derive(Debug)]
pub(crate) struct Decisions;

impl Decisions {
    pub(super) fn new<'a>(_policy: &str, _limit_ids: impl Iterator<Item = &'a str>) -> Self {
        Self
    }

    #[expect(clippy::unused_self, reason = "matches the real one")]
    pub(crate) fn count(&self, _outcome: Outcome, _limit: Option<usize>) {}
}

pub(super) fn count_evictions(_counters: usize) {}

#[cfg(feature = "redis")]
pub(crate) fn time_store(_latency: std::time::Duration) {}

#[cfg(feature = "redis")]
pub(crate) fn count_store_error(_kind: &'static str) {}

#[cfg(feature = "redis")]
pub(crate) fn set_breaker(_node: &str, _is_open: bool) {}

#[cfg(feature = "overrides")]
pub(crate) fn set_overrides(_unmatched: usize, _is_stale: bool) {}
