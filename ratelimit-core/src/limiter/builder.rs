//! A limiter's settings.

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "redis")]
use super::redis_options::RedisOptions;
use super::waiting::WaitingRoom;
use super::{Engine, Limiter};
use crate::clock::Clock;
#[cfg(feature = "overrides")]
use crate::overrides::{Live, Overrides, Source};
#[cfg(feature = "redis")]
use crate::store::redis::{RedisStore, Settings};
use crate::store::{MemoryStore, Store};
use crate::{ConfigError, ManualClock, OnStoreFailure};

const MAX_COUNTERS: usize = 1_000_000;
/// Behind Redis, memory is only for outages.
#[cfg(feature = "redis")]
const MAX_COUNTERS_BEHIND_REDIS: usize = 100_000;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Memory,
    Disabled,
    Redis,
}

impl LimiterBuilder {
    pub(super) fn new() -> Self {
        Self {
            mode: Mode::Memory,
            on_failure: OnStoreFailure::Local,
            clock: Clock::System,
            max_counters: None,
            max_waiters: 1024,
            ipv6_prefix: 64,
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

    /// Caps the calls that sleep in `wait` at once. Others are denied at once. The default is 1,024.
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
            Mode::Disabled => Limiter::disabled(),
            #[cfg(feature = "redis")]
            Mode::Redis => {
                let redis = Some(RedisStore::new(self.redis_settings()?));
                self.finish(Store { redis, ..self.memory_store(MAX_COUNTERS_BEHIND_REDIS) })
            }
            _ => self.build_memory(),
        };
        #[cfg(feature = "overrides")]
        if let (Some(live), Some(source)) = (limiter.live_overrides(), self.overrides) {
            live.start(source)?;
        }
        Ok(limiter)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn mode(&self) -> Mode {
        self.mode
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis_settings(&self) -> Result<Settings, ConfigError> {
        self.redis.settings(&self.clock)
    }

    pub(super) fn build_memory(&self) -> Limiter {
        self.finish(self.memory_store(MAX_COUNTERS))
    }

    fn memory_store(&self, default_cap: usize) -> Store {
        Store {
            memory: MemoryStore::new(
                self.clock.clone(),
                self.max_counters.unwrap_or(default_cap),
                self.mode == Mode::Redis,
            ),
            #[cfg(feature = "redis")]
            redis: None,
            on_failure: self.on_failure,
        }
    }

    fn finish(&self, store: Store) -> Limiter {
        let engine = Engine {
            store,
            clock: self.clock.clone(),
            ipv6_prefix: self.ipv6_prefix,
            waiting_room: WaitingRoom::new(self.max_waiters),
            #[cfg(feature = "overrides")]
            overrides: Live::new(self.clock.clone()),
        };
        Limiter { engine: Some(Arc::new(engine)) }
    }
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").field("mode", &self.mode).finish_non_exhaustive()
    }
}
