//! The zone and the anchor of a `calendar` limit, which may differ from call to call.

use std::borrow::Cow;
use std::time::SystemTime;

#[doc(hidden)]
#[derive(Clone, Debug)]
#[must_use]
pub struct CalendarOptions<'a> {
    pub(crate) zone: Cow<'a, str>,
    pub(crate) anchor: Option<SystemTime>,
}

impl<'a> CalendarOptions<'a> {
    #[inline]
    pub const fn new(zone: &'a str) -> Self {
        Self { zone: Cow::Borrowed(zone), anchor: None }
    }

    #[inline]
    pub fn anchor(self, anchor: impl Into<SystemTime>) -> Self {
        Self { anchor: Some(anchor.into()), ..self }
    }

    pub fn into_owned(self) -> CalendarOptions<'static> {
        CalendarOptions { zone: self.zone.into_owned().into(), anchor: self.anchor }
    }
}
