//! Takes the lines of one call to the store as a settlement, and to the meter as events.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use smallvec::SmallVec;

use super::ledger::{Line, Moment};
use super::meter::{Outbox, Part, Record};
use crate::context::{Layers, RateContext, Snapshot};
use crate::grammar::MAX_NUMBER;
use crate::policy::{Call, Definition};
use crate::store::{Change, Confirmation, Decision, Settlement, Terms};
use crate::time::Micros;

/// What the lines of a call go to, which is the limiter that has the call.
pub(crate) trait Backend: Send + Sync {
    fn now(&self) -> Micros;

    /// Returns how far the store's clock is ahead.
    fn lead(&self) -> i64;

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation;

    fn outbox(&self) -> &Outbox;

    /// Reports what has no caller to be given to.
    fn report(&self, policy: &Definition, trouble: Trouble<'_>);

    fn moment(&self) -> Moment {
        Moment { ours: self.now(), lead: self.lead() }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Trouble<'a> {
    /// A record or a settlement that changes nothing.
    Mistake(&'a str),
    /// A ticket's settlement was given events, though the store has not said that it won.
    Presumed,
    /// A ticket's settlement will never reach the store.
    Lost,
}

/// Says whose lines they are.
#[derive(Clone, Copy)]
pub(super) struct Posting<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) policy: &'a Arc<Definition>,
    pub(super) context: &'a RateContext,
    pub(super) call: u128,
}

impl Posting<'_> {
    pub(super) fn settle(&self, changes: &[Change], terms: Terms<'_>) -> Confirmation {
        if changes.is_empty() && !matches!(terms, Terms::Guarded(_)) {
            return Confirmation::default();
        }
        self.backend.settle(&Settlement {
            policy: self.policy,
            context: self.context.into(),
            changes,
            terms,
        })
    }

    /// Makes one event of these lines, if the policy is metered.
    #[inline]
    pub(super) fn tell(&self, part: Part, date: Micros, lines: impl IntoIterator<Item = Line>) {
        if !self.policy.description.metered {
            return;
        }
        let mut costs = SmallVec::<[(usize, i64); 3]>::new();
        for Line { limit, entry, is_refund } in lines.into_iter().filter(|line| self.has_cost(line))
        {
            let amount = entry.amount.cast_signed() * if is_refund { -1 } else { 1 };
            match costs.iter_mut().find(|(other, _)| *other == limit) {
                Some((_, sum)) => *sum += amount,
                None => costs.push((limit, amount)),
            }
        }
        self.push(part, date, costs);
    }

    #[inline]
    fn push(&self, part: Part, date: Micros, costs: SmallVec<[(usize, i64); 3]>) {
        let (policy, context) = (Arc::clone(self.policy), Snapshot::of(self.context));
        self.backend.outbox().push(Record { policy, context, call: self.call, part, date, costs });
    }

    /// Makes an event for each date among the lines, the latest first, and numbers them from `next`.
    pub(super) fn tell_by_date(&self, lines: &[Line], next: &mut u64, part: fn(u64) -> Part) {
        if !self.policy.description.metered {
            return;
        }
        let mut lines: SmallVec<[_; 3]> =
            lines.iter().copied().filter(|line| self.has_cost(line)).collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.entry.date));
        for lines in lines.chunk_by(|one, other| one.entry.date == other.entry.date) {
            self.tell(part(*next), lines[0].entry.date, lines.iter().copied());
            *next += 1;
        }
    }

    fn has_cost(&self, line: &Line) -> bool {
        self.policy.limits[line.limit].kind.has_cost()
    }
}

/// Makes the one event of a metered call that is admitted now and never settled, and so needs no ledger.
#[inline(never)]
pub(crate) fn tell_admission(
    backend: &dyn Backend,
    call: &Call<'_>,
    context: Layers<'_>,
    decision: &Decision,
) {
    let (policy, mut costs) = (call.definition, SmallVec::new());
    for (at, _) in policy.limits.iter().enumerate().filter(|(_, limit)| limit.kind.has_cost()) {
        if let Some(cost) = call.cost(at).up_to(MAX_NUMBER) {
            costs.push((at, cost.cast_signed()));
        }
    }
    // A call with no counters was not dated by a store.
    let ours = if decision.date == 0 { backend.now() } else { decision.date };
    let posting = Posting { backend, policy, context: &context.joined(), call: new_id() };
    posting.push(Part::Step(0), Moment { ours, lead: backend.lead() }.date(), costs);
}

/// Returns an id that no other call has, in any process.
pub(crate) fn new_id() -> u128 {
    static PROCESS: LazyLock<u64> = LazyLock::new(crate::random::random);
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| crate::random::random().into());
    u128::from(*PROCESS) << 64 | u128::from(NEXT.fetch_add(1, Relaxed))
}
