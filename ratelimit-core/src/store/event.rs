//! What stores tell operators. Telemetry turns these into metrics, log lines and health.

use std::sync::Arc;
use std::time::Duration;

use super::error::Cause;

/// The function that a store is given to report with.
pub(crate) type Report = Arc<dyn Fn(Event<'_>) + Send + Sync>;

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "most events are Redis's"))]
pub(crate) enum Event<'a> {
    /// Counters that were less than half used were dropped to stay under the cap.
    Evicted {
        counters: usize,
    },
    /// Memory had no such counters left to drop.
    MemoryFull,
    /// Redis answered a batch after this long.
    Answered(Duration),
    /// A batch failed.
    Failed(Cause),
    /// A node has joined the deployment, or has left it.
    NodeChanged {
        node: &'a str,
    },
    BreakerOpened {
        node: &'a str,
        cause: &'a str,
    },
    BreakerClosed {
        node: &'a str,
    },
    /// A node serves, but has a setting that should change.
    Advice {
        node: &'a str,
        advice: &'a str,
    },
    /// Calls are running without their slots.
    LeasesLost {
        leases: usize,
    },
    SettlementLost(Loss),
    /// A check was sent, and its reply never came, so it is presumed charged.
    Unanswered,
}

/// Why a settlement never reached Redis.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    Overflow,
    Expired,
}
