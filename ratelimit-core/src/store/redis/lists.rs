//! The lists that a fleet shares: its overrides, their changes, and the catalogue of policies.
//!
//! They are strings that a script edits, so they need no command that the counters do not.

use std::fmt;
use std::sync::{Arc, LazyLock};

use redis::{FromRedisValue, RedisResult};
use url::form_urlencoded;

use super::client::{Connection, Lua};
use super::settings::RedisSettings;
use crate::time::{MILLISECOND, Micros};

const SOURCE: &str = include_str!("lists.lua");
static SCRIPT: LazyLock<Lua> = LazyLock::new(|| Lua::new(SOURCE.into()));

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

/// What a process learns when it reads the overrides.
pub(crate) struct Reading {
    pub(crate) now: Micros,
    pub(crate) version: Vec<u8>,
    /// Whether Redis has the policies that this process last published.
    pub(crate) has_own: bool,
    /// Each has an id to remove and a line to add, of which one is empty.
    edits: Vec<(String, Vec<u8>)>,
    whole: Option<Vec<u8>>,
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
    /// Returns the version of the overrides. This is all that an idle process asks.
    ///
    /// The key is the first of every script call, so any proxy has it on the same server.
    pub(crate) async fn version(&self) -> RedisResult<Vec<u8>> {
        let mut command = redis::cmd("MGET");
        command.arg(self.settings.keys.lists().key("version"));
        let (version,): (Option<Vec<u8>>,) =
            command.query_async(&mut self.connection.redis.clone()).await?;
        Ok(version.unwrap_or_default())
    }

    /// Reads what has changed since a version, or else all the overrides if they are short.
    pub(crate) async fn overrides(&self, process: u64, known: &[u8]) -> RedisResult<Reading> {
        let (now, version, has_own, edits, whole): (u64, _, _, _, _) =
            self.run("overrides", process, &[known]).await?;
        Ok(Reading { now: now * MILLISECOND, version, has_own, edits, whole })
    }

    /// Gives a reading that was cut short the overrides. A connection of its own spares the calls the wait.
    pub(crate) async fn complete(&self, reading: &mut Reading) -> RedisResult<()> {
        let (address, client) = (&self.connection.address, &self.settings.client);
        let connection = Arc::new(Connection::open(address, &client.servers.login, client).await?);
        let (version, text) =
            Self { connection, settings: Arc::clone(&self.settings) }.whole().await?;
        (reading.version, reading.whole) = (version, Some(text));
        Ok(())
    }

    /// Returns the version and the text of the overrides, however long they are.
    async fn whole(&self) -> RedisResult<(Vec<u8>, Vec<u8>)> {
        let (mut command, [version, _, _, overrides, ..]) = (redis::cmd("MGET"), self.keys(0));
        command.arg(version).arg(overrides);
        match command.query_async(&mut self.connection.redis.clone()).await? {
            (Some(version), Some(text)) => Ok((version, text)),
            // A proxy that ignores hash tags may have looked on another server than the script's.
            _ => self.run("whole", 0, &[]).await,
        }
    }

    /// Adds lines to the catalogue in place of any with their ids, and returns the overrides' version.
    ///
    /// Their ends count from now.
    pub(crate) async fn publish(&self, process: u64, lines: &[Line]) -> RedisResult<Vec<u8>> {
        let text = lines.iter().map(Line::to_string).collect::<Vec<_>>().join("\n");
        let (_, version): (u64, _) = self.run("publish", process, &[text.as_bytes()]).await?;
        Ok(version)
    }

    /// Publishes the process's last lines again without sending them, unless Redis no longer has them.
    pub(crate) async fn renew(&self, process: u64) -> RedisResult<Option<Vec<u8>>> {
        let keys = self.keys(process);
        let keys: Vec<_> = keys[..3].iter().map(|key| &**key).collect();
        let arguments = [b"publish".into(), self.now().into()];
        let (_, version): (u64, _) =
            self.connection.commands(false).eval(&SCRIPT, &keys, &arguments).await?;
        Ok(version)
    }

    /// Returns whether both are on one connection. A new one may lead to a Redis that lost its data.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.connection, &other.connection)
    }

    #[cfg(feature = "overrides")]
    pub(crate) async fn read(&self) -> RedisResult<Snapshot> {
        let (now, overrides, changes, policies): (u64, Option<Vec<u8>>, Vec<u8>, Vec<u8>) =
            self.run("read", 0, &[]).await?;
        let overrides = match overrides {
            Some(text) => text,
            None => self.whole().await?.1,
        };
        let now = now * MILLISECOND;
        let [overrides, changes, policies] =
            [overrides, changes, policies].map(|text| List::read(&text, now));
        Ok(Snapshot { now, overrides, changes, policies })
    }

    /// Removes one override or adds one, and notes the change. Returns whether it could.
    ///
    /// The list is edited here, and not in Redis, which would serve nobody meanwhile. So it starts again if
    /// another change came first. Lines that had ended by `now` are dropped.
    #[cfg(feature = "overrides")]
    pub(crate) async fn change(
        &self,
        removed: &str,
        added: Option<&Line>,
        change: &Line,
        now: Micros,
    ) -> RedisResult<bool> {
        const MOST_OVERRIDES: usize = 20_000;
        const EDIT_LIFE: Micros = 3_600 * crate::time::SECOND;
        let (added, noted) = (added.map(Line::to_string).unwrap_or_default(), change.to_string());
        loop {
            let (expected, old) = self.whole().await?;
            let (mut kept, mut last_end, mut has_removed) = (Vec::new(), 0, false);
            let text = String::from_utf8_lossy(&old);
            for line in text.lines().chain([&*added]) {
                let Some((id, ends_at, _)) = Line::split(line) else { continue };
                has_removed |= id == removed;
                if id != removed && ends_at > now {
                    kept.push(line);
                    last_end = last_end.max(ends_at);
                }
            }
            let is_possible =
                if added.is_empty() { has_removed } else { kept.len() <= MOST_OVERRIDES };
            if !is_possible {
                return Ok(false);
            }
            let (text, last_end) = (kept.join("\n"), (last_end / MILLISECOND).to_string());
            let version = format!("{}-{}", change.id, text.len());
            // With another length the list was edited by hand, so every process must read it all.
            let before = str::from_utf8(&expected).ok();
            let before =
                before.filter(|it| it.ends_with(&format!("-{}", old.len()))).unwrap_or("?");
            let (id, ends_at) = (&change.id, (now + EDIT_LIFE) / MILLISECOND);
            let edit = format!("{id} {ends_at} {before} {version} {removed} {added}");
            let rest = [&version, &text, &last_end, &noted, &edit].map(String::as_bytes);
            let arguments = [&[&*expected], &rest[..]].concat();
            if let (_, true) = self.run::<(u64, bool)>("change", 0, &arguments).await? {
                return Ok(true);
            }
        }
    }

    async fn run<T: FromRedisValue>(
        &self,
        operation: &str,
        process: u64,
        arguments: &[&[u8]],
    ) -> RedisResult<T> {
        let (mut command, keys) = (redis::cmd("EVAL"), self.keys(process));
        command.arg(SOURCE).arg(keys.len()).arg(&keys);
        command.arg(operation).arg(self.now()).arg(arguments);
        command.query_async(&mut self.connection.redis.clone()).await
    }

    /// Every call has the same first key, so a proxy sends them all to one server.
    fn keys(&self, process: u64) -> [String; 6] {
        let (tag, own) = (self.settings.keys.lists(), format!("by-{:012x}", process >> 16));
        ["version", "policies", &own, "overrides", "changes", "edits"].map(|list| tag.key(list))
    }

    fn now(&self) -> String {
        let RedisSettings { clock, client_time, .. } = &*self.settings;
        client_time.then(|| (clock.wall() / MILLISECOND).to_string()).unwrap_or_default()
    }
}

impl Reading {
    /// Returns whether the overrides were left out for their length.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.edits.is_empty() && self.whole.is_none()
    }

    /// Returns how many bytes of the whole list it has.
    pub(crate) fn size(&self) -> usize {
        self.whole.as_ref().map_or(0, Vec::len)
    }

    /// Brings the list from the last reading up to date.
    pub(crate) fn update(self, list: &mut List) {
        if let Some(text) = self.whole {
            *list = List::read(&text, self.now);
        }
        for (removed, added) in self.edits {
            let added = List::read(&added, self.now).lines;
            // A proxy that splits `MGET` can give a list that is newer than its version.
            let is_gone = |id: &str| id == removed || added.iter().any(|line| line.id == id);
            list.lines.retain(|line| !is_gone(&line.id) && line.ends_at > self.now);
            list.lines.extend(added);
            // An edit also drops the lines that cannot be read.
            list.malformed = 0;
        }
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
        let (id, ends_at, fields) = Self::split(text)?;
        let fields = form_urlencoded::parse(fields.as_bytes()).into_owned().collect();
        Some(Self { id: id.into(), ends_at, fields })
    }

    /// Returns a line's id, its end, and its fields as they are stored.
    fn split(text: &str) -> Option<(&str, Micros, &str)> {
        let [id, millis, fields] = *text.splitn(3, ' ').collect::<Vec<_>>() else { return None };
        let is_sound = !id.is_empty()
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && millis.len() < 16;
        Some((is_sound.then_some(id)?, millis.parse::<u64>().ok()? * MILLISECOND, fields))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.fields).finish();
        write!(f, "{} {} {fields}", self.id, self.ends_at / MILLISECOND)
    }
}
