//! The lists that a fleet shares: its overrides, their changes, and the catalogue of policies.
//!
//! They are strings that a script edits, so they need no command that the counters do not.

use std::fmt;
use std::sync::Arc;

use redis::{FromRedisValue, RedisResult};
use url::form_urlencoded;

use super::client::Connection;
use super::settings::RedisSettings;
use crate::time::{MILLISECOND, Micros};

/// One entry of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Line {
    pub(crate) id: String,
    /// When it leaves the list, by the store's clock.
    pub(crate) ends_at: Micros,
    /// Names and values, which may hold any text. A name may be repeated.
    pub(crate) fields: Vec<(String, String)>,
}

/// The lines of a list that have not ended, oldest first.
#[derive(Debug, Default)]
pub(crate) struct List {
    pub(crate) lines: Vec<Line>,
    /// How many lines could not be read.
    pub(crate) malformed: usize,
}

/// What a service learns each time that it asks.
pub(crate) struct Poll {
    pub(crate) now: Micros,
    pub(crate) version: Vec<u8>,
    /// The overrides, if the version is not the one that it had.
    pub(crate) overrides: Option<List>,
}

/// All the lists at one moment.
#[cfg(feature = "overrides")]
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) now: Micros,
    pub(crate) overrides: List,
    pub(crate) changes: List,
    pub(crate) policies: List,
}

/// A connection to the primary that has the lists.
pub(crate) struct Lists {
    pub(crate) connection: Arc<Connection>,
    pub(crate) settings: Arc<RedisSettings>,
}

impl Lists {
    /// No stored version is `None`, so that always gives the overrides.
    pub(crate) async fn poll(&self, version: Option<&[u8]>) -> RedisResult<Poll> {
        let (now, version, text): (u64, _, Option<Vec<u8>>) =
            self.run("poll", &[version.unwrap_or(b"\n")]).await?;
        let now = now * MILLISECOND;
        Ok(Poll { now, version, overrides: text.map(|text| List::read(&text, now)) })
    }

    /// Adds these lines to the catalogue, in place of any with their ids.
    pub(crate) async fn publish(&self, lines: &[Line]) -> RedisResult<()> {
        let text = lines.iter().map(Line::to_string).collect::<Vec<_>>().join("\n");
        self.run::<(u64,)>("publish", &[text.as_bytes()]).await.map(drop)
    }

    /// Returns whether both are on one connection. A new one may lead to a Redis that lost its data.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connection, &other.connection)
    }

    #[cfg(feature = "overrides")]
    pub(crate) async fn read(&self) -> RedisResult<Snapshot> {
        let (now, overrides, changes, policies): (u64, Vec<u8>, Vec<u8>, Vec<u8>) =
            self.run("read", &[]).await?;
        let now = now * MILLISECOND;
        let [overrides, changes, policies] =
            [overrides, changes, policies].map(|text| List::read(&text, now));
        Ok(Snapshot { now, overrides, changes, policies })
    }

    /// Removes one override or adds one, and notes the change. Returns whether it could.
    #[cfg(feature = "overrides")]
    pub(crate) async fn change(
        &self,
        removed: &str,
        added: Option<&Line>,
        change: &Line,
    ) -> RedisResult<bool> {
        let (added, noted) = (added.map(Line::to_string).unwrap_or_default(), change.to_string());
        let arguments = [removed, &added, &noted, &change.id].map(str::as_bytes);
        self.run("change", &arguments).await.map(|(_, is_made): (u64, bool)| is_made)
    }

    /// Every call has the same first key, so a proxy sends them all to one server.
    async fn run<T: FromRedisValue>(&self, operation: &str, arguments: &[&[u8]]) -> RedisResult<T> {
        let RedisSettings { keys, clock, client_time, .. } = &*self.settings;
        let tag = keys.lists();
        let keys = ["version", "overrides", "changes", "policies"].map(|list| tag.key(list));
        let now = client_time.then(|| (clock.wall() / MILLISECOND).to_string());
        let mut command = redis::cmd("EVAL");
        command.arg(include_str!("lists.lua")).arg(keys.len()).arg(&keys);
        command.arg(operation).arg(now.unwrap_or_default()).arg(arguments);
        command.query_async(&mut self.connection.redis.clone()).await
    }
}

impl List {
    fn read(text: &[u8], now: Micros) -> Self {
        let mut list = Self::default();
        for line in String::from_utf8_lossy(text).lines() {
            match Line::read(line) {
                Some(line) => list.lines.extend((line.ends_at > now).then_some(line)),
                None => list.malformed += 1,
            }
        }
        list
    }
}

impl Line {
    fn read(text: &str) -> Option<Self> {
        let [id, millis, fields] = *text.splitn(3, ' ').collect::<Vec<_>>() else { return None };
        let is_sound = !id.is_empty()
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && millis.len() < 16;
        Some(Self {
            id: is_sound.then(|| id.into())?,
            ends_at: millis.parse::<u64>().ok()? * MILLISECOND,
            fields: form_urlencoded::parse(fields.as_bytes()).into_owned().collect(),
        })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.fields).finish();
        write!(f, "{} {} {fields}", self.id, self.ends_at / MILLISECOND)
    }
}
