//! Tries on one primary what the service will do there.

use std::sync::Arc;
use std::time::Instant;

use redis::{Cmd, InfoDict, RedisResult, cmd};

use super::deadline::{describe, with_deadline};
use super::primary::{NO_SCAN, Primary, WRONG_TOPOLOGY};
use crate::store::redis::client::placement::{self, Placement, TAGS_IGNORED};
use crate::store::redis::client::{Protocol, Topology};
use crate::store::redis::script::Script;

const HIDDEN_SETTINGS: &str = "it hides the settings of its servers: check each of them for its \
    eviction policy and persistence";

/// What was found on one primary.
#[derive(Debug, Default)]
pub(crate) struct Audit {
    pub(crate) passed: Vec<String>,
    pub(crate) warnings: Vec<String>,
    pub(crate) problems: Vec<String>,
}

impl Primary<'_> {
    /// Writes only the probe keys that the service itself writes, and leaves none behind.
    pub(crate) async fn audit(mut self) -> Audit {
        let mut audit = Audit::default();
        let tried = async {
            self.try_placement(&mut audit).await?;
            self.try_commands(&mut audit).await?;
            if self.hangs_up {
                audit.warnings.extend([NO_SCAN, HIDDEN_SETTINGS].map(String::from));
                return Ok(());
            }
            self.try_scan(&mut audit).await?;
            self.try_eviction(&mut audit).await?;
            self.try_persistence(&mut audit).await
        };
        if let Err(cause) = tried.await {
            audit.problems.push(cause);
        }
        for line in
            [&mut audit.passed, &mut audit.warnings, &mut audit.problems].into_iter().flatten()
        {
            *line = self.error(line);
        }
        audit
    }

    /// Finds what is behind an address that the topology takes for one server.
    async fn try_placement(&mut self, audit: &mut Audit) -> Result<(), String> {
        if self.settings.client.topology != Topology::Single {
            return Ok(());
        }
        // This short command names a missing password, where the trial's long ones would be hung up on.
        let key = self.settings.keys.trial(0, 0);
        drop(self.ask::<()>(cmd("MGET").arg(key)).await?);
        let (script, connection) = (&Script::new(Arc::clone(self.settings)), &self.connection);
        let trying = async {
            match Placement::find(script, connection).await {
                Ok(Placement::ByHashSlot)
                    if placement::has_other_shards(script, connection).await =>
                {
                    return Ok(Err(WRONG_TOPOLOGY.into()));
                }
                Ok(Placement::ByFirstKey) if placement::ignores_tags(script, connection).await => {
                    audit.warnings.push(TAGS_IGNORED.into());
                }
                Ok(Placement::ByHashSlot | Placement::ByFirstKey) => audit.passed.push(
                    "it is a cluster or a proxy, so each hash tag gets script calls of its own"
                        .into(),
                ),
                // The cause of a failure is named when each command is tried.
                Ok(Placement::Together | Placement::Unknown) | Err(_) => {}
            }
            Ok(Ok(()))
        };
        with_deadline(&self.settings.client, trying).await?
    }

    async fn try_commands(&mut self, audit: &mut Audit) -> Result<(), String> {
        let settings = self.settings;
        let probe = settings.keys.probe(self.hash_slots);
        let key = probe.names().next().unwrap_or_default();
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
        let mut forbidden = Vec::new();
        for (name, arguments) in needed {
            if name == "time" && (settings.client_time || self.hangs_up) {
                continue;
            }
            let Err(error) = self.ask::<()>(cmd(name).arg(arguments)).await? else { continue };
            match error.code() {
                Some("NOSCRIPT") => {}
                Some("NOPERM") => forbidden.push(format!("+{name}")),
                // The service reads the time inside its script, which a proxy may allow all the same.
                _ if name == "time" => {}
                _ => audit.problems.push(describe(&error)),
            }
        }
        audit.problems.dedup();
        if !forbidden.is_empty() {
            let (commands, prefix) = (forbidden.join(" "), &settings.keys.prefix);
            let mut remedy = format!("grant it `{commands}` on the keys `~{prefix}:*`");
            if commands.contains("+time") {
                remedy.push_str(
                    " (with RATE_LIMIT_REDIS_CLOCK set to `client`, it needs no `+time`)",
                );
            }
            audit
                .problems
                .push(format!("the ACL user may not do all that the service does: {remedy}"));
        }
        if audit.problems.is_empty()
            && let Err(problem) = self.try_script(audit).await
        {
            audit.problems.push(problem);
        }
        Ok(())
    }

    async fn try_scan(&mut self, audit: &mut Audit) -> Result<(), String> {
        let scanned = self.ask::<()>(cmd("SCAN").arg(0).arg("COUNT").arg(1)).await?;
        if scanned.is_err_and(|error| error.code() == Some("NOPERM")) {
            let warning = "the ACL user lacks `+scan`, which only `status`, `top` and `reset` need";
            audit.warnings.push(warning.into());
        }
        Ok(())
    }

    async fn try_script(&mut self, audit: &mut Audit) -> Result<(), String> {
        let (settings, script) = (&self.settings.client, Script::new(Arc::clone(self.settings)));
        let (probe, started) = ([Arc::new(script.probe(self.hash_slots))], Instant::now());
        with_deadline(settings, script.run(&probe, None, &mut self.connection.commands(false)))
            .await?;
        let latency = started.elapsed();
        audit.passed.push(format!("it ran the service's script in {latency:.1?}"));
        if latency > settings.timeout {
            let timeout = settings.timeout;
            audit
                .warnings
                .push(format!("that is slower than RATE_LIMIT_TIMEOUT, which is {timeout:?}"));
        }
        Ok(())
    }

    async fn try_eviction(&mut self, audit: &mut Audit) -> Result<(), String> {
        let policy = match self.info("memory", "maxmemory_policy").await? {
            None => self.config("maxmemory-policy").await?,
            policy => policy,
        };
        match policy.as_deref() {
            Some("noeviction") => audit.passed.push("its eviction policy is `noeviction`".into()),
            Some(policy) => audit.warnings.push(format!(
                "its eviction policy is `{policy}`, which silently resets limits when memory is \
                 full: set maxmemory-policy to `noeviction`"
            )),
            None => audit.warnings.push(
                "neither INFO nor CONFIG gives its eviction policy: make sure that it is `noeviction`"
                    .into(),
            ),
        }
        Ok(())
    }

    async fn try_persistence(&mut self, audit: &mut Audit) -> Result<(), String> {
        let has_log = match self.info("persistence", "aof_enabled").await? {
            Some(flag) => flag == "1",
            None => self.config("appendonly").await?.is_some_and(|flag| flag == "yes"),
        };
        if has_log {
            audit.passed.push("its persistence is an append-only file".into());
            return Ok(());
        }
        match self.config("save").await?.as_deref() {
            Some("") => audit.warnings.push(
                "it has no persistence, so a restart resets every limit: for long windows and \
                 calendars, set appendonly to `yes`"
                    .into(),
            ),
            Some(_) => audit.passed.push(
                "its persistence is snapshots, so a crash loses the charges since the last one"
                    .into(),
            ),
            None => audit.warnings.push(
                "neither INFO nor CONFIG shows any persistence: for long windows and calendars, \
                 make sure that its data outlives a restart"
                    .into(),
            ),
        }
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
