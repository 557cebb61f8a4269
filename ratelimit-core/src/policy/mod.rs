//! What is limited, and by how much.

mod builder;
mod calendar_options;
mod call;
mod collision;
mod compiled;
#[cfg(feature = "serde")]
mod data;
mod definition;
mod fields;
mod limit;
mod name;
mod number;
mod options;
#[expect(clippy::module_inception, reason = "the file is named for the type that it holds")]
mod policy;
mod written;

pub use self::builder::PolicyBuilder;
pub use self::calendar_options::CalendarOptions;
pub use self::call::Call;
pub(crate) use self::call::OwnedCall;
pub use self::compiled::StaticDefinition;
pub(crate) use self::definition::{Definition, LimitDefinition};
pub(crate) use self::fields::{Needed, Unread};
pub use self::limit::Limit;
#[cfg(feature = "calendar")]
pub use self::limit::Period;
#[cfg(feature = "overrides")]
pub(crate) use self::limit::kind_named;
pub use self::name::Site;
pub use self::number::{Allowance, Integer, Number, Numbers};
pub use self::options::{CallOptions, Count, OnStoreFailure};
pub use self::policy::Policy;
pub use self::written::{WrittenLimit, WrittenPolicy};
