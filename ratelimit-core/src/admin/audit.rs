//! Tries on one primary what the service will do there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, InfoDict, RedisResult, cmd};

use super::deadline::{describe, with_deadline};
use super::primary::{MERGED_SCAN, NO_SCAN, Primary, WRONG_TOPOLOGY, is_merged};
use crate::store::redis::client::placement::{self, Placement, TAGS_IGNORED};
use crate::store::redis::client::{Protocol, Topology};
use crate::store::redis::script::Script;

/// One thing that [`Primary::audit`] has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finding {
    /// Something that the service does has failed, for this reason.
    Failure(String),
    /// The service will work but something is amiss, as this says.
    Warning(String),
    /// What is set up as one server is a cluster or a proxy, which the service can work with.
    Sharded,
    /// The ACL user may not run some commands that the service needs.
    Forbidden {
        /// Their names, in lower case.
        commands: Vec<&'static str>,
        /// The prefix of the service's keys.
        prefix: String,
    },
    /// The ACL user may not run `SCAN`, which the service does not need.
    ScanForbidden,
    /// It ran the service's script.
    Script {
        /// How long that took.
        latency: Duration,
        /// How long the service would wait.
        timeout: Duration,
    },
    /// It is a proxy that does not show the settings of its servers.
    HiddenSettings,
    /// Its `maxmemory-policy`, if it tells.
    Eviction(Option<String>),
    /// It keeps an append-only file.
    AppendOnly,
    /// It shows no append-only file. This says whether it saves snapshots, if it tells.
    Snapshots(Option<bool>),
}

type Audit = Vec<Finding>;

impl Primary<'_> {
    /// Tries what the service will do here. It writes only the service's probe keys, and leaves none.
    pub async fn audit(&mut self) -> Vec<Finding> {
        let mut audit = Audit::new();
        let tried = async {
            let is_proxy = self.try_placement(&mut audit).await?;
            self.try_commands(&mut audit).await?;
            if self.hangs_up {
                audit.extend([Finding::Warning(NO_SCAN.into()), Finding::HiddenSettings]);
                return Ok(());
            }
            self.read_settings(&mut audit, is_proxy).await
        };
        let failure = tried.await.err();
        audit.extend(failure.map(Finding::Failure));
        audit
    }

    /// Finds what is behind an address that the topology takes for one server, and returns whether it is
    /// a proxy before several.
    async fn try_placement(&mut self, audit: &mut Audit) -> Result<bool, String> {
        if self.settings.client.topology != Topology::Single {
            return Ok(false);
        }
        // This short command names a missing password, where the trial's long ones would be hung up on.
        let key = self.settings.keys.trial(0, 0);
        drop(self.ask::<()>(cmd("MGET").arg(key)).await?);
        let (script, connection) = (&Script::new(Arc::clone(self.settings)), &self.connection);
        let trying = async {
            let found = Placement::find(script, connection).await;
            match found {
                Ok(Placement::ByHashSlot)
                    if placement::has_other_shards(script, connection).await =>
                {
                    return Ok(Err(WRONG_TOPOLOGY.into()));
                }
                Ok(Placement::ByFirstKey) if placement::ignores_tags(script, connection).await => {
                    audit.push(Finding::Warning(TAGS_IGNORED.into()));
                }
                Ok(Placement::ByHashSlot | Placement::ByFirstKey) => audit.push(Finding::Sharded),
                // The cause of a failure is named when each command is tried.
                Ok(Placement::Together | Placement::Unknown) | Err(_) => {}
            }
            Ok(Ok(matches!(found, Ok(Placement::ByFirstKey))))
        };
        with_deadline(&self.settings.client, trying).await?
    }

    async fn try_commands(&mut self, audit: &mut Audit) -> Result<(), String> {
        let settings = self.settings;
        let key = &*settings.keys.probe(self.hash_slots).key("probe");
        let unknown_script = "0".repeat(40);
        let needed: [(_, &[&str]); 6] = [
            ("evalsha", &[&unknown_script, "1", key]),
            ("eval", &["return 1", "1", key]),
            ("mget", &[key]),
            ("set", &[key, "", "PX", "1"]),
            ("del", &[key]),
            ("time", &[]),
        ];
        // The script stops at the first command that it may not run, so each is tried alone.
        let (mut commands, before) = (Vec::new(), audit.len());
        for (name, arguments) in needed {
            if name == "time" && (settings.client_time || self.hangs_up) {
                continue;
            }
            let Err(error) = self.ask::<()>(cmd(name).arg(arguments)).await? else { continue };
            match error.code() {
                Some("NOSCRIPT") => {}
                Some("NOPERM") => commands.push(name),
                // The service reads the time inside its script, which a proxy may allow all the same.
                _ if name == "time" => {}
                _ => audit.push(Finding::Failure(describe(&error))),
            }
        }
        if !commands.is_empty() {
            audit.push(Finding::Forbidden { commands, prefix: settings.keys.prefix.clone() });
        }
        if audit.len() == before {
            audit.push(self.try_script().await.unwrap_or_else(Finding::Failure));
        }
        audit.dedup();
        Ok(())
    }

    async fn try_script(&mut self) -> Result<Finding, String> {
        let (settings, script) = (&self.settings.client, Script::new(Arc::clone(self.settings)));
        let (probe, started) = ([script.probe(self.hash_slots)], Instant::now());
        with_deadline(settings, script.run(&probe, None, &mut self.connection.commands(false)))
            .await?;
        Ok(Finding::Script { latency: started.elapsed(), timeout: settings.timeout })
    }

    async fn read_settings(&mut self, audit: &mut Audit, is_proxy: bool) -> Result<(), String> {
        let scanned = self.ask(cmd("SCAN").arg(0).arg("COUNT").arg(1)).await?;
        let is_merged = scanned.as_ref().is_ok_and(is_merged);
        audit.extend(is_merged.then(|| Finding::Warning(MERGED_SCAN.into())));
        // What a proxy says of the settings is true of one of its servers at most.
        if is_merged || is_proxy {
            audit.push(Finding::HiddenSettings);
            return Ok(());
        }
        if scanned.is_err_and(|error| error.code() == Some("NOPERM")) {
            audit.push(Finding::ScanForbidden);
        }
        audit.push(Finding::Eviction(match self.info("memory", "maxmemory_policy").await? {
            None => self.config("maxmemory-policy").await?,
            policy => policy,
        }));
        let has_log = match self.info("persistence", "aof_enabled").await? {
            Some(flag) => flag == "1",
            None => self.config("appendonly").await?.is_some_and(|flag| flag == "yes"),
        };
        audit.push(if has_log {
            Finding::AppendOnly
        } else {
            Finding::Snapshots(self.config("save").await?.map(|points| !points.is_empty()))
        });
        Ok(())
    }

    /// Returns a field of `INFO`, unless the server refuses it, as under a narrow ACL.
    async fn info(&mut self, section: &str, field: &str) -> Result<Option<String>, String> {
        let info = self.ask::<InfoDict>(cmd("INFO").arg(section)).await?;
        Ok(info.ok().and_then(|info| info.get(field)))
    }

    /// Returns a setting, unless the server refuses `CONFIG`, as managed services tend to.
    async fn config(&mut self, name: &str) -> Result<Option<String>, String> {
        let pairs = self.ask::<Vec<(String, String)>>(cmd("CONFIG").arg("GET").arg(name)).await?;
        Ok(pairs.ok().and_then(|mut pairs| Some(pairs.pop()?.1)))
    }

    /// The server's reply, which may be a refusal. The outer error is for none that is of any use.
    async fn ask<T: redis::FromRedisValue>(
        &mut self,
        command: &Cmd,
    ) -> Result<RedisResult<T>, String> {
        let asking = async {
            match command.query_async(&mut self.connection.redis).await {
                Err(error) if error.is_io_error() || error.code() == Some("NOAUTH") => Err(error),
                reply => Ok(reply),
            }
        };
        with_deadline(&self.settings.client, asking).await
    }
}
