//! Counters in this process, in tables that lock apart from each other.

#[cfg(feature = "redis")]
mod mirror;
mod shard;

use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use ahash::RandomState;
use smallvec::SmallVec;

use self::shard::Shard;
use super::{Line, Verdict};
use crate::algorithm::{Counter, Reading};
use crate::clock::Clock;
use crate::housekeeping::{self, Chore};
use crate::sync::lock;
use crate::time::{Micros, SECOND};
use crate::{Health, telemetry};

/// A set of shards is a `u64`.
const MAX_SHARDS: usize = 64;
/// Room is made within one shard, so each must hold a fair sample of the counters.
const MIN_COUNTERS_PER_SHARD: usize = 1024;
const SHARDS_SWEPT_PER_CHORE: usize = 8;
const FULL: &str = "the memory store is full of counters in use: raise `max_counters`";

pub(crate) struct MemoryStore {
    shards: Box<[Padded]>,
    /// Keyed at random, so that callers cannot choose values that collide.
    hasher: RandomState,
    clock: Clock,
    max_counters: usize,
    counters: AtomicUsize,
    evictions: AtomicU64,
    full_until: AtomicU64,
    next_sweep: AtomicUsize,
}

/// Keeps neighbouring locks off each other's cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

/// Where a line's counter is, or would be.
#[derive(Clone, Copy)]
struct Place {
    hash: u64,
    /// An index into the locked shards.
    shard: usize,
    entry: Option<usize>,
}

/// The shards of one call, locked.
struct Locked<'a> {
    shards: SmallVec<[MutexGuard<'a, Shard>; 4]>,
    places: SmallVec<[Place; 4]>,
    now: Micros,
}

impl MemoryStore {
    pub(crate) fn new(clock: Clock, max_counters: usize) -> Arc<Self> {
        let shards = 1 << (max_counters / MIN_COUNTERS_PER_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let store = Arc::new(Self {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            hasher: RandomState::new(),
            clock,
            max_counters,
            counters: 0.into(),
            evictions: 0.into(),
            full_until: 0.into(),
            next_sweep: 0.into(),
        });
        housekeeping::schedule(&store);
        store
    }

    /// Charges every line if all fit. A line for which there is no room is skipped, unless `needs_room`.
    pub(super) fn check(&self, lines: &mut [Line], needs_room: bool) -> Verdict {
        let mut locked = self.lock(lines);
        let now = locked.now;
        let mut all_fit = true;
        for (at, line) in lines.iter_mut().enumerate() {
            line.reading = locked
                .counter(at)
                .map_or_else(Reading::default, |counter| assess(counter, line, now));
            all_fit &= line.fits();
        }
        if !all_fit {
            return Verdict::Denied { is_degraded: false };
        }
        let has_room = self.create_missing(&mut locked, lines);
        if !has_room && needs_room {
            return Verdict::Unavailable(FULL.into());
        }
        for (at, line) in lines.iter_mut().enumerate() {
            if let Some(counter) = locked.charge(at, line) {
                line.reading = counter.reading(0, now);
            }
        }
        Verdict::Admitted { is_degraded: !has_room }
    }

    /// Refunds the lines that have a stamp, and charges those that have none.
    pub(super) fn adjust(&self, lines: &[Line]) {
        let mut locked = self.lock(lines);
        let now = locked.now;
        self.create_missing(&mut locked, lines);
        for (at, line) in lines.iter().enumerate() {
            match (locked.counter(at), &line.stamp) {
                (None, _) => {}
                (Some(counter), Some(stamp)) => counter.refund(&line.demand, stamp, now),
                (Some(counter), None) => {
                    // A counter in use keeps its numbers, which may be newer than this call's.
                    if counter.is_empty() {
                        counter.apply(&line.demand);
                    }
                    locked.charge(at, &mut { *line });
                }
            }
        }
    }

    pub(super) fn peek(&self, lines: &mut [Line]) {
        let mut locked = self.lock(lines);
        let now = locked.now;
        for (at, line) in lines.iter_mut().enumerate() {
            if let Some(counter) = locked.counter(at) {
                line.reading = counter.preview(&line.demand, now);
            }
        }
    }

    pub(super) fn reset(&self, lines: &[Line]) {
        let mut locked = self.lock(lines);
        for (at, line) in lines.iter().enumerate() {
            if let Some(counter) = locked.counter(at) {
                *counter = Counter::new(&line.demand);
            }
        }
    }

    pub(super) fn health(&self) -> Health {
        let is_full = self.clock.now() < self.full_until.load(Relaxed);
        let problems = is_full.then(|| FULL.into()).into_iter().collect();
        Health::of_store(problems, self.counters.load(Relaxed), self.evictions.load(Relaxed))
    }

    /// Locks the lines' shards, finds their counters and brings those up to the present.
    #[inline]
    fn lock(&self, lines: &[Line]) -> Locked<'_> {
        let now = self.clock.now();
        let mut wanted = 0_u64;
        let mut places = SmallVec::<[Place; 4]>::new();
        for line in lines {
            let hash = self.hasher.hash_one(line.key);
            // A table uses the lowest and the highest bits of a hash, so these are independent.
            let shard = (hash >> 32) as usize & (self.shards.len() - 1);
            wanted |= 1 << shard;
            places.push(Place { hash, shard, entry: None });
        }
        // Always in ascending order, so that two calls cannot deadlock.
        let mut shards = SmallVec::<[MutexGuard<'_, Shard>; 4]>::new();
        let mut rest = wanted;
        while rest != 0 {
            shards.push(lock(&self.shards[rest.trailing_zeros() as usize].0));
            rest &= rest - 1;
        }
        for (place, line) in places.iter_mut().zip(lines) {
            place.shard = (wanted & ((1 << place.shard) - 1)).count_ones() as usize;
            let shard = &mut shards[place.shard];
            place.entry = shard.find(place.hash, &line.key);
            if let Some(entry) = place.entry {
                shard.counter(entry).advance(now);
            }
        }
        Locked { shards, places, now }
    }

    /// Creates the counters that the lines are about to charge, and gives whether all had room.
    #[inline]
    fn create_missing(&self, locked: &mut Locked<'_>, lines: &[Line]) -> bool {
        let mut has_room = true;
        for (at, line) in lines.iter().enumerate() {
            if locked.places[at].entry.is_none() && line.demand.cost > 0 && line.stamp.is_none() {
                has_room &= self.create(locked, lines, at);
            }
        }
        has_room
    }

    #[inline(never)]
    fn create(&self, locked: &mut Locked<'_>, lines: &[Line], at: usize) -> bool {
        let reserve = || {
            let below_cap = |counters| (counters < self.max_counters).then_some(counters + 1);
            self.counters.fetch_update(Relaxed, Relaxed, below_cap).is_ok()
        };
        let Place { hash, shard: index, .. } = locked.places[at];
        let shard = &mut locked.shards[index];
        if !reserve() {
            let (expired, evicted) = shard.make_room(lines, locked.now, &self.hasher);
            // Entries have moved.
            for (place, line) in
                locked.places.iter_mut().zip(lines).filter(|(place, _)| place.shard == index)
            {
                place.entry = shard.find(place.hash, &line.key);
            }
            if evicted > 0 {
                self.evictions.fetch_add(evicted as u64, Relaxed);
                telemetry::evicted(evicted);
            }
            // One of the freed places is kept, or another shard might take it first.
            let Some(spare) = (expired + evicted).checked_sub(1) else {
                self.full_until.store(locked.now + SECOND, Relaxed);
                return false;
            };
            self.counters.fetch_sub(spare, Relaxed);
        }
        locked.places[at].entry = Some(shard.insert(hash, &lines[at], locked.now, &self.hasher));
        true
    }
}

/// Applies the line's numbers, and reads whether it fits.
#[inline]
fn assess(counter: &mut Counter, line: &Line, now: Micros) -> Reading {
    counter.apply(&line.demand);
    counter.reading(counter.wait(&line.demand, now), now)
}

impl Locked<'_> {
    #[inline]
    fn counter(&mut self, at: usize) -> Option<&mut Counter> {
        let Place { shard, entry, .. } = self.places[at];
        Some(self.shards[shard].counter(entry?))
    }

    /// Charges and stamps a line, if it has a cost and a counter.
    #[inline]
    fn charge(&mut self, at: usize, line: &mut Line) -> Option<&Counter> {
        let Place { shard, entry, .. } = self.places[at];
        let entry = entry.filter(|_| line.demand.cost > 0)?;
        let shard = &mut self.shards[shard];
        let generation = shard.next_generation();
        let counter = shard.counter(entry);
        line.stamp = Some(counter.charge(&line.demand, self.now, generation));
        Some(counter)
    }
}

impl Chore for MemoryStore {
    fn run(&self) {
        let first = self.next_sweep.fetch_add(SHARDS_SWEPT_PER_CHORE, Relaxed) % self.shards.len();
        for shard in self.shards.iter().skip(first).take(SHARDS_SWEPT_PER_CHORE) {
            let now = self.clock.now();
            let mut shard = lock(&shard.0);
            self.counters.fetch_sub(shard.sweep(&[], now, &self.hasher), Relaxed);
        }
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("counters", &self.counters).finish_non_exhaustive()
    }
}
