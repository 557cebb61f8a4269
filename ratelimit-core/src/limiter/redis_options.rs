//! The builder's settings for Redis, and their variables.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::env::{Env, keyword};
use crate::grammar::{MAX_MILLIS, check_name, parse_millis};
use crate::store::redis::RedisSettings;
#[cfg(feature = "sentinel")]
use crate::store::redis::client::Login;
use crate::store::redis::client::credentials::{CredentialSource, read_password};
#[cfg(feature = "tls")]
use crate::store::redis::client::tls;
use crate::store::redis::client::{Servers, Settings};
use crate::store::redis::format::KeyFormat;
use crate::{ConfigError, Topology};

const CA: &str = "RATE_LIMIT_REDIS_CA_FILE";
const CERT: &str = "RATE_LIMIT_REDIS_CERT_FILE";
const KEY: &str = "RATE_LIMIT_REDIS_KEY_FILE";
const SERVER_NAME: &str = "RATE_LIMIT_REDIS_SERVER_NAME";

#[derive(Clone)]
pub(super) struct RedisOptions {
    pub(super) url: String,
    pub(super) topology: Topology,
    pub(super) prefix: String,
    pub(super) timeout: Duration,
    pub(super) poll_interval: Option<Duration>,
    pub(super) client_time: bool,
    pub(super) credentials: Option<CredentialSource>,
    #[cfg(feature = "sentinel")]
    pub(super) sentinel_user: Option<String>,
    #[cfg(feature = "sentinel")]
    pub(super) sentinel_password: Option<String>,
    #[cfg(feature = "tls")]
    pub(super) certificates: tls::Certificates,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self {
            url: String::new(),
            topology: Topology::Single,
            prefix: "rl".into(),
            timeout: Duration::from_millis(250),
            poll_interval: Some(Duration::from_secs(1)),
            client_time: false,
            credentials: None,
            #[cfg(feature = "sentinel")]
            sentinel_user: None,
            #[cfg(feature = "sentinel")]
            sentinel_password: None,
            #[cfg(feature = "tls")]
            certificates: tls::Certificates::default(),
        }
    }
}

impl RedisOptions {
    pub(super) fn from_env(env: &Env<'_>) -> Result<Self, ConfigError> {
        let default = Self::default();
        let topology = env.parse("RATE_LIMIT_REDIS_TOPOLOGY", Topology::parse)?.unwrap_or_default();
        let url =
            env.parse("REDIS_URL", |url| Servers::parse(url, &topology).map(|_| url.to_owned()))?;
        let url = url.ok_or_else(|| {
            let problem = "it is not set, and RATE_LIMIT_MODE is `redis`";
            ConfigError::new(
                "REDIS_URL",
                format!("{problem}: set it, as in redis://localhost:6379"),
            )
        })?;
        let prefix = env
            .parse("RATE_LIMIT_PREFIX", |prefix| check_name(prefix).map(|()| prefix.to_owned()))?;
        let timeout =
            env.parse("RATE_LIMIT_TIMEOUT", |text| parse_millis(&text.to_ascii_lowercase()))?;
        let poll_interval = env.parse("RATE_LIMIT_POLL_INTERVAL", |text| {
            let text = text.to_ascii_lowercase();
            let millis = (text != "off").then(|| parse_millis(&text)).transpose();
            millis.map_err(|problem| format!("{problem}, or `off`"))
        })?;
        let client_time = env.parse("RATE_LIMIT_REDIS_CLOCK", |text| {
            keyword(text, &[("server", false), ("client", true)])
        })?;
        let credentials = env.parse("RATE_LIMIT_REDIS_PASSWORD_FILE", |path| {
            read_password(path.as_ref()).map(|_| CredentialSource::File(path.into()))
        })?;
        // Whoever sets one of these expects TLS, and must not get a plain connection.
        #[cfg(not(feature = "tls"))]
        for name in [CA, CERT, KEY, SERVER_NAME] {
            env.parse::<()>(name, |_| Err(crate::store::redis::client::needs_feature("tls")))?;
        }
        Ok(Self {
            url,
            topology,
            prefix: prefix.unwrap_or(default.prefix),
            timeout: timeout.map_or(default.timeout, Duration::from_millis),
            poll_interval: poll_interval
                .map_or(default.poll_interval, |it| it.map(Duration::from_millis)),
            client_time: client_time.unwrap_or(default.client_time),
            credentials,
            #[cfg(feature = "sentinel")]
            sentinel_user: env.parse("RATE_LIMIT_SENTINEL_USER", |user| Ok(user.into()))?,
            #[cfg(feature = "sentinel")]
            sentinel_password: env
                .parse("RATE_LIMIT_SENTINEL_PASSWORD", |password| Ok(password.into()))?,
            #[cfg(feature = "tls")]
            certificates: certificates_from_env(env)?,
        })
    }

    pub(super) fn settings(
        &self,
        clock: &Clock,
        ipv6_prefix: u8,
    ) -> Result<RedisSettings, ConfigError> {
        let servers = self.servers()?;
        check_name(&self.prefix).map_err(|problem| ConfigError::new("prefix", problem))?;
        for (name, span) in [("timeout", Some(self.timeout)), ("poll_interval", self.poll_interval)]
        {
            if let Some(span) = span.filter(|it| !(1..=MAX_MILLIS.into()).contains(&it.as_millis()))
            {
                let problem = format!("{span:?} is out of range: use 1ms to 366d");
                return Err(ConfigError::new(name, problem));
            }
        }
        let client = Settings {
            #[cfg(feature = "tls")]
            tls: self
                .certificates
                .connector(&servers.addresses)
                .map_err(|problem| ConfigError::new("TLS for Redis", problem))?,
            #[cfg(feature = "sentinel")]
            sentinel_login: self.sentinel_login()?,
            servers,
            topology: self.topology.clone(),
            timeout: self.timeout,
        };
        Ok(RedisSettings {
            client: Arc::new(client),
            keys: KeyFormat::new(&self.prefix, ipv6_prefix, self.topology.is_cluster()),
            clock: clock.clone(),
            client_time: self.client_time,
        })
    }

    fn servers(&self) -> Result<Servers, ConfigError> {
        let in_url = |problem| ConfigError::new("the Redis URL", problem);
        let mut servers = Servers::parse(&self.url, &self.topology).map_err(in_url)?;
        if let Some(source) = &self.credentials {
            if let CredentialSource::File(path) = source {
                read_password(path)
                    .map_err(|problem| ConfigError::new("password_file", problem))?;
            }
            servers.login.rotate(source.clone()).map_err(in_url)?;
        }
        Ok(servers)
    }

    #[cfg(feature = "sentinel")]
    fn sentinel_login(&self) -> Result<Login, ConfigError> {
        let mut login = redis::RedisConnectionInfo::default();
        if let Some(user) = &self.sentinel_user {
            if !matches!(self.topology, Topology::Sentinel(_)) {
                return Err(ConfigError::new(
                    "the sentinels' user",
                    "the topology is not `sentinel:<master name>`: set that, or put the user in the URL",
                ));
            }
            login = login.set_username(user);
        }
        if let Some(password) = &self.sentinel_password {
            login = login.set_password(password);
        }
        Ok(Login::new(login))
    }
}

#[cfg(feature = "tls")]
fn certificates_from_env(env: &Env<'_>) -> Result<tls::Certificates, ConfigError> {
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
    let authorities = read(CA, |pem| tls::certificates(pem).map(drop))?;
    let server_name = env.parse(SERVER_NAME, |name| tls::server_name(name).map(|_| name.into()))?;
    Ok(tls::Certificates { authorities, identity, server_name })
}

#[cfg(all(test, not(feature = "tls")))]
mod tests {
    use super::*;

    #[test]
    fn a_variable_for_tls_is_refused_without_the_feature() {
        for name in [CA, CERT, KEY, SERVER_NAME] {
            let env = Env(&|asked| match asked {
                "REDIS_URL" => Some("redis://127.0.0.1:1".into()),
                _ => (asked == name).then(|| "given".into()),
            });
            assert_eq!(
                RedisOptions::from_env(&env).err().unwrap().to_string(),
                format!("{name}: this needs the `tls` feature of ratelimit-core")
            );
        }
    }
}
