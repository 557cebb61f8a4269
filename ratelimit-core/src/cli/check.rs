//! The `check` command: everything that would stop or degrade the service, all at once.

use std::collections::HashSet;
use std::ffi::OsString;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::catalogue::{Catalogue, Unknown};
use super::output::{Exit, Output, count};
use crate::env::Env;
use crate::limiter::{MODE, Mode, OVERRIDES};
use crate::overrides::file;
use crate::store::redis::RedisSettings;
use crate::store::redis::inspect::{Audit, Deployment};
use crate::{ConfigError, LimiterBuilder, Overrides, network};

const MOST_UNKNOWN_NAMES: usize = 100;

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
const TUNING: [&str; 3] = ["RATE_LIMIT_PREFIX", "RATE_LIMIT_TIMEOUT", "RATE_LIMIT_REDIS_CLOCK"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Default)]
struct Checklist(Vec<(Level, String)>);

pub(super) async fn run() -> Output {
    let mut list = Checklist::default();
    let builder = list.variables(&[MODE]);
    // With no valid mode, a URL shows which was meant.
    let meant = if is_set(URL) { Mode::Redis } else { Mode::Memory };
    let mode = builder.map_or(meant, |builder| builder.mode());
    list.unknown_variables();
    list.proxies();
    let mut file = None;
    match mode {
        Mode::Disabled => {
            list.note(Level::Warning, "the mode is `disabled`, so nothing is limited");
        }
        Mode::Memory | Mode::Redis => {
            list.variables(&[ON_FAILURE]);
            file = list.overrides();
        }
    }
    if mode == Mode::Redis
        && let Some(settings) = list.redis_settings()
    {
        list.redis(settings, file).await;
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
        match Env::PROCESS.parse(PROXIES, network::parse_list) {
            Ok(None) => {}
            Ok(Some(networks)) if networks.iter().any(|network| network.prefix_len() == 0) => {
                let risk = "trusts every address, so a client can choose its own";
                self.note(Level::Warning, format!("{PROXIES} {risk}: list only your proxies"));
            }
            Ok(Some(_)) => self.note(Level::Ok, format!("{PROXIES} is valid")),
            Err(error) => self.note(Level::Problem, error.to_string()),
        }
    }

    fn overrides(&mut self) -> Option<Overrides> {
        match Env::PROCESS.parse(OVERRIDES, |path| Ok(file::load(path.as_ref()))) {
            Ok(None) => {}
            Ok(Some(Ok(overrides))) => {
                let settings = count(overrides.count() as u64, "setting");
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
            Err(error) => self.note(Level::Problem, error.to_string()),
        }
        None
    }

    /// Looks the file's names up. One that is like no other may be a policy that is yet to be deployed.
    fn names(&mut self, file: &Overrides, catalogue: &Catalogue) {
        if catalogue.named(None).next().is_none() {
            return self.note(Level::Warning, format!("{OVERRIDES}: its names were not checked, since no process has published a policy"));
        }
        let mut seen = HashSet::new();
        let names = file.names().filter(|(_, policy, limit)| seen.insert((*policy, *limit)));
        let unknown = names.filter_map(|(origin, policy, limit)| {
            Some((origin, catalogue.check(Some(policy), limit).err()?))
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

    fn redis_settings(&mut self) -> Option<RedisSettings> {
        let mut usable = CONNECTION.concat();
        let wrong = CONNECTION.iter().filter(|names| self.variables(names).is_none()).count();
        usable.extend(TUNING.into_iter().filter(|name| self.variables(&[name]).is_some()));
        if wrong > 0 {
            self.note(Level::Warning, "Redis was not tried, since it is not known how to reach it");
            return None;
        }
        let settings = read_only(&usable).and_then(|builder| builder.redis_settings());
        settings.map_err(|error| self.note(Level::Problem, error.to_string())).ok()
    }

    async fn redis(&mut self, settings: RedisSettings, file: Option<Overrides>) {
        let deployment = match Deployment::locate(settings).await {
            Ok(deployment) => deployment,
            Err(failure) => return self.note(Level::Problem, failure),
        };
        let audits = deployment.primaries().map(|primary| async {
            match primary.await {
                Ok(primary) => primary.audit().await,
                Err(failure) => Audit { problems: vec![failure], ..Audit::default() },
            }
        });
        for Audit { passed, warnings, problems } in join_all(audits).await {
            for (level, lines) in
                [(Level::Ok, passed), (Level::Warning, warnings), (Level::Problem, problems)]
            {
                self.0.extend(lines.into_iter().map(|line| (level, line)));
            }
        }
        self.0.extend(deployment.gap().map(|gap| (Level::Problem, gap)));
        // If the lists cannot be read, the audit has said why.
        if let Some(file) = file.filter(|file| file.names().next().is_some())
            && let Ok(lists) = async { deployment.lists().await?.read().await }.await
        {
            self.names(&file, &Catalogue::new(&lists));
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

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Problem => "problem",
        }
    }
}

/// Reads these variables, with stand-ins for the two that are required. Nothing connects to one.
fn read_only(names: &[&str]) -> Result<LimiterBuilder, ConfigError> {
    LimiterBuilder::read(&Env(&|name| match name {
        _ if names.contains(&name) => std::env::var_os(name),
        MODE => Some(OsString::from("redis")),
        URL => Some(OsString::from("redis://unused.invalid")),
        _ => None,
    }))
}

fn is_set(name: &str) -> bool {
    Env::PROCESS.parse(name, |_| Ok(())) != Ok(None)
}
