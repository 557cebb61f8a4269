//! What the clones of an enabled limiter share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::waiters::Waiters;
use crate::clock::Clock;
use crate::permit::{Backend, Jobs, Outbox, Trouble};
use crate::policy::{Definition, OnStoreFailure};
use crate::store::{Confirmation, Effect, Event, Loss, Settlement, Store};
use crate::telemetry::Monitor;
use crate::time::Micros;

pub(super) struct Engine {
    /// No decision depends on which store there is. A disabled limiter has an engine only for its meter.
    pub(super) mode: Mode,
    pub(super) store: Arc<dyn Store>,
    pub(super) failure_mode: OnStoreFailure,
    pub(super) clock: Clock,
    pub(super) ipv6_prefix: u8,
    /// How long a call to a shadow policy waits for the store before it goes on without the answer.
    pub(super) shadow_wait: Duration,
    pub(super) monitor: Arc<Monitor>,
    pub(super) waiters: Arc<Waiters>,
    pub(super) outbox: Arc<Outbox>,
    pub(super) jobs: Arc<Jobs>,
    /// This is true until a call has seen the shared overrides read, or has waited for them in vain.
    #[cfg(all(feature = "redis", feature = "overrides"))]
    pub(super) lacks_overrides: std::sync::atomic::AtomicBool,
    /// This is `None` where there are no other processes to share anything with.
    #[cfg(feature = "redis")]
    pub(super) fleet: Option<Arc<crate::fleet::Link>>,
    #[cfg(feature = "overrides")]
    pub(super) overrides: Arc<crate::overrides::Live>,
}

impl Backend for Engine {
    fn now(&self) -> Micros {
        self.clock.wall()
    }

    fn lead(&self) -> i64 {
        self.store.lead()
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        let confirmation = self.store.settle(settlement);
        let refunds =
            settlement.changes.iter().filter(|change| matches!(change.effect, Effect::Refund(_)));
        refunds.for_each(|refund| self.waiters.room_freed(&refund.item.key));
        confirmation
    }

    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    fn report(&self, policy: &Definition, trouble: Trouble<'_>) {
        match trouble {
            Trouble::Mistake(problem) => self.monitor.invalid_settlement(policy, problem),
            Trouble::Presumed => self.monitor.presumed_settlement(policy),
            Trouble::Lost => self.monitor.event(Event::SettlementLost(Loss::Expired)),
        }
    }
}

/// A value of `RATE_LIMIT_MODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Memory,
    Disabled,
    Redis,
}

/// What the clones of a disabled limiter share. It has an engine once its meter has been asked for.
#[derive(Default)]
pub(super) struct Dormant {
    pub(super) clock: Clock,
    pub(super) engine: OnceLock<Arc<Engine>>,
}
