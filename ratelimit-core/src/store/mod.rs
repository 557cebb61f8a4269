//! Where counters are kept.
//!
//! `interface.rs` says what every store does. Memory and Redis are stores, and the local fallback,
//! the remembered denials and prefetch are stores around another one.

#[cfg(feature = "redis")]
mod denials;
pub(crate) mod error;
mod event;
#[cfg(all(test, feature = "redis"))]
mod fake;
#[cfg(feature = "redis")]
mod fallback;
mod interface;
mod memory;
#[cfg(feature = "redis")]
mod prefetch;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod request;
mod settlement;

pub(crate) use self::error::{Cause, StoreError};
pub(crate) use self::event::{Event, Loss, Report};
pub(crate) use self::interface::{Answer, BoxFuture, LaterOutcome, Outcome, Store};
pub(crate) use self::memory::{MemoryStore, Role};
pub(crate) use self::request::{Action, Check, Decision, Item, Key, Request, Waited, Wants};
pub(crate) use self::settlement::{
    Change, Confirmation, Effect, Guard, MarkId, NoteName, Settled, Settlement, Terms,
};
#[cfg(feature = "redis")]
pub(crate) use self::{denials::RememberedDenials, fallback::LocalFallback, prefetch::Prefetch};
