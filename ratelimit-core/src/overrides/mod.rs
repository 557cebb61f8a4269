//! Changes to policies that need no deploy.
//!
//! A file's `syntax`, or an `entry` built in code, becomes a list of `clause`s. A limiter keeps
//! them `live` in an `index`, and replaces that when its `watch` finds the `file` changed. Of the clauses
//! whose `target` a call meets, `precedence` picks those that decide it.

mod clause;
mod entry;
pub(crate) mod file;
mod index;
pub(crate) mod limit_id;
mod live;
mod pieces;
mod precedence;
#[cfg(feature = "redis")]
mod rule;
mod set;
mod syntax;
mod target;
#[cfg(all(test, feature = "redis"))]
mod tests;
mod watch;

pub use self::clause::OverrideMode;
pub use self::entry::{Exemption, Override};
pub(crate) use self::live::{Listener, Live, Source};
pub(crate) use self::precedence::Overridden;
#[cfg(feature = "redis")]
pub use self::rule::Rule;
pub use self::set::Overrides;
#[cfg(feature = "redis")]
pub(crate) use self::target::policy_name;
#[cfg(feature = "redis")]
pub use self::watch::WatchedFile;
