//! What one call costs each limit, what it has been charged, and the lines that make the two agree.

use smallvec::SmallVec;

use super::costs::Amounts;
use crate::algorithm::{Balance, Receipt};
use crate::store::{Cause, Change, Decision, Effect, Item};
use crate::time::Micros;

/// A refund reaches back at least this many charges, which bounds the memory of a long stream.
const REFUNDABLE_CHARGES: usize = 1024;

pub(super) type Changes = SmallVec<[Change; 2]>;
pub(super) type Lines = SmallVec<[Line; 3]>;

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

/// One charge to one limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) amount: u64,
    /// This is by the store's clock.
    pub(super) date: Micros,
    /// This is `None` if no store counts it.
    pub(super) receipt: Option<Receipt>,
    /// Whether the store is yet to confirm it.
    pub(super) is_pending: bool,
}

/// What a ledger has just done. The store's changes and the meter's events are both made from these.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub(super) limit: usize,
    /// A refund's has the amount that is taken back, and is otherwise the charge's.
    pub(super) entry: Entry,
    pub(super) is_refund: bool,
}

/// A moment by this process's clock, and how far the store's clock is ahead of that.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) ours: Micros,
    pub(crate) lead: i64,
}

impl Moment {
    pub(crate) fn date(self) -> Micros {
        self.ours.saturating_add_signed(self.lead)
    }
}

impl Entry {
    /// Returns a charge that the store has not been asked about.
    pub(super) fn unasked(amount: u64, is_counted: bool, now: Moment) -> Self {
        let receipt = is_counted.then(|| Receipt::dated(now.ours));
        Self { amount, date: now.date(), receipt, is_pending: is_counted }
    }
}

impl Line {
    pub(super) fn charge(limit: usize, entry: Entry) -> Self {
        Self { limit, entry, is_refund: false }
    }

    pub(super) fn reversed(self) -> Self {
        Self { is_refund: !self.is_refund, ..self }
    }

    /// Returns the refund of a charge that is pending.
    pub(super) fn withdrawal(self) -> Option<Self> {
        self.entry.is_pending.then(|| self.reversed())
    }

    /// Returns what it does to this counter, if a store counts it.
    pub(super) fn change(&self, item: Option<Item>) -> Option<Change> {
        let receipt = self.entry.receipt.filter(|_| self.entry.amount > 0)?;
        let effect =
            if self.is_refund { Effect::Refund(receipt) } else { Effect::Charge(receipt.at) };
        Some(Change { item: item?.costing(self.entry.amount), effect })
    }
}

impl Ledger {
    pub(super) fn new(limits: usize) -> Self {
        Self((0..limits).map(|_| Account::default()).collect())
    }

    /// Returns a ledger with these counters, each with whether it applies now, and these charges.
    pub(super) fn of(counters: &[Option<(Item, bool)>], lines: impl Iterator<Item = Line>) -> Self {
        let mut ledger = Self::new(counters.len());
        for (item, is_counted) in counters.iter().flatten() {
            (ledger.0[item.limit].item, ledger.0[item.limit].is_counted) =
                (Some(*item), *is_counted);
        }
        for Line { limit, entry, .. } in lines {
            ledger.0[limit].enter(entry);
            ledger.0[limit].true_cost += entry.amount;
        }
        ledger
    }

    pub(super) fn counters(&self) -> Vec<Option<(Item, bool)>> {
        self.0.iter().map(|account| Some((account.item?, account.is_counted))).collect()
    }

    /// Returns every charge but the slots.
    pub(super) fn charges(&self) -> impl Iterator<Item = Line> {
        let accounts = self.0.iter().enumerate().filter(|(_, account)| !account.is_slot());
        accounts.flat_map(|(limit, account)| {
            account.entries.iter().map(move |entry| Line::charge(limit, *entry))
        })
    }

    pub(super) fn record(&mut self, limit: usize, true_cost: u64) {
        self.0[limit].true_cost = true_cost;
    }

    /// Returns the true cost of each limit. These `costs` outrank the records.
    pub(super) fn true_costs(&self, costs: &Amounts) -> Amounts {
        self.0
            .iter()
            .enumerate()
            .map(|(limit, account)| costs.get(limit).or(Some(account.true_cost)))
            .collect()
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
    pub(super) fn enter(
        &mut self,
        amounts: &Amounts,
        items: &[Item],
        decision: &Decision,
        date: Micros,
    ) -> Lines {
        for (item, balance) in items.iter().zip(&decision.balances) {
            self.0[item.limit].balance = Some(*balance);
        }
        let is_late =
            decision.degraded.as_ref().is_some_and(|error| error.cause() != Cause::MemoryFull);
        let enter = |(limit, amount)| {
            let at = items.iter().position(|item| item.limit == limit);
            let receipt = at.and_then(|at| *decision.receipts.get(at)?);
            let entry = Entry { amount, date, receipt, is_pending: is_late && receipt.is_some() };
            Line::charge(limit, self.0[limit].enter(entry))
        };
        amounts.iter().map(enter).collect()
    }

    /// Enters amounts that no decision has charged. Those of these items are then due to the store.
    pub(super) fn enter_unasked(
        &mut self,
        amounts: &Amounts,
        items: &[Item],
        now: Moment,
    ) -> Lines {
        let enter = |(limit, amount)| {
            let entry = Entry::unasked(amount, items.iter().any(|item| item.limit == limit), now);
            Line::charge(limit, self.0[limit].enter(entry))
        };
        amounts.iter().map(enter).collect()
    }

    /// Enters what the true costs are above the charges so far.
    pub(super) fn overspend(&mut self, now: Moment) -> Lines {
        let accounts = self.0.iter_mut().enumerate();
        accounts
            .filter_map(|(limit, account)| Some(Line::charge(limit, account.overspend(now)?)))
            .collect()
    }

    /// Takes the receipts that the store has given for an overspend, with the index of each one's limit.
    pub(super) fn confirm(
        &mut self,
        date: Micros,
        receipts: impl Iterator<Item = (usize, Option<Receipt>)>,
    ) {
        for (limit, receipt) in receipts {
            let mut entries = self.0[limit].entries.iter_mut();
            if let Some(entry) = entries.rfind(|entry| entry.receipt == Some(Receipt::dated(date)))
            {
                (entry.receipt, entry.is_pending) = (receipt.or(entry.receipt), false);
            }
        }
    }

    /// Frees the slots and settles every account. These `costs` outrank the records.
    pub(super) fn close(&mut self, costs: &Amounts, now: impl Fn() -> Moment) -> Lines {
        let mut lines = Lines::new();
        for (limit, account) in self.0.iter_mut().enumerate() {
            account.true_cost =
                if account.is_slot() { 0 } else { costs.get(limit).unwrap_or(account.true_cost) };
            while let Some(entry) = account.refund() {
                lines.push(Line { limit, entry, is_refund: true });
            }
            if account.true_cost > account.charged {
                lines.extend(account.overspend(now()).map(|entry| Line::charge(limit, entry)));
            }
        }
        lines
    }

    /// Returns what these lines do to the counters.
    pub(super) fn changes(&self, lines: impl IntoIterator<Item = Line>) -> Changes {
        lines.into_iter().filter_map(|line| line.change(self.0[line.limit].item)).collect()
    }

    /// Returns each counter that the store has told of, with its balance.
    pub(super) fn balances(&self) -> impl Iterator<Item = (&Item, &Balance)> + Clone {
        self.0.iter().filter_map(|account| account.item.as_ref().zip(account.balance.as_ref()))
    }
}

impl Account {
    fn is_slot(&self) -> bool {
        self.item.is_some_and(|item| item.charge.kind.has_slots())
    }

    fn enter(&mut self, entry: Entry) -> Entry {
        if self.entries.len() == 2 * REFUNDABLE_CHARGES {
            let amount =
                self.entries.drain(1..REFUNDABLE_CHARGES).map(|old| old.amount).sum::<u64>();
            let first = &mut self.entries[0];
            *first =
                Entry { amount: first.amount + amount, receipt: None, is_pending: false, ..*first };
        }
        self.charged += entry.amount;
        if entry.amount > 0 {
            self.entries.push(entry);
        }
        entry
    }

    fn overspend(&mut self, now: Moment) -> Option<Entry> {
        let amount = self.true_cost.checked_sub(self.charged).filter(|excess| *excess > 0)?;
        let entry = self.enter(Entry::unasked(amount, self.is_counted, now));
        self.used(&entry).into_iter().for_each(|used| *used += amount);
        Some(entry)
    }

    /// Takes back what the newest charge has above the true cost.
    fn refund(&mut self) -> Option<Entry> {
        let excess = self.charged.checked_sub(self.true_cost).filter(|excess| *excess > 0)?;
        let newest = self.entries.pop()?;
        let amount = newest.amount.min(excess);
        self.charged -= amount;
        self.used(&newest).into_iter().for_each(|used| *used = used.saturating_sub(amount));
        Some(Entry { amount, ..newest })
    }

    /// Returns what the counter has used, if this entry changes that.
    fn used(&mut self, entry: &Entry) -> Option<&mut u64> {
        self.item.filter(|item| item.charge.kind.has_cost() && entry.receipt.is_some())?;
        self.balance.as_mut().map(|balance| &mut balance.used)
    }
}
