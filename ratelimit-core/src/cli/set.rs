//! The `set` command, which adds a shared override.

use clap::Args;
use serde_json::json;

use super::catalogue::Catalogue;
use super::changes::{self, describe};
use super::flags::{Author, field};
use super::output::{Abort, Exit, Output, moment};
use super::policies::allows;
use super::service::{Service, overrides_file};
use crate::Override;
use crate::fleet::Shared;
use crate::grammar::parse_millis;
use crate::overrides::{limit_id, policy_name};
use crate::store::redis::lists::Line;
use crate::time::MILLISECOND;

/// The longest entry in bytes. Every process reads all of them at each change.
const LONGEST_ENTRY: usize = 4096;
const MOST_WARNINGS: usize = 10;

#[derive(Debug, Args)]
pub(super) struct Set {
    /// The policy to change; without it, every policy that is not internal
    #[arg(long, value_name = "NAME", value_parser = policy)]
    policy: Option<String>,
    /// A limit's new number, or `unlimited`, as in project:sliding:5m=100 (can be repeated)
    #[arg(long = "limit", value_name = "ID=NUMBER", value_parser = limit)]
    limits: Vec<(String, String)>,
    /// A bucket's new burst (can be repeated)
    #[arg(long = "burst", value_name = "ID=NUMBER", value_parser = limit)]
    bursts: Vec<(String, String)>,
    /// Enforce, only report, stop limiting, or deny every call
    #[arg(long, value_parser = ["enforce", "shadow", "off", "block"], ignore_case = true)]
    mode: Option<String>,
    /// How long it lasts, such as 2h; what is permanent belongs in the overrides file
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_millis)]
    millis: u64,
    #[command(flatten)]
    author: Author,
    /// Set it even if no process has published the policy or the limit
    #[arg(long)]
    force: bool,
    /// Say what it would affect, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    whom: Whom,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "For whom (all must match; without any, everyone)")]
struct Whom {
    /// A user
    #[arg(long, value_name = "ID")]
    user: Option<String>,
    /// An address, or a network such as 203.0.113.0/24
    #[arg(long, value_name = "NETWORK")]
    ip: Option<String>,
    /// A client
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// A project
    #[arg(long, value_name = "ID")]
    project: Option<String>,
    /// A namespace
    #[arg(long, value_name = "ID")]
    namespace: Option<String>,
    /// A field of the service's own, such as org=7 (can be repeated)
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = field)]
    fields: Vec<(String, String)>,
}

impl Set {
    pub(super) async fn run(self) -> Result<Output, Abort> {
        let (shared, entry) = self.entry().map_err(Abort::misused)?;
        let service = Service::locate().await?;
        let fleet = service.deployment.lists().await.map_err(Abort::failed)?;
        let lists = fleet.read().await.map_err(Abort::failed)?;
        let (catalogue, mut errors) = (Catalogue::new(&lists), Vec::new());
        let mut warnings = self.check_names(&shared, &catalogue)?;
        let inspector = service.inspector(overrides_file(&mut errors), &lists)?;
        let rivals = inspector.overrides.outranking(&entry);
        warnings.extend(
            rivals.iter().take(MOST_WARNINGS).map(|rival| format!("it is outranked by {rival}")),
        );
        if rivals.len() > MOST_WARNINGS {
            warnings.push(format!("it is outranked by {} more", rivals.len() - MOST_WARNINGS));
        }

        let fields = [shared.fields(), self.author.notes(lists.now)].concat();
        let line =
            Line { id: changes::new_id(), ends_at: lists.now + self.millis * MILLISECOND, fields };
        if line.to_string().len() > LONGEST_ENTRY {
            return Err(Abort::misused(format!(
                "the entry is over {LONGEST_ENTRY} bytes: shorten its reason or its values"
            )));
        }
        if !self.dry_run {
            let change = changes::change("set", &line, &self.author, lists.now);
            let may_be_made = |error| {
                Abort::failed(format!(
                    "{error}; run `ratelimit overrides` to see whether it was set"
                ))
            };
            if !fleet.add(&line, &change).await.map_err(may_be_made)? {
                return Err(Abort::misused(
                    "there are 20,000 shared overrides already: unset some, or move them to the file",
                ));
            }
        }

        let (affected, until) = (self.affected(&shared, &catalogue), moment(line.ends_at));
        let (id, words) = ((!self.dry_run).then_some(&line.id), describe(&shared));
        let policies: std::collections::BTreeSet<_> =
            affected.iter().map(|(policy, _)| policy).collect();
        let json = json!({ "id": id, "until": until, "affects": policies, "warnings": warnings });
        let mut output = Output::new(json, Exit::Fine);
        output.paragraph([match id {
            Some(id) => {
                format!("Set {id} until {until}: {words}. To end it sooner: ratelimit unset {id}")
            }
            None => format!("Would set until {until}: {words}."),
        }]);
        if !affected.is_empty() {
            let rows = affected.iter().map(|(policy, cells)| format!("{policy}\t{cells}"));
            output.paragraph(["AFFECTS\tLIMIT\tIN THE CODE".into()].into_iter().chain(rows));
        }
        output.errors = errors;
        output.errors.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
        Ok(output)
    }

    /// Returns the entry as it is stored, and as a service will read that.
    fn entry(&self) -> Result<(Shared, Override), String> {
        let Whom { user, ip, client_id, project, namespace, fields } = &self.whom;
        let builtin = [
            ("user", user),
            ("ip", ip),
            ("client_id", client_id),
            ("project", project),
            ("namespace", namespace),
        ];
        let builtin =
            builtin.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        let shared = Shared {
            policy: self.policy.clone().unwrap_or("*".into()),
            mode: self.mode.as_deref().map(str::to_lowercase),
            when: builtin.chain(fields.iter().cloned()).collect(),
            numbers: self.limits.clone(),
            bursts: self.bursts.clone(),
        };
        if shared.mode.is_none() && shared.numbers.is_empty() && shared.bursts.is_empty() {
            return Err("this changes nothing: add --limit, --burst or --mode".into());
        } else if shared.policy == "*" && shared.when.is_empty() {
            return Err("this would change every policy for everyone: add --policy, or a caller such as --ip".into());
        } else if let Some((name, _)) = shared.when.iter().find(|(_, value)| value.is_empty()) {
            return Err(format!("`{name}` is empty: give it a value, or leave it out"));
        }
        let entry = shared.to_override()?;
        entry.check().map(|()| (shared, entry))
    }

    fn named_policy(&self) -> Option<&str> {
        self.policy.as_deref().filter(|name| *name != "*")
    }

    /// Refuses what the catalogue shows to be a mistake, and returns warnings of what may be one.
    fn check_names(&self, shared: &Shared, catalogue: &Catalogue) -> Result<Vec<String>, Abort> {
        let (policy, mut warnings) = (self.named_policy(), Vec::new());
        let ids = shared.numbers.iter().chain(&shared.bursts).map(|(id, _)| Some(&**id));
        for unknown in ids.chain([None]).filter_map(|id| catalogue.check(policy, id).err()) {
            if !self.force {
                return Err(Abort::misused(format!(
                    "{} (to set it anyway, add --force)",
                    unknown.message
                )));
            }
            warnings.push(unknown.message);
        }
        warnings.dedup();
        let limits = catalogue
            .named(policy)
            .flat_map(|policy| &policy.limits)
            .map(|limit| &limit.definition);
        for limit in limits.clone() {
            // A shape tells the algorithm, which a name does not.
            let by_shape = |settings: &[(String, String)]| {
                let own = settings.iter().filter(|(id, _)| **id == *limit.id);
                own.map(|(_, number)| (limit.shape.to_string(), number.clone())).collect()
            };
            let (numbers, bursts, mode) =
                (by_shape(&shared.numbers), by_shape(&shared.bursts), Some("off".into()));
            let typed = Shared { mode, numbers, bursts, ..shared.clone() };
            typed.to_override().and_then(|entry| entry.check()).map_err(Abort::misused)?;
        }
        for (name, _) in &self.whom.fields {
            if !limits.clone().flat_map(|limit| &limit.fields).any(|field| field.name() == name) {
                warnings.push(format!(
                    "no limit is counted by `{name}`, so make sure that the service sets that field"
                ));
            }
        }
        if let Some(deaf) =
            catalogue.named(policy).find(|policy| policy.option("no_overrides").is_some())
        {
            warnings.push(format!(
                "a service with policy `{}` ignores it: build that with the `overrides` feature",
                deaf.name
            ));
        }
        Ok(warnings)
    }

    /// Returns the policy's name and the rest of a row, for each limit that the entry reaches.
    fn affected(&self, shared: &Shared, catalogue: &Catalogue) -> Vec<(String, String)> {
        let (policy, mut rows) = (self.named_policy(), Vec::new());
        let is_named =
            |id: &str| shared.numbers.iter().chain(&shared.bursts).any(|(named, _)| named == id);
        for published in
            catalogue.named(policy).filter(|p| policy.is_some() || p.option("internal").is_none())
        {
            let limits = published.limits.iter();
            let limits =
                limits.filter(|limit| shared.mode.is_some() || is_named(&limit.definition.id));
            rows.extend(limits.map(|limit| {
                (published.name.clone(), format!("{}\t{}", limit.definition.id, allows(limit)))
            }));
        }
        rows
    }
}

fn policy(text: &str) -> Result<String, String> {
    if text.trim() == "*" { Ok("*".into()) } else { policy_name(text).map(|name| name.to_string()) }
}

/// People group digits, and write `Unlimited`.
fn limit(text: &str) -> Result<(String, String), String> {
    let (id, number) =
        text.split_once('=').ok_or("give a limit and its number, as in project:sliding:5m=100")?;
    Ok((limit_id::parse(id)?.text.into(), number.trim().replace('_', "").to_lowercase()))
}
