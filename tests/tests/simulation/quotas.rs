//! The promises of records and bans.

use std::time::Duration;

use crate::checker::{Check, all_balances, may_have_expired, with_calls};
use crate::history::{Call, History, Outcome};
use crate::rules::ONCE;
use crate::trouble::Trouble;

pub(crate) const PROMISES: &[(&str, Check)] = &[
    ("recorded spend is applied once, or counted as lost", records),
    ("no call is admitted during a ban", bans),
    ("a store failure starts no ban", failures),
    ("the run tests records and bans", coverage),
];

/// Redis must learn a record even if it decided neither the call nor its extension.
fn records(history: &History) -> Vec<String> {
    let troubles = Trouble::all_of(history);
    let is_sound = |call: &Call, used: u64| {
        let unheard = |check: &Call| {
            let is_decided = matches!(check.outcome, Outcome::Admitted | Outcome::Denied);
            let is_lost = !is_decided && troubles[call.limiter].may_have_lost(check);
            if is_lost { check.request.cost } else { 0 }
        };
        let (first, second) = (unheard(call), call.extension.as_deref().map_or(0, unheard));
        let has_losses = history.limiters[call.limiter].health.lost_settlements() > 0;
        [0, first, second, first + second]
            .iter()
            .any(|extra| call.true_cost.unwrap() + extra == used)
            || (has_losses && may_have_expired(history, call))
    };
    let wrong =
        all_balances(history).filter(|(call, used)| call.is_recorded && !is_sound(call, *used));
    wrong.map(|(call, used)| format!("its account holds {used}: {call}")).collect()
}

/// A ban that Redis told of holds from that denial until at least its start plus the wait.
fn bans(history: &History) -> Vec<String> {
    let broken = |denial: &Call| {
        let end = denial.started.clock + denial.ban?.saturating_sub(overstated(history, denial));
        let is_inside = |call: &&Call| {
            (call.request.rule, call.request.user) == (denial.request.rule, denial.request.user)
                && call.started.real > denial.decided.real
                && call.decided.clock < end
                && !history.may_have_forgotten(denial, call)
        };
        let inside: Vec<_> = history.with(Outcome::Admitted).filter(is_inside).collect();
        (!inside.is_empty()).then(|| with_calls(format!("{denial}, and then:"), &inside))
    };
    history.with(Outcome::Denied).filter_map(broken).collect()
}

/// A limiter that repeats a denial counts the wait from when it got the reply, up to a second before.
fn overstated(history: &History, denial: &Call) -> Duration {
    let sources = history.with(Outcome::Denied).filter(|source| {
        (source.limiter, source.request.rule) == (denial.limiter, denial.request.rule)
            && source.started.real < denial.started.real
            && source.decided.clock + Duration::from_secs(1) >= denial.started.clock
    });
    sources
        .map(|source| source.decided.clock.saturating_sub(source.started.clock))
        .max()
        .unwrap_or_default()
}

/// No ban comes before such a user's last call, so one that Redis did not tell of began without it.
fn failures(history: &History) -> Vec<String> {
    let banned =
        history.calls.iter().filter(|call| call.request.rule == ONCE && call.ban.is_some());
    banned.filter(|call| call.outcome != Outcome::Denied).map(Call::to_string).collect()
}

fn coverage(history: &History) -> Vec<String> {
    let absent = |what, is_one: fn(&Call) -> bool| {
        (!history.calls.iter().any(is_one)).then(|| format!("no call was {what}"))
    };
    let absent = [
        absent("banned", |call| call.ban.is_some() && call.request.rule != ONCE),
        absent("extended", |call| call.outcome == Outcome::Extended),
        absent("degraded and recorded", |call| {
            call.outcome == Outcome::Degraded && call.is_recorded
        }),
    ];
    absent.into_iter().flatten().collect()
}
