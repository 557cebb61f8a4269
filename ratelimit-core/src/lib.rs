//! Exact rate limits on functions, routes and tenants, in memory or in Redis.
//!
//! ```
//! use ratelimit_core::{Error, Limiter, RateContext, rate_limited};
//!
//! #[rate_limited(window = "5m", per_project = 10, per_client_id = 1)]
//! async fn export_project() -> Result<&'static str, Error> {
//!     Ok("archive.tar")
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Error> {
//! Limiter::memory().install()?;
//!
//! let ada = RateContext::new().user("ada").project("acme/site");
//! assert!(ada.clone().scope(export_project()).await.is_ok());
//! assert!(ada.scope(export_project()).await.unwrap_err().is_limited());
//! # Ok(()) }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod address;
#[cfg(all(feature = "redis", feature = "overrides"))]
pub mod admin;
mod algorithm;
mod background;
#[cfg_attr(not(feature = "calendar"), path = "no_calendar.rs")]
mod calendar;
mod clock;
mod config_error;
mod context;
mod decision_log;
#[cfg(any(feature = "_web", feature = "graphql"))]
mod edge;
mod env;
mod error;
#[cfg(feature = "redis")]
mod fleet;
#[cfg(all(doc, not(doctest)))]
pub mod guide;
mod health;
mod housekeeping;
mod limiter;
mod log;
mod metrics;
#[cfg(any(feature = "_web", feature = "overrides"))]
mod network;
#[cfg(feature = "overrides")]
mod overrides;
mod permit;
mod policy;
mod random;
mod sampler;
mod status;
mod store;
mod telemetry;
mod time;

mod description {
    ratelimit_macros::description!();
}

mod grammar {
    ratelimit_macros::grammar!();
}

/// The types that the layers make, for code that has to name them. Needs the `tower` or the `actix` feature.
#[cfg(feature = "_web")]
pub mod middleware {
    #[cfg(feature = "tower")]
    pub use crate::edge::tower::{ContextBody, ContextFuture, RateLimitBody, RateLimitFuture};
    pub use crate::edge::web::{ContextService, RateLimitService};
}

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

/// Makes a [`Policy`] from the options of [`rate_limited`], of which `name` is required.
///
/// With constant numbers it can fill a `static`. Elsewhere they may be any expressions.
///
/// ```
/// use ratelimit_core::{Policy, policy};
///
/// static LOGIN: Policy = policy!(name = "login", window = "1m", per_ip = 10);
///
/// fn budget(runs_per_hour: Option<u32>) -> Policy {
///     policy!(name = "runs", per(org) = bucket(runs_per_hour, "1h"))
/// }
///
/// assert!(budget(Some(2)).limit_ids().eq(["org:bucket:1h"]));
/// ```
pub use ratelimit_macros::policy;
/// Limits how often an async function's body starts, by the fields of the [`RateContext`] in scope.
///
// The first definition of a link wins, so these replace the page's links to the rest of the manual.
/// [algorithms]: Limit
/// [bans]: Limit::ban
/// [calendar]: Limit
/// [charges slices ahead]: PolicyBuilder::prefetch
/// [context]: RateContext
/// [direct checks]: Limiter
/// [failure mode]: OnStoreFailure
/// [in turn]: PolicyBuilder::wait
/// [metered]: Meter
/// [meter a stream]: Permit::record
/// [not the client's]: PolicyBuilder::internal
/// [shadow mode]: PolicyBuilder::shadow
/// [spreads the policy]: PolicyBuilder::partition_by
///
#[doc = include_str!("../attribute.md")]
pub use ratelimit_macros::rate_limited;

pub use crate::clock::ManualClock;
pub use crate::config_error::ConfigError;
pub use crate::context::{FieldValue, RateContext, Scoped, Value};
#[cfg(feature = "graphql")]
pub use crate::edge::graphql::RateLimitExtension;
#[cfg(feature = "_web")]
pub use crate::edge::web::{ContextLayer, HeaderStyle, RateLimitLayer};
pub use crate::error::Error;
pub use crate::health::Health;
pub use crate::limiter::{
    InContext, InCurrentContext, Limiter, LimiterBuilder, for_context, spawn,
};
#[cfg(feature = "overrides")]
pub use crate::overrides::{Exemption, Override, OverrideMode, Overrides};
pub use crate::permit::{Costs, Meter, MeterBatch, MeterEvent, Permit, Ticket};
#[cfg(feature = "calendar")]
pub use crate::policy::Period;
pub use crate::policy::{Allowance, Count, Integer, Limit, OnStoreFailure, Policy, PolicyBuilder};
pub use crate::status::{LimitStatus, Usage};
#[cfg(feature = "redis")]
pub use crate::store::redis::{Credentials, Topology};
