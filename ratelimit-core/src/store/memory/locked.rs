//! The shards of one call, locked.

use arrayvec::ArrayVec;
use parking_lot::MutexGuard;

use super::{MemoryStore, Shard};
use crate::algorithm::Counter;
use crate::grammar::MAX_LIMITS;
use crate::store::Line;
use crate::time::Micros;

pub(super) struct Locked<'a> {
    store: &'a MemoryStore,
    pub(super) shards: ArrayVec<MutexGuard<'a, Shard>, MAX_LIMITS>,
    /// One for each line.
    pub(super) places: ArrayVec<Place, MAX_LIMITS>,
    pub(super) now: Micros,
}

/// Where a line's counter is, or would be.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) hash: u64,
    /// An index into the locked shards.
    pub(super) shard: usize,
    pub(super) entry: Option<usize>,
}

impl<'a> Locked<'a> {
    /// Apart from [`take`](Self::take), so that this large value is filled where it stands.
    #[inline]
    pub(super) fn new(store: &'a MemoryStore) -> Self {
        Self { store, shards: ArrayVec::new(), places: ArrayVec::new(), now: store.clock.now() }
    }

    /// Locks the lines' shards, finds their counters and brings those up to the present.
    pub(super) fn take(&mut self, lines: &[Line]) {
        let store = self.store;
        let mut wanted = ArrayVec::<usize, MAX_LIMITS>::new();
        for line in lines {
            let hash = store.hasher.hash_one(line.key);
            let shard = store.shard_of(hash);
            self.places.push(Place { hash, shard, entry: None });
            if !wanted.contains(&shard) {
                wanted.push(shard);
            }
        }
        // Always in ascending order, so that two calls cannot deadlock.
        wanted.sort_unstable();
        for shard in &wanted {
            self.shards.push(store.shards[*shard].0.lock());
        }
        for (place, line) in self.places.iter_mut().zip(lines) {
            place.shard = wanted.iter().filter(|shard| **shard < place.shard).count();
            let shard = &mut *self.shards[place.shard];
            place.entry = shard.find(place.hash, &line.key);
            if let Some(entry) = place.entry {
                shard.counter(entry).advance(self.now);
            }
        }
    }

    #[inline(always)]
    pub(super) fn counter(&mut self, at: usize) -> Option<&mut Counter> {
        let Place { shard, entry, .. } = self.places[at];
        Some(self.shards[shard].counter(entry?))
    }

    /// Charges and stamps a line if it has a cost, and gives its counter.
    #[inline(always)]
    pub(super) fn charge(&mut self, at: usize, line: &mut Line) -> Option<&Counter> {
        let Place { shard, entry, .. } = self.places[at];
        let shard = &mut *self.shards[shard];
        let generation = shard.next_generation();
        let counter = shard.counter(entry?);
        if line.demand.cost > 0 {
            line.stamp = Some(counter.charge(&line.demand, self.now, generation));
        }
        Some(counter)
    }
}
