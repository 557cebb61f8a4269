//! A budget for each period of a calendar.
//!
//! Callers may change the zone or the anchor, which must buy no budget. So a period in use keeps its
//! end. That end is then remembered for one more unit, and a period that would begin before it runs on
//! to the following turn.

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
    fn charge(&mut self, header: &mut Header, charge: &Charge, now: Micros) -> Receipt {
        self.open(header, charge, now);
        header.used += charge.cost;
        header.receipt(now)
    }

    /// The receipts of an earlier period have lapsed.
    fn refund(&mut self, header: &mut Header, charge: &Charge, _: &Receipt, _now: Micros) {
        header.used = header.used.saturating_sub(charge.cost);
    }

    #[cfg(feature = "redis")]
    fn catch_up(&mut self, header: &mut Header, charge: &Charge, balance: &Balance, now: Micros) {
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
    /// Starts a period, unless one is in use.
    fn open(&mut self, header: &mut Header, charge: &Charge, now: Micros) {
        if let (true, Detail::Calendar(calendar)) = (now >= self.end, charge.detail) {
            let [start, end, following] = calendar.turns(now);
            self.end = if start < self.end { following } else { end };
            header.lapse();
        }
    }
}
