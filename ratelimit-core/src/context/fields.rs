//! Where a context keeps its fields: in a box, so that it moves as one word.
//!
//! Each thread keeps a few emptied boxes, so that making a context seldom allocates.

use std::cell::Cell;

use super::{Slot, Value};

const MAX_SPARES: u8 = 64;

thread_local! {
    static SPARES: Cell<Option<Box<Fields>>> = const { Cell::new(None) };
}

pub(super) static NO_FIELDS: Fields = Fields::NONE;

pub(super) struct Fields {
    pub(super) builtin: [Slot; 5],
    /// The application's fields by name, and the text of built-in fields too long for their slots.
    pub(super) extra: Vec<(Value, Value)>,
    /// While this is a spare: the next one, and how many that leads to.
    next_spare: Option<Box<Self>>,
    spares_behind: u8,
}

impl Fields {
    const NONE: Self =
        Self { builtin: [Slot::UNSET; 5], extra: Vec::new(), next_spare: None, spares_behind: 0 };

    /// A box with no field set.
    #[inline]
    pub(super) fn boxed() -> Box<Self> {
        let spare = SPARES.try_with(|spares| {
            let mut spare = spares.take()?;
            spares.set(spare.next_spare.take());
            Some(spare)
        });
        spare.ok().flatten().unwrap_or_else(|| Box::new(Self::NONE))
    }

    #[inline]
    pub(super) fn recycle(mut self: Box<Self>) {
        self.builtin = Self::NONE.builtin;
        if !self.extra.is_empty() {
            self.extra.clear();
            self.extra.shrink_to(8);
        }
        // A thread that is ending has no spares, and the box is freed.
        let _ = SPARES.try_with(|spares| {
            let next = spares.take();
            self.spares_behind = next.as_ref().map_or(0, |next| next.spares_behind + 1);
            if self.spares_behind == MAX_SPARES {
                return spares.set(next);
            }
            self.next_spare = next;
            spares.set(Some(self));
        });
    }

    pub(super) fn extra(&self, name: &Value) -> Option<&Value> {
        self.extra.iter().find(|(other, _)| other.slot == name.slot).map(|(_, value)| value)
    }

    pub(super) fn set_extra(&mut self, name: Value, value: Value) {
        match self.extra.iter_mut().find(|(other, _)| other.slot == name.slot) {
            Some((_, old)) => *old = value,
            None => self.extra.push((name, value)),
        }
    }

    /// Sets each field that `top` has.
    pub(super) fn cover_with(&mut self, top: &Self) {
        for (slot, top) in self.builtin.iter_mut().zip(&top.builtin) {
            if top.is_set() {
                *slot = *top;
            }
        }
        for (name, value) in &top.extra {
            self.set_extra(name.clone(), value.clone());
        }
    }
}
