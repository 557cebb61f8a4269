//! How a call is charged and refused, as opposed to what its limits are.

use std::str::FromStr;

use super::number::Number;
use crate::ConfigError;
use crate::env::keyword;
use crate::time::{MILLISECOND, Micros};

/// What to do with a call that the store cannot decide in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnStoreFailure {
    /// Enforce the same policy in this process.
    #[default]
    Local,
    /// Run the body.
    Allow,
    /// Refuse with an error that [`is_unavailable`](crate::Error::is_unavailable).
    Deny,
}

impl OnStoreFailure {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        keyword(text, &[("local", Self::Local), ("allow", Self::Allow), ("deny", Self::Deny)])
    }
}

impl FromStr for OnStoreFailure {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(text).map_err(|problem| ConfigError::new("on_store_failure", problem))
    }
}

/// Which calls stay charged. Every call is charged before it runs, and the others are refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    /// Those that fail, such as wrong passwords.
    Errors,
    /// Those that succeed.
    Successes,
}

/// The options of a policy that are the same for all its limits.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
#[must_use]
#[expect(clippy::struct_excessive_bools, reason = "they are independent options")]
pub struct CallOptions {
    pub(crate) cost: Number,
    /// Whether the cost may differ from call to call.
    pub(crate) has_computed_cost: bool,
    pub(crate) wait: Micros,
    /// A bit for the index of each limit that is soft.
    pub(crate) soft: u16,
    pub(crate) count: Option<Count>,
    pub(crate) on_store_failure: Option<OnStoreFailure>,
    pub(crate) shadow: bool,
    /// Whether the limits are ours or a vendor's, and so no concern of the client's.
    pub(crate) internal: bool,
    /// Whether the call is known to be settled afterwards, and so may be refunded.
    pub(crate) settled: bool,
    /// Whether the caller gets the permit, and may settle it or read its limits.
    pub(crate) direct: bool,
}

#[expect(clippy::new_without_default, reason = "only generated code can name the type")]
impl CallOptions {
    #[inline]
    pub const fn new() -> Self {
        Self {
            cost: Number::new(1),
            has_computed_cost: false,
            wait: 0,
            soft: 0,
            count: None,
            on_store_failure: None,
            shadow: false,
            internal: false,
            settled: false,
            direct: false,
        }
    }

    #[inline]
    pub const fn cost(self, cost: Number) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub const fn computed_cost(self) -> Self {
        Self { has_computed_cost: true, ..self }
    }

    #[inline]
    pub const fn count(self, count: Count) -> Self {
        Self { count: Some(count), settled: true, ..self }
    }

    #[inline]
    pub const fn wait_millis(self, millis: u64) -> Self {
        Self { wait: millis * MILLISECOND, ..self }
    }

    #[inline]
    pub const fn on_store_failure(self, mode: OnStoreFailure) -> Self {
        Self { on_store_failure: Some(mode), ..self }
    }

    #[inline]
    pub const fn soft(self, limit: usize, is_soft: bool) -> Self {
        Self { soft: self.soft | (is_soft as u16) << limit, ..self }
    }

    pub(crate) const fn is_soft(&self, limit: usize) -> bool {
        self.soft >> limit & 1 == 1
    }

    #[inline]
    pub const fn shadow(self) -> Self {
        Self { shadow: true, ..self }
    }

    #[inline]
    pub const fn settled(self) -> Self {
        Self { settled: true, ..self }
    }

    #[inline]
    pub const fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    #[inline]
    pub const fn direct(self) -> Self {
        Self { direct: true, ..self }
    }
}
