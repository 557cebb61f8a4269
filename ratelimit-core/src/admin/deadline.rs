//! Waits for Redis on a person's behalf, and puts its errors in their words.

use std::fmt::Display;
use std::time::Duration;

use super::error::Error;
use crate::store::error::{Cause, StoreError};
use crate::store::redis::client::Settings;

/// A person can wait longer than a request can, but not for ever.
pub(super) const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Awaits Redis for a bounded time, and words its failure.
pub(super) async fn with_deadline<T>(
    settings: &Settings,
    work: impl Future<Output = redis::RedisResult<T>>,
) -> Result<T, String> {
    let timeout = settings.timeout.max(SHORTEST_TIMEOUT);
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result.map_err(|error| describe(&error)),
        Err(_) => Err(format!("no answer within {timeout:?}")),
    }
}

/// Names the server that something went wrong at, as a service's log would.
pub(super) fn at_node(node: impl Display, cause: impl Display) -> Error {
    Error::unavailable(StoreError::at_node(Cause::Connection, node, cause).to_string())
}

pub(super) fn describe(error: &redis::RedisError) -> String {
    match error.code() {
        Some("MOVED" | "ASK") => "its keys are moving to another node: try again".into(),
        Some("NOAUTH") => "it needs a password: put one in REDIS_URL or a password file".into(),
        Some("WRONGPASS") => {
            "it refused the user or password in REDIS_URL or the password file".into()
        }
        Some(code) => format!("{code} {}", error.detail().unwrap_or_default()),
        None => error.to_string(),
    }
}
