//! A budget for each period of a calendar.
//!
//! Callers may change the zone or the anchor, which must buy no budget and lose no period. So a period
//! in use keeps its end, which is then remembered for one more unit. A turn within an eighth of a unit
//! of that end is the same turn. A period that would begin any earlier runs on to the following turn.

#[cfg(all(feature = "redis", feature = "overrides"))]
use super::interface::numbers;
use super::interface::{Algorithm, Charge, Detail, Header, Receipt};
#[cfg(feature = "redis")]
use super::interface::{Balance, Column};
use crate::time::{DAY, Micros};

/// A period is longer than its window by at most this, when clocks are put back during it.
const EXTRA: Micros = DAY / 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Calendar {
    /// The end of the latest period that was charged, or 0 once it is forgotten.
    end: Micros,
}

impl Algorithm for Calendar {
    /// The one record holds the end.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::End];

    #[inline(never)]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        let longest = header.window + EXTRA;
        // No period ends further ahead than this, unless the clock has stepped back from a wrong date.
        if now >= self.end + longest || self.end > now + 2 * longest + DAY {
            self.end = 0;
        }
        if now >= self.end {
            header.used = 0;
        }
    }

    fn remembers(&self) -> bool {
        self.end > 0
    }

    fn freed_at(&self, _: &Header, _amount: u64, _now: Micros) -> Micros {
        self.end
    }

    #[inline(never)]
    fn charge(&mut self, header: &mut Header, charge: &Charge, now: Micros) {
        self.open(header, charge, now);
        header.used += charge.cost;
    }

    /// The stamps of an earlier period have lapsed.
    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, now: Micros) {
        if receipt.stamp.is_some() || self.covers(charge, receipt.at, now) {
            header.used = header.used.saturating_sub(charge.cost);
        }
    }

    fn join(charge: &Charge, earlier: Micros, later: Micros) -> Option<Micros> {
        let Detail::Calendar(calendar) = charge.detail else { return None };
        let [_, end] = calendar.turns(earlier);
        (later < end).then_some(later)
    }

    #[cfg(feature = "redis")]
    fn ends_at(charge: &Charge, date: Micros) -> Micros {
        date + 2 * (charge.window + EXTRA)
    }

    #[cfg(feature = "redis")]
    fn follow(&mut self, header: &mut Header, charge: &Charge, balance: &Balance, now: Micros) {
        self.open(header, charge, now);
        header.used = balance.used;
    }

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(_: &mut Header, records: &[Vec<u128>], _now: Micros) -> Option<Self> {
        let [record] = records else { return None };
        numbers(record).map(|[end]| Self { end })
    }
}

impl Calendar {
    /// Returns whether `date` is in the period in use, which may have begun under another zone or anchor.
    fn covers(&self, charge: &Charge, date: Micros, now: Micros) -> bool {
        let Detail::Calendar(calendar) = charge.detail else { return false };
        let [start, end] = calendar.turns(now);
        date >= start || (end != self.end && date + charge.window > self.end)
    }

    /// Starts a period, unless one is in use.
    fn open(&mut self, header: &mut Header, charge: &Charge, now: Micros) {
        if let (true, Detail::Calendar(calendar)) = (now >= self.end, charge.detail) {
            let [start, end, following] = calendar.turns(now);
            self.end = if start + header.window / 8 < self.end { following } else { end };
            header.lapse();
        }
    }
}
