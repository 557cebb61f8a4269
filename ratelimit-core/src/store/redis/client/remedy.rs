//! Names the setting to change when a server turns a new connection away.

use std::fmt;

use redis::{ConnectionAddr, ErrorKind, ProtocolVersion, RedisConnectionInfo, RedisError};

pub(super) const CLIENT_CERTIFICATE: &str = "if it wants a client certificate, set \
    RATE_LIMIT_REDIS_CERT_FILE and RATE_LIMIT_REDIS_KEY_FILE to one that it trusts";
const ONE_DATABASE: &str =
    "leave the database out of the URL, and keep services apart with RATE_LIMIT_PREFIX";
const NO_SENTINEL: &str =
    "list the sentinels in the URL, or set RATE_LIMIT_REDIS_TOPOLOGY to `single` or `cluster`";

/// Words of a server's refusal, and what to do about it. They all have the code `ERR`.
const REFUSALS: [(&str, &str); 6] = [
    ("SELECT is not allowed", ONE_DATABASE),
    ("DB index is out of range", ONE_DATABASE),
    ("Authentication required", "put a password in REDIS_URL or a password file"),
    ("cluster support disabled", "set RATE_LIMIT_REDIS_TOPOLOGY to `single`"),
    ("unknown command 'SENTINEL'", NO_SENTINEL),
    ("unknown command `SENTINEL`", NO_SENTINEL),
];

/// Adds the remedy to an error from the first exchange on a connection.
pub(crate) fn at_first_exchange(error: RedisError, server: &ConnectionAddr) -> RedisError {
    if error.is_io_error() {
        return std::io::Error::other(after_hang_up(&error, server)).into();
    }
    let detail = error.detail().unwrap_or_default();
    match REFUSALS.iter().find(|(words, _)| detail.contains(words)) {
        Some((words, remedy)) => {
            (ErrorKind::Client, "the server refuses", format!("{words}: {remedy}")).into()
        }
        None => error,
    }
}

/// The same for a login, which twemproxy hangs up on if it has more than a password.
pub(super) fn at_login(
    error: RedisError,
    server: &ConnectionAddr,
    login: &RedisConnectionInfo,
) -> RedisError {
    let error = at_first_exchange(error, server);
    let extras = [
        (login.username().is_some(), "the user"),
        (login.db() != 0, "the database"),
        (login.protocol() != ProtocolVersion::RESP2, "`protocol`"),
    ];
    let extras: Vec<_> = extras.iter().filter(|(has, _)| *has).map(|(_, name)| *name).collect();
    if !error.is_io_error() || extras.is_empty() {
        return error;
    }
    let extras = extras.join(" and ");
    let text =
        format!("{error}; if it is a proxy such as twemproxy, leave {extras} out of the URL");
    std::io::Error::other(text).into()
}

/// Words the end of a connection that was accepted and never answered. The server gives no reason.
pub(super) fn after_hang_up(cause: impl fmt::Display, server: &ConnectionAddr) -> String {
    let remedy = match server {
        ConnectionAddr::Tcp(..) => "if it speaks only TLS, start the URL with `rediss://`",
        ConnectionAddr::TcpTls { .. } => CLIENT_CERTIFICATE,
        _ => return cause.to_string(),
    };
    format!("{cause}; {remedy}")
}
