//! Why an operator's request has no answer.

use std::fmt;

use crate::ConfigError;

/// Something that was given is invalid, or Redis has failed. The message never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    is_unavailable: bool,
}

impl Error {
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_unavailable: false }
    }

    pub(super) fn unavailable(message: String) -> Self {
        Self { message, is_unavailable: true }
    }

    /// Whether Redis has failed. Otherwise, what was given is invalid.
    #[must_use]
    pub fn is_unavailable(&self) -> bool {
        self.is_unavailable
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.message
    }
}
