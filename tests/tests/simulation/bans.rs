//! The promises of bans.

use std::time::Duration;

use crate::checker::with_calls;
use crate::denials::REMEMBERED;
use crate::evidence::Evidence;
use crate::history::{Call, Outcome};
use crate::rules::ONCE;

/// A ban that Redis told of holds from that denial until at least its start plus the wait.
pub(crate) fn in_force(evidence: &Evidence) -> Vec<String> {
    let broken = |denial: &Call| {
        let end = denial.started.clock + denial.ban?.saturating_sub(overstated(evidence, denial));
        let is_inside = |call: &&Call| {
            (call.request.rule, call.request.user) == (denial.request.rule, denial.request.user)
                && call.started.real > denial.decided.real
                && call.decided.clock < end
                && !may_have_forgotten(evidence, denial, call)
        };
        let inside: Vec<_> = evidence.with(Outcome::Admitted).filter(is_inside).collect();
        (!inside.is_empty()).then(|| with_calls(format!("{denial}, and then:"), &inside))
    };
    evidence.with(Outcome::Denied).filter_map(broken).collect()
}

/// Whether Redis lost its data after deciding the ban that `denial` met, and before `call` ended.
///
/// A limiter repeats a denial for up to a second, so the ban may be that much older than `denial`.
fn may_have_forgotten(evidence: &Evidence, denial: &Call, call: &Call) -> bool {
    let asked = denial.started.clock.saturating_sub(REMEMBERED);
    let mut earlier = evidence.calls.iter().filter(|other| other.decided.clock >= asked);
    call.decided.wipes > 0 && earlier.any(|other| other.started.wipes < call.decided.wipes)
}

/// A limiter that repeats a denial counts the wait from when it got the reply, up to a second before.
fn overstated(evidence: &Evidence, denial: &Call) -> Duration {
    let sources = evidence.with(Outcome::Denied).filter(|source| {
        (source.limiter, source.request.rule) == (denial.limiter, denial.request.rule)
            && source.started.real < denial.started.real
            && source.decided.clock + REMEMBERED >= denial.started.clock
    });
    sources
        .map(|source| source.decided.clock.saturating_sub(source.started.clock))
        .max()
        .unwrap_or_default()
}

/// No ban comes before such a user's last call, so one that Redis did not tell of began without it.
pub(crate) fn failures(evidence: &Evidence) -> Vec<String> {
    let banned =
        evidence.calls.iter().filter(|call| call.request.rule == ONCE && call.ban.is_some());
    banned.filter(|call| call.outcome != Outcome::Denied).map(Call::to_string).collect()
}
