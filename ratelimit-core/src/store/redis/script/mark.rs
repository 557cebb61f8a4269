//! The marks of checks that must not be merely presumed charged.
//!
//! Such a check leaves its number in a marker, which it has to itself until its fate is known. Markers
//! are used again, so Redis keeps only as many as have been on their way at once.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::redis::format::Tag;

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
    pub(super) marker: String,
    pub(super) number: u64,
    index: u64,
    marks: Arc<Marks>,
}

impl Marks {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { owner: crate::random::random(), state: Mutex::default() })
    }

    pub(crate) fn take(self: &Arc<Self>, tag: &Tag) -> Arc<Mark> {
        let State { free, markers, last_number } = &mut *self.state.lock();
        let index = free.pop().unwrap_or_else(|| std::mem::replace(markers, *markers + 1));
        *last_number += 1;
        let marker = tag.key(format_args!("m:{:016x}.{index}", self.owner));
        Arc::new(Mark { marker, number: *last_number, index, marks: Arc::clone(self) })
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        self.marks.state.lock().free.push(self.index);
    }
}
