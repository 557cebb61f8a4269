//! The fixed window, counted from the Unix epoch.

use crate::time::Micros;

#[derive(Clone, Debug, Default)]
pub(super) struct Fixed {
    /// The time of the latest charge, which says which window is being counted.
    at: Micros,
}

impl Fixed {
    /// What of `used` still counts at `now`.
    pub(super) fn carried_over(&self, used: u64, window: Micros, now: Micros) -> u64 {
        if now < self.end(window) { used } else { 0 }
    }

    pub(super) fn record(&mut self, now: Micros) -> Micros {
        self.at = self.at.max(now);
        self.at
    }

    pub(super) fn end(&self, window: Micros) -> Micros {
        (self.at / window + 1) * window
    }

    /// How much of a charge made at `at` can be taken back.
    pub(super) fn refund(&self, count: u64, at: Micros, window: Micros) -> u64 {
        if at / window == self.at / window { count } else { 0 }
    }
}
