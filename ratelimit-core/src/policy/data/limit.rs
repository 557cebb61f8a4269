//! Reads the list of a policy's limits.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::value::{Key, Value, Written};
use crate::description::{Description, Flaw, LimitDescription, Source};
use crate::grammar::{Kind, MAX_NUMBER, check_limit_name, parse_millis};
use crate::policy::builder::PolicyBuilder;
use crate::policy::calendar_options::CalendarOptions;
use crate::policy::fields;
use crate::policy::limit::{Limit, kind_named};
use crate::policy::number::Number;

const KEYS: &[&str] = &[
    "per", "kind", "window", "number", "name", "cost", "burst", "soft", "zone", "anchor", "of",
    "steps",
];

/// Adds each limit of a list, or one limit, to those before it.
pub(super) struct Limits<'a>(pub(super) &'a mut PolicyBuilder);
struct OneLimit<'a>(&'a mut PolicyBuilder);

impl<'de> DeserializeSeed<'de> for Limits<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Limits<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list for `limits`, with a table for each limit")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(OneLimit(self.0))?.is_some() {}
        if self.0.limits.is_empty() {
            return Err(Error::custom("`limits`: the list is empty: add a limit"));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for OneLimit<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for OneLimit<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table for each of `limits`, with the keys `per`, `window` and `number`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<(), A::Error> {
        let limit = Limit::of(LimitDescription::new(Vec::new(), Kind::Sliding, 0), Number::new(1));
        let calendar = CalendarOptions::new("UTC");
        let (mut draft, mut seen) = (Draft { limit, calendar, window: None }, Vec::new());
        while let Some(key) = table.next_key_seed(Key { known: KEYS, seen: &mut seen })? {
            table.next_value_seed(Value(key, |value| draft.set(key, value)))?;
        }
        let added = draft.finish(&seen, self.0);
        added.map_err(|(key, problem)| Error::custom(format!("`{key}`: {problem}")))
    }
}

struct Draft {
    limit: Limit,
    calendar: CalendarOptions<'static>,
    /// What it means depends on the kind, which may come later.
    window: Option<String>,
}

impl Draft {
    fn set(&mut self, key: &'static str, value: Written) -> Result<(), String> {
        let Limit { description, numbers, is_soft, .. } = &mut self.limit;
        let mut source = |field: Option<String>| {
            let source = if field.is_some() { Source::Computed } else { Source::Constant };
            description.value_fields.extend(field.map(|field| (key, field)));
            source
        };
        let number = || value.or_field(Number::UNREAD, |text| fields::number(text, MAX_NUMBER));
        match key {
            "per" => {
                let fields = value.list();
                if fields.is_empty() {
                    return Err("it names no field: name one, or write \"global\"".into());
                }
                description.count_by(if fields == ["global"] { Vec::new() } else { fields });
            }
            "kind" => description.kind = kind_named(value.text()?)?,
            "window" => self.window = Some(value.text()?.into()),
            "name" => {
                check_limit_name(value.text()?)?;
                description.name = Some(value.text()?.into());
            }
            "of" => description.member = Some(value.text()?.into()),
            "steps" => {
                description.steps =
                    value.list().iter().map(|step| parse_millis(step)).collect::<Result<_, _>>()?;
            }
            "number" => {
                let (field, number) = number()?;
                (description.number, numbers.number) = (source(field), number);
            }
            "burst" => {
                let (field, burst) = number()?;
                (description.burst, numbers.burst) = (Some(source(field)), burst);
            }
            "cost" => {
                let (field, cost) = value.or_field(Number::UNREAD, fields::cost)?;
                (description.cost, numbers.cost) = (Some(source(field)), cost);
            }
            "soft" => {
                let (field, soft) = value.or_field(false, fields::flag)?;
                (description.soft, *is_soft) = (Some(source(field)), soft);
            }
            "zone" => {
                let (field, zone) = value.or_field("UTC".into(), fields::zone)?;
                (description.zone, self.calendar.zone) = (Some(source(field)), zone.into());
            }
            _ => {
                let (field, anchor) = value.or_field(None, |text| fields::time(text).map(Some))?;
                (description.anchor, self.calendar.anchor) = (Some(source(field)), anchor);
            }
        }
        Ok(())
    }

    /// Checks the keys against each other, and adds the limit to the policy.
    fn finish(
        self,
        seen: &[&str],
        policy: &mut PolicyBuilder,
    ) -> Result<(), (&'static str, String)> {
        let Self { mut limit, calendar, window } = self;
        let (kind, description) = (limit.description.kind, &mut limit.description);
        for (key, is_needed, example) in [
            ("per", true, "\"user\", or \"global\""),
            ("number", !kind.has_steps(), "100, or \"unlimited\""),
            ("window", kind.has_window(), if kind.has_periods() { "\"month\"" } else { "\"1m\"" }),
        ] {
            match (seen.contains(&key), is_needed) {
                (false, true) => {
                    return Err((
                        key,
                        format!("a limit lacks it: add it, with a value such as {example}"),
                    ));
                }
                (true, false) => {
                    return Err((key, format!("a `{}` limit has none: remove it", kind.name())));
                }
                _ => {}
            }
        }
        if let Some(window) = window {
            description.window =
                read_window(kind, &window).map_err(|problem| ("window", problem))?;
        }
        if description.burst.is_none() {
            limit.numbers.burst = limit.numbers.number;
        }
        description.soft.take_if(|soft| *soft == Source::Constant && !limit.is_soft);
        limit.calendar = kind.has_periods().then_some(calendar);
        let values = limit.check_values();
        policy.limits.push(limit);
        check_so_far(policy).map_err(|flaw| (flaw.key, flaw.problem))?;
        values.map_err(|problem| (if kind.has_periods() { "kind" } else { "number" }, problem))
    }
}

/// Reads a window. If it is a word that only another kind takes, the error names that kind.
fn read_window(kind: Kind, text: &str) -> Result<u64, String> {
    let word = text.to_ascii_lowercase();
    kind.parse_window(if kind.has_periods() { &word } else { text }).map_err(|problem| {
        let mut kinds = Kind::ALL.iter().filter(|other| other.parse_window(&word).is_ok());
        match (kinds.next().map(|other| other.name()), kinds.next()) {
            (Some(only), None) => {
                format!("a `{}` limit cannot have {text:?}: write kind = \"{only}\"", kind.name())
            }
            _ => problem,
        }
    })
}

/// Checks the limits that have been read against each other and against the options that have.
///
/// Keys come in any order, so the later of two that clash has the error, and with it a line.
pub(super) fn check_so_far(policy: &PolicyBuilder) -> Result<(), Flaw> {
    if policy.limits.is_empty() {
        return Ok(());
    }
    let limits = policy.limits.iter().map(|limit| limit.description.clone()).collect();
    Description { name: Some("data".into()), limits, ..policy.description.clone() }.check()
}
