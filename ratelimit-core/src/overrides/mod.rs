//! Changes to policies that need no deploy.
//!
//! A file's `syntax`, or an `entry` built in code, becomes a list of `clause`s. A limiter keeps
//! them `live` in an `index`, and replaces that when the `file` changes. Of the clauses
//! whose `target` a call meets, `precedence` picks those that decide it.

mod clause;
#[cfg(feature = "cli")]
mod description;
mod entry;
pub(crate) mod file;
mod index;
pub(crate) mod limit_id;
mod live;
mod pieces;
mod precedence;
mod set;
mod syntax;
mod target;
#[cfg(all(test, feature = "cli"))]
mod tests;

pub use self::clause::OverrideMode;
pub use self::entry::{Exemption, Override};
pub(crate) use self::live::{Live, Source};
pub use self::set::Overrides;
#[cfg(feature = "cli")]
pub(crate) use self::target::policy_name;
