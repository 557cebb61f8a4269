//! Counters in this process, in tables that lock apart from each other.

#[cfg(feature = "redis")]
mod follow;
mod notes;
mod settling;
mod store;
mod table;
mod tables;

pub(crate) use self::tables::{MemoryStore, Role};
