//! What one call has been charged of each limit, and the adjustments that make that its true cost.

use smallvec::SmallVec;

use crate::Count;
use crate::grammar::MAX_NUMBER;
use crate::policy::Number;
use crate::store::{Adjustment, Change, LateReceipts, Plan, Receipts};

/// A refund reaches back at least this many charges, which bounds the memory of a long stream.
const REFUNDABLE_CHARGES: usize = 1024;

pub(super) type Adjustments = SmallVec<[Adjustment; 4]>;

/// How a call ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// The charge stands, or what was recorded.
    Unknown,
    /// The same, if the policy's `count` counts a call that ended so.
    Outcome {
        is_success: bool,
    },
    TrueCost(Number),
}

impl Ending {
    #[inline]
    pub(crate) fn of(is_success: Option<bool>) -> Self {
        is_success.map_or(Self::Unknown, |is_success| Self::Outcome { is_success })
    }

    /// Returns the true cost that it gives a call under this `count`, if any.
    pub(super) fn true_cost(self, count: Option<Count>) -> Result<Option<u64>, String> {
        match self {
            Self::Unknown => Ok(None),
            Self::Outcome { is_success } => {
                let uncounted = if is_success { Count::Errors } else { Count::Successes };
                Ok((count == Some(uncounted)).then_some(0))
            }
            Self::TrueCost(cost) => checked_cost(cost).map(Some),
        }
    }
}

pub(super) fn checked_cost(cost: Number) -> Result<u64, String> {
    cost.up_to(MAX_NUMBER).ok_or_else(|| format!("a settled cost is not from 0 to {MAX_NUMBER}"))
}

/// There is an account for each item of the call's plan, in order.
pub(super) struct Ledger(Vec<Account>);

#[derive(Default)]
struct Account {
    /// The latest charges, oldest first.
    entries: SmallVec<[Entry; 1]>,
    /// The sum of all the charges, and the part of it that was made without the store.
    charged: u64,
    degraded: u64,
    true_cost: Option<u64>,
    /// Whether the true cost came from `record`. The store then learns all of it, even after an outage.
    is_recorded: bool,
}

struct Entry {
    amount: u64,
    source: Source,
}

enum Source {
    Check { receipts: Receipts, is_degraded: bool },
    Overspend(LateReceipts),
}

impl Ledger {
    pub(super) fn new(plan: &Plan<'_>) -> Self {
        let mut ledger = Self(plan.items.iter().map(|_| Account::default()).collect());
        for (at, account) in ledger.0.iter_mut().enumerate() {
            account.enter(Entry::of(plan, at));
        }
        ledger
    }

    pub(super) fn record(&mut self, at: usize, true_cost: u64) {
        (self.0[at].true_cost, self.0[at].is_recorded) = (Some(true_cost), true);
    }

    /// Enters an extension by `amount`. `charge` is its plan and its position there, if it is known.
    pub(super) fn extended(&mut self, at: usize, amount: u64, charge: Option<(&Plan<'_>, usize)>) {
        let account = &mut self.0[at];
        account.true_cost = account.true_cost.map(|cost| cost + amount);
        let source = Source::Check { receipts: Receipts::default(), is_degraded: false };
        account.enter(charge.map_or(Entry { amount, source }, |(plan, at)| Entry::of(plan, at)));
    }

    /// Enters what has been recorded above the charges so far, and returns it for the store.
    pub(super) fn overspend(&mut self) -> Adjustments {
        let overspend = |(at, account): (usize, &mut Account)| {
            let amount =
                account.true_cost?.checked_sub(account.charged).filter(|excess| *excess > 0)?;
            let receipts = LateReceipts::default();
            account.enter(Entry { amount, source: Source::Overspend(receipts.clone()) });
            Some(Adjustment { at, amount, change: Change::Overspend(Some(receipts)) })
        };
        self.0.iter_mut().enumerate().filter_map(overspend).collect()
    }

    /// Returns what frees the slots and settles every account. A `true_cost` outranks the records.
    pub(super) fn close(self, plan: &Plan<'_>, true_cost: Option<u64>) -> Adjustments {
        let mut adjustments = Adjustments::new();
        for (at, (item, mut account)) in plan.items.iter().zip(self.0).enumerate() {
            let is_settled = plan.own_costs == 0 || plan.own_costs >> item.limit & 1 == 1;
            let final_cost = match true_cost.filter(|_| is_settled) {
                _ if item.is_slot() || item.is_ban() => 0,
                Some(cost) if item.charge.kind.has_members() => cost.min(1),
                cost => cost.or(account.true_cost).unwrap_or(account.charged),
            };
            let mut adjust = |amount, change| {
                adjustments.extend((amount > 0).then_some(Adjustment { at, amount, change }));
            };
            account.refund_down_to(final_cost, &mut adjust);
            let excess = final_cost.saturating_sub(account.charged);
            if account.is_recorded {
                adjust(account.degraded, Change::Backfill);
            }
            let is_local = plan.degraded.is_some() && !account.is_recorded;
            adjust(excess, if is_local { Change::LocalOverspend } else { Change::Overspend(None) });
        }
        adjustments
    }
}

impl Account {
    fn enter(&mut self, entry: Entry) {
        if self.entries.len() == 2 * REFUNDABLE_CHARGES {
            self.entries.drain(..REFUNDABLE_CHARGES);
        }
        self.charged += entry.amount;
        self.degraded += if entry.is_degraded() { entry.amount } else { 0 };
        self.entries.extend((entry.amount > 0).then_some(entry));
    }

    /// Takes the newest charges first.
    fn refund_down_to(&mut self, cost: u64, mut adjust: impl FnMut(u64, Change)) {
        while self.charged > cost
            && let Some(entry) = self.entries.pop()
        {
            let amount = entry.amount.min(self.charged - cost);
            self.charged -= amount;
            self.degraded -= if entry.is_degraded() { amount } else { 0 };
            let change = match entry.source {
                Source::Check { receipts, .. } => Change::Refund(receipts),
                Source::Overspend(late) => Change::refund_of(late),
            };
            adjust(amount, change);
        }
    }
}

impl Entry {
    fn of(plan: &Plan<'_>, at: usize) -> Self {
        let (receipts, is_degraded) = (plan.receipts(at), plan.degraded.is_some());
        Self { amount: plan.items[at].charge.cost, source: Source::Check { receipts, is_degraded } }
    }

    fn is_degraded(&self) -> bool {
        matches!(self.source, Source::Check { is_degraded: true, .. })
    }
}
