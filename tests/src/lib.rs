//! What the tests and benchmarks share: real Redis servers, and limiters on either store.

#![allow(
    clippy::missing_panics_doc,
    clippy::must_use_candidate,
    reason = "a harness fails by panicking"
)]

mod deployment;
mod envoy;
mod fixture;
#[cfg(test)]
mod links;
mod logs;
#[cfg(doctest)]
mod manual;
mod one_shard;
mod patience;
mod port;
mod program;
mod proxy;
mod replica;
mod server;
mod service;
mod site;
mod tap;
mod twemproxy;

pub use crate::deployment::{Cluster, Sentinels};
pub use crate::envoy::EnvoyProxy;
pub use crate::fixture::{Fixture, Store};
pub use crate::logs::Logs;
pub use crate::one_shard::one_shard_cluster;
pub use crate::patience::{GENEROUS, eventually};
pub use crate::port::Port;
pub use crate::program::program;
pub use crate::proxy::{Connection, Exchange, Proxy, Traffic};
pub use crate::replica::{Replica, ReplicaBuilder};
pub use crate::server::Redis;
pub use crate::service::Service;
pub use crate::site::{Fetch, Reply, Site};
pub use crate::tap::Tap;
pub use crate::twemproxy::Twemproxy;
