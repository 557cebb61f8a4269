//! The promises of prefetch. The workers' calls are also held to their windows, as any others are.

use crate::checker::with_calls;
use crate::evidence::Evidence;
use crate::history::{Call, History, Outcome, WorkerReport};
use crate::rules::LONGEST_LIFE;
use crate::trouble::Trouble;

/// The calls of one worker that share an account.
struct Shift<'a> {
    calls: &'a [Call],
    /// What Redis held for the account at the end.
    used: u64,
}

impl Shift<'_> {
    /// Adds up what the calls that ran cost in the end.
    fn spent(&self) -> u64 {
        self.calls.iter().filter(|call| call.released.is_some()).map(Call::final_cost).sum()
    }

    /// Adds up the least that the calls which Redis or a slice admitted ever cost.
    fn least_admitted(&self) -> u64 {
        let admitted = self.calls.iter().filter(|call| call.outcome == Outcome::Admitted);
        admitted.map(Call::least_cost).sum()
    }

    /// Returns the most that one slice of its account can be, which is the demand within a life.
    fn largest_slice(&self) -> u64 {
        let demand = |(first, call): (usize, &Call)| {
            let end = call.started.clock + LONGEST_LIFE;
            let within = self.calls[first..].iter().take_while(|next| next.started.clock <= end);
            within.map(|next| next.request.cost).sum()
        };
        self.calls.iter().enumerate().map(demand).max().unwrap()
    }

    fn violation(&self, spent: u64) -> String {
        let text = format!("the account holds {}, and these calls cost {spent}:", self.used);
        with_calls(text, &Vec::from_iter(self.calls))
    }
}

/// Returns the worker's shifts whose accounts Redis still has.
fn shifts<'a>(history: &History, worker: &'a WorkerReport) -> Vec<Shift<'a>> {
    let shifts = worker.calls.chunk_by(|one, next| one.request.account == next.request.account);
    let with_account = |calls: &'a [Call]| {
        let account =
            calls[0].request.account.filter(|account| account.wipes == history.ended.wipes)?;
        Some(Shift { calls, used: worker.accounts[&account.id] })
    };
    shifts.filter_map(with_account).collect()
}

/// This holds for a killed worker too, whose settlements may or may not have arrived.
pub(crate) fn charged_first(&Evidence { history, .. }: &Evidence) -> Vec<String> {
    let shifts = history.workers.iter().flat_map(|worker| shifts(history, worker));
    let short = shifts.filter(|shift| shift.used < shift.least_admitted());
    short.map(|shift| shift.violation(shift.least_admitted())).collect()
}

/// Returns the shifts whose accounts must be exact, since their worker heard every reply and lived.
fn undisturbed<'a>(history: &History, worker: &'a WorkerReport) -> Vec<Shift<'a>> {
    let (trouble, mut shifts) =
        (Trouble::new(&worker.traffic, &[], history), shifts(history, worker));
    shifts.retain(|shift| {
        !worker.was_killed && !shift.calls.iter().any(|call| trouble.may_have_lost(call))
    });
    shifts
}

/// Each loss that a worker counts excuses one slice or one settlement, from before the long leap.
pub(crate) fn given_back(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    for worker in &evidence.history.workers {
        let mut losses = worker.lost_settlements;
        for shift in undisturbed(evidence.history, worker) {
            let spent = shift.spent();
            if shift.used == spent {
                continue;
            }
            let needed = shift.used.abs_diff(spent).div_ceil(shift.largest_slice());
            if needed <= losses && evidence.is_before_long_leap(&shift.calls[0]) {
                losses -= needed;
            } else {
                violations.push(shift.violation(spent));
            }
        }
    }
    violations
}

/// Whatever admitted a call was asked for within a life before it, so the relay saw a command since.
pub(crate) fn lives(&Evidence { history, .. }: &Evidence) -> Vec<String> {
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

pub(crate) fn summary(&Evidence { history, .. }: &Evidence) -> String {
    let calls = || history.workers.iter().flat_map(|worker| &worker.calls);
    let count = |outcome| calls().filter(|call| call.outcome == outcome).count();
    format!(
        "the workers had {} calls admitted ({} at once) and {} denied, in {} shifts ({} undisturbed)",
        count(Outcome::Admitted),
        history.workers.iter().map(|worker| worker.served_at_once).sum::<usize>(),
        count(Outcome::Denied),
        history.workers.iter().map(|worker| worker.accounts.len()).sum::<usize>(),
        history.workers.iter().map(|worker| undisturbed(history, worker).len()).sum::<usize>(),
    )
}
