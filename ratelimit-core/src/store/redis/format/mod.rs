//! The keys and values in Redis, for the service and the command line alike.
//!
//! They are a stored format: see `docs/stored-format.md`.

mod keys;
#[cfg(feature = "overrides")]
mod parsed_key;
mod value;

pub(super) use self::keys::side_key;
pub(crate) use self::keys::{KeyFormat, Tag};
#[cfg(feature = "overrides")]
pub use self::parsed_key::StoredValue;
pub(super) use self::value::{HEADER, HORIZON, lua_format, size};
#[cfg(feature = "overrides")]
pub(crate) use self::{parsed_key::ParsedKey, value::read::StoredCounter};
