//! The promises about what each call costs in the end, which its account shows.
//!
//! The checker lists every balance that a call can rightly leave, each with the lost settlements and the
//! unanswered checks that it takes. Any other balance is a violation, however many of those are counted.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::checker::with_calls;
use crate::evidence::Evidence;
use crate::history::{Call, Outcome};
use crate::rules::BUCKET;

/// The most changes that Redis is sent, and so that can be lost, as one settlement.
const CHANGES_PER_SETTLEMENT: u64 = 64;

/// What must have gone wrong for an account to hold some balance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Excuse {
    losses: u64,
    unanswered: u64,
}

const NONE: Excuse = Excuse { losses: 0, unanswered: 0 };
const LOSS: Excuse = Excuse { losses: 1, unanswered: 0 };
const UNANSWERED: Excuse = Excuse { losses: 0, unanswered: 1 };

/// Whether Redis has an amount, and the excuse for that.
type Fate = (bool, Excuse);

pub(crate) fn whole_charges(evidence: &Evidence) -> Vec<String> {
    let (mut violations, mut teams) = (Vec::new(), BTreeMap::new());
    for (call, own) in balances(evidence) {
        // Changes that have waited are sent by counter, so a loss can take some and leave others.
        let is_split = evidence.may_be_summed(call) && evidence.may_have_lost(call);
        let stray = evidence.stray_refund(call);
        if !is_split && own.iter().any(|used| used.abs_diff(own[0]) > stray) {
            violations.push(format!("its limits hold {own:?}: {call}"));
        }
        let account = call.request.account.unwrap();
        let shared = evidence.history.accounts[&account.id].team;
        let team = teams.entry((call.request.rule, account.team())).or_insert((shared, 0, 0));
        team.1 += own[0];
        team.2 += if is_split { call.peak() } else { stray };
    }
    let uneven =
        teams.into_iter().filter(|(_, (shared, sum, slack))| shared.abs_diff(*sum) > *slack);
    violations.extend(uneven.map(|((rule, team), (shared, sum, _))| {
        format!("team {team} of {rule:?} holds {shared}, and its accounts hold {sum}")
    }));
    violations
}

pub(crate) fn refusals(evidence: &Evidence) -> Vec<String> {
    unexplained(evidence, |call| call.released.is_none())
}

pub(crate) fn charged_once(evidence: &Evidence) -> Vec<String> {
    unexplained(evidence, |call| call.released.is_some())
}

/// The losses that the balances need are counted, none is counted without cause, and `flush` tells.
pub(crate) fn losses(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    for (limiter, report) in evidence.history.limiters.iter().enumerate() {
        let (mut alone, mut summed, mut calls) = (0, 0, Vec::new());
        for (call, excuse) in excused(evidence, limiter).filter(|(_, excuse)| excuse.losses > 0) {
            if evidence.may_be_summed(call) {
                summed += 1;
            } else {
                alone += excuse.losses;
            }
            calls.push(call);
        }
        let needed = alone + u64::div_ceil(summed, CHANGES_PER_SETTLEMENT);
        let (lost, flushes) = (report.lost_settlements, &report.flushes);
        if needed > lost {
            let text = format!("limiter {limiter} counts {lost} as lost, and these lack {needed}:");
            violations.push(with_calls(text, &calls));
        }
        if lost > 0 && evidence.long_leap().is_none() {
            violations.push(format!("limiter {limiter} lost {lost}, though no outage was long"));
        }
        if flushes[0].is_ok() != (lost == 0) || flushes[1].is_err() {
            violations.push(format!("limiter {limiter} lost {lost}, and flushed with {flushes:?}"));
        }
    }
    violations
}

/// The unanswered checks that the balances need are counted, and no check is whose reply came.
pub(crate) fn unanswered(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    for (limiter, report) in evidence.history.limiters.iter().enumerate() {
        // A loss may explain the same balance.
        let needs = excused(evidence, limiter).filter(|(call, _)| !evidence.may_have_lost(call));
        let least = needs.map(|(_, excuse)| excuse.unanswered).sum();
        let own = evidence.calls.iter().filter(|call| call.limiter == limiter);
        let most = own.filter(|call| evidence.may_be_unheard(call)).count() as u64;
        let counted = report.unanswered_checks;
        if !(least..=most).contains(&counted) {
            violations
                .push(format!("limiter {limiter} counts {counted}, and had {least} to {most}"));
        }
    }
    violations
}

/// Returns each call whose account Redis still has, with what each limit of that account holds.
fn balances<'a>(evidence: &'a Evidence) -> impl Iterator<Item = (&'a Call, Vec<u64>)> {
    let history = evidence.history;
    evidence.calls.iter().filter_map(move |call| {
        let account =
            call.request.account.filter(|account| account.wipes == history.ended.wipes)?;
        let mut own = history.accounts[&account.id].own.clone();
        // A bucket keeps back what may have refilled of a charge that it cannot tell from later
        // ones, and a part of a token shows as one.
        let is_inexact = call.extension.is_some() || call.outcome != Outcome::Admitted;
        if is_inexact && own[BUCKET] == own[0] + 1 {
            own[BUCKET] = own[0];
        }
        Some((call, own))
    })
}

fn excused<'a>(evidence: &'a Evidence, limiter: usize) -> impl Iterator<Item = (&'a Call, Excuse)> {
    let own = balances(evidence).filter(move |(call, _)| call.limiter == limiter);
    own.filter_map(|(call, own)| Some((call, least_excuse(evidence, call, own[0])?)))
}

fn unexplained(evidence: &Evidence, is_meant: fn(&Call) -> bool) -> Vec<String> {
    balances(evidence)
        .filter(|(call, own)| is_meant(call) && least_excuse(evidence, call, own[0]).is_none())
        .map(|(call, own)| format!("its account holds {}: {call}", own[0]))
        .collect()
}

/// Returns `None` if nothing explains the balance.
fn least_excuse(evidence: &Evidence, call: &Call, used: u64) -> Option<Excuse> {
    let mut balances = Vec::new();
    for first in fates(evidence, call, call.released.is_some()) {
        if call.released.is_none() {
            let left = if first.0 { call.request.cost } else { 0 };
            balances.push((left..=left, first.1));
            continue;
        }
        let extension = call.extension.as_deref();
        let seconds = extension.map(|check| fates(evidence, check, call.extended() > 0));
        for second in seconds.unwrap_or(vec![(false, NONE)]) {
            for overspend in [(true, NONE), (false, LOSS)] {
                balances.extend(endings(call, [first, overspend, second]));
            }
        }
    }
    let excuses = balances.into_iter().filter(|(range, _)| range.contains(&used));
    let least = excuses.map(|(_, excuse)| excuse).min();
    least.filter(|excuse| excuse.losses == 0 || evidence.may_have_expired(call))
}

/// Redis has a check's cost if it `has_run`, unless its reply never came or what puts that right is lost.
fn fates(evidence: &Evidence, check: &Call, has_run: bool) -> Vec<Fate> {
    let mut fates = vec![(has_run, NONE)];
    fates.extend((!check.is_decided_by_redis()).then_some((!has_run, LOSS)));
    fates.extend(evidence.may_be_unheard(check).then_some((!has_run, UNANSWERED)));
    fates
}

/// Returns what a call that ran can leave, by the fates of its check, its overspend and its extension.
fn endings(call: &Call, fates: [Fate; 3]) -> [(RangeInclusive<u64>, Excuse); 2] {
    let asked = call.extension.as_deref().map_or(0, |check| check.request.cost);
    let stray = if fates[2].0 { asked - call.extended() } else { 0 };
    let (last, mut excuse) = (call.final_cost(), NONE);
    let (mut before, mut absent, mut absent_and_kept) = (0, 0, 0);
    for (amount, (is_there, needs)) in
        [call.request.cost, call.overspend(), call.extended()].into_iter().zip(fates)
    {
        if !is_there {
            // A refund takes the newest charge first, so each keeps what exceeds the ones before it.
            absent_and_kept += last.saturating_sub(before).min(amount);
            absent += amount;
        }
        before += amount;
        excuse.losses += needs.losses;
        excuse.unanswered += needs.unanswered;
    }
    // The refund of a charge that Redis lacks may take from the call's other charges.
    let settled = (last + stray).saturating_sub(absent)..=last + stray - absent_and_kept;
    let standing = before - absent + stray;
    [(settled, excuse), (standing..=standing, Excuse { losses: excuse.losses + 1, ..excuse })]
}
