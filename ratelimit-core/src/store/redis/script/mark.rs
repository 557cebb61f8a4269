//! The marks of checks that must not be merely presumed charged.
//!
//! Such a check leaves its number in a marker, which it has to itself until its fate is known. Markers
//! are used again, so Redis keeps only as many as have been on their way at once.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::redis::format::Tag;
use crate::store::settlement::MarkId;

pub(crate) struct Marks {
    /// This keeps our markers apart from those of every other limiter.
    owner: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: Vec<u64>,
    markers: u64,
    last_number: u64,
}

pub(crate) struct Mark {
    pub(super) id: MarkId,
    pub(super) marker: String,
    /// Where its marker goes back to, if it is to be used again.
    pool: Mutex<Option<Arc<Marks>>>,
}

impl Marks {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { owner: crate::random::random(), state: Mutex::default() })
    }

    pub(crate) fn take(self: &Arc<Self>, tag: &Tag) -> Arc<Mark> {
        let State { free, markers, last_number } = &mut *self.state.lock();
        let index = free.pop().unwrap_or_else(|| std::mem::replace(markers, *markers + 1));
        *last_number += 1;
        let id = MarkId { owner: self.owner, index, number: *last_number };
        Mark::new(id, tag, Some(Arc::clone(self)))
    }
}

impl Mark {
    fn new(id: MarkId, tag: &Tag, pool: Option<Arc<Marks>>) -> Arc<Self> {
        let marker = tag.key(format_args!("m:{:016x}.{}", id.owner, id.index));
        Arc::new(Self { id, marker, pool: pool.into() })
    }

    /// Returns a mark that its owner has [given away](Self::give_away).
    pub(crate) fn borrowed(id: MarkId, tag: &Tag) -> Arc<Self> {
        Self::new(id, tag, None)
    }

    /// Leaves the marker as it is until it expires, so that any process can ask about its check.
    pub(crate) fn give_away(&self) -> MarkId {
        self.pool.lock().take();
        self.id
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        if let Some(marks) = self.pool.get_mut() {
            marks.state.lock().free.push(self.id.index);
        }
    }
}
