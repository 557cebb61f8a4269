//! The remembered denials: a store around another one, which keeps a flood in this process.
//!
//! It can only deny. Use of a counter falls only with time, a refund or a reset, so what it says
//! is wrong only if another process did one of the last two within the past second.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ahash::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::error::StoreError;
use super::interface::{Answer, BoxFuture, Store};
use super::memory::MemoryStore;
use super::request::{Action, Check, Decision, Item, Key, Request};
use super::settlement::{Confirmation, Settlement};
use crate::Health;
use crate::algorithm::{Balance, Charge};
use crate::clock::Clock;
use crate::time::{Micros, SECOND};

const TRUSTED_FOR: Micros = SECOND;
const TABLES: usize = 16;
const MAX_PER_TABLE: usize = 4096;
const VERSIONS: usize = 64;

pub(crate) struct RememberedDenials<S> {
    inner: S,
    /// The fallback's counters, which say when the inner store may have more to tell.
    local: Arc<MemoryStore>,
    denials: Arc<Denials>,
}

impl<S> RememberedDenials<S> {
    pub(crate) fn new(inner: S, local: Arc<MemoryStore>, clock: Clock) -> Self {
        Self { inner, local, denials: Arc::new(Denials::new(clock)) }
    }
}

impl<S: Store> RememberedDenials<S> {
    fn check(&self, request: &Request<'_>, check: Check) -> Answer {
        let (items, sent_at) = (request.items, self.denials.clock.now());
        let may_start_ban = |balances: &[Balance]| {
            let is_startable =
                |(item, balance): (_, &Balance)| balance.fits() && request.causes(item) != 0;
            check.starts_bans && items.iter().zip(balances).any(is_startable)
        };
        // A call that is known to be denied still goes on if another limit may hold it up for
        // longer, or has new numbers that the inner store must be told, or if it may start a ban.
        if !check.is_settled
            && let Some(balances) = self.denials.recall(items, sent_at)
            && !may_start_ban(&balances)
            && !self.local.doubts_any(items, &balances)
        {
            return Answer::Now(Ok(Decision::of(0, balances)));
        }
        let denials = Arc::clone(&self.denials);
        for item in items {
            denials.forget_if_changed(item, sent_at);
        }
        let versions = items.iter().map(|item| denials.version(&item.key).load(SeqCst));
        let versions: SmallVec<[_; 4]> = versions.collect();
        self.inner.decide(request).then(request, move |request, outcome| {
            if let Ok(Decision { is_admitted: false, degraded: None, balances, .. }) = &outcome
                && !check.is_settled
            {
                for ((item, balance), version) in request.items.iter().zip(balances).zip(versions) {
                    denials.remember(item, *balance, version, sent_at);
                }
            }
            outcome
        })
    }
}

impl<S: Store> Store for RememberedDenials<S> {
    fn decide(&self, request: &Request<'_>) -> Answer {
        match request.action {
            Action::Check(check) => self.check(request, check),
            Action::Peek => self.inner.decide(request),
            // These outdate the denials from before them, and those that overtake them.
            Action::Ban(_) | Action::Reset | Action::Restore => {
                let denials = Arc::clone(&self.denials);
                let forget =
                    move |items: &[Item]| items.iter().for_each(|item| denials.forget(&item.key));
                forget(request.items);
                self.inner.decide(request).then(request, move |request, outcome| {
                    forget(request.items);
                    outcome
                })
            }
        }
    }

    /// A refund outdates the denials from before it. For a caller who awaits it, it also outdates
    /// those of any checks that overtook it.
    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        let (confirmation, denials) = (self.inner.settle(settlement), Arc::clone(&self.denials));
        let items = settlement.changes.iter().map(|change| &change.item);
        let keys: Vec<_> =
            items.filter(|item| !item.charge.kind.has_members()).map(|item| item.key).collect();
        let forget = move || keys.iter().for_each(|key| denials.forget(key));
        forget();
        Confirmation::later(async move {
            let settled = confirmation.await;
            forget();
            settled
        })
    }

    fn lead(&self) -> i64 {
        self.inner.lead()
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.inner.flush()
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        self.inner.report_health(health)
    }
}

struct Denials {
    tables: [Mutex<HashTable<Denial>>; TABLES],
    hasher: RandomState,
    clock: Clock,
    /// A denial holds only while its limit's version is what it was when the call was sent.
    versions: [AtomicU64; VERSIONS],
    /// No denial is trusted after this, so a service that is denying nobody takes no lock.
    trusted_until: AtomicU64,
}

struct Denial {
    key: Key,
    numbers: [u64; 4],
    version: u64,
    balance: Balance,
    sent_at: Micros,
    received_at: Micros,
}

impl Denial {
    /// This is counted from before the call was sent, so that it never outlasts the true wait.
    fn trusted_until(&self) -> Micros {
        self.sent_at + self.balance.wait.min(TRUSTED_FOR)
    }
}

fn numbers(charge: &Charge) -> [u64; 4] {
    [charge.number, charge.capacity, charge.cost, charge.is_soft.into()]
}

impl Denials {
    fn new(clock: Clock) -> Self {
        Self {
            clock,
            tables: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
            versions: std::array::from_fn(|_| 0.into()),
            trusted_until: 0.into(),
        }
    }

    /// Returns the items' balances if any is known not to fit. The others seem to.
    fn recall(&self, items: &[Item], now: Micros) -> Option<SmallVec<[Balance; 4]>> {
        if now >= self.trusted_until.load(SeqCst) {
            return None;
        }
        let mut balances = SmallVec::from_elem(Balance::default(), items.len());
        for (item, balance) in items.iter().zip(&mut balances) {
            let (hash, table) = self.locate(&item.key);
            if let Some(denial) = table.lock().find(hash, |denial| denial.key == item.key)
                && (denial.sent_at..denial.trusted_until()).contains(&now)
                && denial.numbers == numbers(&item.charge)
                && denial.version == self.version(&item.key).load(SeqCst)
            {
                // The age is counted from after the reply came, so that a retry is never early.
                let age = now.saturating_sub(denial.received_at);
                let Balance { used, wait, refill, at } = denial.balance;
                let refill = refill.saturating_sub(age);
                *balance = Balance { used, wait: wait - age, refill, at: at + age };
            }
        }
        (!balances.iter().all(Balance::fits)).then_some(balances)
    }

    /// Notes an item if it did not fit, given its limit's version from before it was sent.
    fn remember(&self, item: &Item, balance: Balance, version: u64, sent_at: Micros) {
        // A slot can come free at any moment, and whether a value is new depends on the value.
        if balance.fits() || item.charge.kind.has_members() {
            return;
        }
        let denial = Denial {
            key: item.key,
            numbers: numbers(&item.charge),
            version,
            balance,
            sent_at,
            received_at: self.clock.now().max(sent_at),
        };
        self.trusted_until.fetch_max(denial.trusted_until(), SeqCst);
        let (hash, table) = self.locate(&item.key);
        let mut table = table.lock();
        if table.len() >= MAX_PER_TABLE {
            table.clear();
        }
        table
            .entry(hash, |other| other.key == item.key, |other| self.hasher.hash_one(other.key))
            .insert(denial);
    }

    /// Forgets what is known of a counter's limit, and what the replies now in flight will say.
    fn forget(&self, key: &Key) {
        self.version(key).fetch_add(1, SeqCst);
    }

    /// Forgets a denial made under other numbers or another cost, which this item is about to outdate.
    fn forget_if_changed(&self, item: &Item, now: Micros) {
        if now < self.trusted_until.load(SeqCst) {
            let (hash, table) = self.locate(&item.key);
            let differs =
                |denial: &Denial| denial.key == item.key && denial.numbers != numbers(&item.charge);
            if let Ok(entry) = table.lock().find_entry(hash, differs) {
                entry.remove();
            }
        }
    }

    fn version(&self, key: &Key) -> &AtomicU64 {
        &self.versions[(key.limit >> 32) as usize % VERSIONS]
    }

    #[inline]
    fn locate(&self, key: &Key) -> (u64, &Mutex<HashTable<Denial>>) {
        let hash = self.hasher.hash_one(key);
        (hash, &self.tables[(hash >> 32) as usize % TABLES])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::fake::{Fake, Scene};

    /// Returns a store whose one counter is exhausted, and has just denied a call.
    async fn exhausted() -> (Scene, Fake, RememberedDenials<Fake>) {
        let scene = Scene::new();
        let (inner, clock) = (Fake::new(scene.memory()), Clock::Manual(scene.clock.clone()));
        let store = RememberedDenials::new(inner.clone(), scene.memory(), clock);
        assert_eq!(scene.admitted(&store, 4).await, 3);
        (scene, inner, store)
    }

    #[tokio::test]
    async fn a_denial_is_repeated_for_a_second_with_a_wait_that_counts_down() {
        let (scene, inner, store) = exhausted().await;
        scene.clock.advance(Duration::from_millis(999));
        assert_eq!(scene.check(&store).await.unwrap().balances[0].wait, 59_001_000);
        assert_eq!(inner.calls(), 4);
        scene.clock.advance(Duration::from_millis(1));
        assert_eq!((scene.admitted(&store, 9).await, inner.calls()), (0, 5));
    }

    #[tokio::test]
    async fn a_call_with_other_numbers_or_that_settles_is_passed_on() {
        let (mut scene, inner, store) = exhausted().await;
        scene.number = 4;
        assert_eq!((scene.admitted(&store, 9).await, inner.calls()), (1, 6));
        scene.is_settled = true;
        assert_eq!((scene.admitted(&store, 2).await, inner.calls()), (0, 8));
    }

    #[tokio::test]
    async fn a_reset_outdates_a_denial_that_was_in_flight() {
        let (scene, _, store) = exhausted().await;
        scene.clock.advance(Duration::from_secs(1));
        let in_flight = scene.check(&store);
        scene.ask(&store, Action::Reset).await.unwrap();
        assert!(!in_flight.await.unwrap().is_admitted);
        assert_eq!(scene.admitted(&store, 4).await, 3);
    }

    #[tokio::test]
    async fn a_refund_outdates_a_denial() {
        let (mut scene, _, store) = exhausted().await;
        scene.number = 4;
        let last = scene.check(&store).await.unwrap();
        assert_eq!(scene.admitted(&store, 1).await, 0);
        drop(scene.refund(&store, &last));
        assert_eq!(scene.admitted(&store, 2).await, 1);
    }
}
