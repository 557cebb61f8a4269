//! Finds out which keys one address can serve in one script call.
//!
//! What looks like one server may be a cluster, or a proxy before several servers. Asking it would need
//! commands that ACLs forbid and proxies hang up on. So a script writes some keys, and a plain read,
//! which a proxy sends to each key's own server, shows whether they are where they belong.

use redis::{RedisError, RedisResult, Value};

use super::connection::Connection;
use super::protocol::Protocol;
use crate::random::random;

/// With two equal servers, this many random keys all belong on one of them once in two billion tries.
const TRIAL_KEYS: usize = 32;
/// The keys expire in case the connection is lost before they are deleted.
const WRITE: &str = "for _, key in ipairs(KEYS) do redis.call('SET', key, '', 'PX', '10000') end";
const DELETE: &str = "for _, key in ipairs(KEYS) do redis.call('DEL', key) end";

/// What to tell the operator of a proxy that ignores hash tags.
pub(crate) const TAGS_IGNORED: &str = "it is a proxy that ignores hash tags, so a counter is not \
    on the server that its name leads to: set `hash_tag: \"{}\"` in twemproxy, or its equivalent";

/// What to tell the operator of a server that refuses keys of one hash tag in one command.
pub(super) const TAGS_REFUSED: &str =
    "it gives CROSSSLOT for keys of one hash tag: set its hashing policy to hash the text in `{}`";

/// Where an address keeps the keys of a script call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// One server has every key, so any requests can share a call.
    Together,
    /// It is a cluster, which refuses a call whose keys are in several hash slots.
    ByHashSlot,
    /// It is a proxy, which sends the whole call to the server of its first key and refuses nothing.
    ByFirstKey,
    /// No trial has ended yet. What is safe for a proxy is safe for the others too.
    Unknown,
}

impl Placement {
    /// Tries keys of different hash tags, in one round trip.
    pub(crate) async fn find(
        protocol: &impl Protocol,
        connection: &Connection,
    ) -> RedisResult<Self> {
        Self::try_keys(protocol, connection, 1).await
    }

    /// The same in three commands, for an address that was one server when it was last tried.
    pub(super) async fn confirm(
        protocol: &impl Protocol,
        connection: &Connection,
    ) -> RedisResult<Self> {
        Self::try_keys(protocol, connection, TRIAL_KEYS).await
    }

    async fn try_keys(
        protocol: &impl Protocol,
        connection: &Connection,
        keys_per_read: usize,
    ) -> RedisResult<Self> {
        match are_together(connection, &scattered_keys(protocol), keys_per_read).await {
            Ok(true) => Ok(Self::Together),
            Ok(false) => Ok(Self::ByFirstKey),
            Err(error) if is_cross_slot(&error) => Ok(Self::ByHashSlot),
            Err(error) => Err(error),
        }
    }
}

/// Returns whether a proxy is seen to keep the keys of one hash tag on several servers.
pub(crate) async fn ignores_tags(protocol: &impl Protocol, connection: &Connection) -> bool {
    let tag = random();
    let keys: Vec<_> = (0..TRIAL_KEYS).map(|_| protocol.trial_key(tag, random())).collect();
    matches!(are_together(connection, &keys, 1).await, Ok(false))
}

/// Returns whether the server is a node of a cluster in which other nodes have hash slots.
#[cfg(feature = "overrides")]
pub(crate) async fn has_other_shards(protocol: &impl Protocol, connection: &Connection) -> bool {
    let mut pipeline = redis::pipe();
    for key in scattered_keys(protocol) {
        pipeline.cmd("MGET").arg(key);
    }
    let replies = send_all(connection, &pipeline).await.unwrap_or_default();
    replies.iter().any(|reply| reply.as_ref().is_err_and(|error| error.code() == Some("MOVED")))
}

/// Some proxies put `ERR` before the code.
pub(super) fn is_cross_slot(error: &RedisError) -> bool {
    error.code() == Some("CROSSSLOT")
        || error.detail().is_some_and(|text| text.contains("CROSSSLOT"))
}

fn scattered_keys(protocol: &impl Protocol) -> Vec<String> {
    (0..TRIAL_KEYS).map(|_| protocol.trial_key(random(), 0)).collect()
}

/// twemproxy hangs up after a read of several keys if one of them is on a dead server.
async fn are_together(
    connection: &Connection,
    keys: &[String],
    keys_per_read: usize,
) -> RedisResult<bool> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("EVAL").arg(WRITE).arg(keys.len()).arg(keys);
    for keys in keys.chunks(keys_per_read) {
        pipeline.cmd("MGET").arg(keys);
    }
    pipeline.cmd("EVAL").arg(DELETE).arg(keys.len()).arg(keys);
    let replies =
        send_all(connection, &pipeline).await?.into_iter().collect::<RedisResult<Vec<_>>>()?;
    let has_all =
        |read: &Value| matches!(read, Value::Array(found) if !found.contains(&Value::Nil));
    Ok(matches!(&replies[..], [_, reads @ .., _] if reads.iter().all(has_all)))
}

/// Returns the reply or the refusal of each command. The outer error is the connection's.
pub(super) async fn send_all(
    connection: &Connection,
    pipeline: &redis::Pipeline,
) -> RedisResult<Vec<RedisResult<Value>>> {
    let replies =
        connection.redis.clone().send_packed_commands(pipeline, 0, pipeline.len()).await?;
    Ok(replies.into_iter().map(Value::extract_error).collect())
}
