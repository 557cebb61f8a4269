//! The sliding window: a short log of charges, which is exact or errs late.

use std::collections::VecDeque;

use crate::time::Micros;

/// Up to this limit every charge has its own entry. Above it, a window has this many slices.
const SLICES: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    at: Micros,
    count: u64,
}

/// Entries in order of time. Most calls read only the inline fields.
#[derive(Clone, Debug, Default)]
pub(super) struct Sliding {
    /// Has a count of 0 only when the log is empty.
    newest: Entry,
    oldest_at: Micros,
    #[expect(
        clippy::box_collection,
        reason = "most logs have one entry, and this saves 24 bytes each"
    )]
    older: Option<Box<VecDeque<Entry>>>,
}

impl Sliding {
    /// Drops the entries that have left the window, and gives their total.
    #[inline]
    pub(super) fn expire(&mut self, window: Micros, now: Micros) -> u64 {
        let mut freed = 0;
        while self.oldest_at + window <= now && self.newest.count > 0 {
            freed += self.drop_oldest();
        }
        freed
    }

    /// Logs a charge, and gives the time that it is logged at.
    #[inline(always)]
    pub(super) fn record(
        &mut self,
        count: u64,
        capacity: u64,
        window: Micros,
        now: Micros,
    ) -> Micros {
        let newest = self.newest;
        let at = now.max(newest.at);
        // Only overspend can fill the log of a small limit, and then it too must stay bounded.
        let is_coarse = || capacity > SLICES || self.older().len() as u64 + 1 >= SLICES;
        let shares_slice = || newest.at * SLICES >= at * SLICES / window * window;
        if newest.count == 0 || newest.at == at || (is_coarse() && shares_slice()) {
            self.newest = Entry { at, count: newest.count + count };
            if newest.count == 0 || self.oldest_at == newest.at {
                self.oldest_at = at;
            }
        } else {
            self.append(Entry { at, count });
        }
        at
    }

    /// Logs a charge before all the others, at `at` or with the oldest.
    #[cfg(feature = "redis")]
    pub(super) fn backdate(&mut self, count: u64, at: Micros) {
        if self.newest.count == 0 {
            self.newest = Entry { at, count };
        } else if at < self.oldest_at && (self.older().len() as u64) < SLICES {
            self.older.get_or_insert_default().push_front(Entry { at, count });
        } else {
            let oldest = self.older.as_mut().and_then(|older| older.front_mut());
            oldest.unwrap_or(&mut self.newest).count += count;
        }
        self.find_oldest();
    }

    /// The time of the entry with whose expiry `amount` has come back.
    #[inline]
    pub(super) fn time_of(&self, amount: u64) -> Micros {
        if amount == 1 { self.oldest_at } else { self.search(amount) }
    }

    #[inline(never)]
    fn search(&self, amount: u64) -> Micros {
        let mut total = 0;
        let mut older = self.older();
        let enough = older.find(|entry| {
            total += entry.count;
            total >= amount
        });
        enough.unwrap_or(&self.newest).at
    }

    /// Takes up to `count` out of the entry that holds a charge logged at `at`, and gives how much.
    pub(super) fn refund(&mut self, count: u64, at: Micros, window: Micros, now: Micros) -> u64 {
        if at + window <= now {
            return 0;
        }
        // A merge moves a charge later, but never past another entry.
        let older = self.older.iter_mut().flat_map(|older| older.iter_mut());
        let entry = older.chain([&mut self.newest]).find(|entry| entry.at >= at);
        let Some(entry) = entry else { return 0 };
        let taken = count.min(entry.count);
        entry.count -= taken;
        if let Some(older) = &mut self.older {
            older.retain(|entry| entry.count > 0);
        }
        if self.newest.count == 0 {
            self.newest =
                self.older.as_mut().and_then(|older| older.pop_back()).unwrap_or_default();
        }
        self.find_oldest();
        taken
    }

    #[inline(never)]
    fn append(&mut self, entry: Entry) {
        self.older.get_or_insert_default().push_back(std::mem::replace(&mut self.newest, entry));
    }

    #[inline(never)]
    fn drop_oldest(&mut self) -> u64 {
        let oldest = self.older.as_mut().and_then(|older| older.pop_front());
        let count = oldest.unwrap_or_else(|| std::mem::take(&mut self.newest)).count;
        self.find_oldest();
        count
    }

    fn older(&self) -> std::collections::vec_deque::Iter<'_, Entry> {
        self.older.as_ref().map(|older| older.iter()).unwrap_or_default()
    }

    fn find_oldest(&mut self) {
        self.oldest_at = self.older().next().unwrap_or(&self.newest).at;
    }
}
