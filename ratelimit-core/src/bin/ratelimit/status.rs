//! The `status` command: what the service would answer a caller, and why.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use ratelimit_core::admin::Inspector;
use ratelimit_core::{Overrides, RateContext};

use super::arguments::{Caller, Scope};
use super::catalogue::Catalogue;
use super::counters::{listing, nothing_found};
use super::output::{Abort, Exit, Output, moment};
use super::question::{Question, Setting};
use super::row::{Basis, Row, Standing, wait_in_words};
use super::selection::Selection;
use super::service::{self, OVERRIDES, overrides_file};
use super::survey::{Findings, Survey};
use crate::time::{Micros, micros, since_epoch};

/// How many of a caller's counters are judged, the most used first, unless more are to be listed.
const MOST_JUDGED: u32 = 1000;

/// What the overrides have to say.
#[derive(Default)]
struct Overruling {
    lines: BTreeSet<String>,
    /// The policies that block the caller, with how long for.
    blocks: BTreeMap<String, Option<Micros>>,
}

pub(super) async fn status(
    caller: &Caller,
    scope: &Scope,
    cost: Option<u64>,
) -> Result<Output, Abort> {
    let (selection, mut errors) = (Selection::new(caller)?, Vec::new());
    let deployment = service::locate_with(caller.ipv6_prefix).await?;
    let survey = Survey {
        scope: &Scope { rows: scope.rows.max(MOST_JUDGED), ..scope.clone() },
        wants: &|name| selection.covers(name) || name.limit.is_global(),
        keeps: &|_| true,
        clears: false,
    };
    let mut findings = survey.run(&deployment).await?;
    let fleet = deployment.fleet().await.map_err(String::from).map_err(|failure| {
        findings.failures.extend((!findings.failures.contains(&failure)).then_some(failure));
    });
    let now = fleet.as_ref().map_or(0, |fleet| since_epoch(fleet.now()));
    let catalogue = fleet.as_ref().map(Catalogue::new).unwrap_or_default();
    let file = overrides_file(&mut errors);
    let policy = scope.policy.as_deref();
    let is_published = |name: &str| catalogue.named(Some(name)).next().is_some();
    let is_unjudged = |named: Option<&str>| match named.or(policy) {
        Some(name) => policy.is_none_or(|asked| asked == name) && !is_published(name),
        None => catalogue.named(None).next().is_none(),
    };
    // The limits of a policy that is not published are unknown, so every rule for the caller is listed.
    let rules = file.iter().flat_map(Overrides::rules);
    let unjudged =
        rules.filter(|rule| is_unjudged(rule.policy()) && rule.matches(&selection.context));
    let unjudged: Vec<_> = unjudged.map(|rule| rule.to_string()).collect();

    if file.is_none()
        && catalogue.named(policy).any(|policy| policy.option("own_overrides").is_some())
    {
        let problem = "the service has overrides of its own, which this answer lacks";
        errors.push(format!("warning: {problem}: set {OVERRIDES}"));
    }
    let mut overruling = Overruling::default();
    if let Ok(fleet) = fleet {
        let (asks_of_all, has_file) = (caller.global || policy.is_some(), file.is_some());
        let inspector = &fleet.inspector(file.unwrap_or_default())?;
        let setting = Setting { inspector, stored: &findings.rows, cost, asks_of_all, has_file };
        let questions = questions(&catalogue, &selection.context, scope, &setting);
        overruling = judge(&questions, inspector, now, &mut findings).await;
    }
    overruling.lines.extend(unjudged);

    let before = findings.rows.len();
    for row in findings.rows.iter_mut().filter(|row| row.basis == Basis::Stored) {
        if catalogue.has_dropped(&row.name.policy, &row.name.limit) {
            row.basis = Basis::Idle("the policy no longer has this limit");
        }
    }
    findings
        .rows
        .retain(|row| row.is_exceeded() || row.counter.is_in_use() && selection.covers(&row.name));
    findings.total -= (before - findings.rows.len()) as u64;
    findings.keep_most_urgent(scope.rows as usize);

    let mut output = answer(&findings, &overruling, caller, now);
    output.errors.extend(errors);
    Ok(output)
}

/// Asks of each policy about the caller, and about each counter that has further fields too.
fn questions<'a>(
    catalogue: &'a Catalogue,
    caller: &RateContext,
    scope: &Scope,
    setting: &Setting<'_>,
) -> Vec<Question<'a>> {
    let ask = |policy, context, id: Option<&str>| Question::new(policy, context, id, setting);
    let policies = catalogue.named(scope.policy.as_deref());
    let mut questions: Vec<_> =
        policies.map(|policy| ask(policy, caller.clone(), scope.limit.as_deref())).collect();
    let asked: BTreeSet<_> =
        questions.iter().flat_map(|question| question.keys().map(String::from)).collect();
    for Row { name, .. } in setting.stored.iter().filter(|row| !asked.contains(&row.name.key)) {
        let context =
            name.fields().fold(caller.clone(), |context, (field, value)| match value.address() {
                Some(address) => context.user(None::<&str>).ip(address),
                None => context.with(field, &*value.text()),
            });
        let further = catalogue
            .named(Some(&name.policy))
            .map(|policy| ask(policy, context.clone(), Some(name.limit.id())));
        // A value that was too long to keep leads to another key.
        questions.extend(further.filter(|question| question.keys().eq([&*name.key])));
    }
    questions
}

/// Replaces what the counters hold with the limiter's answers.
async fn judge(
    questions: &[Question<'_>],
    inspector: &Inspector,
    now: Micros,
    findings: &mut Findings,
) -> Overruling {
    let verdicts = questions.iter().map(|question| question.ask(inspector));
    let mut overruling = Overruling::default();
    for (question, verdict) in questions.iter().zip(join_all(verdicts).await) {
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(error) => {
                findings.failures.extend(findings.failures.is_empty().then(|| error.to_string()));
                continue;
            }
        };
        let is_asked = |row: &&mut Row| {
            row.basis == Basis::Stored && question.keys().any(|key| key == row.name.key)
        };
        for row in findings.rows.iter_mut().filter(is_asked) {
            row.basis = Basis::Idle(if verdict.usage.is_blocked() {
                "the block decides"
            } else {
                "the limit does not apply"
            });
        }
        for new in question.rows(&verdict, now) {
            match findings.rows.iter_mut().find(|row| row.name.key == new.name.key) {
                // Functions that share a name may differ, and the strictest is shown.
                Some(row) if row.frees_at() > new.frees_at() => {}
                // The limiter does not read a hard limit of 0, but the caller has used one that may be soft.
                Some(row) if new.is_soft.is_none() && new.counter.capacity == 0 => {
                    *row =
                        Row { counter: Standing { used: row.counter.used, ..new.counter }, ..new };
                }
                Some(row) => *row = new,
                None => {
                    findings.rows.push(new);
                    findings.total += 1;
                }
            }
        }
        if verdict.usage.is_blocked() {
            overruling
                .blocks
                .insert(question.policy.name.clone(), verdict.usage.wait().map(micros));
        }
        overruling.lines.extend(verdict.overrides);
    }
    overruling
}

fn answer(findings: &Findings, overruling: &Overruling, caller: &Caller, now: Micros) -> Output {
    let worst = findings.rows.first().filter(|row| row.blocks());
    let block =
        overruling.blocks.values().map(|left| left.map_or(Micros::MAX, |left| now + left)).max();
    let (headline, until) = match (block, worst) {
        (Some(end), _) if Some(end) >= worst.and_then(Row::frees_at) => {
            let policies: Vec<_> = overruling.blocks.keys().map(String::as_str).collect();
            let when =
                if end == Micros::MAX { "for good".into() } else { wait_in_words(end - now, now) };
            let headline = format!(
                "Blocked {when}: an override blocks the caller from {}.",
                policies.join(", ")
            );
            (headline, (end < Micros::MAX).then(|| moment(end)))
        }
        (_, Some(row)) => (blame(row), row.until()),
        _ if !findings.failures.is_empty() => {
            ("Not blocked by any counter that could be read.".into(), None)
        }
        _ if findings.total == 0 => (format!("Not blocked: {}", nothing_found(findings)), None),
        _ => ("Not blocked by these counters.".into(), None),
    };
    let (mut output, is_blocked) =
        (listing(&headline, findings), block.is_some() || worst.is_some());
    output.json["blocked"] = is_blocked.into();
    output.json["until"] = until.into();
    output.json["blocked_policies"] = overruling.blocks.keys().cloned().collect();
    output.json["overrides"] = overruling.lines.iter().cloned().collect();
    if findings.rows.iter().any(Row::is_last_applied) {
        output.paragraph(["Where the service computes a number, this shows the last one applied."]);
    }
    if !is_blocked && caller.project.is_none() && caller.namespace.is_none() && !caller.global {
        output.paragraph(["A caller can also be blocked by a budget that it shares: \
                           add --project, --namespace or --field."]);
    } else if is_blocked && findings.failures.is_empty() {
        output.exit = Exit::Found;
    }
    if !overruling.lines.is_empty() {
        let lines = overruling.lines.iter().map(|line| format!("  {line}"));
        output.paragraph(["These overrides apply:".into()].into_iter().chain(lines));
    }
    output
}

fn blame(row: &Row) -> String {
    let state = match (row.never_fits, row.counter.capacity) {
        (true, 0) => "is 0",
        (true, _) if !row.name.limit.is_forever() => "is less than the cost",
        _ if row.is_ban() => "is a ban in force",
        _ if row.counter.used < row.counter.capacity => "has too little left for the cost",
        _ => "is used up",
    };
    let (when, name) = (row.blockage().unwrap_or_default(), &row.name);
    format!("Blocked {when}: {} of policy {} {state}.", name.limit.id(), name.policy)
}
