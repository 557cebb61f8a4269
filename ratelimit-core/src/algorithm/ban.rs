//! A ban, which denies every call until its end, and remembers its steps for a day after that.
//!
//! It has a capacity of 1, and a call costs it nothing. While it is in force it is overspent, so a
//! store denies the call as it would for any counter.

#[cfg(all(feature = "redis", feature = "overrides"))]
use super::interface::numbers;
use super::interface::{Algorithm, Charge, Header, Receipt};
#[cfg(feature = "redis")]
use super::interface::{Balance, Column};
use crate::time::{DAY, Micros};

const OVERSPENT: u64 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Ban {
    /// When it was last started or lengthened.
    started_at: Micros,
    end: Micros,
    steps_taken: usize,
}

impl Algorithm for Ban {
    /// The one record holds the fields of the struct, in order.
    #[cfg(feature = "redis")]
    const RECORD: &[Column] = &[Column::Time, Column::End, Column::Flag];

    #[inline(never)]
    fn advance(&mut self, header: &mut Header, now: Micros) {
        if self.started_at > now {
            self.end = self.end.saturating_sub(self.started_at - now);
            self.started_at = now;
        }
        header.used = if now < self.end { OVERSPENT } else { 0 };
        if now >= self.end + DAY {
            self.steps_taken = 0;
        }
    }

    fn remembers(&self) -> bool {
        self.steps_taken > 0
    }

    fn freed_at(&self, _: &Header, _amount: u64, _now: Micros) -> Micros {
        self.end
    }

    /// No call has a cost here.
    fn charge(&mut self, _: &mut Header, _: &Charge, _now: Micros) {}

    fn refund(&mut self, _: &mut Header, _: &Charge, _: &Receipt, _now: Micros) {}

    #[cfg(feature = "redis")]
    fn follow(&mut self, header: &mut Header, _: &Charge, balance: &Balance, now: Micros) {
        (*self, header.used) = (Self::default(), 0);
        if balance.wait > 0 {
            self.start(header, &[], Some(balance.wait), now);
        }
    }

    #[cfg(all(feature = "redis", feature = "overrides"))]
    fn restore(_: &mut Header, records: &[Vec<u128>], _now: Micros) -> Option<Self> {
        let [record] = records else { return None };
        let [started_at, end, steps_taken] = numbers(record)?;
        let is_sound = end.checked_sub(started_at)? <= 366 * DAY;
        is_sound.then_some(Self { started_at, end, steps_taken: steps_taken.try_into().ok()? })
    }
}

impl Ban {
    /// A `length` takes no step, and never shortens the ban.
    pub(super) fn start(
        &mut self,
        header: &mut Header,
        steps: &[Micros],
        length: Option<Micros>,
        now: Micros,
    ) {
        let length = match (length, steps.get(self.steps_taken).or(steps.last())) {
            (Some(length), _) => length,
            (None, Some(step)) if header.used == 0 => {
                self.steps_taken = steps.len().min(self.steps_taken + 1);
                *step
            }
            (None, _) => return,
        };
        if now + length > self.end {
            (self.started_at, self.end, header.used) = (now, now + length, OVERSPENT);
        }
    }
}
