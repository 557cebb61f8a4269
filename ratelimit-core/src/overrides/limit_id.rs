//! Reads a limit's id as a person would type it.

use crate::context::Field;
use crate::description::LimitDescription;
use crate::grammar::{Counts, Kind, check_field, check_limit_name};
use crate::policy::{LimitDefinition, kind_named};

/// A limit's id, spelled as the limit itself spells it.
#[derive(Debug)]
pub(crate) struct LimitId {
    pub(crate) text: Box<str>,
    /// This is `None` for a name, which does not tell the algorithm.
    pub(super) kind: Option<Kind>,
}

/// Reads a limit's name, or else its fields in any order, its algorithm and its window in any units.
pub(crate) fn parse(text: &str) -> Result<LimitId, String> {
    if check_limit_name(text.trim()).is_ok() {
        return Ok(LimitId { text: text.trim().into(), kind: None });
    }
    let limit =
        definition(text).map_err(|problem| format!("{text:?} is not a limit's id: {problem}"))?;
    Ok(LimitId { text: limit.id, kind: Some(limit.kind) })
}

/// Reads the id of a limit that has no name.
pub(crate) fn definition(text: &str) -> Result<LimitDefinition, String> {
    let (fields, algorithm, window) = match *text.split(':').map(str::trim).collect::<Vec<_>>() {
        [fields, algorithm] => (fields, algorithm, None),
        [fields, algorithm, window] => (fields, algorithm, Some(window)),
        _ => {
            return Err("give the limit's name, or its fields, algorithm and window, as in \
                        \"project:sliding:5m\""
                .into());
        }
    };
    let (algorithm, member) = algorithm
        .strip_suffix(')')
        .and_then(|algorithm| algorithm.split_once('('))
        .map_or((algorithm, None), |(algorithm, member)| (algorithm, Some(member)));
    let kind = kind_named(algorithm)?;
    let member = match (kind.counts(), member) {
        (Counts::Values, Some(member)) => Some(field(member)?.into()),
        (Counts::Values, None) => {
            return Err("name the field that it counts, as in \"user:distinct(project):1h\"".into());
        }
        (_, Some(_)) => return Err("only `distinct` takes a field in brackets".into()),
        (_, None) => None,
    };
    let window = match (kind.counts(), window) {
        (Counts::RunningCalls | Counts::Nothing, None) => 0,
        (Counts::RunningCalls, Some(_)) => return Err("a concurrent limit has no window".into()),
        (Counts::Nothing, Some(_)) => return Err("a ban's steps are no part of its id".into()),
        (Counts::CostInPeriod, None) => {
            return Err("add the unit, as in \"org:calendar:month\"".into());
        }
        (Counts::CostInPeriod, Some(unit)) => kind.parse_window(&unit.to_ascii_lowercase())?,
        (_, None) => return Err("add the window, as in \"project:sliding:5m\"".into()),
        (_, Some(window)) => kind.parse_window(window)?,
    };
    let fields = if fields.eq_ignore_ascii_case("global") {
        Vec::new()
    } else {
        fields
            .split(['+', ','])
            .map(|text| field(text).map(Into::into))
            .collect::<Result<_, _>>()?
    };
    Ok(LimitDefinition::new(LimitDescription {
        member,
        ..LimitDescription::new(fields, kind, window)
    }))
}

/// Checks a field's name, and catches a built-in one that is spelled like the attribute's option.
pub(crate) fn field(text: &str) -> Result<&str, String> {
    let name = text.trim();
    check_field(name)?;
    let lower = name.to_ascii_lowercase();
    let meant = lower.strip_prefix("per_").unwrap_or(&lower);
    if meant != name && Field::new(meant).builtin().is_some() {
        return Err(format!("the field is called `{meant}`, not `{name}`"));
    }
    Ok(name)
}
