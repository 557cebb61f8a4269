//! The list of promises, each a function from a history to its violations, and the shorter of them.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use crate::evidence::{Evidence, by_counter};
use crate::history::{Call, Kept, Outcome};
use crate::rules::Rule;
use crate::{accounts, bans, denials, outages, prefetch};

type Check = fn(&Evidence) -> Vec<String>;

pub(crate) const PROMISES: &[(&str, Check)] = &[
    ("no window is over its limit", windows),
    ("no call is denied without cause", denials::causes),
    ("no charge is partial", accounts::whole_charges),
    ("a refused or cancelled call costs nothing", accounts::refusals),
    ("what ran is charged once, at its true cost", accounts::charged_once),
    ("a lost settlement has a cause, and is counted", accounts::losses),
    ("an unanswered check is counted", accounts::unanswered),
    ("a late charge goes ahead of the next call", outages::late_charges_first),
    ("no call is admitted during a ban", bans::in_force),
    ("a store failure starts no ban", bans::failures),
    ("no slot is given twice", slots),
    ("a lost lease is taken again, or counted", leases),
    ("a slice is charged before it is spent", prefetch::charged_first),
    ("what is not spent of a slice goes back", prefetch::given_back),
    ("no slice is spent after its life", prefetch::lives),
    ("nothing is degraded while Redis answers in time", degradation),
    ("every degraded or shed call is counted", totals),
];

pub(crate) const LEASE: Duration = Duration::from_secs(25);
/// The most calls that one violation lists.
const LISTED: usize = 40;

pub(crate) fn with_calls(mut text: String, calls: &[&Call]) -> String {
    for call in calls.iter().take(LISTED) {
        write!(text, "\n      {call}").unwrap();
    }
    if calls.len() > LISTED {
        write!(text, "\n      and {} more", calls.len() - LISTED).unwrap();
    }
    text
}

/// Returns each promise that the history breaks, with its violations.
pub(crate) fn broken(evidence: &Evidence) -> Vec<(&'static str, Vec<String>)> {
    let checked = PROMISES.iter().map(|(promise, check)| (*promise, check(evidence)));
    checked.filter(|(_, violations)| !violations.is_empty()).collect()
}

/// Redis charged a call somewhere between its start and its decision, so a span is held to the calls
/// that lie wholly in it. Each counts for the least that it ever cost. An extension, or a call that was
/// served from a slice, must count just as any other.
fn windows(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    let workers = evidence.history.workers.iter().flat_map(|worker| &worker.calls);
    let calls = evidence.calls.iter().chain(workers);
    for ((rule, _), calls) in by_counter(calls.filter(|call| call.outcome == Outcome::Admitted)) {
        let starts: BTreeSet<_> =
            calls.iter().map(|call| (call.started.clock, call.started.wipes)).collect();
        violations.extend(starts.into_iter().find_map(|(from, wipes)| {
            let (mut inside, mut spent) = (Vec::new(), 0);
            for call in &calls {
                let cost = call.least_cost();
                let has_same_data = call.started.wipes == wipes && call.decided.wipes == wipes;
                if call.started.clock < from || !has_same_data || cost == 0 {
                    continue;
                }
                inside.push(*call);
                spent += cost;
                let projects = projects_with(evidence, call, &inside);
                let is_over = |stray: u64| {
                    let projects = projects.saturating_sub(stray);
                    is_over(rule, from, call.decided.clock, spent.saturating_sub(stray), projects)
                };
                if is_over(0) && is_over(evidence.stray_refunds(call)) {
                    return Some(with_calls(format!("these calls cost {spent}:"), &inside));
                }
            }
            None
        }));
    }
    violations
}

/// Returns how many projects a `distinct` counter surely had once `last` was admitted, if that needed room.
///
/// Late charges can fill it past its number, and a project that it holds is admitted all the same.
fn projects_with(evidence: &Evidence, last: &Call, inside: &[&Call]) -> u64 {
    let Rule::Distinct { number, window } = last.request.rule else { return 0 };
    let count = |is_counted: &dyn Fn(&Call) -> bool| {
        let counted = inside.iter().filter(|call| is_counted(call));
        counted.map(|call| call.request.project).collect::<BTreeSet<_>>().len() as u64
    };
    let may_be_held = |call: &Call| {
        let value = |call: &Call| (call.request.rule, call.request.user, call.request.project);
        evidence.calls.iter().any(|other| {
            value(other) == value(call)
                && !std::ptr::eq(other, call)
                && !other.is_extension
                && other.outcome != Outcome::Denied
                && other.started.real < call.decided.real
                && evidence.dated_by(other).clock + window >= call.started.clock
        })
    };
    if count(&|_| true) <= number || may_be_held(last) {
        return 0;
    }
    count(&|call| call.decided.real < last.started.real || !may_be_held(call))
}

/// Whether the rule forbids this much cost, or this many projects, between two times.
fn is_over(rule: Rule, from: Duration, to: Duration, spent: u64, projects: u64) -> bool {
    let span = to.saturating_sub(from);
    match rule {
        Rule::Sliding { number, window } | Rule::Banning { number, window, .. } => {
            span < window && spent > number
        }
        Rule::Fixed { number, .. } | Rule::Daily { number, .. } => {
            rule.period(from) == rule.period(to) && spent > number
        }
        Rule::Bucket { number, window, burst } => {
            let refilled = span.as_micros() * u128::from(number) / window.as_micros();
            u128::from(spent) > u128::from(burst) + refilled
        }
        Rule::Distinct { number, window } => span < window && projects > number,
        Rule::Concurrent { .. } => false,
    }
}

/// At each admission, the holders whose leases Redis cannot have lost must fit the limit.
fn slots(evidence: &Evidence) -> Vec<String> {
    let (troubles, mut violations) = (&evidence.troubles, Vec::new());
    for ((rule, _), calls) in by_counter(evidence.with(Outcome::Admitted)) {
        let Rule::Concurrent { number } = rule else { continue };
        for now in calls.iter().map(|call| call.decided) {
            let holds = |call: &&Call| {
                let Call { started, decided, released, limiter, .. } = **call;
                let cut_off = troubles[limiter].longest(started.real, now.real).unwrap_or_default();
                let is_renewed =
                    started.leaps == now.leaps && cut_off * evidence.history.speed < LEASE / 2;
                let is_safe = now.clock < started.clock + LEASE || is_renewed;
                let is_running =
                    decided.real <= now.real && released.is_none_or(|at| now.real < at.real);
                is_running && is_safe && started.wipes == now.wipes
            };
            let holders: Vec<_> = calls.iter().copied().filter(holds).collect();
            if holders.len() as u64 > number {
                violations.push(with_calls(format!("at {now} these hold a slot:"), &holders));
            }
        }
    }
    violations
}

fn leases(evidence: &Evidence) -> Vec<String> {
    let Kept { missing, doubled, unreleased } = &evidence.history.kept;
    let missing = missing.iter().map(|user| format!("user {user}'s slot was not taken again"));
    let unreleased = unreleased.iter().map(|user| format!("user {user}'s slot was not released"));
    let lost = evidence.history.total(|report| report.lost_leases);
    let uncounted = (lost < *doubled)
        .then(|| format!("{doubled} slots have two holders, and {lost} are counted"));
    missing.chain(unreleased).chain(uncounted).collect()
}

fn degradation(evidence: &Evidence) -> Vec<String> {
    let unexplained = evidence.with(Outcome::Degraded).filter(|call| evidence.is_calm(call));
    let describe = |call: &Call| {
        let spans = &evidence.troubles[call.limiter].spans;
        format!("{call}\n      its relay saw trouble in {spans:.3?}")
    };
    unexplained.map(describe).collect()
}

/// A cancelled call may have been counted before its caller could hear, and what was granted in
/// trouble does not say how it was decided, so a total may be higher.
fn totals(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    for (limiter, report) in evidence.history.limiters.iter().enumerate() {
        let seen =
            |outcome| evidence.with(outcome).filter(|call| call.limiter == limiter).count() as u64;
        for (outcome, counted) in
            [(Outcome::Degraded, report.degraded_calls), (Outcome::Shed, report.shed_calls)]
        {
            let least = seen(outcome);
            if !(least..=least + seen(Outcome::Cancelled) + seen(Outcome::Granted))
                .contains(&counted)
            {
                violations
                    .push(format!("limiter {limiter}: {least} {outcome:?}, {counted} counted"));
            }
        }
    }
    violations
}
