//! The arithmetic of the limits. It is handed the time and does no I/O.
//!
//! Each algorithm has a Rust file for the memory store and a Lua file for Redis, with the same
//! arithmetic. `counter.rs` lists them in one table, and the model tests hold the two to the same
//! answers.

mod ban;
mod bucket;
mod calendar;
mod counter;
mod fixed;
mod interface;
mod members;
mod sliding;

#[cfg(feature = "redis")]
pub(crate) use self::bucket::CHARGED_MODULUS;
pub(crate) use self::counter::{Counter, MAX_USED};
pub(crate) use self::interface::{Balance, Charge, Detail, Issuer, Member, Receipt, Stamp};
#[cfg(all(feature = "redis", feature = "overrides"))]
pub(crate) use self::sliding::PARTS as SLIDING_PARTS;
#[cfg(feature = "redis")]
pub(crate) use self::{counter::Stored, interface::Column, members::LEASE};
