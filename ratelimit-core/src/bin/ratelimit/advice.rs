//! Judges what the audit of a server has found, and says what to do about it.

use ratelimit_core::admin::Finding;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Ok,
    Warning,
    Problem,
}

impl Level {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

/// Returns the lines for one server, with what passed first and the problems last.
pub(super) fn advise(address: &str, findings: &[Finding]) -> Vec<(Level, String)> {
    let mut lines = Vec::new();
    let mut add = |(level, line)| lines.push((level, format!("Redis at {address}: {line}")));
    for finding in findings {
        add(judge(finding));
        if let Finding::Script { latency, timeout } = finding
            && latency > timeout
        {
            let line = format!("that is slower than RATE_LIMIT_TIMEOUT, which is {timeout:?}");
            add((Level::Warning, line));
        }
    }
    lines.sort_by_key(|(level, _)| *level);
    lines
}

/// Returns how a server could lose a key that has no expiry, if this finding shows a way.
pub(super) fn danger_to_credit(finding: &Finding) -> Option<(Level, &'static str)> {
    match finding {
        Finding::Eviction(Some(policy)) if policy.starts_with("allkeys") => {
            Some((Level::Problem, "an eviction"))
        }
        Finding::Snapshots(Some(false)) => Some((Level::Warning, "a restart")),
        _ => None,
    }
}

fn judge(finding: &Finding) -> (Level, String) {
    let ok = |line: &str| (Level::Ok, line.into());
    let warn = |line: &str| (Level::Warning, line.into());
    match finding {
        Finding::Failure(cause) => (Level::Problem, cause.clone()),
        Finding::Warning(line) => warn(line),
        Finding::Sharded => {
            ok("it is a cluster or a proxy, so each hash tag gets script calls of its own")
        }
        Finding::Forbidden { commands, prefix } => (Level::Problem, grant(commands, prefix)),
        Finding::ScanForbidden => {
            warn("the ACL user lacks `+scan`, which only `status`, `top` and `reset` need")
        }
        Finding::Script { latency, .. } => {
            ok(&format!("it ran the service's script in {latency:.1?}"))
        }
        Finding::HiddenSettings => warn(
            "it hides the settings of its servers: check each of them for its eviction policy and \
             persistence",
        ),
        Finding::Eviction(Some(policy)) if policy == "noeviction" => {
            ok("its eviction policy is `noeviction`")
        }
        Finding::Eviction(Some(policy)) => warn(&format!(
            "its eviction policy is `{policy}`, which silently resets limits when memory is full: \
             set maxmemory-policy to `noeviction`"
        )),
        Finding::Eviction(None) => warn(
            "neither INFO nor CONFIG gives its eviction policy: make sure that it is `noeviction`",
        ),
        Finding::AppendOnly => ok("its persistence is an append-only file"),
        Finding::Snapshots(Some(true)) => {
            ok("its persistence is snapshots, so a crash loses the charges since the last one")
        }
        Finding::Snapshots(Some(false)) => warn(
            "it has no persistence, so a restart resets every limit: for long windows and \
             calendars, set appendonly to `yes`",
        ),
        Finding::Snapshots(None) => warn(
            "neither INFO nor CONFIG shows any persistence: for long windows and calendars, make \
             sure that its data outlives a restart",
        ),
        other => warn(&format!("{other:?}")),
    }
}

fn grant(commands: &[&str], prefix: &str) -> String {
    let mut line = format!(
        "the ACL user may not do all that the service does: grant it `+{}` on the keys `~{prefix}:*`",
        commands.join(" +")
    );
    if commands.contains(&"time") {
        line.push_str(" (with RATE_LIMIT_REDIS_CLOCK set to `client`, it needs no `+time`)");
    }
    line
}
