//! The memory store: it locks the tables of a call, and then decides it.

use smallvec::SmallVec;

use super::tables::{Locked, MemoryStore};
use crate::Health;
use crate::algorithm::{Balance, Charge, Counter};
use crate::policy::OnStoreFailure;
use crate::store::error::{Cause, StoreError};
use crate::store::interface::{Answer, BoxFuture, Outcome, Store};
use crate::store::request::{Action, Check, Decision, Item, Request, Wants};
use crate::store::settlement::{Change, Confirmation, Effect, Settled, Settlement};
use crate::time::Micros;

impl Store for MemoryStore {
    fn decide(&self, request: &Request<'_>) -> Answer {
        Answer::Now(self.decide_now(request))
    }

    /// Memory is never late, so it dates every charge now.
    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        let mut items = SmallVec::<[Item; 4]>::new();
        for Change { item, .. } in settlement.changes {
            items.extend(items.iter().all(|other| other.key != item.key).then_some(*item));
        }
        let (mut locked, mut receipts) = (Locked::new(self), Vec::new());
        locked.lock(&items);
        let now = locked.now;
        for Change { item: Item { key, charge, .. }, effect } in settlement.changes {
            let at = items.iter().position(|item| item.key == *key).unwrap_or_default();
            locked.counter(at).into_iter().for_each(|counter| counter.advance(now));
            if let Effect::Refund(receipt) = effect {
                locked
                    .counter(at)
                    .into_iter()
                    .for_each(|counter| counter.refund(charge, receipt, now));
                continue;
            }
            let cost = locked.find_or_create(&items, at).map_or(0, |counter| {
                // A counter in use keeps its numbers, which may be newer than this call's.
                if counter.is_empty() {
                    counter.set_numbers(charge);
                }
                counter.bounded(charge.cost)
            });
            locked.charge(at, &Charge { cost, ..*charge });
            receipts.push(locked.counter(at).map(|counter| counter.receipt(now)));
        }
        Confirmation::now(Settled::Applied(receipts))
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async { Ok(()) })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        health.counters = self.counters();
        health.evictions = self.evictions();
        Box::pin(async {})
    }
}

impl MemoryStore {
    #[inline(always)]
    pub(in crate::store) fn decide_now(&self, request: &Request<'_>) -> Outcome {
        let mut locked = Locked::new(self);
        match request.action {
            Action::Check(check) => locked.check(request, check),
            _ => locked.act(request),
        }
    }
}

impl Locked<'_> {
    /// A limit whose counter finds no room is skipped, unless the failure mode is `deny`.
    #[inline(always)]
    fn check(&mut self, request: &Request<'_>, check: Check) -> Outcome {
        let (items, mut all_fit, mut all_exist) = (request.items, true, true);
        self.lock_and_visit(
            items,
            #[inline(always)]
            |item, counter, now| match counter {
                Some(counter) => all_fit &= counter.prepare(&item.charge, now),
                None => all_exist = false,
            },
        );
        if !all_fit {
            return Ok(self.deny(request, check));
        }
        self.is_strict = request.on_failure == OnStoreFailure::Deny;
        let has_room = all_exist || self.create_missing(items);
        if !has_room && self.is_strict {
            return Err(full().into());
        }
        for (at, item) in items.iter().enumerate() {
            self.charge(at, &item.charge);
        }
        if check.wants == Wants::Verdict && has_room {
            return Ok(Decision::admitted(self.now));
        }
        Ok(Decision { degraded: (!has_room).then(full), ..self.describe(items, check.wants) })
    }

    /// Returns the decision on items that have just been charged.
    #[inline(never)]
    fn describe(&mut self, items: &[Item], wants: Wants) -> Decision {
        let (now, mut decision) = (self.now, Decision::admitted(self.now));
        for (at, item) in items.iter().enumerate() {
            let counter = self.counter(at).map(|counter| &*counter);
            decision
                .balances
                .push(counter.map_or(Balance::default(), |counter| counter.balance(0, now)));
            if wants == Wants::Receipts {
                let charged = counter.filter(|_| item.charge.cost > 0);
                decision.receipts.push(charged.map(|counter| counter.receipt(now)));
            }
        }
        decision
    }

    #[inline(never)]
    fn deny(&mut self, request: &Request<'_>, check: Check) -> Decision {
        let now = self.now;
        let mut balances = self.balances(request.items, |counter, charge| {
            counter.balance(counter.wait(charge, now), now)
        });
        for (at, item) in request.items.iter().enumerate() {
            if check.starts_bans && request.calls_for(item, &balances) {
                balances[at] = self.ban(request, at, None).unwrap_or_default();
            }
        }
        Decision::of(now, balances)
    }

    /// Does what is no check.
    #[inline(never)]
    fn act(&mut self, request: &Request<'_>) -> Outcome {
        self.lock(request.items);
        let now = self.now;
        let mut balances = self.balances(request.items, |counter, charge| {
            if request.action == Action::Reset {
                *counter = Counter::new(charge, now);
            }
            counter.advance(now);
            counter.peek(charge, now)
        });
        if let Action::Ban(length) = request.action {
            for (at, balance) in balances.iter_mut().enumerate() {
                *balance = self.ban(request, at, length).ok_or_else(full)?;
            }
        }
        Ok(Decision::of(now, balances))
    }

    fn balances(
        &mut self,
        items: &[Item],
        read: impl Fn(&mut Counter, &Charge) -> Balance,
    ) -> SmallVec<[Balance; 4]> {
        let balance = |(at, item): (usize, &Item)| {
            self.counter(at).map(|counter| read(counter, &item.charge))
        };
        items.iter().enumerate().map(balance).map(Option::unwrap_or_default).collect()
    }

    /// Starts an item's ban, and returns its balance, unless there is no room for it.
    fn ban(&mut self, request: &Request<'_>, at: usize, length: Option<Micros>) -> Option<Balance> {
        let (item, now) = (&request.items[at], self.now);
        let counter = self.find_or_create(request.items, at)?;
        counter.ban(&request.limit(item).steps, length, now);
        Some(counter.peek(&item.charge, now))
    }
}

#[cold]
fn full() -> StoreError {
    StoreError::new(
        Cause::MemoryFull,
        "the memory store is full of counters in use: raise `max_counters`",
    )
}
