//! Holds requests back until no earlier one is expected, and gives them out in order.

use crate::time::Micros;

/// It always holds this many, so a shorter log is put in order however it is shuffled.
const LEAST_HELD: usize = 100_000;
/// It holds no more than this many after a release, whatever `--reorder` says.
const MOST_HELD: usize = 4_000_000;

/// One line of a log, with room for this many keys and costs.
#[derive(Clone, Copy)]
pub(super) struct Request<const KEYS: usize, const COSTS: usize> {
    pub(super) time: Micros,
    /// One for each cost of the schema. Only the refund in a meter event is negative.
    pub(super) costs: [i64; COSTS],
    /// The rank of its file, which settles the order of equal times.
    pub(super) file: u32,
    /// The number of its value for each key of the schema.
    pub(super) ids: [u32; KEYS],
}

#[derive(Default)]
pub(super) struct Order<const KEYS: usize, const COSTS: usize> {
    pub(super) held: Vec<Request<KEYS, COSTS>>,
    /// How many were held after the last release.
    kept: usize,
    /// The time of the last request that was given out. An earlier one is too late.
    pub(super) released_to: Micros,
}

impl<const KEYS: usize, const COSTS: usize> Order<KEYS, COSTS> {
    /// Gives out requests from before `time`, if enough have come to be worth a sort.
    pub(super) fn release(
        &mut self,
        time: Micros,
    ) -> Option<std::vec::Drain<'_, Request<KEYS, COSTS>>> {
        let kept = self.kept.max(LEAST_HELD);
        if self.held.len() < kept + kept / 4 {
            return None;
        }
        self.sort();
        let (length, due) = (self.held.len(), self.held.partition_point(|held| held.time < time));
        let count = due.clamp(length.saturating_sub(MOST_HELD), length - LEAST_HELD);
        self.kept = length - count;
        self.released_to = self.held[..count].last()?.time;
        Some(self.held.drain(..count))
    }

    pub(super) fn finish(mut self) -> Vec<Request<KEYS, COSTS>> {
        self.sort();
        self.held
    }

    /// The sort is stable, which keeps each file's own order, and is quick on what is in order already.
    fn sort(&mut self) {
        self.held.sort_by_key(|request| (request.time, request.file));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_a_bounded_number_even_if_none_is_due() {
        let (mut order, mut released) = (Order::<0, 0>::default(), 0);
        for _ in 0..6 {
            order
                .held
                .extend(vec![Request { time: 7, costs: [], file: 0, ids: [] }; MOST_HELD / 4]);
            released += order.release(0).map_or(0, |requests| requests.len());
            assert!(order.held.len() <= MOST_HELD);
        }
        assert_eq!((released, order.finish().len()), (MOST_HELD / 2, MOST_HELD));
    }
}
