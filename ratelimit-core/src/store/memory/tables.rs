//! All the tables of a memory store, under one cap, and how a call locks those that it needs.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::RandomState;
use arrayvec::ArrayVec;
use parking_lot::{Mutex, MutexGuard};

use super::notes::Notes;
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
    pub(super) report: Report,
    role: Role,
    pub(super) max_counters: usize,
    /// There may be as many of these as of counters.
    pub(super) notes: Mutex<Notes>,
    /// How many counters last forever, and are never evicted. They may have half of the cap.
    lasting: AtomicUsize,
    /// How much of the cap the tables have taken, for counters or as spare room.
    room_taken: AtomicUsize,
    evictions: AtomicU64,
    next_sweep: AtomicUsize,
}

/// What a memory store is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Store,
    /// Another store has the counters, so any copy may be evicted.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only Redis has a fallback"))]
    Fallback,
}

/// Keeps neighbouring locks off each other's cache lines.
#[repr(align(128))]
struct Padded(Mutex<Table>);

impl MemoryStore {
    pub(crate) fn new(clock: Clock, max_counters: usize, role: Role, report: Report) -> Arc<Self> {
        let tables = 1 << (max_counters / MIN_COUNTERS_PER_TABLE).clamp(1, MAX_TABLES).ilog2();
        let store = Arc::new(Self {
            tables: (0..tables).map(|_| Padded(Table::new(role == Role::Store).into())).collect(),
            hasher: RandomState::new(),
            clock,
            report,
            role,
            max_counters,
            notes: Mutex::default(),
            lasting: 0.into(),
            room_taken: 0.into(),
            evictions: 0.into(),
            next_sweep: 0.into(),
        });
        housekeeping::schedule(&store);
        store
    }

    pub(super) fn keeps_forever(&self) -> bool {
        self.role == Role::Store
    }

    pub(in crate::store) fn now(&self) -> Micros {
        self.clock.wall()
    }

    /// A table uses the lowest and the highest bits of a hash, so these are independent.
    #[inline(always)]
    fn table_of(&self, hash: u64) -> usize {
        (hash >> 32) as usize & (self.tables.len() - 1)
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
            self.lasting.fetch_sub(take(&mut table.lasting_removed), Relaxed);
        }
        self.notes.lock().sweep(self.clock.wall());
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
    pub(super) fn lock(&mut self, items: &[Item]) {
        self.lock_and_visit(items, |_, _, _| {});
    }

    /// The same, and shows `visit` each item with its counter and the time.
    #[inline(always)]
    pub(super) fn lock_and_visit(
        &mut self,
        items: &[Item],
        mut visit: impl FnMut(&Item, Option<&mut Counter>, Micros),
    ) {
        let store = self.store;
        let mut has_all = true;
        for item in items {
            let hash = store.hasher.hash_one(item.key);
            self.places.push(Place { hash, table: self.places.len(), entry: None });
            // Trying a lock cannot deadlock, so it needs no order. It fails if two items share a table, too.
            match store.tables[store.table_of(hash)].0.try_lock() {
                Some(table) => self.tables.push(table),
                None => has_all = false,
            }
        }
        if !has_all {
            self.lock_in_order();
        }
        // The time is read under the locks, so a counter sees it go back only when the clock has.
        let now = store.clock.wall();
        self.now = now;
        // This loop is short, so that the processor waits for all the items' cache misses at once.
        for place in &mut self.places {
            place.entry = self.tables[place.table].guess(place.hash);
        }
        for (place, item) in self.places.iter_mut().zip(items) {
            let table = &mut *self.tables[place.table];
            if let Some(counter) = place.entry.and_then(|entry| table.counter_if(entry, &item.key))
            {
                visit(item, Some(counter), now);
                continue;
            }
            place.entry = place.entry.and_then(|_| table.find(place.hash, &item.key));
            visit(item, place.entry.map(|entry| table.counter(entry)), now);
        }
    }

    /// Waits for the locks in ascending order, so that two calls cannot deadlock.
    #[inline(never)]
    fn lock_in_order(&mut self) {
        let store = self.store;
        self.tables.clear();
        let mut order: ArrayVec<_, MAX_LIMITS> = self.places.iter_mut().collect();
        order.sort_unstable_by_key(|place| store.table_of(place.hash));
        let mut last_locked = None;
        for place in order {
            let table = store.table_of(place.hash);
            if last_locked.replace(table) != Some(table) {
                self.tables.push(store.tables[table].0.lock());
            }
            place.table = self.tables.len() - 1;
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
            self.tables[table].charge(entry, charge, self.now);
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
            let spare_room = self.tables[table].spare_room.checked_sub(1)?;
            if items[at].charge.is_forever() && store.keeps_forever() {
                let below_half = |count| (count < store.max_counters / 2).then_some(count + 1);
                let counted = store.lasting.fetch_update(Relaxed, Relaxed, below_half);
                counted.inspect_err(|_| (store.report)(Event::MemoryFull)).ok()?;
            }
            self.tables[table].spare_room = spare_room;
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
        store.lasting.fetch_sub(take(&mut table.lasting_removed), Relaxed);
        table.spare_room += expired + evicted;
    }
}
