//! A limit on trial: as `--limit` gives it, as the limiter takes it, and as the attribute spells it.

use std::fmt::Write as _;

use ratelimit_core::admin::{Algorithm, LimitSpec};
use ratelimit_core::{Limit, Period};

use super::arguments::Arguments;
use crate::time::{DAY, micros};

/// The fields that have an option of their own in the attribute.
const BUILT_IN: [&str; 5] = ["user", "ip", "client_id", "project", "namespace"];

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) spec: LimitSpec,
    /// This is `None` for a limit that is only measured.
    pub(super) number: Option<u64>,
    pub(super) burst: Option<u64>,
    /// The keys whose sum is its own cost, with `+` between them.
    cost: Option<String>,
}

impl Trial {
    /// Reads text such as `ip:sliding:1m`, `ip:sliding:1m=60` or `ip:bucket:1m=60,burst=100,cost=a+b`.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut parts: Vec<_> = text.split(',').map(str::trim).collect();
        let mut option = |key| {
            parts
                .iter()
                .position(|part| part.starts_with(key))
                .map(|at| &parts.remove(at)[str::len(key)..])
        };
        let (burst, cost, text) = (option("burst="), option("cost="), parts.join(","));
        let (id, number) = text.split_once('=').map_or((&*text, None), |(id, n)| (id, Some(n)));
        if !id.contains(':') {
            return Err("give its fields, algorithm and window, as in ip:sliding:1m=60".into());
        }
        let spec: LimitSpec = id.parse()?;
        let unfit = match spec.algorithm() {
            Algorithm::Concurrent => Some("a log does not say which calls were running at once"),
            Algorithm::Ban => Some("a ban has no number to try or to measure"),
            Algorithm::Sliding
            | Algorithm::Fixed
            | Algorithm::Bucket
            | Algorithm::Distinct
            | Algorithm::Calendar => None,
            _ => Some("it cannot be replayed"),
        };
        if let Some(cause) = unfit {
            return Err(format!("{cause}: use sliding, fixed, bucket, distinct or calendar"));
        }
        if spec.fields().any(|field| Some(field) == spec.member()) {
            return Err("each budget would see only one value: count another field".into());
        }
        if spec.is_forever() && spec.fields().any(|field| ["ip", "client_id"].contains(&field)) {
            let remedy = "count it by `user` or by your tenant";
            return Err(format!("it never expires, so strangers could fill the store: {remedy}"));
        }
        let is_numeric = |name: &&str| name.starts_with(|c: char| c.is_ascii_digit());
        if let Some(name) = spec.fields().chain(spec.member()).find(is_numeric) {
            return Err(format!(
                "a field's name cannot start with a digit: rename it, as in --field org={name}"
            ));
        }
        if burst.is_some() && (spec.algorithm() != Algorithm::Bucket || number.is_none()) {
            return Err("only a bucket has a burst, and it needs a number too".into());
        }
        if cost.is_some_and(|cost| {
            spec.algorithm() == Algorithm::Distinct
                || cost.split('+').any(|key| key.trim().is_empty())
        }) {
            return Err(
                "a cost names keys, as in cost=input+output, and `distinct` has none".into()
            );
        }
        let most = spec.max_number();
        let read = |text: &str| {
            let number = text.trim().replace('_', "").parse().ok().filter(|number| *number <= most);
            number.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {most}"))
        };
        let (number, burst) = (number.map(read).transpose()?, burst.map(read).transpose()?);
        Ok(Self { spec, number, burst, cost: cost.map(Into::into) })
    }

    /// Returns the keys whose sum is its cost.
    pub(super) fn cost<'a>(&'a self, arguments: &'a Arguments) -> Vec<&'a str> {
        let own = self.cost.as_ref().map(|cost| cost.split('+').map(str::trim).collect());
        own.unwrap_or_else(|| arguments.cost.as_deref().into_iter().collect())
    }

    /// Returns the limit for the limiter. `member` is the field in which it finds a distinct value.
    pub(super) fn limit(&self, member: &str, zone: Option<&str>) -> Limit {
        let (number, window) = (self.number, self.spec.window());
        match self.spec.algorithm() {
            Algorithm::Fixed if self.spec.is_forever() => Limit::forever(number),
            Algorithm::Fixed => Limit::fixed(number, window),
            Algorithm::Bucket => Limit::bucket(number, window).burst(self.burst.or(number)),
            Algorithm::Distinct => Limit::distinct(member, number, window),
            Algorithm::Calendar => {
                Limit::calendar(number, self.period()).zone(zone.unwrap_or("UTC"))
            }
            _ => Limit::sliding(number, window),
        }
    }

    /// Returns the unit of a calendar.
    pub(super) fn period(&self) -> Period {
        match micros(self.spec.window()) / DAY {
            1 => Period::Day,
            7 => Period::Week,
            31 => Period::Month,
            _ => Period::Year,
        }
    }

    /// Returns the attribute's option for it with this number, such as `per_ip = sliding(60, "1m")`.
    pub(super) fn option(&self, number: u64, arguments: &Arguments) -> String {
        let (algorithm, fields) = (self.spec.algorithm(), self.spec.fields().collect::<Vec<_>>());
        let mut text = match fields[..] {
            [] => "global".into(),
            [field] if BUILT_IN.contains(&field) => format!("per_{field}"),
            _ => format!("per({})", fields.join(", ")),
        };
        // A shape such as `user:distinct(project):1h` spells both as the attribute does.
        let mut words = self.spec.shape().split([':', '(']);
        let (name, window) =
            (words.nth(1).unwrap_or_default(), words.next_back().unwrap_or_default());
        _ = write!(text, " = {name}(");
        if let Some(member) = self.spec.member() {
            text.extend([member, ", "]);
        }
        // A literal with no suffix is an `i32`.
        let suffix = if i32::try_from(number).is_ok() { "" } else { "_u64" };
        _ = write!(text, "{number}{suffix}, {window:?}");
        if let (Algorithm::Calendar, Some(zone)) = (algorithm, arguments.zone_name()) {
            _ = write!(text, ", zone = {zone:?}");
        }
        let is_name = |key: &str| {
            !key.starts_with(|c: char| c.is_ascii_digit())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let (keys, is_own) = (self.cost(arguments), self.cost.is_some());
        if !keys.is_empty() && algorithm != Algorithm::Distinct {
            let cost = if is_own && keys.iter().all(|key| is_name(key)) {
                keys.join(" + ")
            } else {
                "cost".into()
            };
            _ = write!(text, ", cost = {cost}");
        }
        text + ")"
    }
}
