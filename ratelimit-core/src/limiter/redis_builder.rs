//! The builder's methods for Redis, which fill in its `redis_options`.

use std::fmt;
use std::time::Duration;

use super::builder::LimiterBuilder;
use super::engine::Mode;
use crate::store::redis::client::credentials::CredentialSource;
use crate::store::redis::{Credentials, Topology};

/// These need the `redis` feature.
impl LimiterBuilder {
    /// Keeps the counters in Redis. For a cluster or Sentinel, `url` lists servers with commas
    /// between them, and the first one's user and password serve for every data node.
    pub fn redis(mut self, url: impl AsRef<str>) -> Self {
        self.mode = Mode::Redis;
        url.as_ref().clone_into(&mut self.redis.url);
        self
    }

    /// Says how Redis is laid out. The default is one server.
    pub fn topology(mut self, topology: Topology) -> Self {
        self.redis.topology = topology;
        self
    }

    /// Sets what every key starts with, to keep services on one Redis apart. The default is `rl`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.redis.prefix = prefix.into();
        self
    }

    /// Sets how long Redis may be silent before the failure mode applies. The default is 250 ms.
    ///
    /// While Redis is answering, a backlog may hold a call for eight times as long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.redis.timeout = timeout;
        self
    }

    /// Sets how often to ask Redis whether the shared overrides have changed. The default is a second.
    ///
    /// With `None` it never asks, and ignores them.
    pub fn poll_interval(mut self, interval: impl Into<Option<Duration>>) -> Self {
        self.redis.poll_interval = interval.into();
        self
    }

    /// Tells Redis the time, for services that refuse `TIME` and for tests on a manual clock.
    ///
    /// Limits are then only as exact as the clocks of the processes agree.
    pub fn client_time(mut self, enabled: bool) -> Self {
        self.redis.client_time = enabled;
        self
    }

    /// Takes the password from a file, which is read again every second. The URL must have none.
    ///
    /// A bad file fails [`build`](Self::build). A bad change is logged, and the last password stays.
    /// This replaces any [`credentials`](Self::credentials).
    pub fn password_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.redis.credentials = Some(CredentialSource::File(path.into()));
        self
    }

    /// Takes the login from `provider`, for tokens that expire. The URL must have no password.
    ///
    /// The provider is asked at first use, then every minute or [sooner](Credentials::expires_in),
    /// and when Redis refuses a login. It runs in the limiter's own tokio runtime, for up to ten
    /// seconds. Open connections log in again with each new answer, and lose no call. An error is
    /// logged, and the last answer stays. This replaces any [`password_file`](Self::password_file).
    ///
    /// ```
    /// use ratelimit_core::{Credentials, Limiter};
    ///
    /// # async fn iam_token() -> std::io::Result<String> { Ok(String::new()) }
    /// let limiter = Limiter::builder()
    ///     .redis("redis://limiter@redis.example.com")
    ///     .credentials(|| async { iam_token().await.map(Credentials::new) })
    ///     .build()?;
    /// # Ok::<(), ratelimit_core::ConfigError>(())
    /// ```
    pub fn credentials<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.redis.credentials = Some(CredentialSource::provider(provider));
        self
    }

    /// Sets the sentinels' own ACL user. The URL's is the primary's. Needs the `sentinel` feature.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_user(mut self, user: impl Into<String>) -> Self {
        self.redis.sentinel_user = Some(user.into());
        self
    }

    /// Sets the sentinels' own password. The URL's is the primary's. Needs the `sentinel` feature.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.redis.sentinel_password = Some(password.into());
        self
    }

    /// Verifies every server's certificate against this name, in place of the host that is dialled.
    /// A cluster or Sentinel that announces IP addresses needs it. Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_server_name(mut self, name: impl Into<String>) -> Self {
        self.redis.certificates.server_name = Some(name.into());
        self
    }

    /// Trusts these authorities, in PEM, in place of the system's. Needs the `tls` feature.
    ///
    /// A server's own certificate may be among them, as when it is self-signed.
    #[cfg(feature = "tls")]
    pub fn tls_authorities(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.redis.certificates.authorities = Some(pem.into());
        self
    }

    /// Presents this certificate chain and private key, in PEM, to Redis. Needs the `tls` feature.
    #[cfg(feature = "tls")]
    pub fn tls_identity(
        mut self,
        certificates: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.redis.certificates.identity = Some((certificates.into(), key.into()));
        self
    }
}
