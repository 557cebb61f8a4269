//! Makes a limiter from its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Dormant, Engine, Mode};
use super::limiter::Limiter;
#[cfg(feature = "redis")]
use super::redis_options::RedisOptions;
use super::waiters::Waiters;
use crate::clock::Clock;
#[cfg(feature = "redis")]
use crate::fleet::Link;
#[cfg(feature = "overrides")]
use crate::overrides::{Live, Overrides, Source};
use crate::permit::{Jobs, Outbox};
#[cfg(feature = "redis")]
use crate::store::redis::{RedisSettings, RedisStore};
#[cfg(feature = "redis")]
use crate::store::{LocalFallback, Prefetch, RememberedDenials};
use crate::store::{MemoryStore, Role, Store};
use crate::telemetry::Monitor;
use crate::{ConfigError, ManualClock, OnStoreFailure};

const MAX_COUNTERS: usize = 1_000_000;
/// Behind Redis, memory is only for outages.
#[cfg(feature = "redis")]
const MAX_COUNTERS_BEHIND_REDIS: usize = 100_000;

/// A call to a shadow policy waits for Redis for the timeout divided by this.
#[cfg(feature = "redis")]
const SHADOW_SHARE: u32 = 25;

/// Builds a [`Limiter`].
///
/// ```
/// use ratelimit_core::{Limiter, OnStoreFailure};
///
/// let limiter = Limiter::builder().max_counters(50_000).on_store_failure(OnStoreFailure::Deny).build()?;
/// # Ok::<(), ratelimit_core::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct LimiterBuilder {
    pub(super) mode: Mode,
    pub(super) on_failure: OnStoreFailure,
    pub(super) clock: Clock,
    max_counters: Option<usize>,
    max_waiters: usize,
    ipv6_prefix: u8,
    #[cfg(feature = "redis")]
    pub(super) redis: RedisOptions,
    #[cfg(feature = "overrides")]
    pub(super) overrides: Option<Source>,
}

impl Limiter {
    /// A limiter that keeps up to a million counters in this process.
    #[must_use]
    pub fn memory() -> Self {
        Self::of(LimiterBuilder::new().memory_engine())
    }

    /// A limiter that keeps its counters in one Redis server. Needs the `redis` feature.
    ///
    /// # Errors
    ///
    /// If the URL does not parse. The server need not be reachable.
    #[cfg(feature = "redis")]
    pub fn redis(url: impl AsRef<str>) -> Result<Self, ConfigError> {
        Self::builder().redis(url).build()
    }

    /// Starts a limiter with settings of your own, on the memory store unless you say otherwise.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }
}

impl LimiterBuilder {
    pub(super) fn new() -> Self {
        Self {
            mode: Mode::Memory,
            on_failure: OnStoreFailure::Local,
            clock: Clock::System,
            max_counters: None,
            max_waiters: 1024,
            ipv6_prefix: crate::address::IPV6_PREFIX,
            #[cfg(feature = "redis")]
            redis: RedisOptions::default(),
            #[cfg(feature = "overrides")]
            overrides: None,
        }
    }

    /// Sets what happens to a call that the store cannot decide. The default is `Local`.
    pub fn on_store_failure(self, mode: OnStoreFailure) -> Self {
        Self { on_failure: mode, ..self }
    }

    /// Takes the time from a clock that a test moves. Redis uses it only with `client_time`.
    pub fn clock(self, clock: &ManualClock) -> Self {
        Self { clock: Clock::Manual(clock.clone()), ..self }
    }

    /// Caps the counters in memory. The default is a million, or 100,000 behind Redis.
    pub fn max_counters(self, counters: usize) -> Self {
        Self { max_counters: Some(counters), ..self }
    }

    /// Caps the calls that sleep in `wait` at once. The default is 1,024.
    ///
    /// Beyond that, the newest waiter of the longest queue is denied.
    pub fn max_waiters(self, waiters: usize) -> Self {
        Self { max_waiters: waiters, ..self }
    }

    /// Sets how many leading bits of an IPv6 address make one caller. The default is 64.
    pub fn ipv6_prefix(self, bits: u8) -> Self {
        Self { ipv6_prefix: bits, ..self }
    }

    /// Starts with these overrides, in place of any file. Needs the `overrides` feature.
    #[cfg(feature = "overrides")]
    pub fn overrides(self, overrides: Overrides) -> Self {
        Self { overrides: Some(Source::Given(overrides)), ..self }
    }

    /// Reads the overrides from a TOML file, and again whenever it changes. Needs the `overrides`
    /// feature.
    ///
    /// A bad file fails [`build`](Self::build). A bad change is logged, and the last good file stays.
    #[cfg(feature = "overrides")]
    pub fn overrides_file(self, path: impl Into<std::path::PathBuf>) -> Self {
        Self { overrides: Some(Source::File("overrides_file", path.into())), ..self }
    }

    /// Checks the settings and makes the limiter. It connects to nothing and needs no runtime.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, or the overrides file cannot be read or is invalid.
    pub fn build(self) -> Result<Limiter, ConfigError> {
        if !(1..=128).contains(&self.ipv6_prefix) {
            return Err(ConfigError::new(
                "ipv6_prefix",
                format!("{} is out of range: use 1 to 128", self.ipv6_prefix),
            ));
        }
        if self
            .max_counters
            .is_some_and(|counters| counters == 0 || u32::try_from(counters).is_err())
        {
            return Err(ConfigError::new(
                "max_counters",
                format!("it is out of range: use 1 to {}", u32::MAX),
            ));
        }
        let limiter = match self.mode {
            Mode::Disabled => {
                let dormant = Arc::new(Dormant { clock: self.clock.clone(), ..Dormant::default() });
                Limiter { engine: None, dormant: dormant.into() }
            }
            #[cfg(feature = "redis")]
            Mode::Redis => Limiter::of(self.redis_engine()?),
            _ => Limiter::of(self.memory_engine()),
        };
        #[cfg(feature = "overrides")]
        if let (Some(engine), Some(source)) = (&limiter.engine, self.overrides) {
            engine.overrides.start(source)?;
        }
        Ok(limiter)
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis_settings(&self) -> Result<RedisSettings, ConfigError> {
        self.redis.settings(&self.clock, self.ipv6_prefix)
    }

    fn memory_engine(&self) -> Engine {
        let builder = Self { clock: self.clock.unshared(), ..self.clone() };
        let monitor = Monitor::new(builder.clock.clone(), false);
        let cap = self.max_counters.unwrap_or(MAX_COUNTERS);
        let store = MemoryStore::new(builder.clock.clone(), cap, Role::Store, monitor.report());
        builder.engine(store, monitor)
    }

    /// Its store is Redis inside the local fallback, inside the remembered denials, inside prefetch.
    #[cfg(feature = "redis")]
    pub(super) fn redis_engine(&self) -> Result<Engine, ConfigError> {
        let monitor = Monitor::new(self.clock.clone(), true);
        let redis = RedisStore::new(self.redis_settings()?, monitor.report());
        let cap = self.max_counters.unwrap_or(MAX_COUNTERS_BEHIND_REDIS);
        let local = MemoryStore::new(self.clock.clone(), cap, Role::Fallback, monitor.report());
        let fallback = LocalFallback::new(redis.clone(), Arc::clone(&local));
        let denials = RememberedDenials::new(fallback, local, self.clock.clone());
        let store = Prefetch::new(denials, self.clock.clone());
        let engine = self.engine(Arc::new(store), monitor);
        let fleet = Link::new(
            redis,
            self.redis.timeout,
            self.redis.poll_interval,
            #[cfg(feature = "overrides")]
            Arc::clone(&engine.overrides),
        );
        Ok(Engine { shadow_wait: self.redis.timeout / SHADOW_SHARE, fleet: Some(fleet), ..engine })
    }

    fn engine(&self, store: Arc<dyn Store>, monitor: Arc<Monitor>) -> Engine {
        let waiters = Waiters::new(self.max_waiters, self.clock.clone());
        Engine {
            mode: self.mode,
            store,
            monitor,
            shadow_wait: Duration::ZERO,
            #[cfg(feature = "redis")]
            fleet: None,
            failure_mode: self.on_failure,
            clock: self.clock.clone(),
            ipv6_prefix: self.ipv6_prefix,
            #[cfg(all(feature = "redis", feature = "overrides"))]
            lacks_overrides: true.into(),
            #[cfg(feature = "overrides")]
            overrides: Live::new(self.clock.clone()).telling(&waiters),
            waiters,
            outbox: Outbox::new(self.clock.clone()),
            jobs: Jobs::new(),
        }
    }
}

impl Dormant {
    pub(super) fn engine(&self) -> &Arc<Engine> {
        let builder = || LimiterBuilder {
            mode: Mode::Disabled,
            clock: self.clock.clone(),
            ..LimiterBuilder::new()
        };
        self.engine.get_or_init(|| Arc::new(builder().memory_engine()))
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").field("mode", &self.mode).finish_non_exhaustive()
    }
}
