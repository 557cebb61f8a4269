//! A call from when it is first asked about until it is settled.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::costs::{Amounts, Ending, GivenAmounts, checked};
use super::ledger::{Changes, Ledger};
use crate::context::{Layers, RateContext};
use crate::decision_log::DecisionLog;
use crate::policy::{Call, Definition, Number, OwnedCall};
use crate::store::{BoxFuture, Confirmation, Decision, Item, Settled, Settlement, StoreError};
use crate::time::Micros;
use crate::{Error, LimitStatus};

/// What a call needs of the limiter that admitted it.
pub(crate) trait Authority: Send + Sync {
    fn now(&self) -> Micros;

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation;

    /// Decides whether the call may have more.
    fn extend(
        self: Arc<Self>,
        call: Arc<OpenCall>,
        amounts: GivenAmounts,
    ) -> BoxFuture<'static, Result<(), Error>>;

    /// Reports a mistake that has no caller to be given to.
    fn mistake(&self, policy: &Definition, problem: &str);
}

/// Whoever lets go of it last settles it: its permit, or a decision that it did not wait for.
pub(crate) struct OpenCall {
    pub(super) authority: Arc<dyn Authority>,
    pub(crate) call: OwnedCall,
    pub(crate) context: RateContext,
    state: Mutex<State>,
}

struct State {
    ledger: Ledger,
    /// This is `None` once it is settled.
    ending: Option<Ending>,
    degraded: Option<StoreError>,
    is_shadow: bool,
    /// Whether shadow mode has let it through where it would have been refused, so that it costs nothing.
    is_waived: bool,
    /// How many decisions it has gone on without.
    undecided: usize,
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
        let (degraded, is_shadow, is_waived, undecided, overspend) = Default::default();
        let (ledger, ending) = (Ledger::new(call.numbers.len()), Some(Ending::Unknown));
        let state =
            State { ledger, ending, degraded, is_shadow, is_waived, undecided, overspend }.into();
        let open =
            OpenCall { authority, call: OwnedCall::new(call), context: context.merged(), state };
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
        let state = &mut *self.call.state.lock();
        if self.is_ahead {
            state.undecided -= 1;
        } else {
            state.ledger.allow(&self.amounts);
        }
        let items = if decision.is_some() { items } else { &[] };
        if !self.is_extension {
            state.is_waived = decision.is_none();
            state.ledger.count_on(items);
        }
        match decision.filter(|_| !items.is_empty()) {
            Some(decision) => state.ledger.enter(&self.amounts, items, decision),
            None => state.ledger.enter(
                &self.amounts,
                &[],
                &Decision::admitted(self.call.authority.now()),
            ),
        }
        state.is_shadow = is_shadow;
        if !self.is_extension {
            state.degraded = decision.and_then(|decision| decision.degraded.clone());
        }
        Arc::clone(&self.call)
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
            Ok((limit, cost)) => self.state.lock().ledger.record(limit, cost),
            Err(problem) => self.authority.mistake(&self.call.definition, &problem),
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
        }
        is_let
    }

    /// Charges what has been recorded above the charges so far. `items` are the counters that now apply, if known.
    pub(crate) fn settle_overspend(&self, items: Option<&[Item]>) {
        let (state, now) = (&mut *self.state.lock(), self.authority.now());
        items.inspect(|items| state.ledger.count_on(items));
        state.take_receipts();
        let changes =
            if state.undecided == 0 { state.ledger.overspend(now) } else { Changes::new() };
        if !changes.is_empty() {
            let limits = changes.iter().map(|change| change.item.limit).collect();
            state.overspend = Some((now, limits, self.settle(&changes)));
        }
    }

    /// Says how the call ended. It is settled now, unless a decision on it is still to come.
    pub(super) fn close(self: Arc<Self>, ending: Ending) -> Confirmation {
        self.state.lock().ending = Some(ending);
        Arc::into_inner(self).map(|call| call.finish()).unwrap_or_default()
    }

    /// Frees the slots, and settles to the true cost. Only the first time counts.
    fn finish(&self) -> Confirmation {
        let (state, call) = (&mut *self.state.lock(), self.call.borrow());
        let Some(ending) = state.ending.take() else { return Confirmation::default() };
        let costs = ending.costs(&call).unwrap_or_else(|problem| {
            self.authority.mistake(call.definition, &problem);
            Amounts::default()
        });
        state.take_receipts();
        let changes = state.ledger.close(&costs, || self.authority.now());
        if changes.is_empty() {
            return Confirmation::default();
        }
        let confirmation = self.settle(&changes);
        // A shadow policy holds no call up, and shows in no header.
        if state.is_shadow {
            return Confirmation::default();
        }
        if changes.iter().any(|change| change.item.charge.kind.has_cost()) {
            DecisionLog::settled(call.definition, &call.options, &state.ledger.balances());
        }
        confirmation
    }

    fn settle(&self, changes: &Changes) -> Confirmation {
        let (policy, context) = (&self.call.definition, (&self.context).into());
        self.authority.settle(&Settlement { policy, context, changes, is_late: false })
    }
}

impl State {
    /// An overspend whose receipts have not come by now is known by its date.
    fn take_receipts(&mut self) {
        if let Some((date, limits, mut confirmation)) = self.overspend.take()
            && let Poll::Ready(Settled::Applied(receipts)) =
                Pin::new(&mut confirmation).poll(&mut Context::from_waker(Waker::noop()))
        {
            let receipts =
                limits.into_iter().zip(receipts).filter_map(|(limit, it)| Some((limit, it?)));
            self.ledger.confirm(date, receipts);
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.finish();
    }
}
