//! The promise that Redis denies no call without cause.
//!
//! The checker adds up the most that a counter can have held, and objects if the call fits even then.
//! That is exact for the users who fill a fresh counter in turn, and generous where many calls overlap.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::checker::LEASE;
use crate::evidence::{Evidence, by_counter};
use crate::history::{Call, Moment, Outcome};
use crate::rules::Rule;

/// How long a limiter repeats a denial without asking Redis.
pub(crate) const REMEMBERED: Duration = Duration::from_secs(1);

/// An amount that may have been on a counter.
struct Charge<'a> {
    call: &'a Call,
    amount: u64,
    /// The latest that Redis can have dated it.
    dated: Duration,
    /// The real time by which it was surely taken back.
    gone: Option<Duration>,
}

struct Counter<'a> {
    evidence: &'a Evidence<'a>,
    rule: Rule,
    calls: Vec<&'a Call>,
    /// In the order of their dates.
    charges: Vec<Charge<'a>>,
}

pub(crate) fn causes(evidence: &Evidence) -> Vec<String> {
    let misplaced = evidence.with(Outcome::Denied).filter(|call| {
        let is_by_members = call.is_extension && !call.request.rule.counts_cost();
        call.is_denied_by_account || is_by_members
    });
    let mut violations: Vec<_> =
        misplaced.map(|call| format!("a limit that has plenty denied it: {call}")).collect();
    for ((rule, _), calls) in by_counter(&evidence.calls) {
        let mut charges: Vec<_> = calls.iter().flat_map(|call| charges(evidence, call)).collect();
        charges.sort_by_key(|charge| charge.dated);
        let counter = Counter { evidence, rule, calls, charges };
        let denials = counter.calls.iter().filter(|call| call.outcome == Outcome::Denied);
        violations.extend(denials.filter(|call| !counter.explains(call)).map(|call| {
            let used = counter.most_used(call, [call.started, call.decided]);
            format!("at most {used} was used, and no ban can have been in force: {call}")
        }));
    }
    violations
}

/// Returns all that the call may have put on its rule's counter.
fn charges<'a>(evidence: &Evidence, call: &'a Call) -> Vec<Charge<'a>> {
    if call.outcome == Outcome::Denied {
        return Vec::new();
    }
    let (cost, settled) = (call.request.cost, evidence.settled_by(call));
    let gone = (!evidence.may_have_expired(call)).then_some(settled.real);
    let charge = |amount, dated: Moment, gone| Charge { call, amount, dated: dated.clock, gone };
    if let Rule::Concurrent { .. } = call.request.rule {
        // In trouble a release can overtake its check or a renewal, and the slot stays for a lease.
        let trouble = evidence.troubles[call.limiter].longest(call.started.real, settled.real);
        return vec![charge(1, settled, gone.filter(|_| trouble.is_none()))];
    }
    let mut charges = Vec::new();
    if call.outcome != Outcome::Admitted {
        charges.push(charge(cost, settled, gone.filter(|_| !evidence.may_be_unheard(call))));
    }
    // A call's charges include what it was granted by extension.
    if call.released.is_some() && !call.is_extension {
        let last = call.final_cost();
        let (kept, peak) = (last.min(cost), last.max(cost + call.overspend() + call.extended()));
        let dated = evidence.dated_by(call);
        charges.extend([
            charge(kept, dated, None),
            charge(cost - kept, dated, gone),
            charge(last - kept, settled, None),
            charge(peak - last.max(cost), settled, gone),
        ]);
    }
    charges.retain(|charge| charge.amount > 0);
    charges
}

impl Counter<'_> {
    /// A denial is Redis's answer to this call, or repeats what its limiter was told a moment before.
    fn explains(&self, denial: &Call) -> bool {
        let is_source = |other: &&Call| {
            self.rule.counts_cost()
                && other.limiter == denial.limiter
                && other.started.real < denial.decided.real
                && other.decided.clock + REMEMBERED >= denial.started.clock
                && matches!(other.outcome, Outcome::Admitted | Outcome::Granted | Outcome::Denied)
        };
        let sources = std::iter::once(denial).chain(self.calls.iter().copied().filter(is_source));
        sources.map(|source| [source.started, source.decided]).any(|span| {
            if denial.ban.is_some() {
                self.may_be_banned(span)
            } else {
                self.may_deny(denial, span)
            }
        })
    }

    /// A ban needs a call that the rule may have denied, no longer ago than the ban's last step.
    fn may_be_banned(&self, [from, to]: [Moment; 2]) -> bool {
        let Rule::Banning { step, .. } = self.rule else { return false };
        self.calls.iter().any(|call| {
            if call.is_extension || call.outcome == Outcome::Admitted || call.started.real > to.real
            {
                return false;
            }
            let is_heard = call.outcome == Outcome::Denied;
            let decided = if is_heard { call.decided } else { self.evidence.settled_by(call) };
            decided.clock + 2 * step >= from.clock && self.may_deny(call, [call.started, decided])
        })
    }

    fn may_deny(&self, call: &Call, span: [Moment; 2]) -> bool {
        let cost = if self.rule.counts_cost() { call.request.cost } else { 1 };
        self.most_used(call, span) + cost > self.rule.capacity()
    }

    /// Returns the most that the counter can have held against `call` at any time in the span.
    fn most_used(&self, call: &Call, [from, to]: [Moment; 2]) -> u64 {
        // A call's extension meets the call's own charge, but no check meets itself.
        let made = self.charges.iter().filter(|charge| {
            charge.call.started.real <= to.real && !std::ptr::eq(charge.call, call)
        });
        let is_standing = |charge: &&Charge| charge.gone.is_none_or(|gone| gone >= from.real);
        let standing = |is_current: &dyn Fn(Duration) -> bool| {
            let current =
                made.clone().filter(is_standing).filter(|charge| is_current(charge.dated));
            current.map(|charge| charge.amount).sum()
        };
        match self.rule {
            Rule::Sliding { number, window } | Rule::Banning { number, window, .. } => {
                let late = if number > 64 { window / 64 } else { Duration::ZERO };
                standing(&|dated| dated + window + late >= from.clock)
            }
            Rule::Fixed { .. } | Rule::Daily { .. } => {
                standing(&|dated| self.rule.period(dated) >= self.rule.period(from.clock))
            }
            Rule::Concurrent { .. } => standing(&|dated| dated + LEASE >= from.clock),
            Rule::Distinct { window, .. } => {
                let current = made.filter(|charge| charge.dated + window >= from.clock);
                let mut projects: BTreeSet<_> =
                    current.map(|charge| charge.call.request.project).collect();
                projects.remove(&call.request.project);
                projects.len() as u64
            }
            // A refund gives back nothing that has refilled, so none is counted on. The later a
            // charge is dated, the less of it has refilled. A token is `window` parts here.
            Rule::Bucket { number, window, .. } => {
                let (mut used, mut time) = (0_u128, Duration::ZERO);
                let charges = made.map(|charge| (charge.dated.min(from.clock), charge.amount));
                for (dated, amount) in charges.chain([(from.clock, 0)]) {
                    let refilled = dated.saturating_sub(time).as_micros() * u128::from(number);
                    used = used.saturating_sub(refilled) + u128::from(amount) * window.as_micros();
                    time = dated;
                }
                used.div_ceil(window.as_micros()).try_into().unwrap()
            }
        }
    }
}
