//! The shared overrides in force and their history: the `overrides` and `unset` commands.

use ratelimit_core::Overrides;
use ratelimit_core::admin::{Entry, SharedOverride};
use serde_json::{Map, Value, json};

use super::flags::Author;
use super::output::{Abort, Exit, Output, count, moment, quoted};
use super::service;
use crate::time::{Micros, since_epoch};

pub(super) async fn overrides() -> Result<Output, Abort> {
    let fleet = service::locate().await?.fleet().await?;
    let (entries, changes): (Vec<_>, Vec<_>) =
        (fleet.overrides().collect(), fleet.changes().collect());
    let in_force = entries.iter().map(|entry| to_json(entry, entry.id(), &until(entry)));
    let past = changes.iter().map(|entry| to_json(entry, note(entry, "id"), note(entry, "until")));
    let json =
        json!({"overrides": in_force.collect::<Value>(), "changes": past.collect::<Value>()});
    let mut output = Output::new(json, Exit::Fine);
    output.paragraph([format!("{} in force.", count(entries.len() as u64, "shared override"))]);
    if !entries.is_empty() {
        let rows = entries
            .iter()
            .map(|entry| format!("{}\t{}\t{}", entry.id(), until(entry), cells(entry)));
        output.paragraph(["ID\tUNTIL\tOVERRIDE\tBY\tREASON".into()].into_iter().chain(rows));
    }
    if !changes.is_empty() {
        let rows = changes.iter().map(|entry| {
            let [at, action, id] =
                ["at", "action", "id"].map(|name| note(entry, name).escape_debug());
            format!("{at}\t{action} {id}\t{}", cells(entry))
        });
        output.paragraph(["WHEN\tCHANGE\tOVERRIDE\tBY\tREASON".into()].into_iter().chain(rows));
    }
    let inspector = fleet.inspector(Overrides::default())?;
    let problems = inspector.skipped();
    output
        .errors
        .extend(problems.iter().map(|problem| format!("warning: the services skip {problem}")));
    Ok(output)
}

pub(super) async fn unset(id: &str, author: &Author) -> Result<Output, Abort> {
    let fleet = service::locate().await?.fleet().await?;
    let missing = || {
        Abort::misused(format!(
            "no shared override {id:?} is in force: `ratelimit overrides` lists those that are"
        ))
    };
    let entry = &fleet
        .overrides()
        .find(|entry| entry.id().eq_ignore_ascii_case(id.trim()))
        .ok_or_else(missing)?;
    if !fleet.remove(entry, &change("unset", entry, author, since_epoch(fleet.now()))).await? {
        return Err(missing());
    }
    let mut output = Output::new(json!({ "id": entry.id() }), Exit::Fine);
    output.paragraph([format!("Unset {}: {}.", entry.id(), words(entry))]);
    Ok(output)
}

/// Returns the notes that record an `action` on an entry.
pub(super) fn change(
    action: &str,
    entry: &Entry,
    author: &Author,
    now: Micros,
) -> Vec<(&'static str, String)> {
    let notes = vec![("action", action.into()), ("id", entry.id().into()), ("until", until(entry))];
    [notes, author.notes(now)].concat()
}

pub(super) fn until(entry: &Entry) -> String {
    moment(since_epoch(entry.until()))
}

/// Returns what an entry says, such as `policy export, when namespace=acme: mode off`.
pub(super) fn describe(shared: &SharedOverride) -> String {
    let pair =
        |(name, value): &(String, String)| format!("{}={}", name.escape_debug(), quoted(value));
    let mut text = match &*shared.policy {
        "*" => "every policy".into(),
        name => format!("policy {}", quoted(name)),
    };
    if !shared.when.is_empty() {
        text.extend([", when ".into(), shared.when.iter().map(pair).collect::<Vec<_>>().join(" ")]);
    }
    let mode = shared.mode.iter().map(|mode| format!("mode {}", quoted(mode)));
    let bursts = shared.bursts.iter().map(|burst| format!("burst {}", pair(burst)));
    let settings: Vec<_> = mode.chain(shared.numbers.iter().map(pair)).chain(bursts).collect();
    format!("{text}: {}", settings.join(", "))
}

fn words(entry: &Entry) -> String {
    entry.settings().map_or_else(|problem| format!("({problem})"), |shared| describe(&shared))
}

fn note<'a>(entry: &'a Entry, name: &str) -> &'a str {
    entry.note(name).unwrap_or_default()
}

fn cells(entry: &Entry) -> String {
    let [by, reason] = ["by", "reason"].map(|name| note(entry, name).replace('\t', " "));
    format!("{}\t{by}\t{reason}", words(entry))
}

fn to_json(entry: &Entry, id: &str, until: &str) -> Value {
    let SharedOverride { policy, mode, when, numbers, bursts, .. } =
        entry.settings().unwrap_or_default();
    let number =
        |(id, text): (String, String)| (id, text.parse::<u64>().map_or(text.into(), Value::from));
    let mut json = json!({
        "id": id,
        "until": until,
        "policy": policy,
        "mode": mode,
        "when": when.into_iter().map(|(name, value)| (name, value.into())).collect::<Map<_, _>>(),
        "limits": numbers.into_iter().map(number).collect::<Map<_, _>>(),
        "bursts": bursts.into_iter().map(number).collect::<Map<_, _>>(),
    });
    for name in ["action", "at", "by", "reason"]
        .into_iter()
        .filter(|name| *name != "action" || entry.id() != id)
    {
        json[name] = entry.note(name).into();
    }
    json
}
