//! The `set` command, which adds a shared override.

use std::time::Duration;

use clap::Args;
use ratelimit_core::admin::{Entry, Fleet, SharedOverride, text};
use serde_json::json;

use super::catalogue::{Catalogue, Unknown};
use super::changes::{self, describe};
use super::flags::{Author, builtin, field};
use super::output::{Abort, Exit, Output};
use super::policies::allows;
use super::service::{self, overrides_file};
use crate::time::since_epoch;

const MOST_WARNINGS: usize = 10;
/// Processes need up to two seconds to publish again in a Redis that has lost its data.
const SECONDS_TO_PUBLISH: usize = 3;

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
    #[arg(long = "for", value_name = "DURATION", value_parser = text::duration)]
    lasts: Duration,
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
        let shared = self.settings().map_err(Abort::misused)?;
        let fleet = self.read_fleet(&shared).await?;
        let (catalogue, mut errors) = (Catalogue::new(&fleet), Vec::new());
        let mut warnings = self.check_names(&shared, &catalogue)?;
        let inspector = fleet.inspector(overrides_file(&mut errors).unwrap_or_default())?;
        let rivals = inspector.outranking(&shared);
        warnings.extend(
            rivals.iter().take(MOST_WARNINGS).map(|rival| format!("it is outranked by {rival}")),
        );
        if rivals.len() > MOST_WARNINGS {
            warnings.push(format!("it is outranked by {} more", rivals.len() - MOST_WARNINGS));
        }

        let now = since_epoch(fleet.now());
        let entry = Entry::new(&shared, fleet.now() + self.lasts, &self.author.notes(now))?;
        if !self.dry_run {
            let change = changes::change("set", &entry, &self.author, now);
            fleet.add(&entry, &change).await.map_err(|error| {
                if !error.is_unavailable() {
                    return Abort::misused(error);
                }
                Abort::failed(format!(
                    "{error}; run `ratelimit overrides` to see whether it was set"
                ))
            })?;
        }

        let (affected, until) = (self.affected(&shared, &catalogue), changes::until(&entry));
        let (id, words) = ((!self.dry_run).then_some(entry.id()), describe(&shared));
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

    /// Reads the lists, and gives the processes time to publish a name that is like none of theirs.
    async fn read_fleet(&self, shared: &SharedOverride) -> Result<Fleet, Abort> {
        let deployment = service::locate().await?;
        let mut fleet = deployment.fleet().await?;
        for _ in 0..SECONDS_TO_PUBLISH {
            if self.force || self.unknown(shared, &Catalogue::new(&fleet)).all(|it| it.is_slip) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            fleet = deployment.fleet().await?;
        }
        Ok(fleet)
    }

    fn unknown(
        &self,
        shared: &SharedOverride,
        catalogue: &Catalogue,
    ) -> impl Iterator<Item = Unknown> {
        let ids = shared.numbers.iter().chain(&shared.bursts).map(|(id, _)| Some(&**id));
        ids.chain([None]).filter_map(|id| catalogue.check(self.named_policy(), id).err())
    }

    /// Returns what the entry is to say, unless the services would skip that.
    fn settings(&self) -> Result<SharedOverride, String> {
        let Whom { user, ip, client_id, project, namespace, fields } = &self.whom;
        let given = builtin([user, ip, client_id, project, namespace]);
        let mut shared = SharedOverride::default();
        shared.policy = self.policy.clone().unwrap_or("*".into());
        shared.mode = self.mode.as_deref().map(str::to_lowercase);
        shared.when = given.chain(fields.iter().cloned()).collect();
        (shared.numbers, shared.bursts) = (self.limits.clone(), self.bursts.clone());
        if shared.mode.is_none() && shared.numbers.is_empty() && shared.bursts.is_empty() {
            return Err("this changes nothing: add --limit, --burst or --mode".into());
        } else if shared.policy == "*" && shared.when.is_empty() {
            let remedy = "add --policy, or a caller such as --ip";
            return Err(format!("this would change every policy for everyone: {remedy}"));
        } else if let Some((name, _)) = shared.when.iter().find(|(_, value)| value.is_empty()) {
            return Err(format!("`{name}` is empty: give it a value, or leave it out"));
        }
        shared.check()?;
        Ok(shared)
    }

    fn named_policy(&self) -> Option<&str> {
        self.policy.as_deref().filter(|name| *name != "*")
    }

    /// Refuses what the catalogue shows to be a mistake, and returns warnings of what may be one.
    fn check_names(
        &self,
        shared: &SharedOverride,
        catalogue: &Catalogue,
    ) -> Result<Vec<String>, Abort> {
        let (policy, mut warnings) = (self.named_policy(), Vec::new());
        for unknown in self.unknown(shared, catalogue) {
            if !self.force {
                return Err(Abort::misused(format!(
                    "{} (to set it anyway, add --force)",
                    unknown.message
                )));
            }
            warnings.push(unknown.message);
        }
        warnings.dedup();
        let limits =
            catalogue.named(policy).flat_map(|policy| &policy.limits).map(|limit| &limit.spec);
        for limit in limits.clone() {
            // A shape tells the algorithm, which a name does not.
            let by_shape = |settings: &[(String, String)]| {
                let own = settings.iter().filter(|(id, _)| id == limit.id());
                own.map(|(_, number)| (limit.shape().into(), number.clone())).collect()
            };
            let mut typed = shared.clone();
            (typed.numbers, typed.bursts) = (by_shape(&shared.numbers), by_shape(&shared.bursts));
            typed.mode = Some("off".into());
            typed.check()?;
        }
        for (name, _) in &self.whom.fields {
            if !limits.clone().any(|limit| limit.fields().any(|field| field == name)) {
                warnings.push(format!(
                    "no limit is counted by `{name}`, so make sure that the service sets that field"
                ));
            }
        }
        if let Some(deaf) =
            catalogue.named(policy).find(|policy| policy.option("no_overrides").is_some())
        {
            warnings.push(format!(
                "a service with policy `{}` ignores it: build that with the `overrides` feature, \
                 and do not set RATE_LIMIT_POLL_INTERVAL to `off`",
                deaf.name
            ));
        }
        Ok(warnings)
    }

    /// Returns the policy's name and the rest of a row, for each limit that the entry reaches.
    fn affected(&self, shared: &SharedOverride, catalogue: &Catalogue) -> Vec<(String, String)> {
        let (policy, mut rows) = (self.named_policy(), Vec::new());
        let is_named =
            |id: &str| shared.numbers.iter().chain(&shared.bursts).any(|(named, _)| named == id);
        for published in
            catalogue.named(policy).filter(|p| policy.is_some() || p.option("internal").is_none())
        {
            let limits = published.limits.iter();
            let limits = limits.filter(|limit| shared.mode.is_some() || is_named(limit.spec.id()));
            rows.extend(limits.map(|limit| {
                (published.name.clone(), format!("{}\t{}", limit.spec.id(), allows(limit)))
            }));
        }
        rows
    }
}

fn policy(text: &str) -> Result<String, String> {
    if text.trim() == "*" { Ok("*".into()) } else { Ok(text::policy_name(text)?) }
}

/// People group digits, and write `Unlimited`.
fn limit(text: &str) -> Result<(String, String), String> {
    let (id, number) =
        text.split_once('=').ok_or("give a limit and its number, as in project:sliding:5m=100")?;
    Ok((text::limit_id(id)?, number.trim().replace('_', "").to_lowercase()))
}
