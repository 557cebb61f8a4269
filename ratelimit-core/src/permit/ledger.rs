//! What one call costs each limit, what it has been charged, and the changes that make the two agree.

use smallvec::SmallVec;

use super::costs::Amounts;
use crate::algorithm::{Balance, Receipt};
use crate::store::{Change, Decision, Effect, Item};
use crate::time::Micros;

/// A refund reaches back at least this many charges, which bounds the memory of a long stream.
const REFUNDABLE_CHARGES: usize = 1024;

pub(super) type Changes = SmallVec<[Change; 2]>;

/// There is an account for each limit of the policy, whether or not a store counts it.
pub(super) struct Ledger(Vec<Account>);

#[derive(Default)]
struct Account {
    true_cost: u64,
    /// The sum of the entries.
    charged: u64,
    /// The oldest comes first.
    entries: SmallVec<[Entry; 1]>,
    /// Its counter, with the latest numbers, if any decision has had one.
    item: Option<Item>,
    /// Whether the limit applies now, so that an overspend goes to that counter.
    is_counted: bool,
    /// The counter as the store last told of it, and as this call has changed it since.
    balance: Option<Balance>,
}

struct Entry {
    amount: u64,
    /// This is `None` if no store counts it.
    receipt: Option<Receipt>,
}

impl Ledger {
    pub(super) fn new(limits: usize) -> Self {
        Self((0..limits).map(|_| Account::default()).collect())
    }

    pub(super) fn record(&mut self, limit: usize, true_cost: u64) {
        self.0[limit].true_cost = true_cost;
    }

    /// Adds amounts that the call has been allowed to its true cost.
    pub(super) fn allow(&mut self, amounts: &Amounts) {
        for (limit, amount) in amounts.iter() {
            self.0[limit].true_cost = self.0[limit].true_cost.saturating_add(amount);
        }
    }

    /// Notes that the limits which now apply to the call are those of these items.
    pub(super) fn count_on(&mut self, items: &[Item]) {
        self.0.iter_mut().for_each(|account| account.is_counted = false);
        for item in items {
            (self.0[item.limit].item, self.0[item.limit].is_counted) = (Some(*item), true);
        }
    }

    /// Enters amounts as charged by this decision, on the items that it has.
    pub(super) fn enter(&mut self, amounts: &Amounts, items: &[Item], decision: &Decision) {
        for (item, balance) in items.iter().zip(&decision.balances) {
            self.0[item.limit].balance = Some(*balance);
        }
        for (limit, amount) in amounts.iter() {
            let at = items.iter().position(|item| item.limit == limit);
            let receipt = at.and_then(|at| *decision.receipts.get(at)?);
            self.0[limit].enter(Entry { amount, receipt });
        }
    }

    /// Enters what the true costs are above the charges so far, and returns that for the store.
    pub(super) fn overspend(&mut self, date: Micros) -> Changes {
        self.0.iter_mut().filter_map(|account| account.overspend(date)).collect()
    }

    /// Takes the receipts that the store has given for an overspend, with the index of each one's limit.
    pub(super) fn confirm(
        &mut self,
        date: Micros,
        receipts: impl Iterator<Item = (usize, Receipt)>,
    ) {
        for (limit, receipt) in receipts {
            let mut entries = self.0[limit].entries.iter_mut();
            if let Some(entry) = entries.rfind(|entry| entry.receipt == Some(Receipt::dated(date)))
            {
                entry.receipt = Some(receipt);
            }
        }
    }

    /// Returns what frees the slots and settles every account. These `costs` outrank the records.
    pub(super) fn close(&mut self, costs: &Amounts, now: impl Fn() -> Micros) -> Changes {
        let mut changes = Changes::new();
        for (limit, account) in self.0.iter_mut().enumerate() {
            let is_slot = account.item.is_some_and(|item| item.charge.kind.has_slots());
            account.true_cost =
                if is_slot { 0 } else { costs.get(limit).unwrap_or(account.true_cost) };
            account.refund(&mut changes);
            if account.true_cost > account.charged {
                changes.extend(account.overspend(now()));
            }
        }
        changes
    }

    /// Returns each counter that the store has told of, with its balance.
    pub(super) fn balances(&self) -> impl Iterator<Item = (&Item, &Balance)> + Clone {
        self.0.iter().filter_map(|account| account.item.as_ref().zip(account.balance.as_ref()))
    }
}

impl Account {
    fn enter(&mut self, entry: Entry) {
        if self.entries.len() == 2 * REFUNDABLE_CHARGES {
            let amount =
                self.entries.drain(1..REFUNDABLE_CHARGES).map(|old| old.amount).sum::<u64>();
            (self.entries[0].amount, self.entries[0].receipt) =
                (self.entries[0].amount + amount, None);
        }
        self.charged += entry.amount;
        self.entries.extend((entry.amount > 0).then_some(entry));
    }

    fn overspend(&mut self, date: Micros) -> Option<Change> {
        let amount = self.true_cost.checked_sub(self.charged).filter(|excess| *excess > 0)?;
        let item = self.item.filter(|_| self.is_counted);
        self.enter(Entry { amount, receipt: item.map(|_| Receipt::dated(date)) });
        let change = Change { item: item?.costing(amount), effect: Effect::Charge(date) };
        self.note(&change);
        Some(change)
    }

    /// Takes back what is charged above the true cost, from the newest charges first.
    fn refund(&mut self, changes: &mut Changes) {
        while self.charged > self.true_cost
            && let Some(Entry { amount, receipt }) = self.entries.pop()
        {
            let amount = amount.min(self.charged - self.true_cost);
            self.charged -= amount;
            if let Some((item, receipt)) = self.item.zip(receipt) {
                let change = Change { item: item.costing(amount), effect: Effect::Refund(receipt) };
                self.note(&change);
                changes.push(change);
            }
        }
    }

    fn note(&mut self, Change { item, effect }: &Change) {
        if let Some(balance) = self.balance.as_mut().filter(|_| item.charge.kind.has_cost()) {
            balance.used = match effect {
                Effect::Charge(_) => balance.used + item.charge.cost,
                Effect::Refund(_) => balance.used.saturating_sub(item.charge.cost),
            };
        }
    }
}
