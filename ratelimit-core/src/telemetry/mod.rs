//! What the limiter tells operators: metrics and log events. No caller's value appears in either.

mod decisions;
mod monitor;
mod policies;

pub(crate) use self::decisions::{admitted, refused};
pub(crate) use self::monitor::Monitor;
#[cfg(any(feature = "overrides", feature = "redis"))]
pub(crate) use crate::metrics::set_gauge;
