//! What memory does behind Redis: it follows Redis's decisions, so that it can take over from them.

use super::{Locked, MemoryStore};
use crate::store::Line;

impl MemoryStore {
    /// Charges lines that Redis admitted.
    pub(in crate::store) fn record(&self, lines: &mut [Line]) {
        let locked = &mut Locked::new(self);
        locked.take(lines);
        self.create_missing(locked, lines);
        for (at, line) in lines.iter_mut().enumerate() {
            if let Some(counter) = locked.counter(at) {
                counter.apply(&line.demand);
            }
            locked.charge(at, line);
        }
    }

    /// Learns what other processes have used of the counters that Redis found exhausted.
    pub(in crate::store) fn record_denial(&self, lines: &[Line]) {
        let locked = &mut Locked::new(self);
        locked.take(lines);
        let now = locked.now;
        for (at, line) in lines.iter().enumerate() {
            let is_exhausted = !line.fits() && !line.demand.kind.has_members();
            if is_exhausted && locked.counter(at).is_none() {
                self.create(locked, lines, at);
            }
            if let Some(counter) = locked.counter(at) {
                counter.apply(&line.demand);
                if is_exhausted {
                    counter.catch_up(&line.reading, now);
                }
            }
        }
    }

    /// Whether a call that one limit is known to deny should still go to Redis: another limit
    /// may hold it up for longer, or has new numbers that Redis must be told.
    pub(in crate::store) fn expects_news(&self, lines: &[Line]) -> bool {
        if !lines.iter().any(Line::fits) {
            return false;
        }
        let locked = &mut Locked::new(self);
        locked.take(lines);
        let now = locked.now;
        lines.iter().enumerate().filter(|(_, line)| line.fits()).any(|(at, line)| {
            locked.counter(at).is_some_and(|counter| {
                !counter.has_numbers_of(&line.demand) || counter.wait(&line.demand, now) > 0
            })
        })
    }
}
