//! What the processes on one Redis share beside their counters.
//!
//! Each adds the policies that it has used to a `catalogue`, as `published` describes them, and reads
//! the `shared` overrides. Its `link` does both in the background.

mod catalogue;
mod link;
mod published;
#[cfg(feature = "overrides")]
mod shared;

pub(crate) use self::link::Link;
#[cfg(feature = "overrides")]
pub use self::{published::Amount, shared::SharedOverride};
#[cfg(feature = "overrides")]
pub(crate) use self::{
    published::{KEPT_FOR, Published},
    shared::apply,
};
