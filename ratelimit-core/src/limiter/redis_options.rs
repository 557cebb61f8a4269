//! The builder's settings for Redis, and their variables.

use std::time::Duration;

use super::LimiterBuilder;
use super::builder::Mode;
use crate::clock::Clock;
use crate::env::{Env, keyword};
use crate::grammar::{MAX_MILLIS, check_name, parse_millis};
#[cfg(feature = "tls")]
use crate::store::redis::tls;
use crate::store::redis::{Servers, Settings};
use crate::{ConfigError, Topology};

#[derive(Clone)]
pub(super) struct RedisOptions {
    url: String,
    topology: Topology,
    prefix: String,
    timeout: Duration,
    client_time: bool,
    #[cfg(feature = "sentinel")]
    sentinel_password: Option<String>,
    #[cfg(feature = "tls")]
    certificates: tls::Certificates,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self {
            url: String::new(),
            topology: Topology::Single,
            prefix: "rl".into(),
            timeout: Duration::from_millis(250),
            client_time: false,
            #[cfg(feature = "sentinel")]
            sentinel_password: None,
            #[cfg(feature = "tls")]
            certificates: tls::Certificates::default(),
        }
    }
}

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

    /// Sets the one deadline for queueing, connecting and the reply. The default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.redis.timeout = timeout;
        self
    }

    /// Tells Redis the time, for services that refuse `TIME` and for tests on a manual clock.
    ///
    /// Limits are then only as exact as the clocks of the processes agree.
    pub fn client_time(mut self, enabled: bool) -> Self {
        self.redis.client_time = enabled;
        self
    }

    /// Sets the sentinels' own password. The URL's is the primary's. Needs the `sentinel` feature.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.redis.sentinel_password = Some(password.into());
        self
    }

    /// Trusts these authorities, in PEM, in place of the system's. Needs the `tls` feature.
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

impl RedisOptions {
    pub(super) fn from_env(env: &Env<'_>) -> Result<Self, ConfigError> {
        let default = Self::default();
        let topology = env.parse("RATE_LIMIT_REDIS_TOPOLOGY", Topology::parse)?.unwrap_or_default();
        let url =
            env.parse("REDIS_URL", |url| Servers::parse(url, &topology).map(|_| url.to_owned()))?;
        let url = url.ok_or_else(|| {
            ConfigError::new("REDIS_URL", "it is not set, and RATE_LIMIT_MODE is `redis`: set it, as in redis://localhost:6379")
        })?;
        let prefix = env
            .parse("RATE_LIMIT_PREFIX", |prefix| check_name(prefix).map(|()| prefix.to_owned()))?;
        let timeout =
            env.parse("RATE_LIMIT_TIMEOUT", |text| parse_millis(&text.to_ascii_lowercase()))?;
        let client_time = env.parse("RATE_LIMIT_REDIS_CLOCK", |text| {
            keyword(text, &[("server", false), ("client", true)])
        })?;
        Ok(Self {
            url,
            topology,
            prefix: prefix.unwrap_or(default.prefix),
            timeout: timeout.map_or(default.timeout, Duration::from_millis),
            client_time: client_time.unwrap_or(default.client_time),
            #[cfg(feature = "sentinel")]
            sentinel_password: env
                .parse("RATE_LIMIT_SENTINEL_PASSWORD", |password| Ok(password.into()))?,
            #[cfg(feature = "tls")]
            certificates: certificates_from_env(env)?,
        })
    }

    pub(super) fn settings(&self, clock: &Clock) -> Result<Settings, ConfigError> {
        let servers = Servers::parse(&self.url, &self.topology)
            .map_err(|problem| ConfigError::new("the Redis URL", problem))?;
        check_name(&self.prefix).map_err(|problem| ConfigError::new("prefix", problem))?;
        if !(1..=MAX_MILLIS.into()).contains(&self.timeout.as_millis()) {
            return Err(ConfigError::new(
                "timeout",
                format!("{:?} is out of range: use 1ms to 366d", self.timeout),
            ));
        }
        Ok(Settings {
            #[cfg(feature = "tls")]
            tls: self
                .certificates
                .connector(&servers)
                .map_err(|problem| ConfigError::new("TLS for Redis", problem))?,
            #[cfg(feature = "sentinel")]
            sentinel_password: self.sentinel_password.clone(),
            servers,
            topology: self.topology.clone(),
            prefix: self.prefix.clone(),
            timeout: self.timeout,
            clock: clock.clone(),
            client_time: self.client_time,
        })
    }
}

#[cfg(feature = "tls")]
fn certificates_from_env(env: &Env<'_>) -> Result<tls::Certificates, ConfigError> {
    const CERT: &str = "RATE_LIMIT_REDIS_CERT_FILE";
    const KEY: &str = "RATE_LIMIT_REDIS_KEY_FILE";
    let read = |name, check: fn(&[u8]) -> Result<(), String>| {
        env.parse(name, |path| {
            if path.contains("-----BEGIN") {
                return Err("it holds PEM: give the path of a file".into());
            }
            let pem =
                std::fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
            check(&pem).map(|()| pem).map_err(|problem| format!("{path:?}: {problem}"))
        })
    };
    let identity = match (
        read(CERT, |pem| tls::certificates(pem).map(drop))?,
        read(KEY, |pem| tls::private_key(pem).map(drop))?,
    ) {
        (Some(certificates), Some(key)) => Some((certificates, key)),
        (None, None) => None,
        _ => {
            return Err(ConfigError::new(
                &format!("{CERT} and {KEY}"),
                "only one is set: set both, or neither",
            ));
        }
    };
    let authorities = read("RATE_LIMIT_REDIS_CA_FILE", |pem| tls::certificates(pem).map(drop))?;
    Ok(tls::Certificates { authorities, identity })
}
