//! Prefetch: a store around another one, which charges slices of busy counters ahead.
//!
//! The limit stays exact, because a slice is charged before it is spent, and may be spent only for a
//! short time that is measured from before it was asked for.

mod stock;
mod store;
mod table;

pub(crate) use self::store::Prefetch;
