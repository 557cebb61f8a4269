//! Settlements in memory, which is never late, and so dates every charge now.

use smallvec::SmallVec;

use super::store::full;
use super::tables::{Locked, MemoryStore};
use crate::algorithm::Charge;
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Event, Loss};
use crate::store::request::Item;
use crate::store::settlement::{Change, Effect, Settled, Settlement, Terms};

const NO_ROOM_FOR_NOTES: &str =
    "the memory store is full of tickets and keys of `charge_once`: raise `max_counters`";

impl MemoryStore {
    pub(super) fn settle_now(&self, settlement: &Settlement<'_>) -> Settled {
        let Terms::Guarded(guard) = settlement.terms else {
            return self.apply(settlement.changes, matches!(settlement.terms, Terms::Whole));
        };
        let (mut notes, now) = (self.notes.lock(), self.now());
        let found = notes.read(guard.name, now);
        if found != guard.expected {
            return Settled::Found(found.into());
        }
        if !notes.has_room(guard.name, self.max_counters, now) {
            return Settled::Refused(StoreError::new(Cause::MemoryFull, NO_ROOM_FOR_NOTES));
        }
        let settled = self.apply(settlement.changes, true);
        if let Settled::Applied(_) = settled {
            notes.write(guard, now);
        }
        settled
    }

    /// If it must be `whole`, nothing is applied unless every charge has a counter.
    fn apply(&self, changes: &[Change], is_whole: bool) -> Settled {
        // Each counter comes once, with a cost if it is charged.
        let mut items = SmallVec::<[Item; 4]>::new();
        for Change { item, effect } in changes {
            let cost = u64::from(matches!(effect, Effect::Charge(_)));
            match items.iter_mut().find(|other| other.key == item.key) {
                Some(other) => other.charge.cost |= cost,
                None => items.push(item.costing(cost)),
            }
        }
        let (mut locked, mut receipts) = (Locked::new(self), Vec::new());
        locked.lock(&items);
        if !locked.create_missing(&items) {
            if is_whole {
                return Settled::Refused(full());
            } else if self.keeps_forever() {
                (self.report)(Event::SettlementLost(Loss::Overflow));
            }
        }
        let now = locked.now;
        for Change { item: Item { key, charge, .. }, effect } in changes {
            let at = items.iter().position(|item| item.key == *key).unwrap_or_default();
            let Some(counter) = locked.counter(at) else {
                receipts.extend(matches!(effect, Effect::Charge(_)).then_some(None));
                continue;
            };
            counter.advance(now);
            if let Effect::Refund(receipt) = effect {
                counter.refund(charge, receipt, now);
                continue;
            }
            // A counter in use keeps its numbers, which may be newer than this call's.
            if counter.is_empty() {
                counter.set_numbers(charge);
            }
            let cost = counter.bounded(charge.cost);
            locked.charge(at, &Charge { cost, ..*charge });
            receipts.push(locked.counter(at).map(|counter| counter.receipt(now)));
        }
        Settled::Applied(receipts)
    }
}
