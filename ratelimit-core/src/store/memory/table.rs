//! One table of counters, and the rule for making room in it.

use ahash::RandomState;
use hashbrown::HashTable;

use crate::algorithm::Counter;
use crate::store::request::{Item, Key};
use crate::time::Micros;

/// Making room reads the whole table, so it frees this fraction of it at a time.
const EVICTED_FRACTION: usize = 32;
const NEWCOMER_FRACTION: usize = 8;
/// A smaller table has no room to keep any of it for newcomers.
const FEWEST_WITH_NEWCOMERS: usize = 4;
/// A scan that frees too little is not repeated until this much time per entry has passed.
const RESCAN_DELAY: Micros = 16;

struct Entry {
    key: Key,
    counter: Counter,
}

/// The entries lie packed in a vector, oldest first, so that the table's empty places cost four bytes each.
#[derive(Default)]
pub(super) struct Table {
    index: HashTable<u32>,
    entries: Vec<Entry>,
    /// Room under the cap that it has made and not yet used. If other tables could take that, this one
    /// would shrink, and its older counters would come to pass for newcomers.
    pub(super) spare_room: usize,
    generation: u32,
    rescan_at: Micros,
    /// Requests for room that may still be refused before `rescan_at`, which a stopped clock never reaches.
    refusals_left: usize,
    /// Whether the scan that freed too little was strict.
    was_strict: bool,
}

/// What making room came to.
pub(super) struct Room {
    pub(super) expired: usize,
    pub(super) evicted: usize,
    /// Whether there were too few counters below half used.
    pub(super) is_full: bool,
}

impl Table {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the entry that most likely has this hash, without reading it.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u64) -> Option<usize> {
        self.index.find(hash, |_| true).map(|entry| *entry as usize)
    }

    #[inline(always)]
    pub(super) fn has_at(&self, entry: usize, key: &Key) -> bool {
        self.entries[entry].key == *key
    }

    #[inline(never)]
    pub(super) fn find(&self, hash: u64, key: &Key) -> Option<usize> {
        let entry = self.index.find(hash, |entry| self.has_at(*entry as usize, key))?;
        Some(*entry as usize)
    }

    #[inline]
    pub(super) fn counter(&mut self, entry: usize) -> &mut Counter {
        &mut self.entries[entry].counter
    }

    #[inline]
    pub(super) fn next_generation(&mut self) -> u32 {
        self.generation = self.generation.wrapping_add(1);
        self.generation
    }

    pub(super) fn insert(
        &mut self,
        hash: u64,
        item: &Item,
        now: Micros,
        hasher: &RandomState,
    ) -> usize {
        self.entries.push(Entry { key: item.key, counter: Counter::new(&item.charge, now) });
        self.link(hash, self.entries.len() - 1, hasher);
        self.entries.len() - 1
    }

    /// Drops the counters that have run out, except those of `spared`, and returns how many.
    pub(super) fn sweep(&mut self, spared: &[Item], now: Micros, hasher: &RandomState) -> usize {
        self.remove(spared, hasher, |_, counter| {
            counter.advance(now);
            counter.is_empty()
        })
    }

    /// Drops expired counters, then the least used of those below half, and then the oldest newcomers.
    ///
    /// The newest eighth of a table is for newcomers, so that new callers are limited even when every
    /// counter is half used. The youngest of them stay whatever they have used, or two callers could
    /// keep evicting each other. With `is_strict`, no counter that is half used goes.
    pub(super) fn make_room(
        &mut self,
        spared: &[Item],
        is_strict: bool,
        now: Micros,
        hasher: &RandomState,
    ) -> Room {
        let could_do_better = self.was_strict && !is_strict;
        if now < self.rescan_at && self.refusals_left > 0 && !could_do_better {
            self.refusals_left -= 1;
            return Room { expired: 0, evicted: 0, is_full: true };
        }
        let size = self.entries.len();
        let wanted = (size / EVICTED_FRACTION).max(1);
        let newcomers =
            if size < FEWEST_WITH_NEWCOMERS { 0 } else { size.div_ceil(NEWCOMER_FRACTION).max(2) };
        let expired = self.sweep(spared, now, hasher);
        let youngest = if is_strict { 0 } else { newcomers / 2 };
        let mut evicted =
            self.evict_least_used(wanted.saturating_sub(expired), youngest, spared, hasher);
        let is_full = expired + evicted < wanted;
        if is_full && !is_strict {
            let first = self.entries.len().saturating_sub(newcomers);
            let mut missing = wanted - expired - evicted;
            evicted += self.remove(spared, hasher, |at, counter| {
                let goes = at >= first && missing > 0 && counter.share_used().is_some();
                missing -= usize::from(goes);
                goes
            });
        }
        if expired + evicted < wanted {
            (self.refusals_left, self.was_strict) = (wanted - 1, is_strict);
            self.rescan_at = now + self.entries.len() as u64 * RESCAN_DELAY;
        }
        Room { expired, evicted, is_full }
    }

    /// Drops up to `wanted` counters that are below half used, and are not among the `youngest`.
    fn evict_least_used(
        &mut self,
        wanted: usize,
        youngest: usize,
        spared: &[Item],
        hasher: &RandomState,
    ) -> usize {
        let end = self.entries.len().saturating_sub(youngest);
        let candidates = self.entries[..end].iter().filter(|entry| !is_spared(entry, spared));
        let mut ranks: Vec<_> =
            candidates.filter_map(|entry| eviction_rank(&entry.counter)).collect();
        let Some(last) = wanted.min(ranks.len()).checked_sub(1) else { return 0 };
        let (lower, &mut highest, _) = ranks.select_nth_unstable(last);
        // Among equals the oldest go, and they come first.
        let mut ties = 1 + lower.iter().filter(|rank| **rank == highest).count();
        self.remove(spared, hasher, |at, counter| {
            match eviction_rank(counter).filter(|_| at < end) {
                Some(rank) if rank == highest && ties > 0 => {
                    ties -= 1;
                    true
                }
                rank => rank.is_some_and(|rank| rank < highest),
            }
        })
    }

    /// Removes the counters that `goes` picks, given each one's position, and returns how many.
    fn remove(
        &mut self,
        spared: &[Item],
        hasher: &RandomState,
        mut goes: impl FnMut(usize, &mut Counter) -> bool,
    ) -> usize {
        let mut positions = 0..;
        let before = self.entries.len();
        self.entries.retain_mut(|entry| {
            let at = positions.next().unwrap_or_default();
            is_spared(entry, spared) || !goes(at, &mut entry.counter)
        });
        let left = self.entries.len();
        if left < before {
            if left < self.entries.capacity() / 4 {
                self.entries.shrink_to(2 * left);
            }
            self.index = HashTable::with_capacity(left);
            for entry in 0..left {
                self.link(hasher.hash_one(self.entries[entry].key), entry, hasher);
            }
        }
        before - left
    }

    fn link(&mut self, hash: u64, entry: usize, hasher: &RandomState) {
        let entry = u32::try_from(entry).expect("the cap on counters fits a `u32`");
        self.index
            .insert_unique(hash, entry, |entry| hasher.hash_one(self.entries[*entry as usize].key));
    }
}

/// Returns the share that is used, or `None` if the counter is half used or holds slots.
fn eviction_rank(counter: &Counter) -> Option<u128> {
    counter.share_used().filter(|share| *share < 1 << 31)
}

fn is_spared(entry: &Entry, spared: &[Item]) -> bool {
    spared.iter().any(|item| item.key == entry.key)
}
