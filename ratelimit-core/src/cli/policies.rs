//! The `policies` command, which lists the catalogue.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::catalogue::Catalogue;
use super::output::{Abort, Exit, Output, count, moment};
use super::service::Service;
use crate::fleet::{Amount, Published, PublishedLimit};
use crate::grammar::Kind;
use crate::time::{self, Micros, SECOND};

pub(super) async fn run() -> Result<Output, Abort> {
    let lists = Service::locate().await?.lists().await.map_err(Abort::failed)?;
    let policies = Catalogue::new(&lists).current;
    let json = policies.iter().map(|(policy, seen)| policy_json(policy, *seen)).collect::<Value>();
    let mut output = Output::new(json!({ "policies": json }), Exit::Fine);
    if policies.is_empty() {
        output.paragraph(["No process has published a policy. Each does at its first call: if there have been some, check RATE_LIMIT_PREFIX."]);
        return Ok(output);
    }
    let mut lines = vec!["POLICY\tLIMIT\tALLOWS\tLAST SEEN\tOPTIONS".to_owned()];
    for (policy, seen) in &policies {
        let options = policy.options.iter().map(|(name, value)| match &**value {
            "" => name.clone(),
            value => format!("{name}={value}"),
        });
        let ago = time::spell((lists.now.saturating_sub(*seen) / SECOND).max(1) * SECOND);
        let mut rest = format!("{ago} ago\t{}", options.collect::<Vec<_>>().join(" "));
        for limit in &policy.limits {
            let rest = std::mem::replace(&mut rest, "\t".into());
            lines.push(format!(
                "{}\t{}\t{}\t{rest}",
                policy.name,
                limit.definition.id,
                allows(limit)
            ));
        }
    }
    let names: BTreeSet<_> = policies.iter().map(|(policy, _)| &policy.name).collect();
    output.paragraph([format!("{} published.", count(names.len() as u64, "policy name"))]);
    output.paragraph(lines);
    Ok(output)
}

/// Returns a limit's numbers in words, and the shape of one that has a name.
pub(super) fn allows(limit: &PublishedLimit) -> String {
    let PublishedLimit { definition, number, burst, cost } = limit;
    let mut parts = vec![match &steps(limit)[..] {
        _ if definition.kind != Kind::Ban => number.to_string(),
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
    let shape = definition.name().map(|_| format!(" ({})", definition.shape));
    parts.join(", ") + &shape.unwrap_or_default()
}

fn steps(limit: &PublishedLimit) -> Vec<String> {
    limit.definition.steps.iter().flat_map(|steps| steps.iter().copied().map(time::spell)).collect()
}

fn policy_json(policy: &Published, seen: Micros) -> Value {
    let amount = |amount: Amount| match amount.number() {
        Some(number) => Value::from(number),
        None => Some(amount.to_string()).filter(|text| !text.is_empty()).into(),
    };
    let limits = policy.limits.iter().map(|limit| {
        json!({
            "id": limit.definition.id,
            "shape": limit.definition.shape,
            "number": amount(limit.number),
            "burst": amount(limit.burst),
            "cost": amount(limit.cost),
            "steps": steps(limit),
        })
    });
    let option = |(name, value): &(String, String)| {
        (name.clone(), if value.is_empty() { true.into() } else { value.as_str().into() })
    };
    json!({
        "name": policy.name,
        "last_seen": moment(seen),
        "options": policy.options.iter().map(option).collect::<Map<_, _>>(),
        "limits": limits.collect::<Value>(),
    })
}
