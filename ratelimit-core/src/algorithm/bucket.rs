//! The token bucket, in integers, so that no rounding accumulates.
//!
//! The tokens missing from the bucket are `used - credit / window`: whole tokens, less the
//! progress made towards the next one.

use super::{Demand, MAX_WAIT, Stamp};
use crate::time::Micros;

/// The running total of charges wraps here, to fit its six stored bytes.
pub(crate) const CHARGED_MODULUS: u64 = 1 << 48;

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub(super) rate: u64,
    /// The time up to which it has been refilled.
    at: Micros,
    credit: u64,
    charged: u64,
}

impl Bucket {
    pub(super) fn new(rate: u64) -> Self {
        Self { rate, at: 0, credit: 0, charged: 0 }
    }

    #[cfg(feature = "cli")]
    pub(super) fn restore(rate: u64, at: Micros, credit: u64) -> Self {
        Self { at, credit, ..Self::new(rate) }
    }

    /// Refills up to `now`, at the rate last applied, and gives what is still used.
    #[inline(never)]
    pub(super) fn refill(&mut self, used: u64, window: Micros, now: Micros) -> u64 {
        let (tokens, credit) = earned(now.saturating_sub(self.at), self.rate, self.credit, window);
        self.at = self.at.max(now);
        self.credit = if tokens < used { credit } else { 0 };
        used.saturating_sub(tokens)
    }

    /// Takes on the demand's rate, and gives what is used under its burst.
    pub(super) fn apply(&mut self, used: u64, old_burst: u64, demand: &Demand) -> u64 {
        self.rate = demand.rate;
        // Only a lowered burst clamps. Otherwise what is above it is overspend, and must be repaid.
        if demand.capacity < old_burst && used > demand.capacity {
            self.credit = 0;
            return demand.capacity;
        }
        used
    }

    /// Gives the time of the charge and the running total.
    pub(super) fn record(&mut self, cost: u64) -> (Micros, u64) {
        self.charged = (self.charged + cost) % CHARGED_MODULUS;
        (self.at, self.charged)
    }

    #[inline(never)]
    pub(super) fn refilled_at(&self, tokens: u64, window: Micros) -> Micros {
        let missing = u128::from(tokens) * u128::from(window) - u128::from(self.credit);
        let wait = missing.div_ceil(self.rate.into());
        self.at + Micros::try_from(wait).map_or(MAX_WAIT, |wait| wait.min(MAX_WAIT))
    }

    /// Takes back what has not refilled of a charge, and gives what is still used.
    ///
    /// Refill repays the oldest charges first. So a charge is whole while more is missing than it
    /// and all later ones, and in any case it has lost no more than has refilled since.
    pub(super) fn refund(&mut self, used: u64, demand: &Demand, stamp: &Stamp) -> u64 {
        let later = self.charged.wrapping_sub(stamp.charged) % CHARGED_MODULUS;
        if used > demand.cost + later {
            return used - demand.cost;
        }
        let rate = self.rate.max(demand.rate);
        let (tokens, part) = earned(self.at.saturating_sub(stamp.at), rate, 0, demand.window);
        let mut left = used;
        if tokens < demand.cost {
            let borrows = part > self.credit;
            left = (used + tokens + u64::from(borrows)).saturating_sub(demand.cost);
            self.credit = self.credit + if borrows { demand.window } else { 0 } - part;
        }
        if left > later || left == 0 {
            self.credit = 0;
        }
        left.min(later)
    }
}

/// The whole tokens and the credit that `elapsed` earns on top of `credit`.
fn earned(elapsed: Micros, rate: u64, credit: u64, window: Micros) -> (u64, u64) {
    let total = u128::from(elapsed) * u128::from(rate) + u128::from(credit);
    let narrow = |wide: u128| u64::try_from(wide).unwrap_or(u64::MAX);
    (narrow(total / u128::from(window)), narrow(total % u128::from(window)))
}
