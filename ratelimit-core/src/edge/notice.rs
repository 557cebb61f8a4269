//! What a client is told of a refusal, in any protocol.
//!
//! An error's own text is for the log. It may hold a module path, or the state of the store.

use std::fmt;
use std::time::Duration;

use crate::Error;
use crate::sampler::Sampler;
use crate::time::whole_seconds;

#[derive(Clone, Copy, Debug)]
pub(super) enum Notice {
    /// With the whole seconds after which the call fits, if it ever does.
    Limited(Option<u64>),
    /// A limit is 0, so no request fits, however small.
    Closed,
    /// A limit that never refills has too little left.
    Spent,
    /// An override blocks the caller. With the whole seconds until that ends, if it does.
    Blocked(Option<u64>),
    /// With the whole seconds after which to try again, if the call was shed or the policy is internal.
    Unavailable(Option<u64>),
    /// The application's mistake, such as a missing field.
    Fault,
}

impl Notice {
    pub(super) fn of(error: &Error) -> Self {
        let seconds = Self::wait(error).map(|wait| whole_seconds(wait).max(1));
        if error.is_mistake() {
            Self::Fault
        } else if error.is_unavailable() || error.is_internal() {
            Self::Unavailable(seconds)
        } else if error.is_blocked() {
            Self::Blocked(seconds)
        } else if error.is_closed() {
            Self::Closed
        } else if error.is_spent() {
            Self::Spent
        } else {
            Self::Limited(seconds)
        }
    }

    /// Returns how long the client is told to wait. An internal policy's refusal always has a wait.
    pub(super) fn wait(error: &Error) -> Option<Duration> {
        let is_ours = error.is_internal() && !error.is_mistake();
        error.retry_after().or(is_ours.then_some(Duration::from_secs(1)))
    }

    /// Whether the client is over a limit of its own, and so may be told which.
    #[cfg(feature = "_web")]
    pub(super) fn is_denial(self) -> bool {
        matches!(self, Self::Limited(_) | Self::Closed | Self::Spent | Self::Blocked(_))
    }

    /// Returns the whole seconds after which the client may try again, if that is known.
    pub(super) fn retry_after(self) -> Option<u64> {
        match self {
            Self::Limited(seconds) | Self::Blocked(seconds) | Self::Unavailable(seconds) => seconds,
            Self::Closed | Self::Spent | Self::Fault => None,
        }
    }

    /// The notice that a client is about to get. The cause of a fault goes to the log instead.
    pub(super) fn issue(error: &Error) -> Self {
        static FAULTS: Sampler = Sampler::new();
        let notice = Self::of(error);
        if let Self::Fault = notice
            && let Some(suppressed) = FAULTS.sample()
        {
            crate::log::error!(suppressed, "a request failed with an internal error: {error}");
        }
        notice
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited(Some(seconds)) => write!(f, "rate limit exceeded: retry in {seconds}s"),
            Self::Limited(None) => {
                f.write_str("rate limit exceeded: the request costs more than the limit allows")
            }
            Self::Closed => f.write_str("rate limit exceeded: the limit is 0"),
            Self::Spent => {
                f.write_str("rate limit exceeded: too little is left, and it never refills")
            }
            Self::Blocked(Some(seconds)) => write!(f, "the caller is blocked: retry in {seconds}s"),
            Self::Blocked(None) => f.write_str("the caller is blocked"),
            Self::Unavailable(_) => f.write_str("the service is unavailable: retry later"),
            Self::Fault => f.write_str("internal server error"),
        }
    }
}
