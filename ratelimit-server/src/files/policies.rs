//! The file of policies.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use axum::http::{HeaderName, header};
use ratelimit_core::admin::{Algorithm, PublishedPolicy, text};
use ratelimit_core::{Policy, RateContext};
use serde::Deserialize;
use toml::Spanned;

use super::reloading::Flaw;
use crate::problem::{Cause, Problem, quoted};

/// Where forward auth has its token.
pub(crate) const TOKEN_HEADER: HeaderName = HeaderName::from_static("x-ratelimit-token");
/// These would put a password in Redis's keys.
const SECRET: [HeaderName; 4] =
    [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE, TOKEN_HEADER];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    optional: Vec<Spanned<String>>,
    #[serde(default)]
    headers: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    secret_headers: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    policy: Vec<Spanned<Policy>>,
}

pub(crate) struct Policies {
    by_name: BTreeMap<String, Served>,
    /// The name and the limits' ids of each policy that this process has loaded, which its tickets may outlive.
    loaded: BTreeMap<String, BTreeSet<String>>,
    /// It has each `optional` field as absent, for a gateway's fields to be laid over.
    pub(crate) optional: RateContext,
    pub(crate) headers: Vec<FieldHeader>,
}

pub(crate) struct Served {
    pub(crate) policy: Policy,
    pub(crate) has_slots: bool,
    /// What a call costs unless it says. This is 1 if the policy reads it from a field.
    pub(crate) cost: u64,
    /// What it has that a gateway cannot serve, if anything.
    not_for_gateways: Option<&'static str>,
}

/// A header from which forward auth takes a field.
pub(crate) struct FieldHeader {
    pub(crate) field: String,
    pub(crate) name: HeaderName,
    pub(crate) is_secret: bool,
}

impl Policies {
    pub(crate) fn read(file: &str, has_meter: bool, old: Option<&Self>) -> Result<Self, Flaw> {
        let flaw = |span: Option<Range<usize>>, problem: String| {
            let line = span.map(|span| {
                1 + file.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
            });
            Flaw { line, problem }
        };
        let written: Written = toml::from_str(file)
            .map_err(|error| flaw(error.span(), with_remedy(error.message())))?;
        let mut policies = Self {
            by_name: BTreeMap::new(),
            loaded: old.map(|old| old.loaded.clone()).unwrap_or_default(),
            optional: RateContext::new(),
            headers: Vec::new(),
        };
        for field in &written.optional {
            let name = text::field(field.get_ref())
                .map_err(|error| flaw(Some(field.span()), error.into()))?;
            policies.optional = policies.optional.with(name, None::<&str>);
        }
        for (headers, is_secret) in [(&written.headers, false), (&written.secret_headers, true)] {
            for (field, name) in headers {
                policies
                    .add_header(field.get_ref(), name, is_secret)
                    .map_err(|problem| flaw(Some(field.span()), problem))?;
            }
        }
        for field in written.optional.iter().map(|field| field.get_ref().trim()) {
            let has_header = policies.headers.iter().any(|header| header.field == field);
            if !has_header && field != "ip" && !policies.headers.is_empty() {
                tracing::warn!(
                    "the optional field `{field}` has no header, so in forward auth no limit on it applies: \
                     add it to `headers`"
                );
            }
        }
        for policy in written.policy {
            let span = policy.span();
            policies
                .add(policy.into_inner(), has_meter)
                .map_err(|problem| flaw(Some(span), problem))?;
        }
        if policies.by_name.is_empty() {
            return Err(flaw(None, "it has no policy: add one under `[[policy]]`".into()));
        }
        Ok(policies)
    }

    fn add_header(&mut self, field: &str, name: &str, is_secret: bool) -> Result<(), String> {
        let field = text::field(field)?.to_owned();
        let name = HeaderName::try_from(name.trim()).map_err(|_| {
            format!("{} is not a header's name: use one such as X-User", quoted(name))
        })?;
        if SECRET.contains(&name) && !is_secret {
            return Err(format!("the header `{name}` holds a secret: move it to `secret_headers`"));
        }
        if self.headers.iter().any(|header| header.field == field) {
            return Err(format!("the field `{field}` has two headers: remove one"));
        }
        self.headers.push(FieldHeader { field, name, is_secret });
        Ok(())
    }

    fn add(&mut self, policy: Policy, has_meter: bool) -> Result<(), String> {
        let name = policy.name().to_owned();
        let described = PublishedPolicy::of(&policy)
            .ok_or_else(|| format!("`{name}` cannot name a policy: rename it"))?;
        let has = |option| described.option(option).is_some();
        let has_slots =
            described.limits.iter().any(|limit| limit.spec.algorithm() == Algorithm::Concurrent);
        if has("metered") && !has_meter {
            return Err(format!(
                "the policy `{name}` is metered: start the server with --meter URL, or --meter -"
            ));
        }
        let features = [
            ("concurrent", has_slots),
            ("count", has("count")),
            ("metered", has("metered")),
            ("forever", described.limits.iter().any(|limit| limit.spec.is_forever())),
        ];
        let not_for_gateways =
            features.into_iter().find_map(|(feature, is_used)| is_used.then_some(feature));
        self.loaded.entry(name.clone()).or_default().extend(policy.limit_ids().map(Into::into));
        let cost = described.option("cost").and_then(|cost| cost.parse().ok()).unwrap_or(1);
        match self
            .by_name
            .insert(name.clone(), Served { policy, has_slots, cost, not_for_gateways })
        {
            Some(_) => Err(format!(
                "two policies have the name `{name}`: rename one, or join their limits"
            )),
            None => Ok(()),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Served, Problem> {
        self.by_name.get(name).ok_or_else(|| unknown(name))
    }

    /// A gateway never says how a request ended, and asks about strangers.
    pub(crate) fn for_gateway(&self, name: &str) -> Result<&Served, Problem> {
        let served = self.find(name)?;
        let Some(feature) = served.not_for_gateways else { return Ok(served) };
        let remedy =
            "give the gateway another policy, and check this one from the service, in JSON";
        Err(Problem::new(
            Cause::Invalid,
            format!("a gateway cannot serve `{name}`, which uses `{feature}`: {remedy}"),
        ))
    }

    /// Checks a ticket's policy, which a caller could have written, so that it makes no new policy or metric.
    ///
    /// An extension is counted under its limit's id, so for that the ids must be known too.
    pub(crate) fn check_ticket(&self, policy: &Policy, is_extension: bool) -> Result<(), Problem> {
        let ids = self.loaded.get(policy.name()).ok_or_else(|| unknown(policy.name()))?;
        let Some(id) = policy.limit_ids().find(|id| is_extension && !ids.contains(*id)) else {
            return Ok(());
        };
        let detail = format!(
            "the ticket's limit {} is not in the server's file: settle the call, and start another",
            quoted(id)
        );
        Err(Problem::new(Cause::Policy, detail))
    }
}

/// Adds the remedy to the parser's words for two slips that TOML invites.
fn with_remedy(message: &str) -> String {
    let is_misplaced = |key: &&str| message.starts_with(&format!("unknown key `{key}`"));
    match ["optional", "headers", "secret_headers"].into_iter().find(is_misplaced) {
        Some(key) => format!("`{key}` is inside a policy: move it above the first `[[policy]]`"),
        None if message == "invalid type: map, expected a sequence" => {
            format!("{message}: start each policy with `[[policy]]`")
        }
        None => message.into(),
    }
}

fn unknown(name: &str) -> Problem {
    Problem::new(
        Cause::Policy,
        format!(
            "there is no policy {}: correct the name, or add it to the server's file",
            quoted(name)
        ),
    )
}
