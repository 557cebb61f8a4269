//! The memory store: it locks the tables of a call, and then decides it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::RandomState;
use arrayvec::ArrayVec;
use parking_lot::{Mutex, MutexGuard};

use super::table::{Room, Table};
use crate::Health;
use crate::algorithm::{Balance, Charge, Counter, Receipt};
use crate::clock::Clock;
use crate::grammar::MAX_LIMITS;
use crate::housekeeping::{self, Chore};
use crate::policy::OnStoreFailure;
use crate::store::adjustment::{Adjustment, Change};
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Event, Report};
use crate::store::interface::{Answer, BoxFuture, Confirmation, Outcome, Store};
use crate::store::plan::{Item, Plan};
use crate::time::Micros;

const MAX_TABLES: usize = 256;
/// Room is made within one table, so each must hold a fair sample of the counters.
const MIN_COUNTERS_PER_TABLE: usize = 1024;
const TABLES_SWEPT_PER_CHORE: usize = 32;
const FULL: &str = "the memory store is full of counters in use: raise `max_counters`";

pub(crate) struct MemoryStore {
    tables: Box<[Padded]>,
    /// This is keyed at random, so that callers cannot choose values that collide.
    hasher: RandomState,
    clock: Clock,
    report: Report,
    max_counters: usize,
    /// How much of the cap the tables have taken, for counters or as spare room.
    room_taken: AtomicUsize,
    evictions: AtomicU64,
    next_sweep: AtomicUsize,
}

/// Keeps neighbouring locks off each other's cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Table>);

impl Store for MemoryStore {
    /// A limit whose counter finds no room is skipped, unless the failure mode is `deny`.
    fn check(&self, plan: &mut Plan<'_>) -> Answer {
        let (items, mut locked) = (&mut plan.items[..], Locked::new(self));
        locked.lock(items);
        let (now, mut all_fit, mut all_exist) = (locked.now, true, true);
        for (at, item) in items.iter_mut().enumerate() {
            item.balance = Balance::default();
            let Some(counter) = locked.counter(at) else {
                all_exist = false;
                continue;
            };
            counter.set_numbers(&item.charge);
            if let wait @ 1.. = counter.wait(&item.charge, now) {
                (item.balance, all_fit) = (counter.balance(wait, now), false);
            }
        }
        if !all_fit {
            if plan.starts_bans {
                locked.start_bans(plan, None, Plan::calls_for);
            }
            return Answer::Now(Ok(()));
        }
        locked.is_strict = plan.failure_mode == OnStoreFailure::Deny;
        if !all_exist && !locked.create_missing(items) {
            if locked.is_strict {
                return Answer::Now(Err(StoreError::new(Cause::MemoryFull, FULL)));
            }
            plan.degraded = Some(StoreError::new(Cause::MemoryFull, FULL));
        }
        locked.charge_all(plan);
        if plan.is_watched {
            for (at, item) in plan.items.iter_mut().enumerate() {
                item.balance = locked.counter(at).map_or(item.balance, |own| own.balance(0, now));
            }
        }
        Answer::Now(Ok(()))
    }

    fn peek(&self, plan: &mut Plan<'_>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for (at, item) in plan.items.iter_mut().enumerate() {
            if let Some(counter) = locked.counter(at) {
                item.balance = counter.peek(&item.charge, now);
            }
        }
        Answer::Now(Ok(()))
    }

    fn adjust(&self, plan: &Plan<'_>, adjustments: &[Adjustment]) -> Confirmation {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for adjustment in adjustments {
            let (at, mut charge) = (adjustment.at, adjustment.charge(plan));
            match &adjustment.change {
                Change::Refund(receipts) => {
                    if let (Some(counter), Some(own)) = (locked.counter(at), receipts.memory) {
                        counter.refund(&charge, &own, now);
                    }
                }
                Change::LateRefund(late) => {
                    if let (Some(counter), Some(own)) = (locked.counter(at), late.lock().memory) {
                        counter.refund(&charge, &own, now);
                    }
                }
                kind @ (Change::Overspend(_) | Change::LocalOverspend) => {
                    if let Some(counter) = locked.find_or_create(&plan.items, at) {
                        // A counter in use keeps its numbers, which may be newer than this call's.
                        if counter.is_empty() {
                            counter.set_numbers(&charge);
                        }
                        charge.cost = counter.bounded(charge.cost);
                    }
                    let receipt = locked.charge(at, &charge);
                    if let Change::Overspend(Some(late)) = kind {
                        late.lock().memory = receipt;
                    }
                }
                Change::Backfill => {}
            }
        }
        Confirmation::default()
    }

    fn ban(&self, plan: &mut Plan<'_>, length: Option<Micros>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let has_room = locked.start_bans(plan, length, |_, _| true);
        Answer::Now(has_room.then_some(()).ok_or_else(|| StoreError::new(Cause::MemoryFull, FULL)))
    }

    fn reset(&self, plan: &mut Plan<'_>) -> Answer {
        let mut locked = Locked::new(self);
        locked.lock(&plan.items);
        let now = locked.now;
        for (at, item) in plan.items.iter().enumerate() {
            if let Some(counter) = locked.counter(at) {
                *counter = Counter::new(&item.charge, now);
            }
        }
        Answer::Now(Ok(()))
    }

    fn flush(&self) -> BoxFuture<'_, Outcome> {
        Box::pin(async { Ok(()) })
    }

    fn report_health<'a>(&'a self, health: &'a mut Health) -> BoxFuture<'a, ()> {
        health.counters = self.tables.iter().map(|table| table.0.lock().len()).sum();
        health.evictions = self.evictions.load(Relaxed);
        Box::pin(async {})
    }
}

impl MemoryStore {
    pub(crate) fn new(clock: Clock, max_counters: usize, report: Report) -> Arc<Self> {
        let tables = 1 << (max_counters / MIN_COUNTERS_PER_TABLE).clamp(1, MAX_TABLES).ilog2();
        let store = Arc::new(Self {
            tables: (0..tables).map(|_| Padded::default()).collect(),
            hasher: RandomState::new(),
            clock,
            report,
            max_counters,
            room_taken: 0.into(),
            evictions: 0.into(),
            next_sweep: 0.into(),
        });
        housekeeping::schedule(&store);
        store
    }
}

/// Frees the expired counters of a few tables.
impl Chore for MemoryStore {
    fn run(&self) {
        let first = self.next_sweep.fetch_add(TABLES_SWEPT_PER_CHORE, Relaxed) % self.tables.len();
        for table in self.tables.iter().skip(first).take(TABLES_SWEPT_PER_CHORE) {
            let mut table = table.0.lock();
            let now = self.clock.wall();
            self.room_taken.fetch_sub(table.sweep(&[], now, &self.hasher), Relaxed);
        }
    }
}

/// The locked tables of one call. Its methods name an item by its position `at` in the plan.
pub(super) struct Locked<'a> {
    store: &'a MemoryStore,
    tables: ArrayVec<MutexGuard<'a, Table>, MAX_LIMITS>,
    /// There is one for each item.
    places: ArrayVec<Place, MAX_LIMITS>,
    pub(super) now: Micros,
    /// Whether the call is to find no room, sooner than evict a counter that is half used.
    is_strict: bool,
}

/// Where an item's counter is, or would be.
#[derive(Clone, Copy)]
struct Place {
    hash: u64,
    /// An index into the locked tables.
    table: usize,
    entry: Option<usize>,
}

impl<'a> Locked<'a> {
    /// This is apart from [`lock`](Self::lock) so that the large value is filled where it stands.
    #[inline(always)]
    pub(super) fn new(store: &'a MemoryStore) -> Self {
        Self { store, tables: ArrayVec::new(), places: ArrayVec::new(), now: 0, is_strict: false }
    }

    /// Locks the items' tables, finds their counters and brings those up to the present.
    #[inline(always)]
    pub(super) fn lock(&mut self, items: &[Item]) {
        let store = self.store;
        // Each number is a table's index and then an item's position, so they sort by table.
        let mut order = ArrayVec::<usize, MAX_LIMITS>::new();
        for (at, item) in items.iter().enumerate() {
            let hash = store.hasher.hash_one(item.key);
            self.places.push(Place { hash, table: 0, entry: None });
            // A table uses the lowest and the highest bits of a hash, so these are independent.
            order.push(((hash >> 32) as usize & (store.tables.len() - 1)) * MAX_LIMITS + at);
        }
        // Tables are always locked in ascending order, so that two calls cannot deadlock.
        order.sort_unstable();
        let mut last_locked = None;
        for number in &order {
            let (table, at) = (number / MAX_LIMITS, number % MAX_LIMITS);
            if last_locked.replace(table) != Some(table) {
                self.tables.push(store.tables[table].0.lock());
            }
            self.places[at].table = self.tables.len() - 1;
        }
        // The time is read under the locks, so a counter sees it go back only when the clock has.
        self.now = store.clock.wall();
        // Each loop is short, so that the processor waits for all the items' cache misses at once.
        for place in &mut self.places {
            place.entry = self.tables[place.table].guess(place.hash);
        }
        for (place, item) in self.places.iter_mut().zip(items) {
            let table = &self.tables[place.table];
            if place.entry.is_some_and(|entry| !table.has_at(entry, &item.key)) {
                place.entry = table.find(place.hash, &item.key);
            }
        }
        for Place { table, entry, .. } in &self.places {
            if let Some(entry) = entry {
                self.tables[*table].counter(*entry).advance(self.now);
            }
        }
    }

    #[inline(always)]
    pub(super) fn counter(&mut self, at: usize) -> Option<&mut Counter> {
        let Place { table, entry, .. } = self.places[at];
        Some(self.tables[table].counter(entry?))
    }

    #[inline(always)]
    pub(super) fn charge_all(&mut self, plan: &mut Plan<'_>) {
        let (items, receipts) = plan.items_and_receipts();
        for (at, item) in items.iter().enumerate() {
            let receipt = self.charge(at, &item.charge);
            if let Some(receipts) = receipts.get_mut(at) {
                receipts.memory = receipt;
            }
        }
    }

    /// Charges an item's counter, if there is one and the charge has a cost.
    #[inline(always)]
    fn charge(&mut self, at: usize, charge: &Charge) -> Option<Receipt> {
        let Place { table, entry, .. } = self.places[at];
        let (table, entry) = (&mut *self.tables[table], entry.filter(|_| charge.cost > 0)?);
        let generation = table.next_generation();
        Some(table.counter(entry).charge(charge, self.now, generation))
    }

    /// Starts the bans that `is_due` picks, and returns whether all had room.
    #[cold]
    fn start_bans<'p>(
        &mut self,
        plan: &mut Plan<'p>,
        length: Option<Micros>,
        is_due: fn(&Plan<'p>, &Item) -> bool,
    ) -> bool {
        let (now, mut has_room) = (self.now, true);
        for at in 0..plan.items.len() {
            let item = plan.items[at];
            if !is_due(plan, &item) {
                continue;
            }
            match self.find_or_create(&plan.items, at) {
                Some(counter) => {
                    counter.ban(plan.steps(&item), length, now);
                    plan.items[at].balance = counter.peek(&item.charge, now);
                }
                None => has_room = false,
            }
        }
        has_room
    }

    /// Creates the counters that the items are about to charge, and returns whether all had room.
    pub(super) fn create_missing(&mut self, items: &[Item]) -> bool {
        let charged = (0..items.len()).filter(|at| items[*at].charge.cost > 0);
        charged.filter(|at| self.find_or_create(items, *at).is_none()).count() == 0
    }

    /// Returns an item's counter, unless it is missing and there is no room for it.
    pub(super) fn find_or_create(&mut self, items: &[Item], at: usize) -> Option<&mut Counter> {
        let (store, Place { hash, table, entry }) = (self.store, self.places[at]);
        if entry.is_none() {
            let below_cap = |taken| (taken < store.max_counters).then_some(taken + 1);
            if self.tables[table].spare_room == 0 {
                match store.room_taken.fetch_update(Relaxed, Relaxed, below_cap) {
                    Ok(_) => self.tables[table].spare_room = 1,
                    Err(_) => self.make_room(items, table),
                }
            }
            self.tables[table].spare_room = self.tables[table].spare_room.checked_sub(1)?;
            let entry = self.tables[table].insert(hash, &items[at], self.now, &store.hasher);
            self.places[at].entry = Some(entry);
        }
        self.counter(at)
    }

    /// Frees what room it can in a table.
    fn make_room(&mut self, items: &[Item], index: usize) {
        let (store, table) = (self.store, &mut self.tables[index]);
        let Room { expired, evicted, is_full } =
            table.make_room(items, self.is_strict, self.now, &store.hasher);
        // The table's entries have moved.
        for (place, item) in self.places.iter_mut().zip(items) {
            if place.table == index {
                place.entry = table.find(place.hash, &item.key);
            }
        }
        if evicted > 0 {
            store.evictions.fetch_add(evicted as u64, Relaxed);
            (store.report)(Event::Evicted { counters: evicted });
        }
        if is_full {
            (store.report)(Event::MemoryFull);
        }
        table.spare_room += expired + evicted;
    }
}
