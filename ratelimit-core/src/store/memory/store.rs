//! The memory store: it locks the tables of a call, and then decides it.

use smallvec::SmallVec;

use super::tables::{Locked, MemoryStore};
use crate::Health;
use crate::algorithm::{Balance, Charge, Counter, MAX_USED};
use crate::policy::OnStoreFailure;
use crate::store::error::{Cause, StoreError};
use crate::store::interface::{Answer, BoxFuture, Outcome, Store};
use crate::store::request::{Action, Check, Decision, Item, Request, Wants};
use crate::store::settlement::{Confirmation, Settlement};
use crate::time::Micros;

impl Store for MemoryStore {
    fn decide(&self, request: &Request<'_>) -> Answer {
        Answer::Now(self.decide_now(request))
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        Confirmation::now(self.settle_now(settlement))
    }

    fn lead(&self) -> i64 {
        0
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
        if all_fit {
            self.admit(request, items, check, all_exist)
        } else {
            self.deny(request, check)
        }
    }

    #[inline(always)]
    fn admit(
        &mut self,
        request: &Request<'_>,
        items: &[Item],
        check: Check,
        all_exist: bool,
    ) -> Outcome {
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
                .push(counter.map_or(Balance::empty(now), |counter| counter.balance(0, now)));
            if wants == Wants::Receipts {
                let charged = counter.filter(|_| item.charge.cost > 0);
                decision.receipts.push(charged.map(|counter| counter.receipt(now)));
            }
        }
        decision
    }

    /// Denies a call that is over some numbers, unless those are all soft.
    #[inline(never)]
    fn deny(&mut self, request: &Request<'_>, check: Check) -> Outcome {
        let now = self.now;
        let mut balances = self.balances(request.items, |counter, charge| {
            counter.balance(counter.wait(charge, now), now)
        });
        if balances.iter().all(Balance::fits) {
            let bounded = |(item, balance): (&Item, &Balance)| {
                item.costing(item.charge.cost.min(MAX_USED.saturating_sub(balance.used)))
            };
            let items: SmallVec<[_; 4]> =
                request.items.iter().zip(&balances).map(bounded).collect();
            return self.admit(request, &items, check, false);
        }
        for (at, item) in request.items.iter().enumerate() {
            if check.starts_bans && request.calls_for(item, &balances) {
                balances[at] = self.ban(request, at, None).unwrap_or_default();
            }
        }
        Ok(Decision::of(now, balances))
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
        if request.action == Action::Restore {
            self.restore(request.items, &mut balances)?;
        }
        Ok(Decision::of(now, balances))
    }

    fn restore(&mut self, items: &[Item], balances: &mut [Balance]) -> Result<(), StoreError> {
        if !self.create_missing(items) {
            return Err(full());
        }
        for (at, (item, balance)) in items.iter().zip(balances).enumerate() {
            self.charge(at, &item.costing(item.charge.cost.saturating_sub(balance.used)).charge);
            balance.used = balance.used.max(item.charge.cost);
        }
        Ok(())
    }

    fn balances(
        &mut self,
        items: &[Item],
        read: impl Fn(&mut Counter, &Charge) -> Balance,
    ) -> SmallVec<[Balance; 4]> {
        let empty = Balance::empty(self.now);
        let balance = |(at, item): (usize, &Item)| {
            self.counter(at).map_or(empty, |counter| read(counter, &item.charge))
        };
        items.iter().enumerate().map(balance).collect()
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
pub(super) fn full() -> StoreError {
    StoreError::new(
        Cause::MemoryFull,
        "the memory store is full of counters in use: raise `max_counters`",
    )
}
