//! What a run must have done for its promises to mean anything.

use crate::evidence::Evidence;
use crate::history::{Call, Outcome};
use crate::rules::{FLOOD, ONCE};

/// The least percentage of calls that must meet no trouble, since trouble excuses a degraded call.
const LEAST_CALM: usize = 25;

type Kind = (&'static str, fn(&Call) -> bool);

const KINDS: &[Kind] = &[
    ("admitted", |call| call.outcome == Outcome::Admitted),
    ("denied", |call| call.outcome == Outcome::Denied),
    ("cancelled", |call| call.outcome == Outcome::Cancelled),
    ("banned", |call| call.ban.is_some() && call.request.rule != ONCE),
    ("degraded and recorded", |call| call.outcome == Outcome::Degraded && call.is_recorded),
    ("degraded and settled", |call| {
        ran_degraded(call) && call.true_cost.is_some() && !call.is_recorded
    }),
    ("degraded and dropped", |call| ran_degraded(call) && call.true_cost.is_none()),
    ("degraded and extended", |call| ran_degraded(call) && call.extended() > 0),
    ("extended by Redis", |call| call.is_extension && call.outcome == Outcome::Admitted),
    ("denied an extension", |call| call.is_extension && call.outcome == Outcome::Denied),
    ("admitted by the attribute", |call| call.is_annotated && call.outcome == Outcome::Admitted),
    ("denied by the attribute", |call| call.is_annotated && call.outcome == Outcome::Denied),
];

fn ran_degraded(call: &Call) -> bool {
    call.outcome == Outcome::Degraded && call.released.is_some()
}

/// Returns what the run failed to test.
pub(crate) fn gaps(evidence: &Evidence) -> Vec<String> {
    let absent = KINDS.iter().filter(|(_, is_one)| !evidence.calls.iter().any(is_one));
    let mut gaps: Vec<_> = absent.map(|(what, _)| format!("no call was {what}")).collect();
    if evidence.history.workers.iter().all(|worker| worker.served_at_once == 0) {
        gaps.push("no call was served from a slice".to_owned());
    }
    let calm = calm_percentage(evidence);
    if calm < LEAST_CALM {
        gaps.push(format!("only {calm}% of the calls were calm, and {LEAST_CALM}% must be"));
    }
    gaps
}

/// The flood is left out, since its many calls all meet the same moment.
pub(crate) fn calm_percentage(evidence: &Evidence) -> usize {
    let calls = evidence.calls.iter().filter(|call| call.request.rule != FLOOD);
    100 * calls.clone().filter(|call| evidence.is_calm(call)).count() / calls.count().max(1)
}
