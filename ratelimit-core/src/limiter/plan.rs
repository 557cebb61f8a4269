//! What a call asks of its counters, under the overrides of the moment.

use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::algorithm::Balance;
use crate::decision_log::DecisionLog;
use crate::error::{Error, Reason};
use crate::grammar::MAX_LIMITS;
use crate::permit::Amounts;
use crate::policy::{Call, CallOptions, Definition};
use crate::status::LimitStatus;
use crate::store::{Action, Check, Item, Waited, Wants};
use crate::time::Micros;

/// What a plan is made for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    Check,
    Peek,
    /// To charge an admitted call these amounts more, and its other limits nothing.
    Extend(&'a Amounts),
    /// To charge these amounts, whether or not they fit. It needs nothing of the other limits.
    Charge(&'a Amounts),
    Restore(&'a Amounts),
    Reset,
    /// To find the counter of the limit with this index, whatever its numbers.
    Counter(usize),
}

/// What a call asks, under the overrides of the moment.
pub(super) struct Plan {
    pub(super) options: CallOptions,
    /// There is one for each limit that applies and allows anything, in the policy's order.
    pub(super) items: ArrayVec<Item, MAX_LIMITS>,
    /// The items that can never fit, because their limit is 0 or below their cost.
    pub(super) impossible: Vec<Item>,
    /// Why the call cannot be decided, or that its caller is blocked.
    pub(super) error: Option<Error>,
    /// A bit for the index of each limit that an override has lifted, and that goes on counting.
    pub(super) lifted: u16,
    pub(super) is_extension: bool,
    pub(super) waited: Option<Waited>,
}

impl Plan {
    #[inline(always)]
    pub(super) fn new(options: CallOptions) -> Self {
        Self {
            options,
            items: ArrayVec::new(),
            impossible: Vec::new(),
            error: None,
            lifted: 0,
            is_extension: false,
            waited: None,
        }
    }

    /// Returns whether only the store can say if the call fits.
    pub(super) fn needs_store(&self) -> bool {
        self.error.is_none() && self.impossible.is_empty() && !self.items.is_empty()
    }

    /// Returns whether the limit with this index applies to the call.
    pub(super) fn applies(&self, limit: usize) -> bool {
        self.items.iter().chain(&self.impossible).any(|item| item.limit == limit)
    }

    /// Returns why the call is refused whatever the counters hold, if it is.
    #[inline(always)]
    pub(super) fn refusal(
        &mut self,
        policy: &Arc<Definition>,
        now: impl FnOnce() -> Micros,
    ) -> Option<Error> {
        if self.error.is_none() && !self.impossible.is_empty() {
            let limits = self.statuses(policy, &[], now());
            return Some(Error::new(policy, Reason::Limited { limits, is_degraded: false }));
        }
        self.error.take()
    }

    #[inline(always)]
    pub(super) fn check(&self, call: &Call<'_>) -> Check {
        let wants = if call.needs_permit() {
            Wants::Receipts
        } else if DecisionLog::is_in_scope() {
            Wants::Balances
        } else {
            Wants::Verdict
        };
        let starts_bans = call.definition.starts_bans && !self.options.shadow && !self.is_extension;
        Check { wants, starts_bans, is_settled: self.options.settled, waited: self.waited }
    }

    #[inline(always)]
    pub(super) fn may_wait(&self) -> bool {
        self.options.wait > 0 && !self.options.shadow && self.needs_store()
    }

    /// Returns the check of a call that may wait, whose denial is not yet final.
    pub(super) fn try_in_turn(&self, call: &Call<'_>) -> Action {
        let check = self.check(call);
        Action::Check(Check {
            starts_bans: false,
            wants: check.wants.max(Wants::Balances),
            ..check
        })
    }

    /// Returns the status of each limit that has a balance or can never fit, in the policy's order.
    #[cold]
    pub(super) fn statuses(
        &self,
        policy: &Arc<Definition>,
        balances: &[Balance],
        now: Micros,
    ) -> Vec<LimitStatus> {
        let mut limits: Vec<_> =
            LimitStatus::shown(policy, self.items.iter().zip(balances)).collect();
        for item in &self.impossible {
            let found = limits.binary_search_by_key(&item.limit, |limit| limit.index);
            let at = found.unwrap_or_else(|at| {
                limits.insert(at, LimitStatus::new(policy, item, &Balance::empty(now)));
                at
            });
            limits[at].wait = None;
        }
        limits
    }

    /// Notes that the last item can never fit. It stays among the items if a peek can read how much is used.
    #[cold]
    pub(super) fn set_aside(&mut self, purpose: Purpose<'_>) {
        let Some(item) = self.items.pop() else { return };
        if let Purpose::Charge(_) | Purpose::Restore(_) = purpose {
            // These need not fit. But a bucket of 0 would never refill.
            self.items.extend(
                (item.charge.capacity > 0 || item.charge.kind.can_be_soft()).then_some(item),
            );
            return;
        }
        self.impossible.push(item);
        if item.charge.capacity > 0 {
            self.items.push(item.costing(item.charge.capacity));
        }
    }
}
