//! Logs in, and logs in again on the same connection whenever the credentials change.
//!
//! A second `AUTH` takes its turn among the calls in flight, so none is lost. But newer servers give
//! no reply at all to a refused `AUTH` while earlier replies are unsent, and each later reply would
//! then go to the wrong call. So new credentials are first tried on a connection of their own.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisConnectionInfo, RedisError, RedisResult, Value};

use super::credentials::{CredentialSource, Secret};
use super::rotation::{Rotation, SHORTEST_PAUSE};

/// A user, a password or its source, a database and a protocol.
#[derive(Clone)]
pub(crate) struct Login {
    fixed: RedisConnectionInfo,
    rotation: Option<Arc<Rotation>>,
}

/// Keeps one connection logged in with the newest credentials.
pub(super) struct Renewal {
    login: Login,
    used: Secret,
}

impl Login {
    pub(crate) fn new(fixed: RedisConnectionInfo) -> Self {
        Self { fixed, rotation: None }
    }

    /// Takes the password from `source`.
    pub(crate) fn rotate(&mut self, source: CredentialSource) -> Result<(), String> {
        if self.fixed.password().is_some() {
            return Err(format!("it has a password, and so does {}: keep one", source.name()));
        }
        self.rotation = Some(Arc::new(Rotation::new(source)));
        Ok(())
    }

    /// Calls `open` with each login that may be right, until the server accepts one.
    ///
    /// The server and the source never change at the same instant. So after the newest credentials
    /// come those that were last accepted, and then whatever the source has by now.
    pub(super) async fn attempt<T, F: Future<Output = RedisResult<T>>>(
        &self,
        connect_timeout: Duration,
        open: impl Fn(RedisConnectionInfo, Option<Renewal>) -> F,
    ) -> RedisResult<T> {
        let Some(rotation) = &self.rotation else {
            // The `redis` crate passes over a user that has no password, as one with `nopass` does.
            let is_bare = self.fixed.username().is_some() && self.fixed.password().is_none();
            let fixed = self.fixed.clone();
            return open(if is_bare { fixed.set_password("") } else { fixed }, None).await;
        };
        let open = |secret: &Secret| {
            let renewal = Renewal { login: self.clone(), used: secret.clone() };
            open(self.with(secret), Some(renewal))
        };
        // Both waits end before the caller's deadline, which would blame Redis for the silence.
        let newest = rotation.current(connect_timeout * 9 / 10).await.map_err(|problem| {
            RedisError::from((ErrorKind::Client, "there are no credentials", problem))
        })?;
        let mut result = open(&newest).await;
        let accepted = rotation.accepted.lock().clone();
        if result.as_ref().is_err_and(is_refusal)
            && let Some(accepted) = accepted.filter(|accepted| *accepted != newest)
        {
            result = open(&accepted).await;
        }
        if result.as_ref().is_err_and(is_refusal)
            && let Some(replacement) = rotation.replacement(&newest, connect_timeout / 2).await
        {
            result = open(&replacement).await;
        }
        result
    }

    fn with(&self, secret: &Secret) -> RedisConnectionInfo {
        let login = self.fixed.clone().set_password(&secret.password);
        match &secret.user {
            Some(user) => login.set_username(user),
            None => login,
        }
    }
}

impl Renewal {
    /// Runs until the connection fails, or can no longer be trusted.
    pub(super) async fn run<F: Future<Output = RedisResult<()>>>(
        self,
        mut connection: MultiplexedConnection,
        node: String,
        try_login: impl Fn(RedisConnectionInfo) -> F,
    ) {
        let Self { login, mut used } = self;
        let Some(rotation) = &login.rotation else { return };
        *rotation.accepted.lock() = Some(used.clone());
        let mut is_refused = false;
        while let Some(secret) = rotation.successor(&used).await {
            if let Err(error) = try_login(login.with(&secret)).await {
                if !std::mem::replace(&mut is_refused, true) {
                    report(&error, &node, &rotation.source);
                }
                tokio::time::sleep(SHORTEST_PAUSE).await;
                continue;
            }
            let mut command = redis::cmd("AUTH");
            command.arg(login.with(&secret).username()).arg(&secret.password);
            match connection.send_packed_command(&command).await {
                Ok(Value::Okay) => {}
                // The server has changed again since the trial.
                Ok(Value::ServerError(error)) if error.code() == "WRONGPASS" => {
                    tokio::time::sleep(SHORTEST_PAUSE).await;
                    continue;
                }
                // Any other reply may be another command's.
                _ => return,
            }
            if std::mem::take(&mut is_refused) {
                tracing::info!(node, "Redis has accepted the new credentials");
            }
            *rotation.accepted.lock() = Some(secret.clone());
            used = secret;
        }
    }
}

/// Logs only a reply's code, since the rest of it may quote the password.
fn report(error: &RedisError, node: &str, source: &CredentialSource) {
    if error.is_io_error() {
        crate::log::warning!(
            node,
            cause = tracing::field::display(&error),
            "cannot connect to Redis to try the new credentials, so the old ones stay in use"
        );
    } else {
        crate::log::warning!(
            node,
            code = error.code(),
            "Redis refuses the new credentials, so the old ones stay in use: \
             make the server and {} agree",
            source.name()
        );
    }
}

/// Returns whether the server has refused a login.
pub(super) fn is_refusal(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed || error.code() == Some("WRONGPASS")
}
