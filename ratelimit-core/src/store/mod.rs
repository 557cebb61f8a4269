//! Where counters are kept.
//!
//! `interface.rs` says what every store does. Memory and Redis are stores, and the local fallback,
//! the remembered denials and prefetch are stores around another one.

mod adjustment;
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
mod plan;
#[cfg(feature = "redis")]
mod prefetch;
#[cfg(feature = "redis")]
pub(crate) mod redis;

pub(crate) use self::adjustment::{Adjustment, Change, LateReceipts};
pub(crate) use self::error::{Cause, StoreError};
pub(crate) use self::event::{Event, Loss, Report};
pub(crate) use self::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
pub(crate) use self::memory::MemoryStore;
pub(crate) use self::plan::{Item, Key, Plan, Receipts};
#[cfg(feature = "redis")]
pub(crate) use self::{denials::RememberedDenials, fallback::LocalFallback, prefetch::Prefetch};
