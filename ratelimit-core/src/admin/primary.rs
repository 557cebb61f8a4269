//! A connection to one primary, for walking its counters.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use redis::{Cmd, ConnectionAddr, FromRedisValue, Pipeline, Value};

use super::counter::{Counter, CounterKey};
use super::deadline::{at_node, with_deadline};
use super::error::Error;
use crate::store::redis::RedisSettings;
use crate::store::redis::client::remedy::at_first_exchange;
use crate::store::redis::client::{Connection, Topology};
use crate::time::{Micros, SECOND, system_time};

/// How much of the key space one `SCAN` looks at: about a millisecond of Redis's time.
const PAGE: usize = 1000;

pub(super) const WRONG_TOPOLOGY: &str =
    "this is a Redis Cluster: set RATE_LIMIT_REDIS_TOPOLOGY to `cluster`";
pub(super) const NO_SCAN: &str = "it is a proxy without SCAN: for `status`, `top` and `reset`, set \
    REDIS_URL to each server behind it in turn";

pub(super) const MERGED_SCAN: &str = "it is a proxy that merges the replies of several servers to \
    SCAN: for `status`, `top` and `reset`, set REDIS_URL to each server behind it in turn";

/// A connection to one primary, from [`Deployment::primaries`](super::Deployment::primaries).
pub struct Primary<'a> {
    pub(super) address: &'a ConnectionAddr,
    /// Some of the hash slots that it serves.
    pub(super) hash_slots: &'a RangeInclusive<u16>,
    pub(super) settings: &'a Arc<RedisSettings>,
    pub(super) connection: Connection,
    /// Whether it closes the connection at a command that has no key, as twemproxy does.
    pub(super) hangs_up: bool,
    /// Where the scan goes on, or `None` once it has ended.
    cursor: Option<u64>,
}

impl<'a> Primary<'a> {
    pub(super) async fn connect(
        address: &'a ConnectionAddr,
        hash_slots: &'a RangeInclusive<u16>,
        settings: &'a Arc<RedisSettings>,
    ) -> Result<Self, Error> {
        let client = &*settings.client;
        let opening = async {
            let open = async || Connection::open(address, &client.servers.login, client).await;
            let mut connection = open().await?;
            if client.topology != Topology::Single {
                return Ok((connection, false, 1));
            }
            match redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection.redis).await {
                Err(error) if error.is_io_error() => {
                    // A proxy answers a command that has a key. A server that wants TLS answers none.
                    let (mut connection, key) = (open().await?, settings.keys.trial(0, 0));
                    match redis::cmd("MGET").arg(key).exec_async(&mut connection.redis).await {
                        Err(error) if error.is_io_error() => Err(at_first_exchange(error, address)),
                        _ => Ok((connection, true, 1)),
                    }
                }
                ranges => Ok((connection, false, ranges.map_or(1, count_primaries))),
            }
        };
        match with_deadline(client, opening).await {
            // One node of a cluster would answer every scan, with a part of the counters.
            Ok((_, _, 2..)) => Err(WRONG_TOPOLOGY.into()),
            Ok((connection, hangs_up, _)) => {
                Ok(Self { address, hash_slots, settings, connection, hangs_up, cursor: Some(0) })
            }
            Err(cause) => Err(cause),
        }
        .map_err(|cause| at_node(address, cause))
    }

    /// The next few keys that are named like counters, of one policy or of all, until there are no more.
    ///
    /// A page may be empty, and a key may come twice.
    ///
    /// # Errors
    ///
    /// If the server fails, or refuses the command.
    pub async fn scan(&mut self, policy: Option<&str>) -> Result<Option<Vec<CounterKey>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        if self.hangs_up {
            return Err(self.error(NO_SCAN));
        }
        let pattern = self.settings.keys.pattern(policy);
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
        let reply: Value = self.query(&scan).await?;
        if is_merged(&reply) {
            return Err(self.error(MERGED_SCAN));
        }
        let (next, keys): (u64, Vec<Vec<u8>>) =
            redis::from_redis_value(reply).map_err(|error| self.error(&error.to_string()))?;
        self.cursor = (next != 0).then_some(next);
        let parse = |key| CounterKey::parse(&self.settings.keys, String::from_utf8(key).ok()?);
        Ok(Some(keys.into_iter().filter_map(parse).collect()))
    }

    /// Where each counter stands, or `None` for one that the service would take as unused.
    ///
    /// # Errors
    ///
    /// If the server fails, or refuses the command.
    pub async fn read(&mut self, names: &[CounterKey]) -> Result<Vec<Option<Counter>>, Error> {
        let Some(first) = names.first() else { return Ok(Vec::new()) };
        // `MGET` is in the service's ACL, and gives nothing for a key of another type.
        let values: Vec<(Option<Vec<u8>>,)> = self.for_each("MGET", names).await?;
        let now = system_time(self.time(&first.key).await?);
        let read =
            |(name, (value,)): (&CounterKey, (Option<Vec<u8>>,))| Counter::read(name, &value?, now);
        Ok(names.iter().zip(values).map(read).collect())
    }

    /// Deletes these counters, which also lifts a ban and forgets its steps.
    ///
    /// # Errors
    ///
    /// If the server fails, or refuses the command.
    pub async fn delete(&mut self, names: &[CounterKey]) -> Result<(), Error> {
        self.for_each::<u64>("DEL", names).await.map(drop)
    }

    /// Reads the clock of a key's server as the service does. A proxy may answer `TIME` itself, and wrongly.
    async fn time(&mut self, key: &str) -> Result<Micros, Error> {
        if self.settings.client_time {
            return Ok(self.settings.clock.wall());
        }
        let time =
            self.query(redis::cmd("EVAL").arg("return redis.call('TIME')").arg(1).arg(key)).await;
        let (seconds, micros): (u64, u64) = time.map_err(|error| {
            let remedy = "if it refuses TIME, set RATE_LIMIT_REDIS_CLOCK to `client`";
            Error::unavailable(format!("{error} ({remedy})"))
        })?;
        Ok(seconds.saturating_mul(SECOND).saturating_add(micros))
    }

    /// Runs a command on each key alone, since a cluster refuses one whose keys differ in hash slot.
    async fn for_each<T: FromRedisValue>(
        &mut self,
        command: &str,
        names: &[CounterKey],
    ) -> Result<Vec<T>, Error> {
        let mut pipeline = Pipeline::with_capacity(names.len());
        for name in names {
            pipeline.cmd(command).arg(&name.key);
        }
        let commands = &mut self.connection.redis;
        let replies = async {
            let replies = commands.send_packed_commands(&pipeline, 0, names.len()).await?;
            let read = |reply: Value| Ok(redis::from_redis_value(reply.extract_error()?)?);
            replies.into_iter().map(read).collect()
        };
        with_deadline(&self.settings.client, replies).await.map_err(|cause| self.error(&cause))
    }

    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Error> {
        let reply =
            with_deadline(&self.settings.client, command.query_async(&mut self.connection.redis));
        reply.await.map_err(|cause| self.error(&cause))
    }

    fn error(&self, cause: &str) -> Error {
        at_node(self.address, cause)
    }

    /// Its host and port, or the path of its socket.
    #[must_use]
    pub fn address(&self) -> String {
        self.address.to_string()
    }
}

impl fmt::Debug for Primary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Primary").field("address", &self.address()).finish_non_exhaustive()
    }
}

/// Returns whether a reply to `SCAN` has a cursor and keys from each of several servers, as Envoy's has.
pub(super) fn is_merged(reply: &Value) -> bool {
    reply.as_sequence().is_some_and(|parts| parts.len() > 2)
}

/// Counts the different addresses in a reply to `CLUSTER SLOTS`. One may serve many ranges.
fn count_primaries(ranges: Vec<Vec<Value>>) -> usize {
    let address = |range: Vec<Value>| Some(format!("{:?}", range.get(2)?.as_sequence()?.get(..2)?));
    ranges.into_iter().filter_map(address).collect::<HashSet<_>>().len()
}
