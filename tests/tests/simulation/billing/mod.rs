//! Metered calls, on processes of their own whose relays suffer the limiters' faults.
//!
//! Each *sale* has counters of its own, so its events can be held to them and to what it was served.

mod bad_histories;
mod checker;
mod history;
mod sales;
mod shop;

pub(crate) use self::history::History;
pub(crate) use self::shop::Shop;
