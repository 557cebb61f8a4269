//! The shared overrides in force and their history: the `overrides` and `unset` commands.

use serde_json::{Map, Value, json};

use super::flags::Author;
use super::output::{Abort, Exit, Output, count, moment, quoted};
use super::service::Service;
use crate::fleet::Shared;
use crate::random::random;
use crate::store::redis::lists::Line;
use crate::time::{DAY, Micros};

/// A change is listed for this long, unless a hundred follow it.
const KEPT_FOR: Micros = 366 * DAY;

pub(super) async fn overrides() -> Result<Output, Abort> {
    let service = Service::locate().await?;
    let lists = service.lists().await.map_err(Abort::failed)?;
    let (entries, changes) = (&lists.overrides.lines, lists.changes.lines.iter().rev());
    let json = json!({
        "overrides": entries.iter().map(|line| to_json(line, &line.id, &moment(line.ends_at))).collect::<Value>(),
        "changes": changes.clone().map(|line| to_json(line, note(line, "id"), note(line, "until"))).collect::<Value>(),
    });
    let mut output = Output::new(json, Exit::Fine);
    output.paragraph([format!("{} in force.", count(entries.len() as u64, "shared override"))]);
    if !entries.is_empty() {
        let rows = entries
            .iter()
            .map(|line| format!("{}\t{}\t{}", line.id, moment(line.ends_at), cells(line)));
        output.paragraph(["ID\tUNTIL\tOVERRIDE\tBY\tREASON".into()].into_iter().chain(rows));
    }
    if changes.len() > 0 {
        let rows = changes.map(|line| {
            let [at, action, id] =
                ["at", "action", "id"].map(|name| note(line, name).escape_debug());
            format!("{at}\t{action} {id}\t{}", cells(line))
        });
        output.paragraph(["WHEN\tCHANGE\tOVERRIDE\tBY\tREASON".into()].into_iter().chain(rows));
    }
    let problems = service.inspector(None, &lists)?.problems;
    output
        .errors
        .extend(problems.iter().map(|problem| format!("warning: the services skip {problem}")));
    Ok(output)
}

pub(super) async fn unset(id: &str, author: &Author) -> Result<Output, Abort> {
    let service = Service::locate().await?;
    let fleet = service.deployment.lists().await.map_err(Abort::failed)?;
    let lists = fleet.read().await.map_err(Abort::failed)?;
    let missing = || {
        Abort::misused(format!(
            "no shared override {id:?} is in force: `ratelimit overrides` lists those that are"
        ))
    };
    let line = lists
        .overrides
        .lines
        .iter()
        .find(|line| line.id.eq_ignore_ascii_case(id.trim()))
        .ok_or_else(missing)?;
    if !fleet
        .remove(&line.id, &change("unset", line, author, lists.now))
        .await
        .map_err(Abort::failed)?
    {
        return Err(missing());
    }
    let mut output = Output::new(json!({ "id": line.id }), Exit::Fine);
    output.paragraph([format!("Unset {}: {}.", line.id, words(line))]);
    Ok(output)
}

pub(super) fn new_id() -> String {
    format!("{:012x}", random() >> 16)
}

/// Returns the line that records an `action` on an entry.
pub(super) fn change(action: &str, entry: &Line, author: &Author, now: Micros) -> Line {
    let notes =
        [("action", action.into()), ("id", entry.id.clone()), ("until", moment(entry.ends_at))];
    let mut fields: Vec<_> =
        entry.fields.iter().filter(|(name, _)| !name.starts_with("note.")).cloned().collect();
    fields.extend(notes.map(|(name, value)| (format!("note.{name}"), value)));
    fields.extend(author.notes(now));
    Line { id: new_id(), ends_at: now + KEPT_FOR, fields }
}

/// Returns what an entry says, such as `policy export, when namespace=acme: mode off`.
pub(super) fn describe(shared: &Shared) -> String {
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

fn words(line: &Line) -> String {
    Shared::read(line).map_or_else(|problem| format!("({problem})"), |shared| describe(&shared))
}

fn note<'a>(line: &'a Line, name: &str) -> &'a str {
    line.get(&format!("note.{name}")).unwrap_or_default()
}

fn cells(line: &Line) -> String {
    let [by, reason] = ["by", "reason"].map(|name| note(line, name).replace('\t', " "));
    format!("{}\t{by}\t{reason}", words(line))
}

fn to_json(line: &Line, id: &str, until: &str) -> Value {
    let Shared { policy, mode, when, numbers, bursts } = Shared::read(line).unwrap_or_default();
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
        .filter(|name| *name != "action" || line.id != id)
    {
        json[name] = line.get(&format!("note.{name}")).into();
    }
    json
}
