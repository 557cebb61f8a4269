//! The stocks of some policies' counters. A policy's are all in one table, so that a call is all or nothing.

use ahash::RandomState;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::stock::{Ask, Now, Slice, Stock};
use crate::algorithm::Balance;
use crate::store::request::{Decision, Item, Key, Wants};
use crate::time::Micros;

/// From this size on, a table that would have to grow first forgets the counters that hold no slice.
const FEWEST_BEFORE_SWEEP: usize = 16_384;

/// A counter and its number, since a slice is only for calls with the number that it was charged under.
pub(super) type Id = (Key, u64);
/// The slices to ask for, each with the position of its item in the request.
pub(super) type Wanted = Vec<(usize, Ask)>;

#[derive(Default)]
pub(super) struct Table(HashMap<Id, Stock, RandomState>);

pub(super) fn id(item: &Item) -> Id {
    (item.key, item.charge.capacity)
}

impl Table {
    pub(super) fn stock(&mut self, id: &Id) -> Option<&mut Stock> {
        self.0.get_mut(id)
    }

    /// Admits the call if slices cover all its items, and then also returns the slices to renew.
    pub(super) fn spend(
        &mut self,
        items: &[Item],
        wants: Wants,
        now: Now,
    ) -> Option<(Decision, Wanted)> {
        let is_covered =
            |item| self.0.get(&id(item)).is_some_and(|stock| stock.covers(&item.charge, now));
        if !items.iter().all(is_covered) {
            return None;
        }
        let (mut decision, mut wanted) = (Decision::admitted(now.wall), Wanted::new());
        for (at, item) in items.iter().enumerate() {
            let (stock, charge) = (self.stock(&id(item))?, &item.charge);
            let receipt = stock.spend(charge, now);
            if wants == Wants::Receipts {
                decision.receipts.push(receipt);
            }
            decision.balances.push(stock.balance(now));
            if stock.note_call(charge, now)
                && let Some(size) = stock.note_cost(charge)
                && let Some(ask) = stock.ask(size, charge, now)
            {
                wanted.push((at, ask));
            }
        }
        Some((decision, wanted))
    }

    /// Counts a call that the inner store admitted. If all its counters are busy and roomy, returns their slices.
    pub(super) fn observe(&mut self, items: &[Item], balances: &[Balance], now: Now) -> Wanted {
        if self.0.len() >= FEWEST_BEFORE_SWEEP && self.0.len() + items.len() > self.0.capacity() {
            self.0.retain(|_, stock| !stock.is_idle());
            self.0.reserve(self.0.len());
        }
        let mut are_busy = true;
        for (item, balance) in items.iter().zip(balances) {
            let stock = self.0.entry(id(item)).or_default();
            stock.note_balance(*balance, now);
            are_busy &= stock.note_call(&item.charge, now);
        }
        if !are_busy {
            return Wanted::new();
        }
        let sizes = items.iter().map(|item| self.stock(&id(item))?.note_cost(&item.charge));
        let sizes: SmallVec<[_; 4]> = sizes.collect();
        if sizes.contains(&None) {
            return Wanted::new();
        }
        let ask = |(at, item): (usize, &Item)| {
            Some((at, self.stock(&id(item))?.ask(sizes[at]?, &item.charge, now)?))
        };
        items.iter().enumerate().filter_map(ask).collect()
    }

    /// Returns how much of each item's counter this process holds, or has asked for.
    pub(super) fn held(&self, items: &[Item]) -> SmallVec<[u64; 4]> {
        items.iter().map(|item| self.0.get(&id(item)).map_or(0, Stock::held)).collect()
    }

    pub(super) fn ids_in_use(&self) -> Vec<Id> {
        self.0.iter().filter(|(_, stock)| !stock.is_idle()).map(|(id, _)| *id).collect()
    }

    /// Forgets the counters that `goes` picks, and returns their slices.
    pub(super) fn remove(&mut self, goes: impl Fn(&Key) -> bool) -> Vec<Slice> {
        let stocks = self.0.extract_if(|(key, _), _| goes(key));
        stocks.flat_map(|(_, mut stock)| stock.take_ended(Micros::MAX)).collect()
    }
}
