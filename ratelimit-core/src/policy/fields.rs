//! Reads the values that a policy from data takes from the fields of a call's context.

use std::time::SystemTime;

use super::call::{Call, OwnedCall};
use super::number::Number;
use crate::context::{Field, Layers};
use crate::grammar::MAX_NUMBER;

/// No more of a caller's text than this is quoted in an error.
const MOST_QUOTED: usize = 48;

/// Which of a policy's values must be in the context. Each has a bit for the index of each limit.
#[derive(Clone, Copy)]
pub(crate) struct Needed {
    pub(crate) numbers: u16,
    /// A cost that is not needed is still read if it is there, and is otherwise 1.
    pub(crate) costs: u16,
}

/// Why a value cannot be read.
pub(crate) enum Unread {
    Missing(Field),
    Malformed(String),
}

impl Needed {
    pub(crate) const ALL: Self = Self { numbers: u16::MAX, costs: u16::MAX };
}

impl Call<'_> {
    /// Returns the call with each value in place.
    pub(crate) fn read_fields(
        &self,
        context: Layers<'_>,
        needed: Needed,
    ) -> Result<OwnedCall, Unread> {
        let (mut call, description) = (OwnedCall::new(self), &self.definition.description);
        let cost_in = |field: &str, is_needed: bool| {
            let cost = read(context, field, cost);
            if is_needed { cost } else { Ok(cost.unwrap_or(Number::new(1))) }
        };
        if let Some(field) =
            description.cost_field.as_ref().filter(|_| self.options.cost == Number::UNREAD)
        {
            call.options.cost = cost_in(field, needed.costs != 0)?;
        }
        let mut calendars = call.calendars.iter_mut();
        for (at, (limit, numbers)) in
            self.definition.limits.iter().zip(&mut call.numbers).enumerate()
        {
            let calendar = limit.kind.has_periods().then(|| calendars.next()).flatten();
            if let Some(field) = limit.field_of("cost") {
                numbers.cost = cost_in(field, needed.costs >> at & 1 == 1)?;
            }
            if needed.numbers >> at & 1 == 0 {
                continue;
            }
            if let Some(field) = limit.field_of("number") {
                numbers.number =
                    read(context, field, |text| number(text, limit.kind.max_number()))?;
            }
            if let Some(field) = limit.field_of("burst") {
                numbers.burst = read(context, field, |text| number(text, MAX_NUMBER))?;
            } else if limit.description.burst.is_none() {
                numbers.burst = numbers.number;
            }
            if let Some(field) = limit.field_of("soft") {
                call.options = call.options.soft(at, read(context, field, flag)?);
            }
            let Some(calendar) = calendar else { continue };
            if let Some(field) = limit.field_of("zone") {
                calendar.zone = read(context, field, self::zone)?.into();
            }
            if let Some(field) = limit.field_of("anchor") {
                calendar.anchor = Some(read(context, field, time)?);
            }
        }
        Ok(call)
    }
}

fn read<T>(
    context: Layers<'_>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Unread> {
    let field = Field::new(name);
    match context.text(&field) {
        Some(text) => parse(text.trim())
            .map_err(|problem| Unread::Malformed(format!("in the field `{name}`, {problem}"))),
        None if context.packed(&field).is_absent() => Err(Unread::Malformed(format!(
            "the field `{name}` is `None`, and the policy reads a value from it: give it one"
        ))),
        None => Err(Unread::Missing(field)),
    }
}

fn wrong(text: &str, remedy: impl std::fmt::Display) -> String {
    format!("{:?} is not valid: {remedy}", text.chars().take(MOST_QUOTED).collect::<String>())
}

fn integer(text: &str, most: u64) -> Option<Number> {
    let number = text.replace('_', "").parse::<u64>().ok().filter(|number| *number <= most)?;
    Some(Number::new(number.into()))
}

pub(super) fn number(text: &str, most: u64) -> Result<Number, String> {
    let unlimited = text.eq_ignore_ascii_case("unlimited").then_some(Number::UNLIMITED);
    let number = unlimited.or_else(|| integer(text, most));
    number.ok_or_else(|| {
        wrong(text, format_args!("use a whole number from 0 to {most}, or \"unlimited\""))
    })
}

pub(super) fn cost(text: &str) -> Result<Number, String> {
    integer(text, MAX_NUMBER)
        .ok_or_else(|| wrong(text, format_args!("use a whole number from 0 to {MAX_NUMBER}")))
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| wrong(text, "use true or false"))
}

pub(super) fn zone(text: &str) -> Result<String, String> {
    let zone = crate::calendar::Zone::find(text).map_err(|problem| format!("it {problem}"));
    zone.map(|_| text.into())
}

pub(super) fn time(text: &str) -> Result<SystemTime, String> {
    #[cfg(feature = "serde")]
    if let Some(time) = text.parse::<jiff::Timestamp>().ok().and_then(|it| it.try_into().ok()) {
        return Ok(time);
    }
    Err(wrong(text, "use a time with its offset, as in \"2030-01-31T09:00:00Z\""))
}
