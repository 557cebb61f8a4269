//! What an operator does to a deployment on Redis. Needs the `redis` and `overrides` features.
//!
//! The programs `ratelimit` and `ratelimit-server` are built on this module. A service has no need of it.
//!
//! | To | Start with |
//! |---|---|
//! | list or delete counters, or audit a server | [`Deployment::primaries`] |
//! | read the published policies, or read and change the shared overrides | [`Deployment::fleet`] |
//! | ask what a service would decide, and why | [`Fleet::inspector`] |
//! | read a setting as a service would | [`text`], [`LimitSpec`] and [`read_overrides`] |
//! | reload a file as a service does its overrides | [`WatchedFile`] |
//!
//! ```no_run
//! use ratelimit_core::LimiterBuilder;
//! use ratelimit_core::admin::Deployment;
//!
//! # async fn list() -> Result<(), Box<dyn std::error::Error>> {
//! let deployment = Deployment::locate(LimiterBuilder::from_env()?).await?;
//! for policy in deployment.fleet().await?.policies() {
//!     println!("{} has {} limits", policy.name, policy.limits.len());
//! }
//! # Ok(()) }
//! ```

mod audit;
mod counter;
mod deadline;
mod deployment;
mod entry;
mod error;
mod fleet;
mod inspector;
mod limit;
mod primary;
mod published;
pub mod text;

pub use self::audit::Finding;
pub use self::counter::{Counter, CounterKey};
pub use self::deployment::Deployment;
pub use self::entry::Entry;
pub use self::error::Error;
pub use self::fleet::Fleet;
pub use self::inspector::{Inspector, Verdict, read_overrides};
pub use self::limit::{Algorithm, LimitSpec};
pub use self::primary::Primary;
pub use self::published::{PublishedLimit, PublishedPolicy};
pub use crate::fleet::{Amount, SharedOverride};
pub use crate::overrides::{Rule, WatchedFile};
pub use crate::store::redis::format::StoredValue;

/// The largest number, burst or cost.
pub const MAX_NUMBER: u64 = crate::grammar::MAX_NUMBER;
/// The most limits that one policy may have.
pub const MAX_LIMITS: usize = crate::grammar::MAX_LIMITS;
/// How many leading bits of an IPv6 address make one caller, unless the service says otherwise.
pub const IPV6_PREFIX: u8 = crate::address::IPV6_PREFIX;
/// How long a `concurrent` slot lasts unless it is renewed.
pub const LEASE: std::time::Duration = std::time::Duration::from_micros(crate::algorithm::LEASE);
/// A sliding limit above this number merges the charges in each of this many parts of its window.
pub const SLIDING_PARTS: u64 = crate::algorithm::SLIDING_PARTS;
