//! Time as whole microseconds, which are quick to sort and to add.

use std::time::{Duration, SystemTime};

use ratelimit_core::admin::text;

/// A span of time, or an instant since the Unix epoch.
pub(crate) type Micros = u64;

pub(crate) const MILLISECOND: Micros = 1_000;
pub(crate) const SECOND: Micros = 1_000_000;
pub(crate) const DAY: Micros = 86_400 * SECOND;

pub(crate) fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

pub(crate) fn since_epoch(time: SystemTime) -> Micros {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, micros)
}

/// Returns a duration in its largest units, such as `1h30m`.
pub(crate) fn spell(duration: Micros) -> String {
    text::spell_duration(Duration::from_micros(duration))
}
