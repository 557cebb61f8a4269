//! The `policies` command, which lists the catalogue.

use std::collections::BTreeSet;

use ratelimit_core::admin::{Algorithm, Amount, PublishedLimit, PublishedPolicy, text};
use serde_json::{Map, Value, json};

use super::catalogue::Catalogue;
use super::output::{Abort, Exit, Output, count, moment};
use super::row::soft_json;
use super::service;
use crate::time::{self, SECOND, since_epoch};

pub(super) async fn run() -> Result<Output, Abort> {
    let fleet = service::locate().await?.fleet().await?;
    let policies = Catalogue::new(&fleet).current;
    let json = policies.iter().map(policy_json).collect::<Value>();
    let mut output = Output::new(json!({ "policies": json }), Exit::Fine);
    if policies.is_empty() {
        output.paragraph(["No process has published a policy. Each does at its first call: \
                           if there have been some, check RATE_LIMIT_PREFIX."]);
        return Ok(output);
    }
    let mut lines = vec!["POLICY\tLIMIT\tALLOWS\tLAST SEEN\tOPTIONS".to_owned()];
    for policy in &policies {
        let options = policy.options.iter().map(|(name, value)| match &**value {
            "" => name.clone(),
            value => format!("{name}={value}"),
        });
        let ago = fleet.now().duration_since(policy.last_seen).unwrap_or_default();
        let ago = time::spell(ago.as_secs().max(1) * SECOND);
        let mut rest = format!("{ago} ago\t{}", options.collect::<Vec<_>>().join(" "));
        for limit in &policy.limits {
            let rest = std::mem::replace(&mut rest, "\t".into());
            lines.push(format!("{}\t{}\t{}\t{rest}", policy.name, limit.spec.id(), allows(limit)));
        }
    }
    let names: BTreeSet<_> = policies.iter().map(|policy| &policy.name).collect();
    output.paragraph([format!("{} published.", count(names.len() as u64, "policy name"))]);
    output.paragraph(lines);
    Ok(output)
}

/// Returns a limit's numbers in words, and the shape of one that has a name.
pub(super) fn allows(limit: &PublishedLimit) -> String {
    let PublishedLimit { spec, number, burst, cost, .. } = limit;
    let mut parts = vec![match &steps(limit)[..] {
        _ if spec.algorithm() != Algorithm::Ban => number.to_string(),
        [] => "by hand".into(),
        steps => steps.join(" "),
    }];
    let extras = [("burst", burst.to_string()), ("cost", cost.to_string())];
    parts.extend(
        extras
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!("{name} {text}")),
    );
    if limit.is_soft != Some(false) {
        parts.push(if limit.is_soft.is_some() { "soft" } else { "soft computed" }.into());
    }
    let shape = (spec.id() != spec.shape()).then(|| format!(" ({})", spec.shape()));
    parts.join(", ") + &shape.unwrap_or_default()
}

fn steps(limit: &PublishedLimit) -> Vec<String> {
    limit.steps.iter().copied().map(text::spell_duration).collect()
}

fn policy_json(policy: &PublishedPolicy) -> Value {
    let amount = |amount: Amount| match amount {
        Amount::Constant(number) => Value::from(number),
        _ => Some(amount.to_string()).filter(|text| !text.is_empty()).into(),
    };
    let limits = policy.limits.iter().map(|limit| {
        json!({
            "id": limit.spec.id(),
            "shape": limit.spec.shape(),
            "number": amount(limit.number),
            "burst": amount(limit.burst),
            "cost": amount(limit.cost),
            "steps": steps(limit),
            "soft": soft_json(limit.is_soft),
        })
    });
    let option = |(name, value): &(String, String)| {
        (name.clone(), if value.is_empty() { true.into() } else { value.as_str().into() })
    };
    json!({
        "name": policy.name,
        "last_seen": moment(since_epoch(policy.last_seen)),
        "options": policy.options.iter().map(option).collect::<Map<_, _>>(),
        "limits": limits.collect::<Value>(),
    })
}
