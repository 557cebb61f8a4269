//! The promises about what each call costs in the end, which its account shows.
//!
//! The checker lists every balance that a call can rightly leave, each with the number of lost
//! settlements that it takes. Any other balance is a violation, however many losses are counted.

use std::collections::BTreeMap;

use crate::checker::with_calls;
use crate::evidence::Evidence;
use crate::history::{Call, Outcome};
use crate::known;
use crate::rules::BUCKET;

/// A balance, and how many settlements must have been lost for an account to hold it.
type Balance = (u64, u64);

/// What Redis made of a check.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Redis admitted it, and the caller heard.
    Charged,
    /// Redis never charged it, or the charge was taken back.
    Absent,
    /// Redis charged it, and the reply was lost for good.
    Unheard,
    /// Redis charged it too late, and the settlement that takes that back was lost.
    NotUndone,
}

/// What became of the overspend that an extension settles first.
#[derive(Clone, Copy, PartialEq)]
enum Overspend {
    Applied,
    Lost,
    /// It was applied, and its refund was lost.
    NotRefunded,
}

pub(crate) fn whole_charges(evidence: &Evidence) -> Vec<String> {
    let (mut violations, mut teams) = (Vec::new(), BTreeMap::new());
    for call in &evidence.calls {
        let Some(account) = call.request.account else { continue };
        let reading = &evidence.history.accounts[&account.id];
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

pub(crate) fn refusals(evidence: &Evidence) -> Vec<String> {
    unexplained(evidence, |call| call.released.is_none())
}

pub(crate) fn charged_once(evidence: &Evidence) -> Vec<String> {
    unexplained(evidence, |call| call.released.is_some())
}

/// The losses that the balances need are counted, none is counted without cause, and `flush` tells.
pub(crate) fn losses(evidence: &Evidence) -> Vec<String> {
    let mut needs = vec![(0, Vec::new()); evidence.history.limiters.len()];
    for (call, used) in balances(evidence) {
        if let Some(losses @ 1..) = fewest_losses(evidence, call, used) {
            needs[call.limiter].0 += losses;
            needs[call.limiter].1.push(call);
        }
    }
    let mut violations = Vec::new();
    for (limiter, (report, (needed, calls))) in
        evidence.history.limiters.iter().zip(needs).enumerate()
    {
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

/// Returns each call whose account Redis still has, with what that account holds.
fn balances<'a>(evidence: &'a Evidence) -> impl Iterator<Item = (&'a Call, u64)> {
    let history = evidence.history;
    evidence.calls.iter().filter_map(move |call| {
        let account =
            call.request.account.filter(|account| account.wipes == history.ended.wipes)?;
        Some((call, history.accounts[&account.id].own[0]))
    })
}

fn unexplained(evidence: &Evidence, is_meant: fn(&Call) -> bool) -> Vec<String> {
    balances(evidence)
        .filter(|(call, used)| is_meant(call) && fewest_losses(evidence, call, *used).is_none())
        .map(|(call, used)| format!("its account holds {used}: {call}"))
        .collect()
}

/// Returns `None` if no loss explains the balance.
fn fewest_losses(evidence: &Evidence, call: &Call, used: u64) -> Option<u64> {
    let mut balances = Vec::new();
    for first in fates(evidence, call) {
        if call.released.is_none() {
            balances.push(first.left_by(call));
            continue;
        }
        let extension = call.extension.as_deref();
        for second in extension.map_or(vec![Fate::Absent], |check| fates(evidence, check)) {
            for overspend in [Overspend::Applied, Overspend::Lost, Overspend::NotRefunded] {
                balances.extend(endings(call, [first, second], overspend));
            }
        }
    }
    let losses = balances.iter().filter(|balance| balance.0 == used).map(|balance| balance.1).min();
    losses.filter(|losses| *losses == 0 || evidence.may_have_expired(call))
}

fn fates(evidence: &Evidence, check: &Call) -> Vec<Fate> {
    let mut fates = match check.outcome {
        Outcome::Admitted => vec![Fate::Charged],
        Outcome::Denied => vec![Fate::Absent],
        Outcome::Granted => vec![Fate::Charged, Fate::Absent, Fate::NotUndone],
        _ => vec![Fate::Absent, Fate::NotUndone],
    };
    fates.extend(evidence.may_be_unheard(check).then_some(Fate::Unheard));
    fates
}

impl Fate {
    /// Returns what the check leaves in Redis that its permit, if it has one, does not know of.
    fn left_by(self, check: &Call) -> Balance {
        match self {
            Self::Charged | Self::Absent => (0, 0),
            Self::Unheard => (check.request.cost, 0),
            Self::NotUndone => (check.request.cost, 1),
        }
    }
}

/// Returns what a call that ran can leave, given the fates of its check and of any extension.
fn endings(call: &Call, [first, second]: [Fate; 2], overspend: Overspend) -> Vec<Balance> {
    let (cost, over, extended, last) =
        (call.request.cost, call.overspend(), call.extended(), call.final_cost());
    let strays = [
        first.left_by(call),
        call.extension.as_deref().map_or((0, 0), |check| second.left_by(check)),
    ];
    let stray = strays[0].0 + strays[1].0;
    let losses = strays[0].1 + strays[1].1 + u64::from(overspend != Overspend::Applied);
    let if_charged = |fate, amount| if fate == Fate::Charged { amount } else { 0 };
    // A refund takes the newest charge first, so each keeps what exceeds the ones before it.
    let kept_over = last.saturating_sub(cost).min(over);

    // The last settlement is lost, and the charges before it stand.
    let applied_over = if overspend == Overspend::Lost { 0 } else { over };
    let standing = if_charged(first, cost) + applied_over + if_charged(second, extended);
    let mut endings = vec![(standing + stray, losses + 1)];

    // Redis learns the true cost. A check that ran and has stayed as well is then charged twice.
    let stayed = [Some(first), (extended > 0).then_some(second)];
    let is_doubled = stayed.contains(&Some(Fate::NotUndone))
        || (stayed.contains(&Some(Fate::Unheard)) && !known::UNHEARD_CHECK_IS_CHARGED_AGAIN);
    if !is_doubled {
        let settled = match overspend {
            Overspend::Applied => last,
            Overspend::Lost => last - kept_over,
            Overspend::NotRefunded => last + over - kept_over,
        };
        endings.push((settled + stray, losses));
    }

    if known::UNRECORDED_SPEND_IS_NOT_SENT && !call.is_recorded {
        let sent = if_charged(first, last - extended) + if_charged(second, extended);
        endings.push((sent + stray, losses));
    }
    endings
}
