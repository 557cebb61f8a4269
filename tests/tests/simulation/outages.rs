//! The promise that what a limiter admitted without Redis counts against its next call there.

use crate::checker::with_calls;
use crate::evidence::{Evidence, by_counter};
use crate::history::{Call, Outcome};
use crate::rules::Rule;
use crate::world::TIMEOUT;

pub(crate) fn late_charges_first(evidence: &Evidence) -> Vec<String> {
    let mut violations = Vec::new();
    for ((rule, _), calls) in by_counter(&evidence.calls) {
        let late: Vec<_> = calls.iter().copied().filter(|call| is_owed(evidence, call)).collect();
        let admitted = || calls.iter().copied().filter(|call| call.outcome == Outcome::Admitted);
        for next in admitted().filter(|call| !late.is_empty() && evidence.is_calm(call)) {
            let counts = |call: &&Call| {
                call.decided.real < next.started.real
                    && call.started.wipes == next.decided.wipes
                    && is_current(rule, call, next)
            };
            let own = late.iter().copied().filter(|call| call.limiter == next.limiter);
            let mut inside: Vec<_> = own.filter(counts).collect();
            if inside.is_empty() {
                continue;
            }
            inside.extend(admitted().filter(counts).chain([next]));
            let spent: u64 = inside.iter().map(|call| call.least_cost()).sum();
            if spent > rule.capacity() + evidence.stray_refunds(next) {
                violations.push(with_calls(format!("the last of these makes {spent}:"), &inside));
            }
        }
    }
    violations
}

/// Whether the call ran without Redis, and its check is in no doubt, so that its charge is owed at once.
fn is_owed(evidence: &Evidence, call: &Call) -> bool {
    call.outcome == Outcome::Degraded
        && call.released.is_some()
        && call.decided.real < call.started.real + TIMEOUT / 10
        && !evidence.may_be_unheard(call)
        && !evidence.may_have_lost(call)
}

/// Whether all of a call's charge is sure to be on the counter still when `next` is decided.
fn is_current(rule: Rule, call: &Call, next: &Call) -> bool {
    match rule {
        Rule::Sliding { window, .. } | Rule::Banning { window, .. } => {
            // A refund that is summed with a later charge can date that a part early.
            next.decided.clock + window / 64 < call.started.clock + window
        }
        Rule::Fixed { .. } | Rule::Daily { .. } => {
            rule.period(call.started.clock) == rule.period(next.decided.clock)
        }
        Rule::Bucket { .. } | Rule::Distinct { .. } | Rule::Concurrent { .. } => false,
    }
}
