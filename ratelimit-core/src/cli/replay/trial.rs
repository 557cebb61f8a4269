//! A limit on trial: as `--limit` gives it, as the limiter takes it, and as the attribute spells it.

use std::fmt::Write as _;
use std::time::Duration;

use crate::context::Field;
use crate::grammar::Kind;
use crate::overrides::limit_id;
use crate::policy::{Limit, LimitDefinition, Period};
use crate::time::{DAY, spell_window};

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) definition: LimitDefinition,
    /// This is `None` for a limit that is only measured.
    pub(super) number: Option<u64>,
    pub(super) burst: Option<u64>,
}

impl Trial {
    /// Reads text such as `ip:sliding:1m`, `ip:sliding:1m=60` or `ip:bucket:1m=60,burst=100`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (id, numbers) = text.split_once('=').map_or((text, None), |(id, n)| (id, Some(n)));
        if !id.contains(':') {
            return Err("give its fields, algorithm and window, as in ip:sliding:1m=60".into());
        }
        let definition = limit_id::definition(id)?;
        let kind = definition.kind;
        let unfit = match kind {
            Kind::Concurrent => Some("a log does not say which calls were running at once"),
            Kind::Ban => Some("a ban has no number to try or to measure"),
            Kind::Sliding | Kind::Fixed | Kind::Bucket | Kind::Distinct | Kind::Calendar => None,
        };
        if let Some(cause) = unfit {
            return Err(format!("{cause}: use sliding, fixed, bucket, distinct or calendar"));
        }
        if definition.member.as_ref().is_some_and(|member| definition.fields.contains(member)) {
            return Err("each budget would see only one value: count another field".into());
        }
        let mut names = definition.fields.iter().chain(&definition.member).map(Field::name);
        if let Some(name) = names.find(|name| name.starts_with(|c: char| c.is_ascii_digit())) {
            return Err(format!(
                "a field's name cannot start with a digit: rename it, as in --field org={name}"
            ));
        }
        let (number, burst) = match numbers.and_then(|numbers| numbers.split_once(",burst=")) {
            Some(_) if !kind.has_burst() => return Err("only a bucket has a burst".into()),
            Some((number, burst)) => (Some(number), Some(burst)),
            None => (numbers, None),
        };
        let most = kind.max_number();
        let read = |text: &str| {
            let number = text.trim().replace('_', "").parse().ok().filter(|number| *number <= most);
            number.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {most}"))
        };
        let (number, burst) = (number.map(read).transpose()?, burst.map(read).transpose()?);
        Ok(Self { definition, number, burst })
    }

    /// Returns the limit for the limiter. `member` is the field in which it finds a distinct value.
    pub(super) fn limit(&self, member: &str, zone: Option<&str>) -> Limit {
        let (number, window) = (self.number, Duration::from_micros(self.definition.window));
        match self.definition.kind {
            Kind::Fixed => Limit::fixed(number, window),
            Kind::Bucket => Limit::bucket(number, window).burst(self.burst.or(number)),
            Kind::Distinct => Limit::distinct(member, number, window),
            Kind::Calendar => {
                let period = match self.definition.window / DAY {
                    1 => Period::Day,
                    7 => Period::Week,
                    31 => Period::Month,
                    _ => Period::Year,
                };
                Limit::calendar(number, period).zone(zone.unwrap_or("UTC"))
            }
            _ => Limit::sliding(number, window),
        }
    }

    /// Returns the attribute's option for it with this number, such as `per_ip = sliding(60, "1m")`.
    pub(super) fn option(&self, number: u64, zone: Option<&str>, has_cost: bool) -> String {
        let LimitDefinition { ref fields, kind, window, ref member, .. } = self.definition;
        let mut text = match &fields[..] {
            [] => "global".into(),
            [field] if field.builtin().is_some() => format!("per_{}", field.name()),
            _ => format!("per({})", fields.iter().map(Field::name).collect::<Vec<_>>().join(", ")),
        };
        _ = write!(text, " = {}(", kind.name());
        if let Some(member) = member {
            text.extend([member.name(), ", "]);
        }
        // A literal with no suffix is an `i32`.
        _ = write!(text, "{number}{}, \"", if i32::try_from(number).is_ok() { "" } else { "_u64" });
        spell_window(&mut text, kind, window);
        text.push('"');
        if let (Kind::Calendar, Some(zone)) = (kind, zone) {
            _ = write!(text, ", zone = {zone:?}");
        }
        if has_cost && kind.has_cost() {
            text.push_str(", cost = cost");
        }
        text + ")"
    }
}
