//! The contexts that a call is in, read as one without being copied.

use std::borrow::Cow;

use super::field::{Builtin, Field, Place};
use super::packed::PackedValue;
use super::rate_context::{MAX_FIELDS, RateContext};

/// Each field has its value from the topmost context that sets it.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    top: &'a RateContext,
    /// The outermost comes first.
    under: &'a [RateContext],
}

impl<'a> From<&'a RateContext> for Layers<'a> {
    #[inline]
    fn from(top: &'a RateContext) -> Self {
        Self { top, under: &[] }
    }
}

impl<'a> Layers<'a> {
    #[inline(always)]
    pub(super) fn new(top: Option<&'a RateContext>, under: &'a [RateContext]) -> Self {
        static EMPTY: RateContext = RateContext::new();
        let (top, under) =
            top.map(|top| (top, under)).or(under.split_last()).unwrap_or((&EMPTY, &[]));
        Self { top, under }
    }

    /// Returns what a limit on `field` counts by, which for `client_id` may be another field.
    #[inline(always)]
    pub(crate) fn packed(self, field: &Field) -> &'a PackedValue {
        let value = self.find(&field.place);
        if value.is_set() || field.builtin() != Some(Builtin::ClientId) {
            return value;
        }
        self.find(&Place::Builtin(self.stand_in()))
    }

    /// Returns the whole text of what a limit on `field` counts by.
    pub(crate) fn text(self, field: &Field) -> Option<String> {
        let is_own = self.find(&field.place).is_set() || field.builtin() != Some(Builtin::ClientId);
        let name = if is_own { field.name() } else { self.stand_in().name() };
        [self.top].into_iter().chain(self.under.iter().rev()).find_map(|context| context.get(name))
    }

    /// Returns the one context, with no copy if there is only one.
    pub(crate) fn joined(self) -> Cow<'a, RateContext> {
        if self.under.is_empty() { Cow::Borrowed(self.top) } else { Cow::Owned(self.merged()) }
    }

    pub(crate) fn merged(self) -> RateContext {
        let mut contexts = self.under.iter().chain([self.top]);
        let mut merged = contexts.next().cloned().unwrap_or_default();
        contexts.for_each(|context| merged.cover_with(context));
        merged
    }

    /// Returns what is wrong if there are too many fields in all.
    #[inline(always)]
    pub(crate) fn check_size(self) -> Result<(), String> {
        let most = self.under.iter().fold(self.top.size(), |sum, context| sum + context.size());
        if most <= MAX_FIELDS { Ok(()) } else { self.merged().check_size() }
    }

    /// Returns the field that stands for an unset `client_id`: the user, or else the address.
    #[inline(always)]
    fn stand_in(self) -> Builtin {
        let user = self.find(&Place::Builtin(Builtin::User));
        if user.is_set() && !user.is_absent() { Builtin::User } else { Builtin::Ip }
    }

    #[inline(always)]
    fn find(self, place: &Place) -> &'a PackedValue {
        let (mut value, mut under) = (self.top.own(place), self.under);
        while !value.is_set()
            && let Some(next) = under.split_off_last()
        {
            value = next.own(place);
        }
        value
    }
}
