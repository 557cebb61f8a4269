//! What one call gives the limiter: a compiled policy, and the numbers that it has this time.

use std::sync::Arc;

use smallvec::SmallVec;

use super::calendar_options::CalendarOptions;
use super::definition::Definition;
use super::number::{Number, Numbers};
use super::options::CallOptions;

/// A policy as it applies to one call, borrowed from a `Policy` or straight from an attribute.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(crate) definition: &'a Arc<Definition>,
    /// There is one of these for each limit of the definition.
    pub(crate) numbers: &'a [Numbers],
    /// There is one of these for each limit that has periods.
    pub(crate) calendars: &'a [CalendarOptions<'a>],
    pub(crate) options: CallOptions,
}

impl<'a> Call<'a> {
    #[inline]
    #[must_use]
    pub fn new(
        definition: &'a Arc<Definition>,
        numbers: &'a [Numbers],
        calendars: &'a [CalendarOptions<'a>],
        options: CallOptions,
    ) -> Self {
        Self { definition, numbers, calendars, options }
    }

    /// Returns what the call costs the limit with this index, as it was given.
    #[inline(always)]
    pub(crate) fn cost(&self, limit: usize) -> Number {
        self.definition.limits[limit].cost(&self.numbers[limit], &self.options)
    }

    /// Returns whether there may be anything to do or to tell once the call is admitted.
    #[inline(always)]
    pub(crate) fn needs_permit(&self) -> bool {
        self.options.settled || self.options.direct || self.definition.has_slots
    }
}

/// A call that outlives what it was borrowed from.
#[derive(Clone)]
pub(crate) struct OwnedCall {
    pub(crate) definition: Arc<Definition>,
    pub(crate) numbers: SmallVec<[Numbers; 4]>,
    pub(crate) calendars: Vec<CalendarOptions<'static>>,
    pub(crate) options: CallOptions,
}

impl OwnedCall {
    pub(crate) fn new(call: &Call<'_>) -> Self {
        Self {
            definition: Arc::clone(call.definition),
            numbers: SmallVec::from_slice(call.numbers),
            calendars: call.calendars.iter().cloned().map(CalendarOptions::into_owned).collect(),
            options: call.options,
        }
    }

    pub(crate) fn borrow(&self) -> Call<'_> {
        Call::new(&self.definition, &self.numbers, &self.calendars, self.options)
    }
}
