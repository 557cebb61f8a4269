//! The Lua script that decides requests, and how they and their replies are encoded.

mod batch;
mod charge;
mod protocol;
mod request;
mod source;

pub(crate) use self::protocol::Script;
pub(super) use self::request::{Operation, Reply, Request, RequestItem};
