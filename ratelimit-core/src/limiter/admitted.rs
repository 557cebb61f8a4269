//! An admitted call, from its decision to its settlement.

use std::sync::Arc;

use super::decision_log::DecisionLog;
use super::engine::Engine;
use super::ledger::{Adjustments, Ending, Ledger, checked_cost};
use crate::policy::Number;
use crate::store::{Adjustment, Change, Confirmation, Plan};
use crate::telemetry;

/// Dropping it frees its slots, and settles what has been recorded.
pub(super) struct AdmittedCall {
    pub(super) engine: Arc<Engine>,
    pub(super) plan: Box<Plan<'static>>,
    /// Most calls never need one.
    ledger: Option<Ledger>,
    is_closed: bool,
}

impl AdmittedCall {
    pub(super) fn new(engine: &Arc<Engine>, plan: &mut Plan<'_>) -> Self {
        Self { engine: Arc::clone(engine), plan: plan.take(), ledger: None, is_closed: false }
    }

    pub(super) fn ledger(&mut self) -> &mut Ledger {
        self.ledger.get_or_insert_with(|| Ledger::new(&self.plan))
    }

    /// Returns the position of the limit's item and the checked cost, unless the limit does not apply.
    pub(super) fn find(&self, id: &str, cost: Number) -> Result<Option<(usize, u64)>, String> {
        let limit = self.plan.definition.find(id)?;
        if !self.plan.definition.limits[limit].kind.has_cost() {
            return Err(format!("`{id}` does not count cost: give the id of a limit that does"));
        }
        let (at, cost) =
            (self.plan.items.iter().position(|item| item.limit == limit), checked_cost(cost)?);
        Ok(at.map(|at| (at, cost)))
    }

    pub(super) fn record(&mut self, id: &str, cost: Number) {
        match self.find(id, cost) {
            Ok(Some((at, cost))) => self.ledger().record(at, cost),
            Ok(None) => {}
            Err(problem) => telemetry::invalid_settlement(&self.plan.definition, &problem),
        }
    }

    /// Charges what has been recorded above the charges so far.
    pub(super) fn settle_overspend(&mut self) {
        let overspend = self.ledger().overspend();
        drop(self.adjust(&overspend));
    }

    /// Frees the slots, and settles to the true cost if there is one. Only the first time counts.
    pub(super) fn close(&mut self, ending: Ending) -> Confirmation {
        if std::mem::replace(&mut self.is_closed, true) {
            return Confirmation::default();
        }
        let true_cost = ending.true_cost(self.plan.options.count).unwrap_or_else(|problem| {
            telemetry::invalid_settlement(&self.plan.definition, &problem);
            None
        });
        let is_settled = true_cost.is_some() || self.ledger.is_some();
        if !is_settled && !self.plan.definition.has_slots {
            return Confirmation::default();
        }
        let ledger = self.ledger.take().unwrap_or_else(|| Ledger::new(&self.plan));
        let confirmation = self.adjust(&ledger.close(&self.plan, true_cost));
        // A shadow policy holds no call up, and shows in no header.
        if self.plan.options.shadow {
            return Confirmation::default();
        }
        if is_settled {
            DecisionLog::settled(&self.plan);
        }
        confirmation
    }

    /// Sends adjustments to the store, and brings the plan's balances in line with them.
    fn adjust(&mut self, adjustments: &Adjustments) -> Confirmation {
        if adjustments.is_empty() {
            return Confirmation::default();
        }
        let confirmation = self.engine.store.adjust(&self.plan, adjustments);
        for Adjustment { at, amount, change } in adjustments {
            let item = &mut self.plan.items[*at];
            let amount = if item.charge.kind.has_cost() { *amount } else { 0 };
            match change {
                Change::Refund(_) | Change::LateRefund(_) => {
                    item.balance.used = item.balance.used.saturating_sub(amount);
                    self.engine.waiters.room_freed(&item.key);
                }
                Change::Overspend(_) | Change::LocalOverspend => item.balance.used += amount,
                Change::Backfill => {}
            }
        }
        confirmation
    }
}

impl Drop for AdmittedCall {
    #[inline(never)]
    fn drop(&mut self) {
        self.close(Ending::Unknown);
    }
}
