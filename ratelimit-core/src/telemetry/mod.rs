//! What the limiter tells operators: metrics and log events. No caller's value appears in either.

mod decisions;
mod metrics;
mod monitor;
mod policies;

pub(crate) use self::decisions::{admitted, invalid_settlement, refused};
#[cfg(any(feature = "overrides", feature = "redis"))]
pub(crate) use self::metrics::set_gauge;
pub(crate) use self::monitor::Monitor;
