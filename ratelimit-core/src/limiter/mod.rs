//! Decides calls. Start with `decision.rs`, which has the whole way of one.

mod billing;
mod builder;
mod current;
mod decision;
mod engine;
mod environment;
#[cfg(all(feature = "redis", feature = "overrides"))]
mod first_calls;
mod flush;
#[cfg(all(feature = "redis", feature = "overrides"))]
mod inspector;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod limiter;
#[cfg(feature = "overrides")]
mod overriding;
mod pending;
mod plan;
mod planning;
mod preparing;
mod queues;
#[cfg(feature = "redis")]
mod redis_builder;
#[cfg(feature = "redis")]
mod redis_options;
mod task_locals;
mod tickets;
mod waiters;

pub use self::builder::LimiterBuilder;
pub use self::current::{decide, for_context};
pub use self::limiter::Limiter;
#[cfg(feature = "_web")]
pub(crate) use self::pending::PendingDecision;
pub use self::task_locals::{InContext, InCurrentContext, spawn};
#[cfg(any(feature = "_web", feature = "graphql"))]
pub(crate) use {self::task_locals::TaskLocals, crate::decision_log::DecisionLog};
