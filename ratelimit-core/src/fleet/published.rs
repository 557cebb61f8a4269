//! A policy as the catalogue has it. This is a stored format: see `docs/stored-format.md`.

use std::fmt;

use crate::description::Source;
use crate::grammar::MAX_NUMBER;
use crate::policy::{Call, LimitDefinition, Number, Numbers};
use crate::store::redis::lists::Line;
use crate::time::{self, DAY, Micros};

/// How long a policy stays in the catalogue after the last process that used it has gone.
pub(crate) const KEPT_FOR: Micros = 30 * DAY;

#[derive(Clone, Debug)]
pub(crate) struct Published {
    name: String,
    /// Those that are not at their default, by their names in the attribute. A flag has no value.
    options: Vec<(String, String)>,
    limits: Vec<PublishedLimit>,
}

#[derive(Clone, Debug)]
struct PublishedLimit {
    definition: LimitDefinition,
    number: Amount,
    burst: Amount,
    cost: Amount,
    /// This is `None` if it differs from call to call.
    is_soft: Option<bool>,
}

/// A number, a burst or a cost, as a service has published it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(not(feature = "overrides"), expect(unreachable_pub, reason = "`admin` exports it"))]
pub enum Amount {
    /// It is not given, so the default applies.
    Omitted,
    /// It is this in every call.
    Constant(u64),
    /// It is unlimited in every call.
    Unlimited,
    /// It differs from call to call.
    Computed,
}

impl Published {
    pub(crate) fn of(call: &Call<'_>) -> Self {
        let Call { definition, numbers, options, .. } = call;
        let flag = |is_set: bool| is_set.then(String::new);
        let word = |value: &dyn fmt::Debug| format!("{value:?}").to_lowercase();
        let cost = Amount::new(options.cost, options.has_computed_cost);
        let options = [
            ("cost", (cost != Amount::Constant(1)).then(|| cost.to_string())),
            ("count", options.count.map(|count| word(&count))),
            ("wait", (options.wait > 0).then(|| time::spell(options.wait))),
            ("shadow", flag(options.shadow)),
            ("internal", flag(options.internal)),
            ("prefetch", flag(definition.description.prefetch)),
            ("metered", flag(definition.description.metered)),
            ("on_store_failure", options.on_store_failure.map(|mode| word(&mode))),
            ("partition_by", definition.description.partition.clone()),
        ];
        let limit = |(at, (limit, numbers)): (usize, (&LimitDefinition, &Numbers))| {
            let [number, burst, cost] = Amount::all(limit, numbers);
            PublishedLimit {
                definition: limit.clone(),
                number,
                burst,
                cost,
                is_soft: is_soft(call, at),
            }
        };
        Self {
            name: definition.name.to_string(),
            options: options
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?)))
                .collect(),
            limits: definition.limits.iter().zip(*numbers).enumerate().map(limit).collect(),
        }
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().find(|(other, _)| other == name).map(|(_, value)| &**value)
    }

    /// Takes in another call to the same limits. Returns whether that has changed anything.
    pub(super) fn merge(&mut self, call: &Call<'_>) -> bool {
        let mut is_changed = false;
        let others = call
            .definition
            .limits
            .iter()
            .zip(call.numbers)
            .map(|(limit, it)| Amount::all(limit, it));
        for (at, (limit, others)) in self.limits.iter_mut().zip(others).enumerate() {
            is_changed |=
                limit.is_soft.take_if(|known| Some(*known) != is_soft(call, at)).is_some();
            let PublishedLimit { number, burst, cost, .. } = limit;
            for (amount, other) in [number, burst, cost].into_iter().zip(others) {
                if ![Amount::Computed, other].contains(amount) {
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

    /// The `flag` goes among the options. The fields after each `limit` are that limit's. Its end counts
    /// from when it is published.
    pub(crate) fn line(&self, id: u64, flag: Option<&str>) -> Line {
        let mut fields = vec![("policy".to_owned(), self.name.clone())];
        fields.extend(self.options.iter().cloned());
        fields.extend(flag.map(|flag| (flag.into(), String::new())));
        for PublishedLimit { definition, number, burst, cost, is_soft } in &self.limits {
            let steps = definition.steps.iter();
            let named = [
                ("limit", definition.shape.to_string()),
                ("name", definition.description.name.clone().unwrap_or_default()),
                ("number", number.to_string()),
                ("burst", burst.to_string()),
                ("cost", cost.to_string()),
                ("soft", is_soft.map_or("computed", |it| if it { "true" } else { "" }).into()),
            ];
            let named = named.into_iter().chain(steps.map(|step| ("step", time::spell(*step))));
            fields.extend(
                named
                    .filter(|(_, value)| !value.is_empty())
                    .map(|(name, value)| (name.into(), value)),
            );
        }
        Line { id: format!("{id:016x}"), ends_at: KEPT_FOR, fields }
    }
}

/// Returns whether the limit at this index is soft, unless that is computed.
fn is_soft(call: &Call<'_>, limit: usize) -> Option<bool> {
    let source = &call.definition.limits[limit].description.soft;
    matches!(source, None | Some(Source::Constant)).then(|| call.options.is_soft(limit))
}

impl Amount {
    /// Returns a limit's number, burst and cost.
    fn all(LimitDefinition { description, .. }: &LimitDefinition, numbers: &Numbers) -> [Self; 3] {
        let sources =
            [Some(&description.number), description.burst.as_ref(), description.cost.as_ref()];
        std::array::from_fn(|at| {
            sources[at].map_or(Self::Omitted, |source| {
                Self::new(numbers.all()[at], *source != Source::Constant)
            })
        })
    }

    fn new(number: Number, is_computed: bool) -> Self {
        match number {
            _ if is_computed => Self::Computed,
            Number::UNLIMITED => Self::Unlimited,
            _ => number.up_to(MAX_NUMBER).map_or(Self::Computed, Self::Constant),
        }
    }
}

/// One that was not given is empty.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Omitted => Ok(()),
            Self::Constant(number) => number.fmt(f),
            Self::Unlimited => f.write_str("unlimited"),
            Self::Computed => f.write_str("computed"),
        }
    }
}
