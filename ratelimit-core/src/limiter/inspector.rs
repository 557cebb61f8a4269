//! Asks the limiter's own code what a service would decide, for the command line.

use std::sync::Arc;

use super::builder::LimiterBuilder;
use super::engine::Engine;
use super::limiter::Limiter;
use crate::overrides::Live;
use crate::policy::Call;
use crate::store::redis::inspect::SHORTEST_TIMEOUT;
use crate::store::redis::lists::Snapshot;
use crate::{ConfigError, Error, OnStoreFailure, Overrides, RateContext, Usage, fleet};

/// A limiter that only peeks, and so is no part of the fleet.
pub(crate) struct Inspector {
    limiter: Limiter,
    pub(crate) overrides: Arc<Live>,
    /// A line for each shared override that the services skip.
    pub(crate) problems: Vec<String>,
}

pub(crate) struct Verdict {
    pub(crate) usage: Usage,
    pub(crate) is_shadow: bool,
    /// A line for each override that has a say in it.
    pub(crate) overrides: Vec<String>,
}

impl Inspector {
    pub(crate) fn new(
        builder: LimiterBuilder,
        file: Overrides,
        lists: &Snapshot,
    ) -> Result<Self, ConfigError> {
        let timeout = builder.redis.timeout.max(SHORTEST_TIMEOUT);
        let engine =
            builder.timeout(timeout).on_store_failure(OnStoreFailure::Deny).redis_engine()?;
        let overrides = Arc::clone(&engine.overrides);
        overrides.set(file);
        let problems = fleet::apply(&lists.overrides, lists.now, engine.clock.wall(), &overrides);
        Ok(Self { limiter: Limiter::of(Engine { fleet: None, ..engine }), overrides, problems })
    }

    pub(crate) async fn peek(
        &self,
        call: Call<'_>,
        context: &RateContext,
    ) -> Result<Verdict, Error> {
        let (usage, is_shadow) = self.limiter.peek_call(call, context).await?;
        Ok(Verdict { usage, is_shadow, overrides: self.overrides.describe(&call, context) })
    }
}
