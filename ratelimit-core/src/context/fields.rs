//! Where a context keeps its fields: in a box, so that it moves as one word.
//!
//! Each thread keeps a few emptied boxes, so that making a context seldom allocates.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Builtin, FieldValue, Slot, Value};

const MAX_SPARES: usize = 64;

thread_local! {
    #[expect(clippy::vec_box, reason = "it is the boxes that are being kept")]
    static SPARES: RefCell<Vec<Box<Fields>>> = const { RefCell::new(Vec::new()) };
}

pub(super) static NO_FIELDS: Fields = Fields::NONE;

pub(super) struct Fields {
    pub(super) builtin: [Slot; 5],
    /// The application's fields by name, and the text of built-in fields too long for their slots.
    pub(super) extra: Vec<(Value, Value)>,
}

impl Fields {
    const NONE: Self = Self { builtin: [Slot::UNSET; 5], extra: Vec::new() };

    /// A box with no field set.
    #[inline]
    pub(super) fn boxed() -> Box<Self> {
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop());
        spare.ok().flatten().unwrap_or_else(|| Box::new(Self::NONE))
    }

    pub(super) fn recycle(mut self: Box<Self>) {
        self.builtin = [Slot::UNSET; 5];
        if !self.extra.is_empty() {
            self.extra.clear();
            self.extra.shrink_to(8);
        }
        // A thread that is ending has no spares, and the box is freed.
        let _ = SPARES.try_with(move |spares| {
            let mut spares = spares.borrow_mut();
            if spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }

    /// Gives a built-in field that was just set the form that it is kept in.
    pub(super) fn convert(&mut self, field: Builtin, long: Option<Arc<str>>) {
        let value = Value { slot: self.builtin[field as usize], long };
        let value = if field == Builtin::Ip { value.into_address() } else { value.into_text() };
        self.builtin[field as usize] = value.slot;
        if value.long.is_some() {
            self.set_extra(field.name().to_value(), value);
        }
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
