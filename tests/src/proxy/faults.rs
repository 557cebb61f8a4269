//! What the relay has been told to do wrong.

use std::mem::take;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Request,
    Reply,
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    pub(super) one_way: Duration,
    pub(super) reply_gap: Duration,
    pub(super) stalled_until: Option<Instant>,
    pub(super) holds_next_reply: Duration,
    pub(super) cuts_next_request: bool,
    pub(super) cuts_next_reply: bool,
    pub(super) ends_with_next_cut: bool,
    /// Connections that were accepted before this swallow whatever they are sent.
    pub(super) forgets_before: Option<Instant>,
}

/// What becomes of some bytes.
pub(super) enum Fate {
    DeliveredAt(Instant),
    Swallowed,
    Cut,
}

impl Faults {
    /// Decides for bytes that have just arrived on a connection that was accepted at `opened`.
    pub(super) fn fate(&mut self, direction: Direction, opened: Instant, is_fleets: bool) -> Fate {
        if self.forgets_before.is_some_and(|before| opened < before) {
            return Fate::Swallowed;
        }
        let due = Instant::now() + self.one_way;
        match direction {
            // The fleet's lists are polled at any moment, which must not use up a fault meant for a call.
            _ if is_fleets => Fate::DeliveredAt(due),
            Direction::Request if take(&mut self.cuts_next_request) => self.cut(),
            Direction::Reply if take(&mut self.cuts_next_reply) => self.cut(),
            Direction::Request => Fate::DeliveredAt(due),
            Direction::Reply => Fate::DeliveredAt(due + take(&mut self.holds_next_reply)),
        }
    }

    fn cut(&mut self) -> Fate {
        if self.ends_with_next_cut {
            self.forgets_before = Some(Instant::now() + Duration::from_hours(24));
        }
        Fate::Cut
    }

    pub(super) fn heal(&mut self) {
        let forgets_before = self.forgets_before.map(|before| before.min(Instant::now()));
        *self = Self { forgets_before, ..Self::default() };
    }
}
