//! One limit, for a policy made from configuration.

use std::time::Duration;

use super::calendar_options::CalendarOptions;
use super::number::{Allowance, Integer, Number, Numbers};
use crate::calendar::{Calendar, Zone};
use crate::description::{LimitDescription, Source};
use crate::grammar::{FOREVER_MILLIS, Kind, MAX_MILLIS};
use crate::time::{MILLISECOND, micros};

/// An algorithm and its numbers, for [`PolicyBuilder`](crate::PolicyBuilder).
///
/// A number is from 0, which denies all, to 10^12, or `None` for unlimited. A window is a whole
/// number of milliseconds, up to 366 days. [`build`](crate::PolicyBuilder::build) checks both.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    pub(super) description: LimitDescription,
    pub(super) numbers: Numbers,
    pub(super) calendar: Option<CalendarOptions<'static>>,
    pub(super) is_soft: bool,
    /// What is wrong with a duration that it was given.
    problem: Option<String>,
}

/// The unit of a [`Limit::calendar`]. Needs the `calendar` feature.
#[cfg(feature = "calendar")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Period {
    /// From midnight.
    Day,
    /// From Monday.
    Week,
    /// From the first of the month.
    Month,
    /// From the first of January.
    Year,
}

impl Limit {
    /// At most `number` in any `window`.
    pub fn sliding(number: impl Allowance, window: Duration) -> Self {
        Self::new(Kind::Sliding, number, window)
    }

    /// At most `number` in each `window`, counted from the Unix epoch.
    pub fn fixed(number: impl Allowance, window: Duration) -> Self {
        Self::new(Kind::Fixed, number, window)
    }

    /// At most `number` in all, as for prepaid credit. To top it up, raise the number.
    pub fn forever(number: impl Allowance) -> Self {
        Self::of(LimitDescription::new(Vec::new(), Kind::Fixed, FOREVER_MILLIS), number.to_number())
    }

    /// A token bucket that starts full and refills at `number` per `window`.
    pub fn bucket(number: impl Allowance, window: Duration) -> Self {
        Self::new(Kind::Bucket, number, window)
    }

    /// At most `number` bodies running at once, up to 1,000.
    pub fn concurrent(number: impl Allowance) -> Self {
        Self::new(Kind::Concurrent, number, Duration::ZERO)
    }

    /// At most `number` different values of `field` in any `window`, up to 1,000.
    pub fn distinct(field: impl Into<String>, number: impl Allowance, window: Duration) -> Self {
        let mut limit = Self::new(Kind::Distinct, number, window);
        limit.description.member = Some(field.into());
        limit
    }

    /// At most `number` in each period of the calendar. Needs the `calendar` feature.
    #[cfg(feature = "calendar")]
    pub fn calendar(number: impl Allowance, period: Period) -> Self {
        let window = Duration::from_millis(crate::grammar::PERIODS[period as usize].1);
        Self::new(Kind::Calendar, number, window).zone("UTC")
    }

    /// Denies every call for a step's length, once a limit by the same fields has denied one.
    ///
    /// It has up to 16 steps. A global ban has none, and is started by [`Limiter::ban`](crate::Limiter::ban).
    pub fn ban(steps: impl IntoIterator<Item = Duration>) -> Self {
        let mut limit = Self::new(Kind::Ban, 1, Duration::ZERO);
        limit.description.steps =
            steps.into_iter().map(|step| limit.millis(step, "step")).collect();
        limit
    }

    /// Names the limit, with letters, digits, `_` and `-`. The name is then its id.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.description.name = Some(name.into());
        self
    }

    /// Sets a calendar's time zone by its IANA name, in place of UTC. Needs the `calendar` feature.
    #[cfg(feature = "calendar")]
    pub fn zone(mut self, zone: impl Into<String>) -> Self {
        self.description.zone = Some(Source::Constant);
        let anchor = self.calendar.and_then(|calendar| calendar.anchor);
        Self { calendar: Some(CalendarOptions { zone: zone.into().into(), anchor }), ..self }
    }

    /// Makes a calendar's periods turn at this time's place in the unit. Needs the `calendar` feature.
    #[cfg(feature = "calendar")]
    pub fn anchor(mut self, anchor: impl Into<std::time::SystemTime>) -> Self {
        self.description.anchor = Some(Source::Constant);
        let calendar = self.calendar.unwrap_or(CalendarOptions::new("UTC"));
        Self { calendar: Some(calendar.anchor(anchor)), ..self }
    }

    /// Sets how much a bucket holds, which is otherwise its number.
    pub fn burst(mut self, burst: impl Allowance) -> Self {
        self.description.burst = Some(Source::Constant);
        Self { numbers: self.numbers.burst(burst.to_number()), ..self }
    }

    /// Gives this limit a cost of its own, in place of the call's.
    pub fn cost(mut self, cost: impl Integer) -> Self {
        self.description.cost = Some(Source::Constant);
        Self { numbers: self.numbers.cost(cost.to_number()), ..self }
    }

    /// Makes a sliding, fixed or calendar limit count past its number, and deny nothing.
    pub fn soft(mut self, is_soft: bool) -> Self {
        self.description.soft = is_soft.then_some(Source::Constant);
        Self { is_soft, ..self }
    }

    pub(super) fn of(description: LimitDescription, number: Number) -> Self {
        Self {
            description,
            numbers: Numbers::new(number),
            calendar: None,
            is_soft: false,
            problem: None,
        }
    }

    fn new(kind: Kind, number: impl Allowance, window: Duration) -> Self {
        let mut limit = Self::of(LimitDescription::new(Vec::new(), kind, 0), number.to_number());
        if kind.has_window() {
            limit.description.window = limit.millis(window, "window");
        }
        limit
    }

    fn millis(&mut self, duration: Duration, what: &str) -> u64 {
        let millis = micros(duration) / MILLISECOND;
        if Duration::from_millis(millis) != duration || !(1..=MAX_MILLIS).contains(&millis) {
            let remedy = "use whole milliseconds from 1ms to 366d";
            self.problem = Some(format!("{duration:?} is not a valid {what}: {remedy}"));
        }
        millis
    }

    /// Checks what its description leaves out: the durations as given, the numbers and the zone.
    pub(super) fn check_values(&self) -> Result<(), String> {
        self.problem.clone().map_or(Ok(()), Err)?;
        let description = &self.description;
        let fail = |problem| format!("`{}` {problem}", description.id());
        if let Some(CalendarOptions { zone, anchor }) = &self.calendar {
            let window = description.window * MILLISECOND;
            Zone::find(zone).and_then(|zone| Calendar::new(window, zone, *anchor)).map_err(fail)?;
        }
        let most = description.kind.max_number();
        let in_range =
            |n: Number| [Number::UNLIMITED, Number::UNREAD].contains(&n) || n.up_to(most).is_some();
        if !self.numbers.all().into_iter().all(in_range) {
            return Err(fail(format!("has a number out of range: use 0 to {most}")));
        }
        Ok(())
    }
}

/// Reads the name of a kind of limit, as a person would type it.
#[cfg(any(feature = "overrides", feature = "serde"))]
pub(crate) fn kind_named(text: &str) -> Result<Kind, String> {
    let kinds: Vec<_> = Kind::ALL.iter().map(|kind| (kind.name(), *kind)).collect();
    crate::env::keyword(text, &kinds)
}
