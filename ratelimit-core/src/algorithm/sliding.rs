//! The sliding window: a short log of charges, which is exact or errs late.

use std::collections::VecDeque;

#[cfg(all(feature = "redis", feature = "overrides"))]
use super::interface::numbers;
use super::interface::{Algorithm, Charge, Header, Receipt};
#[cfg(feature = "redis")]
use super::interface::{Balance, Column};
use crate::time::Micros;

/// Up to this limit every charge has its own entry. Above it, a window has this many parts, and
/// the charges within one part merge.
pub(crate) const PARTS: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    at: Micros,
    count: u64,
}

/// Entries in order of time. Most calls read only the inline fields.
#[derive(Clone, Debug, Default)]
pub(super) struct Sliding {
    /// This has a count of 0 only when the log is empty.
    newest: Entry,
    /// In an empty log this is the date of `newest`.
    oldest_at: Micros,
    #[expect(clippy::box_collection, reason = "most logs have one entry, and this saves 24 bytes")]
    older: Option<Box<VecDeque<Entry>>>,
}

impl Algorithm for Sliding {
    /// There is a record for each entry, oldest first.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::Time, Column::Amount];

    #[inline(always)]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        if self.newest.at > now {
            self.move_back(self.newest.at - now);
            header.lapse();
        }
        while self.oldest_at + header.window <= now && self.newest.count > 0 {
            header.used -= self.drop_oldest();
        }
    }

    #[inline]
    fn freed_at(&self, header: &Header, amount: u64, _now: Micros) -> Micros {
        header.window + if amount == 1 { self.oldest_at } else { self.time_of(amount) }
    }

    #[inline(always)]
    fn charge(&mut self, header: &mut Header, charge: &Charge, now: Micros) {
        let (newest, window) = (self.newest, header.window);
        // Only overspend can fill the log of a small limit, and then it too must stay bounded.
        let may_merge = header.capacity > PARTS || self.older().len() as u64 + 1 >= PARTS;
        let joins = if may_merge { is_same_part(newest.at, now, window) } else { newest.at == now };
        if joins || newest.count == 0 {
            self.newest = Entry { at: now, count: newest.count + charge.cost };
            if self.oldest_at == newest.at {
                self.oldest_at = now;
            }
        } else {
            self.append(Entry { at: now, count: charge.cost });
        }
        header.used += charge.cost;
    }

    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, now: Micros) {
        if receipt.at + header.window <= now {
            return;
        }
        // A merge moves a charge later, but never past another entry.
        let older = self.older.iter_mut().flat_map(|older| older.iter_mut());
        let entries = older.chain([&mut self.newest]).filter(|entry| entry.at >= receipt.at);
        // A charge that is known only by its date may have been summed with later ones.
        let mut left = charge.cost;
        for entry in entries.take(if receipt.stamp.is_some() { 1 } else { usize::MAX }) {
            let taken = left.min(entry.count);
            (entry.count, header.used, left) =
                (entry.count - taken, header.used - taken, left - taken);
        }
        if let Some(older) = &mut self.older {
            older.retain(|entry| entry.count > 0);
        }
        if self.newest.count == 0 {
            self.newest =
                self.older.as_mut().and_then(|older| older.pop_back()).unwrap_or_default();
        }
        self.find_oldest();
    }

    fn join(charge: &Charge, earlier: Micros, later: Micros) -> Option<Micros> {
        is_same_part(earlier, later, charge.window).then_some(later)
    }

    /// What others have charged is dated now, or so that it comes back with a denial's wait.
    #[cfg(feature = "redis")]
    fn follow(&mut self, header: &mut Header, charge: &Charge, balance: &Balance, now: Micros) {
        while header.used > balance.used {
            let oldest = self.older.as_mut().and_then(|older| older.front_mut());
            let oldest = oldest.unwrap_or(&mut self.newest);
            let taken = oldest.count.min(header.used - balance.used);
            (oldest.count, header.used) = (oldest.count - taken, header.used - taken);
            if oldest.count == 0 {
                self.drop_oldest();
            }
        }
        match balance.used - header.used {
            0 => {}
            cost if balance.wait == 0 => self.charge(header, &Charge { cost, ..*charge }, now),
            count => {
                header.used += count;
                let at = (now + balance.wait).saturating_sub(header.window).min(now);
                self.prepend(Entry { at, count });
            }
        }
    }

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(header: &mut Header, records: &[Vec<u128>], _now: Micros) -> Option<Self> {
        let (mut older, mut rest) = (VecDeque::<Entry>::new(), header.used);
        for record in records {
            let [at, count] = numbers(record)?;
            let is_sound = count > 0 && older.back().is_none_or(|last| last.at <= at);
            rest = rest.checked_sub(count).filter(|_| is_sound)?;
            older.push_back(Entry { at, count });
        }
        let (oldest_at, newest) = (older.front()?.at, older.pop_back()?);
        (rest == 0).then(|| Self { newest, oldest_at, older: Some(older.into()) })
    }
}

impl Sliding {
    /// Returns the time of the entry with whose expiry `amount` has come back.
    #[inline(never)]
    fn time_of(&self, amount: u64) -> Micros {
        let mut total = 0;
        let enough = self.older().find(|entry| {
            total += entry.count;
            total >= amount
        });
        enough.unwrap_or(&self.newest).at
    }

    #[cold]
    fn move_back(&mut self, step: Micros) {
        let older = self.older.iter_mut().flat_map(|older| older.iter_mut());
        for entry in older.chain([&mut self.newest]) {
            entry.at = entry.at.saturating_sub(step);
        }
        self.find_oldest();
    }

    #[inline(never)]
    fn append(&mut self, entry: Entry) {
        self.older.get_or_insert_default().push_back(std::mem::replace(&mut self.newest, entry));
    }

    /// Logs a charge before all others.
    #[cfg(feature = "redis")]
    fn prepend(&mut self, entry: Entry) {
        if self.newest.count == 0 {
            self.newest = entry;
        } else if entry.at < self.oldest_at && (self.older().len() as u64) < PARTS {
            self.older.get_or_insert_default().push_front(entry);
        } else {
            let oldest = self.older.as_mut().and_then(|older| older.front_mut());
            oldest.unwrap_or(&mut self.newest).count += entry.count;
        }
        self.find_oldest();
    }

    /// Removes the oldest entry, and returns its count.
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

#[inline(always)]
fn is_same_part(earlier: Micros, later: Micros, window: Micros) -> bool {
    earlier * PARTS >= later * PARTS / window * window
}
