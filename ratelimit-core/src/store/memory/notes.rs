//! The notes that guard settlements. None is ever evicted, since that would let a charge be made twice.

use ahash::RandomState;
use hashbrown::HashMap;

use crate::store::settlement::{Guard, NoteName};
use crate::time::{Micros, SECOND};

/// A sweep reads every note, so there is this long between two.
const SWEEP_EVERY: Micros = 60 * SECOND;

#[derive(Default)]
pub(super) struct Notes {
    /// Each has its bytes, and when it expires.
    notes: HashMap<NoteName, (Box<[u8]>, Micros), RandomState>,
    swept_at: Micros,
}

impl Notes {
    pub(super) fn read(&self, name: NoteName, now: Micros) -> &[u8] {
        self.notes.get(&name).filter(|(_, end)| now < *end).map_or(&[], |(bytes, _)| bytes)
    }

    pub(super) fn has_room(&mut self, name: NoteName, most: usize, now: Micros) -> bool {
        if self.notes.len() >= most {
            self.sweep(now);
        }
        self.notes.len() < most || self.notes.contains_key(&name)
    }

    pub(super) fn write(&mut self, guard: &Guard, now: Micros) {
        self.notes.insert(guard.name, (guard.new.as_slice().into(), now + guard.lifetime));
    }

    pub(super) fn sweep(&mut self, now: Micros) {
        if now.abs_diff(self.swept_at) >= SWEEP_EVERY {
            self.notes.retain(|_, (_, end)| now < *end);
            self.swept_at = now;
        }
    }
}
