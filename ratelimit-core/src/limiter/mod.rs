//! Decides calls: turns a policy and a context into a claim on the store, and its verdict into a result.

mod admission;
mod ambient;
mod builder;
mod conclusion;
mod current;
mod environment;
mod express;
mod permit;
mod plan;
#[cfg(feature = "redis")]
mod redis_options;
mod trail;
mod waiting;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "_web")]
pub(crate) use self::admission::Admission;
pub use self::admission::admit;
#[cfg(any(feature = "_web", feature = "graphql"))]
pub(crate) use self::ambient::Ambient;
pub use self::ambient::{InContext, InCurrentContext, spawn};
pub use self::builder::LimiterBuilder;
pub use self::permit::Permit;
use self::plan::{Plan, Purpose};
pub(crate) use self::trail::Trail;
use self::waiting::WaitingRoom;
#[cfg(feature = "cli")]
pub(crate) use self::{
    builder::Mode,
    environment::{MODE, OVERRIDES},
};
use crate::clock::Clock;
use crate::error::Cause;
use crate::policy::{Call, Terms};
use crate::store::Store;
use crate::{ConfigError, Error, Health, Policy, RateContext, Usage};

/// Keeps the counters, and decides calls against them.
///
/// Make one at start-up and [`install`](Self::install) it. Making one connects to nothing and needs
/// no runtime. Clones are cheap, and share their counters.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let limiter = Limiter::memory();
/// let (search, ada) = (policy!(name = "search", window = "1m", per_user = 30), RateContext::new().user("ada"));
///
/// limiter.check(&search, &ada).await?;
/// assert_eq!(limiter.peek(&search, &ada).await?.remaining(), Some(29));
///
/// limiter.reset(&search, &ada).await?;
/// assert_eq!(limiter.peek(&search, &ada).await?.remaining(), Some(30));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Limiter {
    /// `None` when disabled.
    engine: Option<Arc<Engine>>,
}

/// What the clones of an enabled limiter share.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) store: Store,
    clock: Clock,
    ipv6_prefix: u8,
    waiting_room: WaitingRoom,
    #[cfg(feature = "overrides")]
    overrides: Arc<crate::overrides::Live>,
}

impl Limiter {
    /// A limiter that keeps up to a million counters in this process.
    #[must_use]
    pub fn memory() -> Self {
        LimiterBuilder::new().build_memory()
    }

    /// A limiter that runs every body, and needs no context.
    #[must_use]
    pub const fn disabled() -> Self {
        Self { engine: None }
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

    /// The limiter that `RATE_LIMIT_MODE` and the other variables describe.
    ///
    /// # Errors
    ///
    /// If the mode is unset, or a variable is invalid. Redis need not be reachable.
    pub fn from_env() -> Result<Self, ConfigError> {
        LimiterBuilder::from_env()?.build()
    }

    /// Starts a limiter with settings of your own, on the memory store unless you say otherwise.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }

    /// Charges one call to every limit of the policy, or to none.
    ///
    /// Only `context` is read, not the context in scope.
    ///
    /// # Errors
    ///
    /// If the call is over a limit, a field is missing, a number is invalid, or the store cannot
    /// decide and the failure mode is `deny`.
    pub async fn check(&self, policy: &Policy, context: &RateContext) -> Result<Permit, Error> {
        let Some(engine) = &self.engine else { return Ok(Permit::EMPTY) };
        let call = policy.call();
        engine.admit(&Call { terms: Terms { direct: true, ..call.terms }, ..call }, context).await
    }

    /// Reads where the caller stands with each limit, exhausted or not, and charges nothing.
    ///
    /// # Errors
    ///
    /// If a field is missing, a number is invalid, or the store cannot answer and the failure mode
    /// is `deny`.
    pub async fn peek(&self, policy: &Policy, context: &RateContext) -> Result<Usage, Error> {
        let Some(engine) = &self.engine else {
            return Ok(Usage { limits: Vec::new(), is_degraded: false });
        };
        let call = policy.call();
        let mut plan = engine.plan_for_store(call, context, Purpose::Peek)?;
        let peeked = if plan.claim.lines.is_empty() {
            Ok(false)
        } else {
            engine.store.peek(&mut plan.claim, &plan.terms).await
        };
        let is_degraded =
            peeked.map_err(|failure| Error::new(call.shape, Cause::Unavailable(failure)))?;
        Ok(Usage { limits: plan.statuses(call.shape), is_degraded })
    }

    /// Clears the counters that a call with this context would be charged to, shared ones too.
    ///
    /// # Errors
    ///
    /// If a field is missing, or the store does not answer, whatever the failure mode.
    pub async fn reset(&self, policy: &Policy, context: &RateContext) -> Result<(), Error> {
        let Some(engine) = &self.engine else { return Ok(()) };
        let call = policy.call();
        let plan = engine.plan_for_store(call, context, Purpose::Reset)?;
        if plan.claim.lines.is_empty() {
            return Ok(());
        }
        engine
            .store
            .reset(&plan.claim)
            .await
            .map_err(|failure| Error::new(call.shape, Cause::Unavailable(failure)))
    }

    /// Tries the store, and says how it is doing. A failing Redis node is reported without waiting.
    pub async fn health(&self) -> Health {
        let Some(engine) = &self.engine else { return Health::default() };
        let health = engine.store.health().await;
        #[cfg(feature = "overrides")]
        let health = engine.overrides.report_in(health);
        health
    }

    #[cfg(feature = "overrides")]
    pub(crate) fn live_overrides(&self) -> Option<&Arc<crate::overrides::Live>> {
        self.engine.as_ref().map(|engine| &engine.overrides)
    }
}

impl Engine {
    fn plan_for_store(
        &self,
        call: Call<'_>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<Plan, Error> {
        let mut plan = Plan::new(call.terms);
        self.plan(&mut plan, &call, context, purpose)?;
        self.store.address(&mut plan.claim, call.shape, context, self.ipv6_prefix);
        Ok(plan)
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = match &self.engine {
            None => "disabled",
            #[cfg(feature = "redis")]
            Some(engine) if engine.store.redis.is_some() => "redis",
            Some(_) => "memory",
        };
        f.debug_struct("Limiter").field("mode", &mode).finish_non_exhaustive()
    }
}

/// Runs `future` if the policy admits a call in the current context, and holds any slot meanwhile.
///
/// The charge stands whatever the future gives. To settle it, use [`Limiter::check`] and its [`Permit`].
///
/// ```
/// # use ratelimit_core::{Limiter, Policy, RateContext, for_context, policy};
/// static EMAIL: Policy = policy!(name = "email", window = "1h", per_user = 1);
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// # Limiter::memory().scope(RateContext::new().user("ada").scope(async {
/// assert_eq!(for_context(&EMAIL, async { "sent" }).await.unwrap(), "sent");
/// assert!(for_context(&EMAIL, async { "sent" }).await.is_err());
/// # })).await }
/// ```
///
/// # Errors
///
/// As for [`Limiter::check`], and if there is no limiter.
pub async fn for_context<F: IntoFuture>(policy: &Policy, future: F) -> Result<F::Output, Error> {
    let permit = admit(&policy.call(), None).await?;
    let output = future.await;
    permit.close(None).arrival().await;
    Ok(output)
}
