//! A shared override as Redis has it. This is a stored format: see `docs/stored-format.md`.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::Override;
use crate::overrides::{Live, OverrideMode};
use crate::store::redis::lists::{Line, List};
use crate::time::Micros;

/// Puts the list in force, and returns a line for each entry that had to be skipped.
///
/// The entries end by the store's clock, which showed `store_now` when ours showed `now`.
pub(crate) fn apply(list: &List, store_now: Micros, now: Micros, live: &Arc<Live>) -> Vec<String> {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for line in &list.lines {
        let until = Duration::from_micros(now + line.ends_at.saturating_sub(store_now));
        match SharedOverride::read(line).and_then(|shared| shared.to_override()) {
            Ok(entry) => {
                entries
                    .push((line.id.as_str().into(), entry.until(SystemTime::UNIX_EPOCH + until)));
            }
            Err(problem) => problems.push(format!("shared override {}: {problem}", line.id)),
        }
    }
    if list.malformed > 0 {
        problems.push(format!("{} of the lines in Redis are not overrides at all", list.malformed));
    }
    problems.extend(live.set_shared(entries));
    problems
}

/// What a shared override says, as the operator typed it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SharedOverride {
    /// A policy's name, or `*` for every policy that is not internal.
    pub policy: String,
    /// `enforce`, `shadow`, `off` or `block`.
    pub mode: Option<String>,
    /// Fields, each with the value that a call must have.
    pub when: Vec<(String, String)>,
    /// The ids of limits, each with a whole number or `unlimited`.
    pub numbers: Vec<(String, String)>,
    /// The ids of buckets, each with a whole number.
    pub bursts: Vec<(String, String)>,
}

impl SharedOverride {
    /// A field that this build does not know could narrow the entry, so it is an error. Notes never do.
    pub(crate) fn read(line: &Line) -> Result<Self, String> {
        let mut shared = Self::default();
        for (key, value) in &line.fields {
            let (list, name) = match key.split_once('.').unwrap_or((key, "")) {
                ("when", field) => (&mut shared.when, field),
                ("number", id) => (&mut shared.numbers, id),
                ("burst", id) => (&mut shared.bursts, id),
                ("note", _) => continue,
                ("policy", "") => {
                    shared.policy.clone_from(value);
                    continue;
                }
                ("mode", "") => {
                    shared.mode = Some(value.clone());
                    continue;
                }
                _ => return Err(format!("this build does not know {key:?}: upgrade it")),
            };
            list.push((name.into(), value.clone()));
        }
        Ok(shared)
    }

    pub(crate) fn to_override(&self) -> Result<Override, String> {
        let whole = |text: &str| {
            let problem = |_| format!("{text:?} is not a number: give a whole one, such as 1000");
            text.parse::<i128>().map_err(problem)
        };
        let mut entry = Override::new(&self.policy);
        if let Some(mode) = &self.mode {
            entry = entry.mode(OverrideMode::parse(mode)?);
        }
        for (field, value) in &self.when {
            entry = entry.when(field, value);
        }
        for (id, number) in &self.numbers {
            entry = entry.number(id, (number != "unlimited").then(|| whole(number)).transpose()?);
        }
        for (id, burst) in &self.bursts {
            entry = entry.burst(id, whole(burst)?);
        }
        Ok(entry)
    }
}
