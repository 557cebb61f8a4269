//! Counters in this process, in tables that lock apart from each other.

mod express;
mod locked;
#[cfg(feature = "redis")]
mod mirror;
mod shard;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use ahash::RandomState;
use parking_lot::Mutex;

pub(crate) use self::express::ExpressLine;
use self::locked::{Locked, Place};
use self::shard::Shard;
use super::{Line, Verdict};
use crate::algorithm::{Counter, Reading};
use crate::clock::Clock;
use crate::housekeeping::{self, Chore};
use crate::time::SECOND;
use crate::{Health, telemetry};

const MAX_SHARDS: usize = 256;
/// Room is made within one shard, so each must hold a fair sample of the counters.
const MIN_COUNTERS_PER_SHARD: usize = 1024;
const SHARDS_SWEPT_PER_CHORE: usize = 32;
const FULL: &str = "the memory store is full of counters in use: raise `max_counters`";

pub(crate) struct MemoryStore {
    shards: Box<[Padded]>,
    /// Keyed at random, so that callers cannot choose values that collide.
    hasher: RandomState,
    clock: Clock,
    max_counters: usize,
    is_behind_redis: bool,
    counters: AtomicUsize,
    evictions: AtomicU64,
    full_until: AtomicU64,
    next_sweep: AtomicUsize,
}

/// Keeps neighbouring locks off each other's cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Shard>);

impl MemoryStore {
    pub(crate) fn new(clock: Clock, max_counters: usize, is_behind_redis: bool) -> Arc<Self> {
        let shards = 1 << (max_counters / MIN_COUNTERS_PER_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let store = Arc::new(Self {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            hasher: RandomState::new(),
            clock,
            max_counters,
            is_behind_redis,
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
        let locked = &mut Locked::new(self);
        locked.take(lines);
        let (now, mut all_fit, mut all_exist) = (locked.now, true, true);
        for (at, line) in lines.iter_mut().enumerate() {
            line.reading = Reading::default();
            let Some(counter) = locked.counter(at) else {
                all_exist = false;
                continue;
            };
            counter.apply(&line.demand);
            if let wait @ 1.. = counter.wait(&line.demand, now) {
                (line.reading, all_fit) = (counter.reading(wait, now), false);
            }
        }
        if !all_fit {
            return Verdict::Denied { is_degraded: false };
        }
        let has_room = all_exist || self.create_missing(locked, lines);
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
        let locked = &mut Locked::new(self);
        locked.take(lines);
        let now = locked.now;
        self.create_missing(locked, lines);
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
        let locked = &mut Locked::new(self);
        locked.take(lines);
        let now = locked.now;
        for (at, line) in lines.iter_mut().enumerate() {
            if let Some(counter) = locked.counter(at) {
                line.reading = counter.preview(&line.demand, now);
            }
        }
    }

    pub(super) fn reset(&self, lines: &[Line]) {
        let locked = &mut Locked::new(self);
        locked.take(lines);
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

    #[inline]
    fn shard_of(&self, hash: u64) -> usize {
        // A table uses the lowest and the highest bits of a hash, so these are independent.
        (hash >> 32) as usize & (self.shards.len() - 1)
    }

    /// Creates the counters that the lines are about to charge, and gives whether all had room.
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
                telemetry::evicted(evicted, self.is_behind_redis);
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

impl Chore for MemoryStore {
    fn run(&self) {
        let first = self.next_sweep.fetch_add(SHARDS_SWEPT_PER_CHORE, Relaxed) % self.shards.len();
        for shard in self.shards.iter().skip(first).take(SHARDS_SWEPT_PER_CHORE) {
            let now = self.clock.now();
            let mut shard = shard.0.lock();
            self.counters.fetch_sub(shard.sweep(&[], now, &self.hasher), Relaxed);
        }
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("counters", &self.counters).finish_non_exhaustive()
    }
}
