//! Warns when a ban that `reset` lifts will start again at the next call.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ratelimit_core::admin::{Algorithm, CounterKey, Deployment};

use super::arguments::{Caller, Scope};
use super::output::Abort;
use super::row::Row;
use super::survey::Survey;

/// Returns a warning for each limit that is used up, and whose denial starts one of these bans.
pub(super) async fn warnings(
    bans: &[CounterKey],
    caller: &Caller,
    scope: &Scope,
    deployment: &Deployment,
) -> Result<BTreeSet<String>, Abort> {
    // Without `--limit`, those limits are cleared with the ban.
    if bans.is_empty() || scope.limit.is_none() {
        return Ok(BTreeSet::new());
    }
    let survey = Survey {
        scope: &Scope { limit: None, rows: u32::MAX, ..scope.clone() },
        wants: &|name| bans.iter().any(|ban| starts(name, ban)),
        keeps: &|row| row.counter.is_exhausted(),
        clears: false,
    };
    let warning = |Row { name, .. }: &Row| {
        let (id, policy) = (name.limit.id(), &name.policy);
        let own = [flag("policy", policy), flag("limit", id)];
        let flags: Vec<_> = flags(caller).chain(own).collect();
        let remedy = if name.limit.is_forever() {
            "raise its number".into()
        } else {
            let global = if caller.global { " --global" } else { "" };
            format!("run `ratelimit reset {}{global}`", flags.join(" "))
        };
        format!(
            "warning: {id} of policy {} is still used up, so the next call starts a new ban. To \
             prevent that, {remedy}, and then lift the ban again",
            policy.escape_debug(),
        )
    };
    Ok(survey.run(deployment).await?.rows.iter().map(warning).collect())
}

fn starts(counter: &CounterKey, ban: &CounterKey) -> bool {
    counter.policy == ban.policy
        && ![Algorithm::Ban, Algorithm::Concurrent].contains(&counter.limit.algorithm())
        && ban.fields().all(|field| counter.fields().any(|other| other == field))
}

/// Returns the flags that name the caller, with their values.
fn flags(caller: &Caller) -> impl Iterator<Item = String> {
    let builtin = caller.builtin().map(|(name, value)| flag(&name.replace('_', "-"), &value));
    let prefix = caller.ip.filter(IpAddr::is_ipv6).map(|_| caller.ipv6_prefix.to_string());
    let own = caller.fields.iter().map(|(name, value)| flag("field", &format!("{name}={value}")));
    builtin.chain(prefix.map(|bits| flag("ipv6-prefix", &bits))).chain(own)
}

fn flag(name: &str, value: &str) -> String {
    format!("--{name} {}", word(value))
}

/// Returns the text as one word for a shell.
fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/=+@".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
