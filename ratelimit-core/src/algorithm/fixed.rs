//! The fixed window, counted from the Unix epoch.

#[cfg(feature = "redis")]
use super::interface::Column;
#[cfg(all(feature = "redis", feature = "overrides"))]
use super::interface::numbers;
use super::interface::{Algorithm, Charge, Header, Receipt};
use crate::time::Micros;

#[derive(Clone, Debug, Default)]
pub(super) struct Fixed {
    /// The end of the window that is being counted.
    end: Micros,
}

impl Algorithm for Fixed {
    /// The one record holds the time of the latest charge.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::Time];

    #[inline]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        if now >= self.end {
            header.used = 0;
            self.end = end_of_window(now, header.window);
        } else if now + header.window < self.end {
            self.end = end_of_window(now, header.window);
            header.lapse();
        }
    }

    #[inline]
    fn freed_at(&self, _: &Header, _amount: u64, _now: Micros) -> Micros {
        self.end
    }

    #[inline]
    fn charge(&mut self, header: &mut Header, charge: &Charge, _now: Micros) {
        header.used += charge.cost;
    }

    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, _now: Micros) {
        if end_of_window(receipt.at, header.window) == self.end {
            header.used = header.used.saturating_sub(charge.cost);
        }
    }

    fn join(charge: &Charge, earlier: Micros, later: Micros) -> Option<Micros> {
        (later < end_of_window(earlier, charge.window)).then_some(later)
    }

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(header: &mut Header, records: &[Vec<u128>], _now: Micros) -> Option<Self> {
        let [record] = records else { return None };
        let [latest] = numbers(record)?;
        Some(Self { end: end_of_window(latest, header.window) })
    }
}

fn end_of_window(at: Micros, window: Micros) -> Micros {
    (at / window + 1) * window
}
