//! The limiter with which `admin` asks what a service would decide.

use std::sync::Arc;
use std::time::Duration;

use super::builder::LimiterBuilder;
use super::engine::{Engine, Mode};
use super::limiter::Limiter;
use crate::overrides::Live;
use crate::{ConfigError, OnStoreFailure};

impl LimiterBuilder {
    /// Says why Redis has none of the service's counters, if it has none.
    pub(crate) fn why_not_redis(&self) -> Option<&'static str> {
        match self.mode {
            Mode::Redis => None,
            Mode::Memory => {
                Some("`memory`, so each process of the service keeps its counters to itself")
            }
            Mode::Disabled => Some("`disabled`, so the service keeps no counters"),
        }
    }

    /// Returns a limiter that is no part of the fleet and never falls back, and its empty overrides.
    pub(crate) fn build_inspector(
        self,
        shortest_timeout: Duration,
    ) -> Result<(Limiter, Arc<Live>), ConfigError> {
        let timeout = self.redis.timeout.max(shortest_timeout);
        let engine = self.timeout(timeout).on_store_failure(OnStoreFailure::Deny).redis_engine()?;
        let overrides = Arc::clone(&engine.overrides);
        Ok((Limiter::of(Engine { fleet: None, ..engine }), overrides))
    }
}
