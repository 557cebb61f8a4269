//! Gets a request served while its hash slot is being moved, although some of its keys do not exist.
//!
//! The importing node refuses a command of several keys unless it has them all, since a missing one may
//! still be at the old node. But the old node creates no keys, so one that it lacks can only ever be at
//! the importing node. Once the old node has said that of every key, the missing ones are made there, empty.

use redis::RedisResult;

use super::connection::Connection;
use super::placement::send_all;

/// An empty key need only last until the request that follows it.
const EMPTY_KEY_LIFETIME_MS: u32 = 2_000;

/// Asks the old node for each key alone, since Redis 6.2 redirects a command if any one is missing.
pub(super) async fn have_all_left(connection: &Connection, keys: &[String]) -> RedisResult<bool> {
    let mut pipeline = redis::pipe();
    for key in keys {
        pipeline.cmd("MGET").arg(&**key);
    }
    let replies = send_all(connection, &pipeline).await?;
    Ok(replies.iter().all(|reply| reply.as_ref().is_err_and(|error| error.code() == Some("ASK"))))
}

/// Makes the keys that the importing node lacks. If it refuses, it refuses the request too.
pub(super) async fn create_missing(connection: &Connection, keys: &[String]) -> RedisResult<()> {
    let mut pipeline = redis::pipe();
    for key in keys {
        pipeline.cmd("ASKING");
        pipeline.cmd("SET").arg(&**key).arg("").arg("NX").arg("PX").arg(EMPTY_KEY_LIFETIME_MS);
    }
    send_all(connection, &pipeline).await.map(drop)
}
