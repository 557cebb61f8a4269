//! The token bucket, in integers, so that no rounding accumulates.
//!
//! The tokens missing from the bucket are `used - credit / window`: whole tokens, less the
//! progress made towards the next one.
//!
//! Callers may give one bucket different bursts. Lowering the burst must not leave it blocked for as
//! long as the larger one takes to refill, and must not forgive anything either, or alternating bursts
//! would have no limit. So what no longer fits becomes *debt*, which blocks nobody. Raising the burst
//! moves debt back, by up to the increase, and refill repays the bucket first. What is used and the
//! debt together then never exceed the largest burst.

#[cfg(feature = "redis")]
use super::interface::Column;
#[cfg(all(feature = "redis", feature = "overrides"))]
use super::interface::numbers;
use super::interface::{Algorithm, Charge, Header, Receipt};
use crate::time::{Micros, SECOND};

/// The running total of charges wraps here, to fit its six stored bytes.
pub(crate) const CHARGED_MODULUS: u64 = 1 << 48;
/// The longest wait that is reported, about a century.
const MAX_WAIT: Micros = 36_500 * 86_400 * SECOND;

#[derive(Clone, Debug, Default)]
pub(super) struct Bucket {
    /// The tokens that it earns in a window.
    rate: u64,
    refilled_to: Micros,
    credit: u64,
    /// The running total of charges.
    charged: u64,
    /// The debt is at most a burst, and in five bytes it makes no counter larger.
    debt: Option<[u8; 5]>,
}

impl Algorithm for Bucket {
    /// The one record holds the first four fields of the struct, in order.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::Number, Column::Time, Column::Amount, Column::Amount];

    #[cfg(feature = "redis")]
    const SIDE_KEY: Option<&str> = Some("debt");

    /// Refills at the rate that was last set.
    #[inline]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        if self.refilled_to > now {
            header.lapse();
        }
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.refilled_to, now));
        let (tokens, credit) = divide(elapsed, self.rate, self.credit, header.window);
        if self.has_debt() {
            self.set_debt(self.debt().saturating_sub(tokens.saturating_sub(header.used)));
        }
        header.used = header.used.saturating_sub(tokens);
        self.credit = if header.used > 0 || self.has_debt() { credit } else { 0 };
    }

    #[inline]
    fn set_numbers(&mut self, header: &mut Header, charge: &Charge) {
        if charge.capacity < header.capacity {
            // What is above the old burst is overspend, which goes on delaying calls.
            let moved = header.used.min(header.capacity).saturating_sub(charge.capacity);
            header.used -= moved;
            self.set_debt(self.debt() + moved);
        } else if self.has_debt() {
            let moved = self.debt().min(charge.capacity - header.capacity);
            header.used += moved;
            self.set_debt(self.debt() - moved);
        }
        (header.capacity, self.rate) = (charge.capacity, charge.number);
    }

    #[inline]
    fn remembers(&self) -> bool {
        self.has_debt()
    }

    #[cfg(feature = "redis")]
    #[inline]
    fn number(&self, _: &Header) -> u64 {
        self.rate
    }

    #[inline]
    fn freed_at(&self, header: &Header, tokens: u64, _now: Micros) -> Micros {
        let window = header.window;
        let (wait, rest) = divide(tokens - 1, window, window - self.credit, self.rate);
        self.refilled_to + wait.saturating_add((rest > 0).into()).min(MAX_WAIT)
    }

    #[inline]
    fn charge(&mut self, header: &mut Header, charge: &Charge, _now: Micros) {
        header.used += charge.cost;
        self.charged = (self.charged + charge.cost) % CHARGED_MODULUS;
    }

    fn charged(&self) -> u64 {
        self.charged
    }

    /// A charge that was made under a larger burst may have become debt, so it comes off that first.
    fn refund(&mut self, header: &mut Header, charge: &Charge, receipt: &Receipt, _now: Micros) {
        let debt = if charge.capacity > header.capacity { self.debt() } else { 0 };
        let missing = self.less_refund(header.used + debt, charge, receipt);
        header.used = header.used.min(missing);
        if debt > 0 {
            self.set_debt(missing - header.used);
        }
    }

    /// While the earlier charge has not refilled, the bucket refills the two as if they were one.
    /// Small charges are summed within a 64th of a burst's refill too, which bounds how many sums there are.
    fn join(charge: &Charge, earlier: Micros, later: Micros) -> Option<Micros> {
        let (refilled, _) = divide(later - earlier, charge.number, 0, charge.window);
        (refilled < charge.cost.max(charge.capacity / 64)).then_some(earlier)
    }

    #[cfg(feature = "redis")]
    fn ends_at(charge: &Charge, date: Micros) -> Micros {
        date + divide(charge.cost, charge.window, 0, charge.number).0.min(MAX_WAIT) + 1
    }

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(header: &mut Header, records: &[Vec<u128>], _now: Micros) -> Option<Self> {
        let [record] = records else { return None };
        let [rate, refilled_to, credit, charged] = numbers(record)?;
        (rate > 0 && credit < header.window).then_some(Self {
            rate,
            refilled_to,
            credit,
            charged,
            debt: None,
        })
    }
}

impl Bucket {
    #[inline]
    fn has_debt(&self) -> bool {
        self.debt.is_some()
    }

    fn debt(&self) -> u64 {
        self.debt.map_or(0, |bytes| {
            bytes.iter().rev().fold(0, |debt, byte| debt << 8 | u64::from(*byte))
        })
    }

    fn set_debt(&mut self, debt: u64) {
        self.debt = debt.to_le_bytes().first_chunk().copied().filter(|_| debt > 0);
    }

    /// Returns `missing` tokens less what has not refilled of the receipt's charge.
    ///
    /// Refill repays the oldest charges first. So a charge is whole while more is missing than it
    /// and all later ones, and in any case it has lost no more than has refilled since.
    fn less_refund(&mut self, mut missing: u64, charge: &Charge, receipt: &Receipt) -> u64 {
        // Without a stamp, all that is missing may have been charged later.
        let later = receipt
            .stamp
            .map_or(missing, |stamp| self.charged.wrapping_sub(stamp.charged) % CHARGED_MODULUS);
        if missing > charge.cost + later {
            return missing - charge.cost;
        }
        let elapsed = self.refilled_to.saturating_sub(receipt.at);
        let (tokens, part) = divide(elapsed, self.rate.max(charge.number), 0, charge.window);
        if tokens < charge.cost {
            let borrows = part > self.credit;
            missing = (missing + tokens + u64::from(borrows)).saturating_sub(charge.cost);
            self.credit = self.credit + if borrows { charge.window } else { 0 } - part;
        }
        if missing > later || missing == 0 {
            self.credit = 0;
        }
        missing.min(later)
    }
}

/// Returns the quotient and the remainder of `(a * b + extra) / divisor`. The quotient saturates.
#[inline]
fn divide(a: u64, b: u64, extra: u64, divisor: u64) -> (u64, u64) {
    if let Some(total) = a.checked_mul(b).and_then(|product| product.checked_add(extra)) {
        return (total / divisor, total % divisor);
    }
    let total = u128::from(a) * u128::from(b) + u128::from(extra);
    let narrow = |wide: u128| u64::try_from(wide).unwrap_or(u64::MAX);
    (narrow(total / u128::from(divisor)), narrow(total % u128::from(divisor)))
}
