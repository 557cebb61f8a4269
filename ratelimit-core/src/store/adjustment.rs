//! Changes to the charges of a call that was admitted.

use std::sync::Arc;

use parking_lot::Mutex;

use super::plan::{Plan, Receipts};
use crate::algorithm::Charge;

#[derive(Clone, Debug)]
pub(crate) struct Adjustment {
    /// The position of an item in the call's plan.
    pub(crate) at: usize,
    pub(crate) amount: u64,
    pub(crate) change: Change,
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// Takes the amount out of one charge, in each store that made it. A slot is released so.
    Refund(Receipts),
    /// The same for an overspend that Redis has not confirmed, once it has.
    LateRefund(LateReceipts),
    /// Charges the amount whether or not it fits, and leaves the receipts here if they are wanted.
    Overspend(Option<LateReceipts>),
    /// The same in this process alone, for a call that the store never heard of.
    LocalOverspend,
    /// Tells the store of a charge that was made without it.
    Backfill,
}

/// Receipts that each store fills in once it has made the charge.
pub(crate) type LateReceipts = Arc<Mutex<Receipts>>;

impl Change {
    /// Returns the refund of the overspend that these receipts are for.
    pub(crate) fn refund_of(late: LateReceipts) -> Self {
        let receipts = *late.lock();
        if receipts.redis.is_some() { Self::Refund(receipts) } else { Self::LateRefund(late) }
    }
}

impl Adjustment {
    /// Returns its item's charge, with the amount as the cost.
    pub(super) fn charge(&self, plan: &Plan<'_>) -> Charge {
        Charge { cost: self.amount, ..plan.items[self.at].charge }
    }
}
