//! The `check` command: everything that would stop or degrade the service, all at once.

use std::collections::HashSet;
use std::ffi::OsString;

use futures_util::future::join_all;
use ratelimit_core::admin::{self, Deployment, text};
use ratelimit_core::{ConfigError, LimiterBuilder, Overrides};
use serde_json::{Value, json};

use super::advice::{Level, advise, danger_to_credit};
use super::catalogue::{Catalogue, Unknown};
use super::output::{Exit, Output, count};
use super::service::{OVERRIDES, variable};

const MOST_UNKNOWN_NAMES: usize = 100;

const MODE: &str = "RATE_LIMIT_MODE";
const URL: &str = "REDIS_URL";
const TOPOLOGY: &str = "RATE_LIMIT_REDIS_TOPOLOGY";
const ON_FAILURE: &str = "RATE_LIMIT_ON_STORE_FAILURE";
const PROXIES: &str = "RATE_LIMIT_TRUSTED_PROXY_CIDRS";

/// The variables that say how to reach Redis, in groups that can only be judged together.
const CONNECTION: [&[&str]; 8] = [
    &[TOPOLOGY],
    &[URL, TOPOLOGY],
    &["RATE_LIMIT_REDIS_PASSWORD_FILE"],
    &["RATE_LIMIT_SENTINEL_USER"],
    &["RATE_LIMIT_SENTINEL_PASSWORD"],
    &["RATE_LIMIT_REDIS_SERVER_NAME"],
    &["RATE_LIMIT_REDIS_CA_FILE"],
    &["RATE_LIMIT_REDIS_CERT_FILE", "RATE_LIMIT_REDIS_KEY_FILE"],
];
/// The other variables for Redis. It can be tried with the default of one that is wrong.
const TUNING: [&str; 4] = [
    "RATE_LIMIT_PREFIX",
    "RATE_LIMIT_TIMEOUT",
    "RATE_LIMIT_POLL_INTERVAL",
    "RATE_LIMIT_REDIS_CLOCK",
];

#[derive(Debug, Default)]
struct Checklist(Vec<(Level, String)>);

pub(super) async fn run() -> Output {
    let mut list = Checklist::default();
    let mode = list.variables(&[MODE]).and_then(|_| std::env::var(MODE).ok());
    // With no valid mode, a URL shows which was meant.
    let meant = if is_set(URL) { "redis" } else { "memory" };
    let mode = mode.map_or(meant.into(), |mode| mode.trim().to_ascii_lowercase());
    list.unknown_variables();
    list.proxies();
    let mut file = None;
    if mode == "disabled" {
        list.note(Level::Warning, "the mode is `disabled`, so nothing is limited");
    } else {
        list.variables(&[ON_FAILURE]);
        file = list.overrides();
    }
    if mode == "redis"
        && let Some(builder) = list.redis_settings()
    {
        list.redis(builder, file).await;
    }
    list.into_output()
}

impl Checklist {
    /// Judges some variables by the service's own reader, which stops at its first error.
    fn variables(&mut self, names: &[&str]) -> Option<LimiterBuilder> {
        let outcome = read_only(names);
        match &outcome {
            Ok(_) => {
                for name in names.iter().filter(|name| is_set(name)) {
                    self.note(Level::Ok, format!("{name} is valid"));
                }
            }
            Err(error) => self.note(Level::Problem, error.to_string()),
        }
        outcome.ok()
    }

    fn unknown_variables(&mut self) {
        let known =
            [&[MODE, ON_FAILURE, PROXIES, OVERRIDES][..], &TUNING, &CONNECTION.concat()].concat();
        for (name, _) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let is_ours = name.replace('_', "").to_ascii_uppercase().starts_with("RATELIMIT");
            if is_ours && !known.contains(&&*name) {
                self.note(
                    Level::Warning,
                    format!("{name} is not a variable that the limiter reads"),
                );
            }
        }
    }

    fn proxies(&mut self) {
        match variable(PROXIES, text::networks) {
            Ok(None) => {}
            Ok(Some(networks)) if networks.iter().any(|(_, length)| *length == 0) => {
                let risk = "trusts every address, so a client can choose its own";
                self.note(Level::Warning, format!("{PROXIES} {risk}: list only your proxies"));
            }
            Ok(Some(_)) => self.note(Level::Ok, format!("{PROXIES} is valid")),
            Err(error) => self.note(Level::Problem, error),
        }
    }

    fn overrides(&mut self) -> Option<Overrides> {
        match variable(OVERRIDES, |path| Ok(admin::read_overrides(path))) {
            Ok(None) => {}
            Ok(Some(Ok(overrides))) => {
                let settings = count(overrides.rules().count() as u64, "setting");
                self.note(Level::Ok, format!("{OVERRIDES} is a valid file of {settings}"));
                return Some(overrides);
            }
            Ok(Some(Err(problems))) => {
                self.0.extend(
                    problems
                        .iter()
                        .map(|problem| (Level::Problem, format!("{OVERRIDES}: {problem}"))),
                );
            }
            Err(error) => self.note(Level::Problem, error),
        }
        None
    }

    /// Looks the file's names up. One that is like no other may be a policy that is yet to be deployed.
    fn names(&mut self, file: &Overrides, catalogue: &Catalogue) {
        if catalogue.named(None).next().is_none() {
            let problem = "its names were not checked, since no process has published a policy";
            return self.note(Level::Warning, format!("{OVERRIDES}: {problem}"));
        }
        let mut seen = HashSet::new();
        let rules = file.rules().filter(|rule| seen.insert((rule.policy(), rule.limit())));
        let unknown = rules.filter_map(|rule| {
            let unknown = catalogue.check(Some(rule.policy()?), rule.limit()).err()?;
            Some((rule.origin(), unknown))
        });
        let unknown: Vec<_> = unknown.take(MOST_UNKNOWN_NAMES).collect();
        if unknown.is_empty() {
            self.note(
                Level::Ok,
                format!("{OVERRIDES} names only policies and limits that are published"),
            );
        }
        for (origin, Unknown { message, is_slip }) in unknown {
            self.note(
                if is_slip { Level::Problem } else { Level::Warning },
                format!("{OVERRIDES}, {origin}: {message}"),
            );
        }
    }

    fn redis_settings(&mut self) -> Option<LimiterBuilder> {
        let mut usable = CONNECTION.concat();
        let wrong = CONNECTION.iter().filter(|names| self.variables(names).is_none()).count();
        usable.extend(TUNING.into_iter().filter(|name| self.variables(&[name]).is_some()));
        if wrong > 0 {
            self.note(Level::Warning, "Redis was not tried, since it is not known how to reach it");
            return None;
        }
        read_only(&usable).map_err(|error| self.note(Level::Problem, error.to_string())).ok()
    }

    async fn redis(&mut self, builder: LimiterBuilder, file: Option<Overrides>) {
        let deployment = match Deployment::locate(builder).await {
            Ok(deployment) => deployment,
            Err(failure) => return self.note(Level::Problem, failure),
        };
        let audits = deployment.primaries().map(|primary| async {
            match primary.await {
                Ok(mut primary) => {
                    let findings = primary.audit().await;
                    let dangers = findings.iter().filter_map(danger_to_credit).collect();
                    (advise(&primary.address(), &findings), dangers)
                }
                Err(failure) => (vec![(Level::Problem, failure.into())], Vec::new()),
            }
        });
        let (lines, dangers): (Vec<_>, Vec<_>) = join_all(audits).await.into_iter().unzip();
        let dangers = dangers.concat();
        self.0.extend(lines.concat());
        self.0.extend(deployment.gap().map(|gap| (Level::Problem, gap.into())));
        let file = file.filter(|file| file.rules().any(|rule| rule.policy().is_some()));
        if file.is_none() && dangers.is_empty() {
            return;
        }
        // If the lists cannot be read, the audit has said why.
        let Ok(fleet) = deployment.fleet().await else { return };
        let catalogue = Catalogue::new(&fleet);
        if let Some(policy) = catalogue.with_forever() {
            for (level, loss) in dangers {
                let risk = "gives back all that its callers have ever used";
                self.note(
                    level,
                    format!("policy {policy} has a `forever` limit, so {loss} {risk}"),
                );
            }
        }
        if let Some(file) = file {
            self.names(&file, &catalogue);
        }
    }

    /// A variable that is in two groups is reported once.
    fn note(&mut self, level: Level, message: impl Into<String>) {
        let finding = (level, message.into());
        if !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    fn into_output(self) -> Output {
        let tally = |wanted| self.0.iter().filter(|(level, _)| *level == wanted).count() as u64;
        let (problems, warnings) = (tally(Level::Problem), tally(Level::Warning));
        let findings = self
            .0
            .iter()
            .map(|(level, message)| json!({ "level": level.name(), "message": message }));
        let json = json!({ "ok": problems == 0, "findings": findings.collect::<Value>() });
        let mut output = Output::new(json, if problems == 0 { Exit::Fine } else { Exit::Found });
        output.paragraph(
            self.0.iter().map(|(level, message)| format!("{}\t{message}", level.name())),
        );
        output.paragraph([format!(
            "{}, {}.",
            count(problems, "problem"),
            count(warnings, "warning")
        )]);
        output
    }
}

/// Reads these variables, with stand-ins for the two that are required. Nothing connects to one.
fn read_only(names: &[&str]) -> Result<LimiterBuilder, ConfigError> {
    let stand_ins = [(MODE, "redis"), (URL, "redis://unused.invalid")].into_iter();
    let stand_ins = stand_ins.filter(|(name, _)| !names.contains(name));
    let given = names.iter().filter_map(|name| Some((*name, std::env::var_os(name)?)));
    LimiterBuilder::from_vars(
        given.chain(stand_ins.map(|(name, value)| (name, OsString::from(value)))),
    )
}

fn is_set(name: &str) -> bool {
    variable(name, |_| Ok(())) != Ok(None)
}
