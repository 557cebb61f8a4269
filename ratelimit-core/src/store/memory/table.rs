//! One table of counters, and the rule for making room in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ahash::RandomState;
use hashbrown::HashTable;

use crate::algorithm::{Charge, Counter};
use crate::store::request::{Item, Key};
use crate::time::Micros;

/// Making room reads the whole table, so it frees this fraction of it at a time.
const EVICTED_FRACTION: usize = 32;
const NEWCOMER_FRACTION: usize = 8;
/// A smaller table has no room to keep any of it for newcomers.
const FEWEST_WITH_NEWCOMERS: usize = 4;
/// The limits that are flooded are found among this fraction of a table, the newest, and no fewer entries.
const RECENT_FRACTION: usize = 16;
const FEWEST_RECENT: usize = 8;
/// A limit that was flooded counts as such while it has more than this fraction of a table.
const FLOODED_FRACTION: usize = 4;
/// The share of a counter that is half used.
const HALF: u128 = 1 << 31;
/// A scan that frees too little is not repeated until this much time per entry has passed.
const RESCAN_DELAY: Micros = 16;

struct Entry {
    key: Key,
    counter: Counter,
}

impl Entry {
    /// Returns the share that is used, or `None` if the counter may never be evicted.
    fn evictable_share(&self, keeps_forever: bool) -> Option<u128> {
        self.counter.share_used().filter(|_| !(keeps_forever && self.counter.is_forever()))
    }
}

/// The entries lie packed in a vector, oldest first, so that the table's empty places cost four bytes each.
#[derive(Default)]
pub(super) struct Table {
    index: HashTable<u32>,
    entries: Vec<Entry>,
    /// Room under the cap that it has made and not yet used. If other tables could take that, this one
    /// would shrink, and its older counters would come to pass for newcomers.
    pub(super) spare_room: usize,
    keeps_forever: bool,
    /// How many counters that it keeps forever have been emptied and removed, since the store last asked.
    pub(super) lasting_removed: usize,
    generation: u32,
    rescan_at: Micros,
    /// Requests for room that may still be refused before `rescan_at`, which a stopped clock never reaches.
    refusals_left: usize,
    /// Whether the scan that freed too little was strict.
    was_strict: bool,
    /// The digests of the limits whose counters are evicted first.
    flooded: BTreeSet<u64>,
}

/// What making room came to.
pub(super) struct Room {
    pub(super) expired: usize,
    pub(super) evicted: usize,
    /// Whether counters that are half used went, or would have had to.
    pub(super) is_full: bool,
}

impl Table {
    pub(super) fn new(keeps_forever: bool) -> Self {
        Self { keeps_forever, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the entry that most likely has this hash, without reading it.
    #[inline(always)]
    pub(super) fn guess(&self, hash: u64) -> Option<usize> {
        self.index.find(hash, |_| true).map(|entry| *entry as usize)
    }

    /// Returns an entry's counter, if the entry has this key.
    #[inline(always)]
    pub(super) fn counter_if(&mut self, entry: usize, key: &Key) -> Option<&mut Counter> {
        self.entries
            .get_mut(entry)
            .filter(|entry| entry.key == *key)
            .map(|entry| &mut entry.counter)
    }

    #[inline(never)]
    pub(super) fn find(&self, hash: u64, key: &Key) -> Option<usize> {
        let entry = self.index.find(hash, |entry| self.entries[*entry as usize].key == *key)?;
        Some(*entry as usize)
    }

    #[inline]
    pub(super) fn counter(&mut self, entry: usize) -> &mut Counter {
        &mut self.entries[entry].counter
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, entry: usize, charge: &Charge, now: Micros) {
        self.entries[entry].counter.charge(charge, now, &mut self.generation);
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
        self.remove(spared, hasher, |_, Entry { counter, .. }| {
            counter.advance(now);
            counter.is_empty()
        })
    }

    /// Drops expired counters, then those of flooded limits, and then any. Each time the least used of
    /// those below half go first, and then the oldest newcomers.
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
        let (mut missing, mut is_full) = (wanted.saturating_sub(expired), false);
        let to_evict = missing;
        let is_mostly_flood = missing > 0 && 2 * self.find_flooded() > self.len();
        let flooded = std::mem::take(&mut self.flooded);
        let is_flooded = |key: &Key| flooded.contains(&key.limit);
        missing -= self.evict_least_used(missing, youngest, is_flooded, spared, hasher);
        if !is_strict {
            let older = self.start_of_newest(newcomers)..self.start_of_newest(youngest);
            let gone = self.evict_oldest(missing, older, is_flooded, spared, hasher);
            (missing, is_full) = (missing - gone, gone > 0);
        }
        // A strict call goes without room, sooner than make others pay for a flood.
        if !(is_strict && is_mostly_flood) {
            missing -= self.evict_least_used(missing, youngest, |_| true, spared, hasher);
        }
        is_full |= missing > 0;
        if !is_strict {
            let all = self.start_of_newest(newcomers)..self.len();
            missing -= self.evict_oldest(missing, all, |_| true, spared, hasher);
        }
        self.flooded = flooded;
        let evicted = to_evict - missing;
        if expired + evicted < wanted {
            (self.refusals_left, self.was_strict) = (wanted - 1, is_strict);
            self.rescan_at = now + self.entries.len() as u64 * RESCAN_DELAY;
        }
        Room { expired, evicted, is_full }
    }

    /// Returns where this many of the newest counters start. Those that are kept forever are passed over,
    /// or they would come to take all the room of the newcomers.
    fn start_of_newest(&self, count: usize) -> usize {
        let is_kept = |at: &usize| self.keeps_forever && self.entries[*at].counter.is_forever();
        (0..self.len()).rev().filter(|at| !is_kept(at)).take(count).last().unwrap_or(self.len())
    }

    /// Finds the limits that have made most of the newest counters, and returns how many they have in all.
    fn find_flooded(&mut self) -> usize {
        let (entries, size) = (&self.entries, self.entries.len());
        let mut recent = BTreeMap::<u64, usize>::new();
        for entry in entries.iter().rev().take((size / RECENT_FRACTION).max(FEWEST_RECENT)) {
            *recent.entry(entry.key.limit).or_default() += 1;
        }
        let most = recent.values().copied().max().unwrap_or_default();
        recent.retain(|_, count| 2 * *count > most);
        let mut held: BTreeMap<_, _> =
            recent.keys().chain(&self.flooded).map(|limit| (*limit, 0)).collect();
        for entry in entries {
            held.entry(entry.key.limit).and_modify(|count| *count += 1);
        }
        held.retain(|limit, count| recent.contains_key(limit) || *count > size / FLOODED_FRACTION);
        self.flooded = held.keys().copied().collect();
        held.values().sum()
    }

    /// Drops up to `wanted` counters that are picked, below half used, and not among the `youngest`.
    fn evict_least_used(
        &mut self,
        wanted: usize,
        youngest: usize,
        is_picked: impl Fn(&Key) -> bool,
        spared: &[Item],
        hasher: &RandomState,
    ) -> usize {
        if wanted == 0 {
            return 0;
        }
        let (end, keeps_forever) =
            (self.entries.len().saturating_sub(youngest), self.keeps_forever);
        let rank = |entry: &Entry| {
            entry
                .evictable_share(keeps_forever)
                .filter(|share| *share < HALF && is_picked(&entry.key))
        };
        let candidates = self.entries[..end].iter().filter(|entry| !is_spared(entry, spared));
        let mut ranks: Vec<_> = candidates.filter_map(rank).collect();
        let Some(last) = wanted.min(ranks.len()).checked_sub(1) else { return 0 };
        let (lower, &mut highest, _) = ranks.select_nth_unstable(last);
        // Among equals the oldest go, and they come first.
        let mut ties = 1 + lower.iter().filter(|rank| **rank == highest).count();
        self.remove(spared, hasher, |at, entry| match rank(entry).filter(|_| at < end) {
            Some(rank) if rank == highest && ties > 0 => {
                ties -= 1;
                true
            }
            rank => rank.is_some_and(|rank| rank < highest),
        })
    }

    /// Drops up to `wanted` counters that are picked and at these positions, whatever they have used.
    fn evict_oldest(
        &mut self,
        mut wanted: usize,
        positions: Range<usize>,
        is_picked: impl Fn(&Key) -> bool,
        spared: &[Item],
        hasher: &RandomState,
    ) -> usize {
        if wanted == 0 {
            return 0;
        }
        let keeps_forever = self.keeps_forever;
        self.remove(spared, hasher, |at, entry| {
            let is_due = wanted > 0 && positions.contains(&at) && is_picked(&entry.key);
            let goes = is_due && entry.evictable_share(keeps_forever).is_some();
            wanted -= usize::from(goes);
            goes
        })
    }

    /// Removes the counters that `goes` picks, given each one's position, and returns how many.
    fn remove(
        &mut self,
        spared: &[Item],
        hasher: &RandomState,
        mut goes: impl FnMut(usize, &mut Entry) -> bool,
    ) -> usize {
        let mut positions = 0..;
        let before = self.entries.len();
        self.entries.retain_mut(|entry| {
            let at = positions.next().unwrap_or_default();
            let stays = is_spared(entry, spared) || !goes(at, entry);
            self.lasting_removed +=
                usize::from(!stays && self.keeps_forever && entry.counter.is_forever());
            stays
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

fn is_spared(entry: &Entry, spared: &[Item]) -> bool {
    spared.iter().any(|item| item.key == entry.key)
}
