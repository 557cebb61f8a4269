//! A policy as the catalogue has it. This is a stored format: see `docs/stored-format.md`.

use std::fmt;

use crate::grammar::MAX_NUMBER;
use crate::policy::{Call, LimitDefinition, Number, Numbers};
use crate::store::redis::lists::Line;
use crate::time::{self, DAY, Micros};

/// How long a policy stays in the catalogue after the last process that used it has gone.
const KEPT_FOR: Micros = 30 * DAY;

#[derive(Clone, Debug)]
pub(crate) struct Published {
    pub(crate) name: String,
    /// Those that are not at their default, by their names in the attribute. A flag has no value.
    pub(crate) options: Vec<(String, String)>,
    pub(crate) limits: Vec<PublishedLimit>,
}

#[derive(Clone, Debug)]
pub(crate) struct PublishedLimit {
    pub(crate) definition: LimitDefinition,
    pub(crate) number: Amount,
    pub(crate) burst: Amount,
    pub(crate) cost: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Constant(Number),
    /// It differs from call to call.
    Computed,
}

impl Published {
    pub(super) fn of(call: &Call<'_>) -> Self {
        let Call { definition, numbers, options, .. } = call;
        let flag = |is_set: bool| is_set.then(String::new);
        let word = |value: &dyn fmt::Debug| format!("{value:?}").to_lowercase();
        let cost = Amount::new(options.cost, options.has_computed_cost);
        let options = [
            ("cost", (cost != Amount::Constant(Number::new(1))).then(|| cost.to_string())),
            ("count", options.count.map(|count| word(&count))),
            ("wait", (options.wait > 0).then(|| time::spell(options.wait))),
            ("shadow", flag(options.shadow)),
            ("internal", flag(options.internal)),
            ("prefetch", flag(options.prefetch)),
            ("on_store_failure", options.on_store_failure.map(|mode| word(&mode))),
            ("partition_by", definition.partition.as_ref().map(|field| field.name().into())),
        ];
        let limit = |(limit, numbers): (&LimitDefinition, &Numbers)| PublishedLimit {
            definition: limit.clone(),
            number: Amount::new(numbers.number, limit.has_computed_number),
            burst: Amount::new(numbers.burst, limit.has_computed_number),
            cost: Amount::new(numbers.cost, limit.has_computed_cost),
        };
        Self {
            name: definition.name.to_string(),
            options: options
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect(),
            limits: definition.limits.iter().zip(*numbers).map(limit).collect(),
        }
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// Takes in another call to the same limits. Returns whether that has changed anything.
    pub(super) fn merge(&mut self, call: &Call<'_>) -> bool {
        let mut is_changed = false;
        for (limit, numbers) in self.limits.iter_mut().zip(call.numbers) {
            let PublishedLimit { number, burst, cost, .. } = limit;
            for (amount, other) in
                [(number, numbers.number), (burst, numbers.burst), (cost, numbers.cost)]
            {
                if ![Amount::Computed, Amount::Constant(other)].contains(amount) {
                    (*amount, is_changed) = (Amount::Computed, true);
                }
            }
        }
        // It can deny if it is enforced anywhere.
        if !call.options.shadow && self.option("shadow").is_some() {
            self.options.retain(|(name, _)| name != "shadow");
            is_changed = true;
        }
        is_changed
    }

    /// The `flag` goes among the options. The fields after each `limit` are that limit's.
    pub(super) fn line(&self, id: u64, flag: Option<&str>, now: Micros) -> Line {
        let mut fields = vec![("policy".to_owned(), self.name.clone())];
        fields.extend(self.options.iter().cloned());
        fields.extend(flag.map(|flag| (flag.into(), String::new())));
        for PublishedLimit { definition, number, burst, cost } in &self.limits {
            let steps = definition.steps.iter().flat_map(|steps| steps.iter());
            let named = [
                ("limit", definition.shape.to_string()),
                ("name", definition.name().unwrap_or_default().into()),
                ("number", number.to_string()),
                ("burst", burst.to_string()),
                ("cost", cost.to_string()),
            ];
            let named = named.into_iter().chain(steps.map(|step| ("step", time::spell(*step))));
            fields.extend(
                named
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(name, value)| (name.into(), value)),
            );
        }
        Line { id: format!("{id:016x}"), ends_at: now + KEPT_FOR, fields }
    }
}

impl Amount {
    fn new(number: Number, is_computed: bool) -> Self {
        if is_computed && number != Number::OMITTED {
            Self::Computed
        } else {
            Self::Constant(number)
        }
    }

    pub(crate) fn number(self) -> Option<u64> {
        if let Self::Constant(number) = self { number.up_to(MAX_NUMBER) } else { None }
    }
}

/// One that was not given is empty.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (*self, self.number()) {
            (_, Some(number)) => number.fmt(f),
            (Self::Constant(Number::OMITTED), _) => Ok(()),
            (Self::Constant(Number::UNLIMITED), _) => f.write_str("unlimited"),
            _ => f.write_str("computed"),
        }
    }
}

/// What the command line reads.
#[cfg(feature = "cli")]
mod read {
    use super::{Amount, KEPT_FOR, Published, PublishedLimit};
    use crate::grammar::{MAX_LIMITS, check_limit_name, parse_millis};
    use crate::overrides::{limit_id, policy_name};
    use crate::policy::Number;
    use crate::store::redis::lists::Line;
    use crate::time::{MILLISECOND, Micros};

    impl Published {
        /// Returns the policy and when it was last seen, or `None` if the line makes no sense to this build.
        pub(crate) fn read(line: &Line) -> Option<(Self, Micros)> {
            let mut parts = line.fields.chunk_by(|_, (name, _)| name != "limit");
            let ((key, name), options) = parts.next()?.split_first()?;
            let limits = parts.map(PublishedLimit::read).collect::<Option<Vec<_>>>()?;
            let is_sound = key == "policy"
                && policy_name(name).is_ok()
                && (1..=MAX_LIMITS).contains(&limits.len());
            let policy =
                is_sound.then(|| Self { name: name.clone(), options: options.into(), limits })?;
            Some((policy, line.ends_at.saturating_sub(KEPT_FOR)))
        }
    }

    impl PublishedLimit {
        fn read(fields: &[(String, String)]) -> Option<Self> {
            let all = |wanted| {
                fields.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| &**value)
            };
            let amount = |name| Amount::read(all(name).next().unwrap_or_default());
            let steps = all("step").map(|step| Some(parse_millis(step).ok()? * MILLISECOND));
            let name = all("name").find(|name| check_limit_name(name).is_ok());
            let definition =
                limit_id::definition(all("limit").next()?).ok()?.named(name.unwrap_or_default());
            let definition = definition.with_steps(steps.collect::<Option<Vec<_>>>()?);
            Some(Self {
                definition,
                number: amount("number"),
                burst: amount("burst"),
                cost: amount("cost"),
            })
        }
    }

    impl Amount {
        pub(crate) fn read(text: &str) -> Self {
            match text {
                "" => Self::Constant(Number::OMITTED),
                "unlimited" => Self::Constant(Number::UNLIMITED),
                _ => text
                    .parse()
                    .map_or(Self::Computed, |number| Self::Constant(Number::new(number))),
            }
        }
    }
}
