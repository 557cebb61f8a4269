//! One limit, for a policy made from configuration.

use std::time::Duration;

use super::calendar_options::CalendarOptions;
use super::definition::LimitDefinition;
use super::number::{Allowance, Integer, Number, Numbers};
use crate::calendar::Calendar;
use crate::grammar::{Counts, Kind, MAX_MILLIS, MAX_STEPS, check_field, check_limit_name};
use crate::time::{MILLISECOND, micros};

/// An algorithm and its numbers, for [`PolicyBuilder`](crate::PolicyBuilder).
///
/// A number is from 0, which denies all, to 10^12, or `None` for unlimited. A window is a whole
/// number of milliseconds, up to 366 days. [`build`](crate::PolicyBuilder::build) checks both.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    kind: Kind,
    window: Duration,
    member: String,
    name: Option<String>,
    steps: Vec<Duration>,
    pub(super) numbers: Numbers,
    pub(super) calendar: Option<CalendarOptions<'static>>,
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
        Self { member: field.into(), ..Self::new(Kind::Distinct, number, window) }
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
        Self { steps: steps.into_iter().collect(), ..Self::new(Kind::Ban, 1, Duration::ZERO) }
    }

    /// Names the limit, with letters, digits, `_` and `-`. The name is then its id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets a calendar's time zone by its IANA name, in place of UTC. Needs the `calendar` feature.
    #[cfg(feature = "calendar")]
    pub fn zone(self, zone: impl Into<String>) -> Self {
        let anchor = self.calendar.and_then(|calendar| calendar.anchor);
        Self { calendar: Some(CalendarOptions { zone: zone.into().into(), anchor }), ..self }
    }

    /// Makes a calendar's periods turn at this time's place in the unit. Needs the `calendar` feature.
    #[cfg(feature = "calendar")]
    pub fn anchor(self, anchor: impl Into<std::time::SystemTime>) -> Self {
        let calendar = self.calendar.unwrap_or(CalendarOptions::new("UTC"));
        Self { calendar: Some(calendar.anchor(anchor)), ..self }
    }

    /// Sets how much a bucket holds, which is otherwise its number.
    pub fn burst(self, burst: impl Allowance) -> Self {
        Self { numbers: self.numbers.burst(burst.to_number()), ..self }
    }

    /// Gives this limit a cost of its own, in place of the call's.
    pub fn cost(self, cost: impl Integer) -> Self {
        Self { numbers: self.numbers.cost(cost.to_number()), ..self }
    }

    fn new(kind: Kind, number: impl Allowance, window: Duration) -> Self {
        let (member, name, steps, calendar) = Default::default();
        Self {
            kind,
            window,
            member,
            name,
            steps,
            numbers: Numbers::new(number.to_number()),
            calendar,
        }
    }

    /// Returns the definition of this limit counted by `fields`, or what is wrong with it.
    pub(super) fn definition(&self, fields: &[String]) -> Result<LimitDefinition, String> {
        let Self { kind, window, ref member, ref name, ref steps, numbers, ref calendar } = *self;
        name.iter().try_for_each(|name| check_limit_name(name))?;
        fields
            .iter()
            .chain((kind.counts() == Counts::Values).then_some(member))
            .try_for_each(|f| check_field(f))?;
        if fields.contains(member) {
            return Err(format!(
                "each budget of a limit by `{member}` sees only one `{member}`: count another field"
            ));
        }
        if kind.has_window() {
            check_duration(window, "window")?;
        }
        steps.iter().try_for_each(|step| check_duration(*step, "step"))?;
        let definition = LimitDefinition::new(fields, kind, micros(window), member)
            .named(name.as_deref().unwrap_or_default())
            .with_steps(steps.iter().copied().map(micros));
        let calendar = calendar
            .as_ref()
            .map(|calendar| Calendar::new(definition.window, &calendar.zone, calendar.anchor));
        let most = kind.max_number();
        let in_range = |n: Number| {
            [Number::OMITTED, Number::UNLIMITED].contains(&n) || n.up_to(most).is_some()
        };
        let problem = if numbers.burst != Number::OMITTED && !kind.has_burst() {
            "has a burst, which only a bucket can have".into()
        } else if numbers.cost != Number::OMITTED && kind.has_members() {
            "counts each call once: remove its cost".into()
        } else if numbers.cost != Number::OMITTED && !kind.has_cost() {
            "counts nothing: remove its cost".into()
        } else if calendar.is_some() && kind != Kind::Calendar {
            "has a zone or an anchor, which only a calendar can have".into()
        } else if let Some(Err(problem)) = calendar {
            problem
        } else if fields.is_empty() && !steps.is_empty() {
            "would let one caller ban everyone: give it no steps, and start it by hand".into()
        } else if kind == Kind::Ban && !fields.is_empty() && !(1..=MAX_STEPS).contains(&steps.len())
        {
            format!("has {} steps: give it 1 to {MAX_STEPS}", steps.len())
        } else if ![numbers.number, numbers.burst, numbers.cost].into_iter().all(in_range) {
            format!("has a number out of range: use 0 to {most}")
        } else {
            return Ok(definition);
        };
        Err(format!("`{}` {problem}", definition.id))
    }
}

fn check_duration(duration: Duration, what: &str) -> Result<(), String> {
    let millis = micros(duration) / MILLISECOND;
    if Duration::from_millis(millis) == duration && (1..=MAX_MILLIS).contains(&millis) {
        return Ok(());
    }
    Err(format!("{duration:?} is not a valid {what}: use whole milliseconds from 1ms to 366d"))
}
