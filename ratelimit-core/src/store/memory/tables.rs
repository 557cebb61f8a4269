//! All the tables of a memory store, under one cap, and how a call locks those that it needs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::RandomState;
use arrayvec::ArrayVec;
use parking_lot::{Mutex, MutexGuard};

use super::table::{Room, Table};
use crate::algorithm::{Charge, Counter};
use crate::clock::Clock;
use crate::grammar::MAX_LIMITS;
use crate::housekeeping::{self, Chore};
use crate::store::event::{Event, Report};
use crate::store::request::Item;
use crate::time::Micros;

const MAX_TABLES: usize = 256;
/// Room is made within one table, so each must hold a fair sample of the counters.
const MIN_COUNTERS_PER_TABLE: usize = 1024;
const TABLES_SWEPT_PER_CHORE: usize = 32;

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

    #[cfg(feature = "redis")]
    pub(in crate::store) fn now(&self) -> Micros {
        self.clock.wall()
    }

    pub(super) fn counters(&self) -> usize {
        self.tables.iter().map(|table| table.0.lock().len()).sum()
    }

    pub(super) fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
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

/// The locked tables of one call. Its methods name an item by its position `at` in the request.
pub(super) struct Locked<'a> {
    store: &'a MemoryStore,
    tables: ArrayVec<MutexGuard<'a, Table>, MAX_LIMITS>,
    /// There is one for each item.
    places: ArrayVec<Place, MAX_LIMITS>,
    pub(super) now: Micros,
    /// Whether the call is to find no room, sooner than evict a counter that is half used.
    pub(super) is_strict: bool,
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

    /// Locks the items' tables, and finds their counters, which are yet to be brought up to the present.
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
    }

    #[inline(always)]
    pub(super) fn counter(&mut self, at: usize) -> Option<&mut Counter> {
        let Place { table, entry, .. } = self.places[at];
        Some(self.tables[table].counter(entry?))
    }

    /// Charges an item's counter, if there is one and the charge has a cost.
    #[inline(always)]
    pub(super) fn charge(&mut self, at: usize, charge: &Charge) {
        let Place { table, entry, .. } = self.places[at];
        if let Some(entry) = entry.filter(|_| charge.cost > 0) {
            let table = &mut *self.tables[table];
            let generation = table.next_generation();
            table.counter(entry).charge(charge, self.now, generation);
        }
    }

    /// Creates the counters that the items are about to charge, and returns whether all had room.
    #[inline(never)]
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
