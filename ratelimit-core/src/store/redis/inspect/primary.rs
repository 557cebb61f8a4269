//! A connection to one primary, for walking its counters.

use std::ops::RangeInclusive;

use redis::{Cmd, ConnectionAddr, FromRedisValue, Pipeline};

use super::super::connection::Connection;
use super::super::keys::FORMAT_VERSION;
use super::super::{Settings, Topology};
use super::{Name, Standing, patiently};
use crate::time::{Micros, SECOND};

/// How much of the key space one `SCAN` looks at: about a millisecond of Redis's time.
const PAGE: usize = 1000;

pub(crate) struct Primary<'a> {
    pub(super) address: &'a ConnectionAddr,
    /// Some of the slots that it serves.
    pub(super) slots: &'a RangeInclusive<u16>,
    pub(super) settings: &'a Settings,
    pub(super) connection: Connection,
    /// Where the scan goes on, or `None` once it has ended.
    cursor: Option<u64>,
}

impl<'a> Primary<'a> {
    pub(super) async fn connect(
        address: &'a ConnectionAddr,
        slots: &'a RangeInclusive<u16>,
        settings: &'a Settings,
    ) -> Result<Self, String> {
        let opening = async {
            let mut connection =
                Connection::open(address, &settings.servers.login, settings).await?;
            // One node of a cluster would answer every scan, with a part of the counters.
            let is_misjudged = settings.topology == Topology::Single
                && redis::cmd("CLUSTER")
                    .arg("SLOTS")
                    .query_async(&mut connection.commands)
                    .await
                    .is_ok_and(|ranges: Vec<redis::Value>| ranges.len() > 1);
            Ok((connection, is_misjudged))
        };
        match patiently(settings, opening).await {
            Ok((connection, false)) => {
                Ok(Self { address, slots, settings, connection, cursor: Some(0) })
            }
            Ok(_) => {
                Err("this is a Redis Cluster: set RATE_LIMIT_REDIS_TOPOLOGY to `cluster`".into())
            }
            Err(cause) => Err(cause),
        }
        .map_err(|cause| format!("Redis at {address}: {cause}"))
    }

    /// The next few keys that are named like counters, of one policy or of all, until there are no more.
    pub(crate) async fn scan(&mut self, policy: Option<&str>) -> Result<Option<Vec<Name>>, String> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        // Neither a prefix nor a policy's name can hold a character that is special in a pattern.
        let start = format!("{}:{FORMAT_VERSION}:{{", self.settings.prefix);
        let pattern = policy.map_or(format!("{start}*"), |policy| format!("{start}{policy}[/}}]*"));
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
        let (next, keys): (u64, Vec<Vec<u8>>) = self.query(&scan).await?;
        self.cursor = (next != 0).then_some(next);
        let parse = |key| Name::parse(String::from_utf8(key).ok()?, &start);
        Ok(Some(keys.into_iter().filter_map(parse).collect()))
    }

    /// Where each counter stands, or `None` for one that the service would take as unused.
    pub(crate) async fn read(&mut self, names: &[Name]) -> Result<Vec<Option<Standing>>, String> {
        // `MGET` is in the service's ACL, and gives nothing for a key of another type.
        let values: Vec<(Option<Vec<u8>>,)> = self.for_each("MGET", names).await?;
        let now = self.time().await?;
        let read = |(name, (value,)): (&Name, (Option<Vec<u8>>,))| {
            Standing::read(&name.rule, &value?, now)
        };
        Ok(names.iter().zip(values).map(read).collect())
    }

    pub(crate) async fn delete(&mut self, names: &[Name]) -> Result<(), String> {
        self.for_each::<u64>("DEL", names).await.map(drop)
    }

    async fn time(&mut self) -> Result<Micros, String> {
        if self.settings.client_time {
            return Ok(self.settings.clock.wall());
        }
        let (seconds, micros): (u64, u64) = self.query(&redis::cmd("TIME")).await?;
        Ok(seconds.saturating_mul(SECOND).saturating_add(micros))
    }

    /// Runs a command on each key alone, since a cluster refuses one whose keys differ in slot.
    async fn for_each<T: FromRedisValue>(
        &mut self,
        command: &str,
        names: &[Name],
    ) -> Result<Vec<T>, String> {
        let mut pipeline = Pipeline::with_capacity(names.len());
        for name in names {
            pipeline.cmd(command).arg(&name.key);
        }
        let commands = &mut self.connection.commands;
        let replies = async {
            let replies = commands.send_packed_commands(&pipeline, 0, names.len()).await?;
            let read = |reply: redis::Value| Ok(redis::from_redis_value(reply.extract_error()?)?);
            replies.into_iter().map(read).collect()
        };
        patiently(self.settings, replies).await.map_err(|cause| self.blame(&cause))
    }

    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, String> {
        let reply = patiently(self.settings, command.query_async(&mut self.connection.commands));
        reply.await.map_err(|cause| self.blame(&cause))
    }

    pub(super) fn blame(&self, cause: &str) -> String {
        format!("Redis at {}: {cause}", self.address)
    }
}
