//! What the client needs to know of the requests that it carries, and how they are spread over servers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::{ConnectionAddr, RedisResult};
use tokio::sync::Notify;

use super::connection::Commands;
use super::settings::Settings;
use super::window::Work;
use crate::store::event::Report;

pub(crate) const ALL_HASH_SLOTS: RangeInclusive<u16> = 0..=16_383;

/// Which primary serves which hash slots. Outside a cluster, one serves them all.
pub(crate) type Layout = Vec<(RangeInclusive<u16>, ConnectionAddr)>;

pub(crate) trait Protocol: Send + Sync + 'static {
    type Request: Send + Sync + 'static;

    /// Returns the hash slot of all the request's keys. It is 0 outside a cluster.
    fn hash_slot(request: &Self::Request) -> u16;

    /// Returns how all the request's keys start, up to the end of their hash tag. No key has this name.
    fn tagged_prefix<'a>(&self, request: &'a Self::Request) -> &'a str;

    /// Returns the request's keys. It must take one that is empty as it takes one that is missing.
    #[cfg(feature = "cluster")]
    fn keys(&self, request: &Self::Request) -> Vec<String>;

    /// Returns a key that the client may write and delete, with a hash tag made from `tag`.
    fn trial_key(&self, tag: u64, name: u64) -> String;

    /// Returns how much of the server's time the request may take.
    fn work(request: &Self::Request) -> Work;

    /// Returns whether the request goes ahead of any backlog.
    fn is_urgent(request: &Self::Request) -> bool;

    /// Returns a request in one of these hash slots that fails unless the server can serve any other.
    fn probe(&self, hash_slots: &RangeInclusive<u16>) -> Arc<Self::Request>;

    /// Returns a probe with a random hash tag, which a proxy may send to any of its servers.
    fn random_probe(&self) -> Arc<Self::Request>;

    /// Runs requests as one command, and leaves each one's reply in it, even if its caller has gone.
    ///
    /// A `routing_key` must be the command's first key, and is otherwise not used.
    fn run(
        &self,
        requests: &[Arc<Self::Request>],
        routing_key: Option<&str>,
        commands: &mut Commands,
    ) -> impl Future<Output = RedisResult<()>> + Send;
}

/// What all the nodes of one client share.
pub(super) struct Common<P: Protocol> {
    pub(super) protocol: P,
    pub(super) settings: Arc<Settings>,
    pub(super) report: Report,
    /// This is notified when a node has a new connection, or its breaker closes.
    pub(super) reconnected: Notify,
}
