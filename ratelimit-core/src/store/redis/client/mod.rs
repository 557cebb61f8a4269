//! A Redis client that batches requests. It knows nothing of limits.
//!
//! The `router` queues each request at the `node` that serves its hash slot. The node's `driver`
//! sends each `batch` over a `connection`, in the `protocol` that the client was given. The `schedule`
//! says when, and when a request is given up. The `window` says how much may be in flight.
//! A `survey` finds the node's `placement` of keys, which says what may share a command.

mod batch;
mod breaker;
mod connection;
pub(crate) mod credentials;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub(crate) mod discovery;
mod driver;
mod login;
#[cfg(feature = "cluster")]
mod migration;
mod node;
pub(crate) mod placement;
mod probe;
mod protocol;
mod race;
pub(crate) mod remedy;
mod rotation;
mod router;
mod running_clock;
mod schedule;
mod server_url;
mod settings;
mod start;
mod survey;
#[cfg(feature = "tls")]
pub(crate) mod tls;
#[cfg(feature = "tls")]
mod trust;
mod window;

pub(crate) use self::connection::Connection;
pub(super) use self::connection::{Commands, Lua};
#[cfg(feature = "sentinel")]
pub(crate) use self::login::Login;
pub(crate) use self::protocol::Protocol;
#[cfg(feature = "overrides")]
pub(crate) use self::protocol::{ALL_HASH_SLOTS, Layout};
pub(super) use self::router::Client;
#[cfg(not(feature = "tls"))]
pub(crate) use self::server_url::needs_feature;
pub use self::settings::Topology;
pub(crate) use self::settings::{Servers, Settings};
pub(super) use self::window::Work;
