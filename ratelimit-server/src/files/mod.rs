//! The two files that the server reads.

mod policies;
mod reloading;
mod tokens;

pub(crate) use self::policies::{Policies, Served, TOKEN_HEADER};
pub(crate) use self::reloading::Reloading;
pub(crate) use self::tokens::{Right, Tokens, without_bearer};
