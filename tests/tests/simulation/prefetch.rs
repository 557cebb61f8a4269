//! The promises of prefetch. The workers' calls are also held to their windows, as any others are.

use crate::checker::{Check, may_have_expired, with_calls};
use crate::history::{Call, History, Outcome, WorkerReport};
use crate::trouble::Trouble;

pub(crate) const PROMISES: &[(&str, Check)] = &[
    ("a slice is charged before it is spent", charged_first),
    ("what is not spent of a slice goes back", given_back),
    ("no slice is spent after its life", lives),
    ("the run tests prefetch", coverage),
];

/// The calls of one worker that share an account.
struct Shift<'a> {
    worker: &'a WorkerReport,
    calls: &'a [Call],
    /// What Redis held for the account at the end.
    used: u64,
}

impl Shift<'_> {
    /// Adds up the calls that were admitted, each at the cost that `choose` picks of its two.
    fn spent(&self, choose: fn(u64, u64) -> u64) -> u64 {
        let admitted = self.calls.iter().filter(|call| call.outcome == Outcome::Admitted);
        admitted
            .map(|call| choose(call.request.cost, call.true_cost.unwrap_or(call.request.cost)))
            .sum()
    }

    fn violation(&self, spent: u64) -> String {
        let text = format!("the account holds {}, and these calls cost {spent}:", self.used);
        with_calls(text, &Vec::from_iter(self.calls))
    }
}

/// Returns the shifts whose accounts Redis still has.
fn shifts(history: &History) -> impl Iterator<Item = Shift<'_>> {
    history.workers.iter().flat_map(move |worker| {
        let shifts = worker.calls.chunk_by(|one, next| one.request.account == next.request.account);
        shifts.filter_map(move |calls| {
            let account =
                calls[0].request.account.filter(|account| account.wipes == history.ended.wipes)?;
            Some(Shift { worker, calls, used: worker.accounts[&account.id] })
        })
    })
}

/// This holds for a killed worker too, whose settlements may or may not have arrived.
fn charged_first(history: &History) -> Vec<String> {
    let short = shifts(history).filter(|shift| shift.used < shift.spent(u64::min));
    short.map(|shift| shift.violation(shift.spent(u64::min))).collect()
}

/// Returns the shifts whose accounts must be exact, since their worker heard every reply and lived.
fn undisturbed(history: &History) -> impl Iterator<Item = Shift<'_>> {
    shifts(history).filter(|shift| {
        let trouble = Trouble::new(&shift.worker.traffic, history);
        let is_excused = |call| {
            trouble.may_have_lost(call)
                || (shift.worker.lost_settlements > 0 && may_have_expired(history, call))
        };
        !shift.worker.was_killed && !shift.calls.iter().any(is_excused)
    })
}

fn given_back(history: &History) -> Vec<String> {
    let settled = |_, true_cost| true_cost;
    let wrong = undisturbed(history).filter(|shift| shift.used != shift.spent(settled));
    wrong.map(|shift| shift.violation(shift.spent(settled))).collect()
}

/// Whatever admitted a call was asked for within a life before it, so the relay saw a command since.
fn lives(history: &History) -> Vec<String> {
    let mut violations = Vec::new();
    for WorkerReport { calls, traffic, .. } in &history.workers {
        let exchanges = traffic.connections.iter().flat_map(|connection| &connection.exchanges);
        let mut asked: Vec<_> = exchanges.map(|sent| sent.asked - history.began).collect();
        asked.sort_unstable();
        for call in calls.iter().filter(|call| call.outcome == Outcome::Admitted) {
            // A worker's clock moves only when it starts a round of calls.
            let is_too_old = |earlier: &Call| {
                earlier.started.clock + call.request.rule.life() <= call.started.clock
            };
            let since = calls[calls.partition_point(is_too_old)].started.real;
            let next = asked.get(asked.partition_point(|at| *at < since));
            if next.is_none_or(|at| *at > call.decided.real) {
                violations.push(format!("its worker sent nothing after {since:.3?}: {call}"));
            }
        }
    }
    violations
}

fn coverage(history: &History) -> Vec<String> {
    let is_served = history.workers.iter().any(|worker| worker.served_at_once > 0);
    Vec::from_iter((!is_served).then(|| "no call was served from a slice".to_owned()))
}

pub(crate) fn summary(history: &History) -> String {
    let calls = || history.workers.iter().flat_map(|worker| &worker.calls);
    let count = |outcome| calls().filter(|call| call.outcome == outcome).count();
    format!(
        "the workers had {} calls admitted ({} at once) and {} denied, in {} shifts ({} undisturbed)",
        count(Outcome::Admitted),
        history.workers.iter().map(|worker| worker.served_at_once).sum::<usize>(),
        count(Outcome::Denied),
        history.workers.iter().map(|worker| worker.accounts.len()).sum::<usize>(),
        undisturbed(history).count(),
    )
}
