//! A call from when it is first asked about until it is settled.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::costs::{Amounts, Ending, GivenAmounts, checked};
use super::ledger::{Ledger, Lines, Moment};
use super::meter::Part;
use super::posting::{Backend, Posting, Trouble, new_id};
use super::ticket::{Job, Jobs};
use crate::context::{Layers, RateContext};
use crate::decision_log::DecisionLog;
use crate::policy::{Call, Number, OwnedCall};
use crate::store::{BoxFuture, Confirmation, Decision, Item, Settled, StoreError, Terms};
use crate::time::Micros;
use crate::{Error, LimitStatus};

/// What a call needs of the limiter that admitted it.
pub(crate) trait Authority: Backend {
    /// Decides whether the call may have more.
    fn extend(
        self: Arc<Self>,
        call: Arc<OpenCall>,
        amounts: GivenAmounts,
    ) -> BoxFuture<'static, Result<(), Error>>;

    fn jobs(&self) -> &Arc<Jobs>;
}

/// Whoever lets go of it last settles it: its permit, or a decision that it did not wait for.
pub(crate) struct OpenCall {
    pub(super) authority: Arc<dyn Authority>,
    pub(crate) call: OwnedCall,
    pub(crate) context: RateContext,
    /// This is 0 unless it is metered.
    pub(super) id: u128,
    /// A call that was resumed from a ticket has one, which posts its lines in its place.
    pub(super) job: Option<Arc<Job>>,
    pub(super) state: Mutex<State>,
    pub(super) decided: Notify,
}

pub(super) struct State {
    pub(super) ledger: Ledger,
    /// This is `None` once it is settled or handed over.
    pub(super) ending: Option<Ending>,
    pub(super) degraded: Option<StoreError>,
    pub(super) is_shadow: bool,
    /// Whether shadow mode has let it through where it would have been refused, so that it costs nothing.
    pub(super) is_waived: bool,
    has_record: bool,
    /// How many decisions it has gone on without.
    pub(super) undecided: usize,
    /// How many meter events it has had.
    events: u64,
    /// The date of the latest overspend, its limits, and the way to its receipts.
    overspend: Option<(Micros, Vec<usize>, Confirmation)>,
}

/// What a call asks for: its first charge, or an extension.
pub(crate) struct Claim {
    pub(crate) call: Arc<OpenCall>,
    pub(crate) amounts: Amounts,
    pub(crate) is_extension: bool,
    /// Whether the call has gone on without the decision.
    is_ahead: bool,
}

impl Claim {
    pub(crate) fn first(
        authority: Arc<dyn Authority>,
        call: &Call<'_>,
        context: Layers<'_>,
    ) -> Self {
        let open = OpenCall {
            authority,
            call: OwnedCall::new(call),
            context: context.merged(),
            id: if call.definition.description.metered { new_id() } else { 0 },
            job: None,
            state: State::new(Ledger::new(call.numbers.len())).into(),
            decided: Notify::new(),
        };
        Self {
            call: Arc::new(open),
            amounts: Amounts::of(call),
            is_extension: false,
            is_ahead: false,
        }
    }

    pub(crate) fn extension(call: Arc<OpenCall>, amounts: Amounts) -> Self {
        Self { call, amounts, is_extension: true, is_ahead: false }
    }

    /// Lets a shadow call go on before its decision.
    pub(crate) fn go_ahead(&mut self) -> Arc<OpenCall> {
        let mut state = self.call.state.lock();
        state.ledger.allow(&self.amounts);
        (state.undecided, state.is_shadow, self.is_ahead) = (state.undecided + 1, true, true);
        Arc::clone(&self.call)
    }

    /// Enters the claim as granted by this decision, or without one as let through by shadow mode.
    pub(crate) fn grant(
        self,
        items: &[Item],
        decision: Option<&Decision>,
        is_shadow: bool,
    ) -> Arc<OpenCall> {
        let (open, mut guard) = (&*self.call, self.call.state.lock());
        let state = &mut *guard;
        if self.is_ahead {
            state.undecided -= 1;
            open.decided.notify_waiters();
        } else {
            state.ledger.allow(&self.amounts);
        }
        let kept: SmallVec<[_; 2]>;
        let items = if decision.is_some() {
            items
        } else {
            kept = items
                .iter()
                .copied()
                .filter(|item| open.call.definition.keeps_counting(item.limit))
                .collect();
            &kept
        };
        state.is_shadow = is_shadow;
        if !self.is_extension {
            state.is_waived = decision.is_none();
            state.degraded = decision.and_then(|decision| decision.degraded.clone());
            state.ledger.count_on(items);
        }
        if let Some(decision) = decision.filter(|_| !items.is_empty()) {
            let date = Moment { ours: decision.date, lead: open.authority.lead() }.date();
            let lines = state.ledger.enter(&self.amounts, items, decision, date);
            open.job.iter().for_each(|job| job.withdraw_late(lines.iter().copied()));
            open.tell(state, date, lines);
        } else {
            let now = open.authority.moment();
            let lines = state.ledger.enter_unasked(&self.amounts, items, now);
            open.charge(state, now, lines);
        }
        drop(guard);
        self.call
    }
}

impl OpenCall {
    pub(super) fn is_degraded(&self) -> bool {
        self.state.lock().degraded.is_some()
    }

    pub(super) fn limits(&self) -> Vec<LimitStatus> {
        LimitStatus::shown(&self.call.definition, self.state.lock().ledger.balances()).collect()
    }

    pub(super) fn record(&self, id: &str, cost: Number) {
        match checked(&self.call.definition, id, cost) {
            Ok((limit, cost)) => {
                let mut state = self.state.lock();
                state.ledger.record(limit, cost);
                state.has_record = true;
            }
            Err(problem) => self.mistake(&problem),
        }
    }

    /// Returns whether shadow mode lets the call have more with no decision. If so, that is now in its true cost.
    ///
    /// It does where the call would not have run, or may not have.
    pub(crate) fn lets_through(&self, amounts: &Amounts) -> bool {
        let mut state = self.state.lock();
        let is_let = state.is_waived || state.undecided > 0;
        if is_let {
            state.ledger.allow(amounts);
            drop(state);
            self.settle_overspend(None);
        }
        is_let
    }

    /// Charges what has been recorded above the charges so far. `items` are the counters that now apply, if known.
    pub(crate) fn settle_overspend(&self, items: Option<&[Item]>) {
        let (state, now) = (&mut *self.state.lock(), self.authority.moment());
        items.inspect(|items| state.ledger.count_on(items));
        let lines = if state.undecided == 0 { state.ledger.overspend(now) } else { Lines::new() };
        if !lines.is_empty() {
            self.charge(state, now, lines);
        }
    }

    /// Posts charges that no decision has made.
    fn charge(&self, state: &mut State, now: Moment, lines: Lines) {
        let changes = state.ledger.changes(lines.iter().copied());
        if self.job.is_none() && !changes.is_empty() {
            state.take_receipts();
            let limits = changes.iter().map(|change| change.item.limit).collect();
            state.overspend =
                Some((now.ours, limits, self.posting().settle(&changes, Terms::Prompt)));
        }
        self.tell(state, now.date(), lines);
    }

    /// Makes the event of some charges, or leaves that to the job.
    #[inline]
    fn tell(&self, state: &mut State, date: Micros, lines: Lines) {
        if let Some(job) = &self.job {
            job.add(lines);
            drop(self.authority.jobs().run(job));
        } else {
            self.posting().tell(Part::Step(state.events), date, lines);
            state.events += 1;
        }
    }

    /// Says how the call ended. It is settled now, unless a decision on it is still to come.
    pub(super) fn close(self: Arc<Self>, ending: Ending) -> Confirmation {
        self.state.lock().ending = Some(ending);
        Arc::into_inner(self).map(|mut call| call.finish()).unwrap_or_default()
    }

    /// Frees the slots, and settles to the true cost. Only the first time counts.
    fn finish(&mut self) -> Confirmation {
        let Some(ending) = self.state.get_mut().ending.take() else {
            return Confirmation::default();
        };
        let (state, call) = (&mut *self.state.lock(), self.call.borrow());
        let costs = ending.costs(&call).inspect_err(|problem| self.mistake(problem)).ok();
        let is_settling =
            state.has_record || (costs.is_some() && !matches!(ending, Ending::Unknown));
        if !is_settling && self.job.is_none() && !call.definition.has_slots && !state.is_shadow {
            return Confirmation::default();
        }
        let costs = costs.unwrap_or_default();
        let confirmation = match &self.job {
            Some(job) => self.finish_job(job, is_settling.then(|| state.ledger.true_costs(&costs))),
            None => self.settle(state, &costs),
        };
        // A shadow policy holds no call up.
        if state.is_shadow { Confirmation::default() } else { confirmation }
    }

    fn settle(&self, state: &mut State, costs: &Amounts) -> Confirmation {
        state.take_receipts();
        let now = std::cell::LazyCell::new(|| self.authority.moment());
        let lines = state.ledger.close(costs, || *now);
        let changes = state.ledger.changes(lines.iter().copied());
        let confirmation = self.posting().settle(&changes, Terms::Prompt);
        self.posting().tell_by_date(&lines, &mut state.events, Part::Step);
        if !state.is_shadow && changes.iter().any(|change| change.item.charge.kind.has_cost()) {
            DecisionLog::settled(
                &self.call.definition,
                &self.call.options,
                &state.ledger.balances(),
            );
        }
        confirmation
    }

    fn finish_job(&self, job: &Arc<Job>, costs: Option<Amounts>) -> Confirmation {
        let freed = job.free_slots();
        match costs {
            Some(_) if job.is_expired() => self.mistake(crate::error::EXPIRED),
            Some(costs) => {
                job.close(costs);
                let settled = self.authority.jobs().run(job);
                return Confirmation::later(async { (settled.await, freed.await).1 });
            }
            None => {}
        }
        freed
    }

    fn mistake(&self, problem: &str) {
        self.authority.report(&self.call.definition, Trouble::Mistake(problem));
    }

    pub(super) fn posting(&self) -> Posting<'_> {
        Posting {
            backend: &*self.authority,
            policy: &self.call.definition,
            context: &self.context,
            call: self.id,
        }
    }
}

impl State {
    pub(super) fn new(ledger: Ledger) -> Self {
        let (degraded, is_shadow, is_waived, has_record, undecided, events, overspend) =
            Default::default();
        let ending = Some(Ending::Unknown);
        Self {
            ledger,
            ending,
            degraded,
            is_shadow,
            is_waived,
            has_record,
            undecided,
            events,
            overspend,
        }
    }

    /// An overspend whose receipts have not come by now is known by its date.
    pub(super) fn take_receipts(&mut self) {
        if let Some((date, limits, mut confirmation)) = self.overspend.take()
            && let Some(Settled::Applied(receipts)) = confirmation.ready()
        {
            self.ledger.confirm(
                date,
                limits.into_iter().zip(receipts.into_iter().chain(std::iter::repeat(None))),
            );
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.finish();
    }
}
