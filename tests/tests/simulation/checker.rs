//! The promises, each a function from a history to its violations.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use ratelimit_core::Health;

use crate::history::{Call, Fault, History, Kept, Outcome};
use crate::rules::{BUCKET, Rule, TURN};
use crate::trouble::Trouble;
use crate::world::SPEED;

pub(crate) type Check = fn(&History) -> Vec<String>;

pub(crate) const PROMISES: &[(&str, Check)] = &[
    ("no window is over its limit", windows),
    ("no charge is partial", whole_charges),
    ("a refused or cancelled call costs nothing", refusals),
    ("every settlement is applied once, or counted as lost", settlements),
    ("no slot is given twice", slots),
    ("a lost lease is taken again, or counted", leases),
    ("nothing is degraded while Redis answers in time", degradation),
    ("every degraded or shed call is counted", totals),
    ("the run tests something", coverage),
];

const LEASE: Duration = Duration::from_secs(25);
/// How long a settlement is retried.
const RETRIES: Duration = Duration::from_mins(10);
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

/// Returns the calls that Redis admitted to each counter, in the order of their decisions.
fn admitted_by_counter<'a>(
    calls: impl IntoIterator<Item = &'a Call>,
) -> BTreeMap<(Rule, usize), Vec<&'a Call>> {
    let mut counters = BTreeMap::<_, Vec<_>>::new();
    for call in calls.into_iter().filter(|call| call.outcome == Outcome::Admitted) {
        counters.entry((call.request.rule, call.request.user)).or_default().push(call);
    }
    for calls in counters.values_mut() {
        calls.sort_by_key(|call| (call.decided.clock, call.decided.real));
    }
    counters
}

/// Redis charged a call somewhere between its start and its decision, so a span is held to the calls
/// that lie wholly in it. Each counts for the least that it ever cost. A call that was served from a
/// slice must count just as if it had been charged then.
fn windows(history: &History) -> Vec<String> {
    let mut violations = Vec::new();
    let workers = history.workers.iter().flat_map(|worker| &worker.calls);
    for ((rule, _), calls) in admitted_by_counter(history.calls.iter().chain(workers)) {
        let starts: BTreeSet<_> =
            calls.iter().map(|call| (call.started.clock, call.started.wipes)).collect();
        violations.extend(starts.into_iter().find_map(|(from, wipes)| {
            let (mut inside, mut spent, mut projects) = (Vec::new(), 0, BTreeSet::new());
            for call in &calls {
                let cost = call.request.cost.min(call.true_cost.unwrap_or(u64::MAX));
                let has_same_data = call.started.wipes == wipes && call.decided.wipes == wipes;
                if call.started.clock < from || !has_same_data || cost == 0 {
                    continue;
                }
                inside.push(*call);
                projects.insert(call.request.project);
                spent += cost;
                if is_over(rule, from, call.decided.clock, spent, projects.len() as u64) {
                    return Some(with_calls(format!("these calls cost {spent}:"), &inside));
                }
            }
            None
        }));
    }
    violations
}

/// Whether the rule forbids this much cost, or this many projects, between two times.
fn is_over(rule: Rule, from: Duration, to: Duration, spent: u64, projects: u64) -> bool {
    let span = to.saturating_sub(from);
    match rule {
        Rule::Sliding { number, window } | Rule::Banning { number, window, .. } => {
            span < window && spent > number
        }
        Rule::Fixed { number, window } => {
            from.as_micros() / window.as_micros() == to.as_micros() / window.as_micros()
                && spent > number
        }
        Rule::Bucket { number, window, burst } => {
            let refilled = span.as_micros() * u128::from(number) / window.as_micros();
            u128::from(spent) > u128::from(burst) + refilled
        }
        Rule::Distinct { number, window } => span < window && projects > number,
        Rule::Daily { number } => {
            let day = |at: Duration| at.saturating_sub(TURN).as_secs() / 86_400;
            day(from) == day(to) && spent > number
        }
        Rule::Concurrent { .. } => false,
    }
}

/// Returns each call whose account Redis still has, with what that account holds.
pub(crate) fn all_balances(history: &History) -> impl Iterator<Item = (&Call, u64)> {
    history.calls.iter().filter_map(|call| {
        let account =
            call.request.account.filter(|account| account.wipes == history.ended.wipes)?;
        Some((call, history.accounts[&account.id].own[0]))
    })
}

/// Leaves out the calls with a record, which have a promise of their own.
fn balances(history: &History) -> impl Iterator<Item = (&Call, u64)> {
    all_balances(history).filter(|(call, _)| !call.is_recorded)
}

fn whole_charges(history: &History) -> Vec<String> {
    let (mut violations, mut teams) = (Vec::new(), BTreeMap::new());
    for call in &history.calls {
        let Some(account) = call.request.account else { continue };
        let reading = &history.accounts[&account.id];
        // A bucket keeps back what may have refilled of each charge. If a later charge is refunded
        // after an earlier one, that is kept back twice, and a part of a token shows as one.
        let is_rounded_up = |at: usize, used: u64| {
            at == BUCKET && call.extension.is_some() && used == reading.own[0] + 1
        };
        let mut own = reading.own.iter().enumerate();
        if own.any(|(at, used)| *used != reading.own[0] && !is_rounded_up(at, *used)) {
            violations.push(format!("its limits hold {:?}: {call}", reading.own));
        }
        let team = (call.request.rule, account.team());
        teams.entry(team).or_insert((reading.team, 0)).1 += reading.own[0];
    }
    let uneven = teams.into_iter().filter(|(_, (shared, sum))| shared != sum);
    violations.extend(uneven.map(|((rule, team), (shared, sum))| {
        format!("team {team} of {rule:?} holds {shared}, and its accounts hold {sum}")
    }));
    violations
}

/// Returns the calls that Redis was not to charge and has, each with what its account holds.
fn left_charged(history: &History) -> Vec<(&Call, u64)> {
    let troubles = Trouble::all_of(history);
    let is_excused = |call: &Call, used| {
        let never_heard =
            call.outcome != Outcome::Denied && troubles[call.limiter].may_have_lost(call);
        used == 0 || (used == call.request.cost && never_heard)
    };
    let refused = balances(history).filter(|(call, _)| call.outcome != Outcome::Admitted);
    refused.filter(|(call, used)| !is_excused(call, *used)).collect()
}

/// Whether the clock leapt past the end of a settlement's retries while the call's could be waiting.
pub(crate) fn may_have_expired(history: &History, call: &Call) -> bool {
    history.faults.iter().any(|(at, fault)| {
        matches!(fault, Fault::LongOutage(_, leap) if *leap > RETRIES && call.started.leaps <= at.leaps + 1)
    })
}

/// The refund that undoes a late charge is a settlement, and [`settlements`] sees to a lost one.
fn refusals(history: &History) -> Vec<String> {
    let mut charged = left_charged(history);
    charged.retain(|(call, used)| *used != call.request.cost || !may_have_expired(history, call));
    charged.iter().map(|(call, used)| format!("its account holds {used}: {call}")).collect()
}

fn settlements(history: &History) -> Vec<String> {
    let mut violations = Vec::new();
    let mut unapplied: Vec<_> = left_charged(history).into_iter().map(|(call, _)| call).collect();
    unapplied.retain(|call| may_have_expired(history, call));
    for (call, used) in balances(history).filter(|(call, _)| call.outcome == Outcome::Admitted) {
        if used == call.true_cost.unwrap_or(call.request.cost) {
            continue;
        }
        if used == call.request.cost && may_have_expired(history, call) {
            unapplied.push(call);
        } else {
            violations.push(format!("its account holds {used}: {call}"));
        }
    }
    for (limiter, report) in history.limiters.iter().enumerate() {
        let own: Vec<_> =
            unapplied.iter().copied().filter(|call| call.limiter == limiter).collect();
        let lost = report.health.lost_settlements();
        if own.len() as u64 > lost {
            violations.push(with_calls(format!("limiter {limiter} counts {lost} as lost:"), &own));
        }
        let flushes = &report.flushes;
        if flushes[0].is_ok() != (lost == 0) || flushes[1].is_err() {
            violations.push(format!("limiter {limiter} lost {lost}, and flushed with {flushes:?}"));
        }
    }
    violations
}

/// At each admission, the holders whose leases Redis cannot have lost must fit the limit.
fn slots(history: &History) -> Vec<String> {
    let (troubles, mut violations) = (Trouble::all_of(history), Vec::new());
    for ((rule, _), calls) in admitted_by_counter(&history.calls) {
        let Rule::Concurrent { number } = rule else { continue };
        for now in calls.iter().map(|call| call.decided) {
            let holds = |call: &&Call| {
                let Call { started, decided, released, limiter, .. } = **call;
                let cut_off = troubles[limiter].longest(started.real, now.real).unwrap_or_default();
                let is_renewed = started.leaps == now.leaps && cut_off * SPEED < LEASE / 2;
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

fn leases(history: &History) -> Vec<String> {
    let Kept { missing, doubled, unreleased } = &history.kept;
    let missing = missing.iter().map(|user| format!("user {user}'s slot was not taken again"));
    let unreleased = unreleased.iter().map(|user| format!("user {user}'s slot was not released"));
    let lost = history.total(Health::lost_leases);
    let uncounted = (lost < *doubled)
        .then(|| format!("{doubled} slots have two holders, and {lost} are counted"));
    missing.chain(unreleased).chain(uncounted).collect()
}

fn degradation(history: &History) -> Vec<String> {
    let troubles = Trouble::all_of(history);
    let unexplained = |call: &Call| {
        let trouble = &troubles[call.limiter];
        let is_explained = trouble.longest(call.started.real, call.decided.real).is_some();
        (!is_explained)
            .then(|| format!("{call}\n      its relay saw trouble in {:.3?}", trouble.spans))
    };
    history.with(Outcome::Degraded).filter_map(unexplained).collect()
}

/// A cancelled call may have been counted before its caller could hear, and a granted extension
/// does not say how it was decided, so a total may be higher.
fn totals(history: &History) -> Vec<String> {
    let mut violations = Vec::new();
    for (limiter, report) in history.limiters.iter().enumerate() {
        let seen =
            |outcome| history.with(outcome).filter(|call| call.limiter == limiter).count() as u64;
        for (outcome, counted) in [
            (Outcome::Degraded, report.health.degraded_calls()),
            (Outcome::Shed, report.health.shed_calls()),
        ] {
            let least = seen(outcome);
            if !(least..=least + seen(Outcome::Cancelled) + seen(Outcome::Extended))
                .contains(&counted)
            {
                violations
                    .push(format!("limiter {limiter}: {least} {outcome:?}, {counted} counted"));
            }
        }
    }
    violations
}

fn coverage(history: &History) -> Vec<String> {
    let wanted = [Outcome::Admitted, Outcome::Denied, Outcome::Degraded, Outcome::Cancelled];
    let absent = wanted.into_iter().filter(|outcome| history.with(*outcome).next().is_none());
    absent.map(|outcome| format!("no call was {outcome:?}")).collect()
}
