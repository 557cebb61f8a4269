//! What memory does behind another store: it follows that one's decisions, to take over from them.

use super::tables::{Locked, MemoryStore};
use crate::algorithm::Counter;
use crate::store::plan::{Item, Plan};

impl MemoryStore {
    /// Charges items that the other store admitted.
    pub(in crate::store) fn follow_admission(&self, plan: &mut Plan<'_>) {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        locked.create_missing(&plan.items);
        let now = locked.now;
        for (at, item) in plan.items.iter().enumerate() {
            match locked.counter(at) {
                // Another process has lifted the ban.
                Some(counter) if item.is_ban() => *counter = Counter::new(&item.charge, now),
                Some(counter) => counter.set_numbers(&item.charge),
                None => {}
            }
        }
        locked.charge_all(plan);
    }

    /// Learns what other processes have used of the counters that the other store found exhausted.
    pub(in crate::store) fn follow_denial(&self, items: &[Item]) {
        let mut locked = Locked::new(self);
        locked.lock(items);
        let now = locked.now;
        for (at, item) in items.iter().enumerate() {
            let is_exhausted = !item.fits() && !item.charge.kind.has_members();
            let counter =
                if is_exhausted { locked.find_or_create(items, at) } else { locked.counter(at) };
            if let Some(counter) = counter {
                counter.set_numbers(&item.charge);
                if is_exhausted {
                    counter.catch_up(&item.charge, &item.balance, now);
                }
            }
        }
    }

    /// Returns whether any item that seems to fit is exhausted here, or has new numbers.
    pub(in crate::store) fn doubts_any(&self, items: &[Item]) -> bool {
        if !items.iter().any(Item::fits) {
            return false;
        }
        let mut locked = Locked::new(self);
        locked.lock(items);
        let now = locked.now;
        items.iter().enumerate().filter(|(_, item)| item.fits()).any(|(at, Item { charge, .. })| {
            locked.counter(at).is_some_and(|counter| {
                counter.numbers() != (charge.number, charge.capacity)
                    || counter.wait(charge, now) > 0
            })
        })
    }
}
