//! The Lua script that decides requests, and how its operations and their replies are encoded.

mod batch;
mod charge;
mod mark;
mod operation;
mod protocol;
mod reply;
mod source;

pub(super) use self::mark::{Mark, Marks};
pub(super) use self::operation::{Body, NamedChange, Operation, Reply};
pub(crate) use self::protocol::Script;
pub(super) use self::protocol::wrong_reply;
