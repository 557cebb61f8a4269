//! The flags that several commands have. The doc comments are the text of `--help`.

use clap::Args;
use ratelimit_core::admin::text;

use super::output::moment;
use crate::time::Micros;

/// Who makes a change, and why.
#[derive(Debug, Args)]
pub(super) struct Author {
    /// Why, for whoever finds it later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Who you are; the default is your user and host
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Author {
    /// Returns the notes that say who, when and why.
    pub(super) fn notes(&self, now: Micros) -> Vec<(&'static str, String)> {
        let by = self.by.clone().unwrap_or_else(|| {
            let known = [whoami::fallible::username(), whoami::fallible::hostname()];
            known.map(|name| name.unwrap_or("unknown".into())).join("@")
        });
        let notes = [("by", Some(by)), ("at", Some(moment(now))), ("reason", self.reason.clone())];
        notes.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub(super) fn field(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give a name and a value, as in org=7")?;
    Ok((text::field(name)?.into(), value.into()))
}

/// Names the values of `--user`, `--ip`, `--client-id`, `--project` and `--namespace` that are given.
pub(super) fn builtin(
    values: [&Option<String>; 5],
) -> impl Iterator<Item = (String, String)> + use<> {
    let names = ["user", "ip", "client_id", "project", "namespace"];
    let values = values.map(Option::clone);
    names.into_iter().zip(values).filter_map(|(name, value)| Some((name.into(), value?)))
}
