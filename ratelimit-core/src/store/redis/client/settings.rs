//! Where Redis is and how to talk to it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, ProtocolVersion};

use super::login::Login;
use super::server_url::{self, Position, needs_feature};
use crate::ConfigError;

/// How a Redis deployment is laid out, and so what its URL lists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topology {
    /// One server.
    #[default]
    Single,
    /// Redis Cluster. The URL lists one or more of its nodes. Needs the `cluster` feature.
    #[cfg(feature = "cluster")]
    Cluster,
    /// The primary of this name. The URL lists the sentinels. Needs the `sentinel` feature.
    #[cfg(feature = "sentinel")]
    Sentinel(String),
}

impl Topology {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (keyword, name) = text.split_once(':').unwrap_or((text, ""));
        match (keyword.trim().to_ascii_lowercase().as_str(), name.trim()) {
            ("single", "") => Ok(Self::Single),
            #[cfg(feature = "cluster")]
            ("cluster", "") => Ok(Self::Cluster),
            #[cfg(feature = "sentinel")]
            ("sentinel", name) if !name.is_empty() => Ok(Self::Sentinel(name.into())),
            (feature @ "cluster", _) if !cfg!(feature = "cluster") => Err(needs_feature(feature)),
            (feature @ "sentinel", _) if !cfg!(feature = "sentinel") => Err(needs_feature(feature)),
            _ if text.contains("//") => {
                Err("this is a URL: use `single`, `cluster` or `sentinel:<master name>`".into())
            }
            _ => {
                Err(format!("{text:?} is not one of `single`, `cluster`, `sentinel:<master name>`"))
            }
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        match self {
            #[cfg(feature = "cluster")]
            Self::Cluster => true,
            _ => false,
        }
    }
}

impl FromStr for Topology {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(text).map_err(|problem| ConfigError::new("topology", problem))
    }
}

/// The servers that a URL lists, and the login for them.
#[derive(Clone)]
pub(crate) struct Servers {
    pub(crate) addresses: Vec<ConnectionAddr>,
    pub(crate) login: Login,
}

impl Servers {
    /// No error quotes the text: where a malformed URL's password ends cannot be known.
    pub(crate) fn parse(urls: &str, topology: &Topology) -> Result<Self, String> {
        let urls: Vec<_> = if *topology == Topology::Single {
            if urls.matches("://").count() > 1 {
                let remedy =
                    "give one, or set the topology to `cluster` or `sentinel:<master name>`";
                return Err(format!("it lists several servers: {remedy}"));
            }
            vec![urls.trim()]
        } else {
            urls.split(|c: char| c == ',' || c.is_whitespace())
                .filter(|url| !url.is_empty())
                .collect()
        };
        let parsed = urls.iter().enumerate().map(|(index, url)| {
            let is_before_a_login = urls[index + 1..].iter().any(|later| later.contains('@'));
            let position = Position { is_first: index == 0, is_before_a_login };
            server_url::parse(url, position).map_err(|problem| {
                let form = "redis://[user:password@]host[:port][/db]";
                let which = match urls.len() {
                    1 => String::new(),
                    all => format!("in URL {} of {all}, ", index + 1),
                };
                format!("{which}{problem} (expected {form}, with the password percent-encoded)")
            })
        });
        let parsed = parsed.collect::<Result<Vec<_>, _>>()?;
        let first = parsed.first().ok_or("it lists no server")?;
        for (index, other) in parsed.iter().enumerate().skip(1) {
            check_agreement(first, other)
                .map_err(|problem| format!("URLs 1 and {} {problem}", index + 1))?;
        }
        Ok(Self {
            addresses: parsed.iter().map(|info| info.addr().clone()).collect(),
            login: Login::new(first.redis_settings().clone()),
        })
    }
}

/// Refuses a later URL that asks for something else than the first, which serves for every server.
fn check_agreement(first: &ConnectionInfo, other: &ConnectionInfo) -> Result<(), String> {
    let is_tls = |info: &ConnectionInfo| matches!(info.addr(), ConnectionAddr::TcpTls { .. });
    if is_tls(first) != is_tls(other) {
        return Err("mix TLS with plain connections, which would send the password in the clear: \
                    start every URL with `rediss://`"
            .into());
    }
    let (first, other) = (first.redis_settings(), other.redis_settings());
    let differences = [
        ("user", other.username().is_some() && other.username() != first.username()),
        ("password", other.password().is_some() && other.password() != first.password()),
        ("database", other.db() != 0 && other.db() != first.db()),
        (
            "protocol",
            other.protocol() != ProtocolVersion::RESP2 && other.protocol() != first.protocol(),
        ),
    ];
    match differences.iter().find(|(_, differs)| *differs) {
        Some((what, _)) => Err(format!(
            "differ in their {what}: give it in the first URL, which serves for every data node"
        )),
        None => Ok(()),
    }
}

/// Everything that the client is configured with.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) servers: Servers,
    pub(crate) topology: Topology,
    /// The one deadline of a call.
    pub(crate) timeout: Duration,
    #[cfg(feature = "sentinel")]
    pub(crate) sentinel_login: Login,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::Connector>,
}

impl Settings {
    /// Returns how long connecting may take. It goes on after the calls that waited for it have given up.
    pub(crate) fn connect_timeout(&self) -> Duration {
        self.timeout.max(Duration::from_secs(1))
    }

    /// Returns how long one address of a name is tried alone. A call outlasts a few silent ones.
    pub(super) fn head_start(&self) -> Duration {
        (self.timeout / 5).clamp(Duration::from_millis(10), Duration::from_millis(250))
    }

    /// Returns the words for a server that has not answered in time.
    pub(crate) fn silence(&self) -> String {
        format!("no answer within {:?}", self.timeout)
    }
}

/// Leaves out the passwords.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self.servers.addresses.iter().map(ToString::to_string).collect();
        f.debug_struct("Settings")
            .field("servers", &servers)
            .field("topology", &self.topology)
            .finish_non_exhaustive()
    }
}
