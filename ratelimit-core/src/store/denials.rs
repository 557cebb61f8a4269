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

use super::adjustment::Adjustment;
use super::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use super::memory::MemoryStore;
use super::plan::{Item, Key, Plan};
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

    /// Makes a change that outdates the denials from before it, and those that overtake it.
    fn outdating(
        &self,
        plan: &mut Plan<'_>,
        change: impl FnOnce(&mut Plan<'_>) -> Answer,
    ) -> Answer {
        let denials = Arc::clone(&self.denials);
        denials.forget(&plan.items);
        change(plan).then(plan, move |plan, outcome| {
            denials.forget(&plan.items);
            outcome
        })
    }
}

/// Returns whether any ban that is not known to be in force could be started by a denial.
fn may_start_ban(plan: &Plan<'_>) -> bool {
    plan.starts_bans && plan.items.iter().any(|item| item.fits() && plan.causes(item) != 0)
}

impl<S: Store> Store for RememberedDenials<S> {
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        let sent_at = self.denials.clock.now();
        // Another process may refund a policy that settles at any moment.
        let may_remember = !plan.options.settled;
        // A call that is known to be denied still goes on if another limit may hold it up for
        // longer, or has new numbers that the inner store must be told, or if it may start a ban.
        if may_remember
            && self.denials.recall(&mut plan.items, sent_at)
            && !may_start_ban(plan)
            && !self.local.doubts_any(&plan.items)
        {
            return Answer::Now(Ok(()));
        }
        let denials = Arc::clone(&self.denials);
        let mut versions = SmallVec::<[u64; 4]>::new();
        for item in &mut plan.items {
            item.balance = Balance::default();
            denials.forget_if_changed(item, sent_at);
            versions.push(denials.version(item).load(SeqCst));
        }
        self.inner.check(plan).then(plan, move |plan, outcome| {
            if may_remember && outcome.is_ok() && plan.degraded.is_none() {
                for (item, version) in plan.items.iter().zip(versions) {
                    denials.remember(item, version, sent_at);
                }
            }
            outcome
        })
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        self.inner.peek(plan)
    }

    /// A refund outdates the denials from before it. For a caller who awaits it, it also outdates
    /// those of any checks that overtook it.
    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        let confirmation = self.inner.adjust(plan, adjustments);
        let changed = adjustments.iter().map(|adjustment| plan.items[adjustment.at]);
        let changed: Vec<_> = changed.filter(|item| !item.charge.kind.has_members()).collect();
        let denials = Arc::clone(&self.denials);
        denials.forget(&changed);
        Confirmation::after(async move {
            confirmation.await;
            denials.forget(&changed);
        })
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        self.outdating(plan, |plan| self.inner.ban(plan, length))
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        self.outdating(plan, |plan| self.inner.reset(plan))
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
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
    numbers: [u64; 3],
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

fn numbers(charge: &Charge) -> [u64; 3] {
    [charge.number, charge.capacity, charge.cost]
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

    /// Fills in the items that are known not to fit, and returns whether there are any.
    fn recall(&self, items: &mut [Item], now: Micros) -> bool {
        if now >= self.trusted_until.load(SeqCst) {
            return false;
        }
        let mut any = false;
        for item in items {
            let (hash, table) = self.locate(&item.key);
            if let Some(denial) = table.lock().find(hash, |denial| denial.key == item.key)
                && (denial.sent_at..denial.trusted_until()).contains(&now)
                && denial.numbers == numbers(&item.charge)
                && denial.version == self.version(item).load(SeqCst)
            {
                // The age is counted from after the reply came, so that a retry is never early.
                let age = now.saturating_sub(denial.received_at);
                let Balance { used, wait, refill } = denial.balance;
                item.balance =
                    Balance { used, wait: wait - age, refill: refill.saturating_sub(age) };
                any = true;
            }
        }
        any
    }

    /// Notes an item if it did not fit, given its limit's version from before it was sent.
    fn remember(&self, item: &Item, version: u64, sent_at: Micros) {
        // A slot can come free at any moment, and whether a value is new depends on the value.
        if item.fits() || item.charge.kind.has_members() {
            return;
        }
        let denial = Denial {
            key: item.key,
            numbers: numbers(&item.charge),
            version,
            balance: item.balance,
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

    /// Forgets what is known of the items' limits, and what the replies now in flight will say.
    fn forget(&self, items: &[Item]) {
        for item in items {
            self.version(item).fetch_add(1, SeqCst);
        }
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

    fn version(&self, item: &Item) -> &AtomicU64 {
        &self.versions[(item.key.limit >> 32) as usize % VERSIONS]
    }

    fn locate(&self, key: &Key) -> (u64, &Mutex<HashTable<Denial>>) {
        let hash = self.hasher.hash_one(key);
        (hash, &self.tables[(hash >> 32) as usize % TABLES])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::fake::{Fake, Scene, refund};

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
        assert_eq!(scene.check(&store).await.0.items[0].balance.wait, 59_001_000);
        assert_eq!(inner.calls(), 4);
        scene.clock.advance(Duration::from_millis(1));
        assert_eq!((scene.admitted(&store, 9).await, inner.calls()), (0, 5));
    }

    #[tokio::test]
    async fn a_call_with_other_numbers_or_that_settles_is_passed_on() {
        let (mut scene, inner, store) = exhausted().await;
        scene.number = 4;
        assert_eq!((scene.admitted(&store, 9).await, inner.calls()), (1, 6));
        scene.options.settled = true;
        assert_eq!((scene.admitted(&store, 2).await, inner.calls()), (0, 8));
    }

    #[tokio::test]
    async fn a_reset_outdates_a_denial_that_was_in_flight() {
        let (scene, _, store) = exhausted().await;
        scene.clock.advance(Duration::from_secs(1));
        let (in_flight, plan) = (scene.check(&store), &mut scene.plan());
        store.reset(plan).into_future(plan).await.1.unwrap();
        assert!(!in_flight.await.0.fits());
        assert_eq!(scene.admitted(&store, 4).await, 3);
    }

    #[tokio::test]
    async fn a_refund_outdates_a_denial() {
        let (mut scene, _, store) = exhausted().await;
        scene.number = 4;
        let (last, _) = scene.check(&store).await;
        assert_eq!(scene.admitted(&store, 1).await, 0);
        drop(store.adjust(&last, &[refund(&last)]));
        assert_eq!(scene.admitted(&store, 2).await, 1);
    }
}
