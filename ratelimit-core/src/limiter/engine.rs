//! What the clones of an enabled limiter share.

use std::sync::Arc;
use std::time::Duration;

use super::waiters::Waiters;
use crate::clock::Clock;
use crate::policy::OnStoreFailure;
use crate::store::Store;
use crate::telemetry::Monitor;

pub(super) struct Engine {
    /// This is only for `Debug` to show. No decision depends on which store there is.
    pub(super) mode: Mode,
    pub(super) store: Arc<dyn Store>,
    pub(super) failure_mode: OnStoreFailure,
    pub(super) clock: Clock,
    pub(super) ipv6_prefix: u8,
    /// How long a call to a shadow policy waits for the store before it goes on without the answer.
    pub(super) shadow_wait: Duration,
    pub(super) monitor: Arc<Monitor>,
    pub(super) waiters: Arc<Waiters>,
    /// This is true until a call has seen the shared overrides read, or has waited for them in vain.
    #[cfg(all(feature = "redis", feature = "overrides"))]
    pub(super) lacks_overrides: std::sync::atomic::AtomicBool,
    /// This is `None` where there are no other processes to share anything with.
    #[cfg(feature = "redis")]
    pub(super) fleet: Option<Arc<crate::fleet::Link>>,
    #[cfg(feature = "overrides")]
    pub(super) overrides: Arc<crate::overrides::Live>,
}

/// A value of `RATE_LIMIT_MODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Memory,
    Disabled,
    Redis,
}
