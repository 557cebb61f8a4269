//! What memory does behind another store: it follows that one's balances, to take over from them.

use super::tables::{Locked, MemoryStore};
use crate::algorithm::Balance;
use crate::store::request::{Decision, Item, Request};

impl MemoryStore {
    /// Makes its counters what the other store has just found.
    pub(in crate::store) fn follow(&self, request: &Request<'_>, decision: &Decision) {
        let (items, mut locked) = (request.items, Locked::new(self));
        locked.lock(items);
        let (now, is_charged) = (locked.now, decision.is_admitted && request.check().is_some());
        for (at, (Item { charge, .. }, balance)) in items.iter().zip(&decision.balances).enumerate()
        {
            // A balance does not say which members there are, so of those it knows only its own.
            let is_needed = if charge.kind.has_members() {
                is_charged && charge.cost > 0
            } else {
                balance.used > 0
            };
            let counter =
                if is_needed { locked.find_or_create(items, at) } else { locked.counter(at) };
            let Some(counter) = counter else { continue };
            counter.prepare(charge, now);
            if is_charged {
                locked.charge(at, charge);
            }
            if let Some(counter) = locked.counter(at) {
                counter.follow(charge, balance, now);
            }
        }
    }

    /// Returns whether any item that seems to fit is exhausted here, or has new numbers.
    pub(in crate::store) fn doubts_any(&self, items: &[Item], balances: &[Balance]) -> bool {
        if !balances.iter().any(Balance::fits) {
            return false;
        }
        let mut locked = Locked::new(self);
        locked.lock(items);
        let now = locked.now;
        items.iter().enumerate().filter(|(at, _)| balances[*at].fits()).any(
            |(at, Item { charge, .. })| {
                locked.counter(at).is_some_and(|counter| {
                    counter.numbers() != (charge.number, charge.capacity)
                        || !(counter.prepare(charge, now) || charge.is_soft)
                })
            },
        )
    }
}
