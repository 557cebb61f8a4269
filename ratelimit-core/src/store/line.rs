//! One counter's part in a call.

use smallvec::SmallVec;

use crate::algorithm::{Demand, Reading, Stamp};
use crate::context::Slot;

/// Identifies a counter within this process: its limit, and the values that it counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub(super) limit: u64,
    values: Slot,
}

impl Key {
    #[inline]
    pub(crate) fn new(limit: u64, values: Slot) -> Self {
        Self { limit, values }
    }
}

impl std::hash::Hash for Key {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let [first, second, third] = self.values.words().map(u128::from);
        hasher.write_u128(first << 64 | second);
        hasher.write_u128(third << 64 | u128::from(self.limit));
    }
}

/// What a call asks of a counter, and what the store answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    /// The index of the limit in its policy.
    pub(crate) index: usize,
    pub(crate) key: Key,
    pub(crate) demand: Demand,
    pub(crate) reading: Reading,
    /// Set once the line is charged. An adjustment with a stamp refunds, and one without charges.
    pub(crate) stamp: Option<Stamp>,
}

pub(crate) type Lines = SmallVec<[Line; 4]>;

impl Line {
    #[inline]
    pub(crate) fn fits(&self) -> bool {
        self.reading.wait == 0
    }

    /// The adjustment that makes this line's charge `cost`, unless there is nothing to do.
    pub(super) fn adjusted_to(&self, cost: u64) -> Option<Self> {
        let cost = if self.demand.kind.has_members() { cost.min(1) } else { cost };
        let stamp = if cost < self.demand.cost { Some(self.stamp?) } else { None };
        let demand = Demand { cost: cost.abs_diff(self.demand.cost), ..self.demand };
        (demand.cost > 0).then_some(Self { demand, stamp, ..*self })
    }
}
