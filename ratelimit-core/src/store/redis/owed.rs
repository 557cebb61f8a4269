//! The changes that wait for Redis, summed by counter, so that a long outage takes little memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::script::NamedChange;
use crate::algorithm::{Issuer, MAX_USED, Receipt};
use crate::store::request::{Item, Key};
use crate::store::settlement::{Change, Effect};
use crate::time::Micros;

/// How many of a counter's latest sums a new change is compared with. A sliding window has 64 parts.
const RECENT: usize = 72;
/// No counter records more, and the script's numbers are exact up to this.
const MAX_AMOUNT: i64 = MAX_USED.cast_signed();

#[derive(Default)]
pub(super) struct Owed {
    counters: BTreeMap<Key, Counter>,
    len: usize,
}

struct Counter {
    key: Arc<str>,
    /// The number of the oldest settlement in them.
    since: u64,
    sums: Vec<Sum>,
}

struct Sum {
    /// It has the latest numbers, and its cost is the amount without its sign.
    item: Item,
    is_refund: bool,
    /// The date of a charge, or the receipt of a refund.
    receipt: Receipt,
    /// When it can no longer change its counter.
    ends_at: Micros,
}

impl Owed {
    /// Returns how many sums there are.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn has(&self, key: &Key) -> bool {
        self.counters.contains_key(key)
    }

    pub(super) fn first(&self) -> Option<Key> {
        self.counters.keys().next().copied()
    }

    /// Returns whether any of it is from the settlement with this number, or an earlier one.
    pub(super) fn dates_from(&self, number: u64) -> bool {
        self.counters.values().any(|counter| counter.since <= number)
    }

    /// Takes in a change of the settlement with this number. Returns false if it needs room, and there is none.
    pub(super) fn add(
        &mut self,
        named: &NamedChange,
        number: u64,
        has_room: bool,
        now: Micros,
    ) -> bool {
        let (new, key) = (Sum::of(&named.change, now), named.change.item.key);
        let empty =
            || Counter { key: Arc::clone(&named.key), since: number, sums: Vec::with_capacity(1) };
        let Counter { sums, since, .. } = self.counters.entry(key).or_insert_with(empty);
        let before = sums.len();
        let joined = sums
            .iter()
            .enumerate()
            .rev()
            .take(RECENT)
            .find_map(|(at, old)| Some((at, old.join(&new, now)?)));
        let is_kept = joined.is_some() || has_room;
        match joined {
            Some((at, sum)) if sum.item.charge.cost == 0 => drop(sums.remove(at)),
            Some((at, sum)) => sums[at] = sum,
            None if has_room => {
                if sums.len().is_power_of_two() {
                    sums.retain(|sum| now < sum.ends_at);
                }
                sums.push(new);
            }
            None => {}
        }
        (*since, self.len) = (number.min(*since), self.len + sums.len() - before);
        if sums.is_empty() {
            self.counters.remove(&key);
        }
        is_kept
    }

    /// Removes a counter's changes, in the order to apply them. Also returns their oldest settlement's number.
    ///
    /// Refunds of confirmed charges can be very many, and need no order, so it stops at `enough` of those.
    pub(super) fn take(
        &mut self,
        key: &Key,
        enough: usize,
        now: Micros,
    ) -> Option<(Vec<NamedChange>, u64)> {
        let counter = self.counters.get_mut(key)?;
        let (mut sums, name, since) = (Vec::new(), Arc::clone(&counter.key), counter.since);
        if counter.sums.len() > enough {
            let newest = counter.sums.len() - enough..;
            sums.extend(counter.sums.extract_if(newest, |sum| sum.receipt.stamp.is_some()));
        }
        if sums.is_empty() {
            sums = self.counters.remove(key)?.sums;
        }
        self.len -= sums.len();
        sums.retain(|sum| now < sum.ends_at);
        // A refund may be for one of the charges.
        sums.sort_by_key(|sum| (sum.is_refund, sum.receipt.at));
        let named = |Sum { item, is_refund, receipt, .. }| {
            let effect =
                if is_refund { Effect::Refund(receipt) } else { Effect::Charge(receipt.at) };
            NamedChange { key: Arc::clone(&name), change: Change { item, effect } }
        };
        Some((sums.into_iter().map(named).collect(), since))
    }

    /// Forgets what can no longer change its counter.
    pub(super) fn sweep(&mut self, now: Micros) {
        self.counters.retain(|_, Counter { sums, .. }| {
            sums.retain(|sum| now < sum.ends_at);
            !sums.is_empty()
        });
        self.len = self.counters.values().map(|counter| counter.sums.len()).sum();
    }
}

impl Sum {
    fn of(Change { item, effect }: &Change, now: Micros) -> Self {
        match *effect {
            Effect::Charge(date) => Self::new(*item, false, Receipt::dated(date), now),
            Effect::Refund(receipt) => {
                Self::new(*item, true, receipt.for_store(Issuer::Redis), now)
            }
        }
    }

    fn new(item: Item, is_refund: bool, receipt: Receipt, now: Micros) -> Self {
        // A bucket refills the rest of what it lacks first.
        let whole = item.costing(item.charge.cost + item.charge.capacity);
        Self { item, is_refund, receipt, ends_at: whole.charge.ends_at(now) }
    }

    fn amount(&self) -> i64 {
        self.item.charge.cost.cast_signed() * if self.is_refund { -1 } else { 1 }
    }

    /// Returns one sum that does what the two would, if there is one.
    fn join(&self, new: &Self, now: Micros) -> Option<Self> {
        let (earlier, later) =
            if self.receipt.at <= new.receipt.at { (self, new) } else { (new, self) };
        if self.item.charge.member() != new.item.charge.member()
            || self.receipt.stamp != new.receipt.stamp
        {
            return None;
        }
        let amount = (self.amount() + new.amount()).clamp(-MAX_AMOUNT, MAX_AMOUNT);
        let at = match self.receipt.stamp {
            _ if earlier.receipt.at == later.receipt.at => later.receipt.at,
            Some(_) => return None,
            // A refund reaches the charges from its date on.
            None => {
                let at = earlier.item.charge.join(earlier.receipt.at, later.receipt.at)?;
                if amount < 0 { earlier.receipt.at } else { at }
            }
        };
        Some(Self::new(
            new.item.costing(amount.unsigned_abs()),
            amount < 0,
            Receipt { at, ..new.receipt },
            now,
        ))
    }
}
