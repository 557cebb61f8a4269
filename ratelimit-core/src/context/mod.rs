//! Who is calling, and on what.

mod field;
mod fields;
mod layers;
mod packed;
mod rate_context;
mod scope;
#[cfg(feature = "serde")]
mod serde;
mod snapshot;
mod value;

pub(crate) use self::field::{Builtin, Field};
pub(crate) use self::layers::Layers;
#[cfg(any(feature = "redis", feature = "overrides"))]
pub(crate) use self::packed::Content;
pub(crate) use self::packed::PackedValue;
pub use self::rate_context::RateContext;
pub use self::scope::Scoped;
pub(crate) use self::snapshot::Snapshot;
pub use self::value::{FieldValue, Value};
