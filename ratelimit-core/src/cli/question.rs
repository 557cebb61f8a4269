//! One call that a service could make, rebuilt from the catalogue to ask the limiter about it.

use std::sync::Arc;

use super::row::{Basis, Row};
use crate::RateContext;
use crate::algorithm::Balance;
use crate::context::Field;
use crate::fleet::{Amount, Published, PublishedLimit};
use crate::grammar::Kind;
use crate::limiter::Verdict;
use crate::policy::{
    CalendarOptions, Call, CallOptions, Definition, LimitDefinition, Number, Numbers,
};
use crate::store::redis::format::{KeyFormat, ParsedKey, StoredCounter};
use crate::time::Micros;

/// What all the questions of one `status` share.
pub(super) struct Setting<'a> {
    pub(super) keys: &'a KeyFormat,
    /// The counters that are in Redis, which know the numbers that were last applied.
    pub(super) stored: &'a [Row],
    pub(super) cost: Option<u64>,
    /// Whether the cost is also for policies that count nothing of the caller's own.
    pub(super) asks_of_all: bool,
    /// Whether the tool has the overrides file.
    pub(super) has_file: bool,
}

pub(super) struct Question {
    pub(super) context: RateContext,
    definition: Arc<Definition>,
    numbers: Vec<Numbers>,
    calendars: Vec<CalendarOptions<'static>>,
    options: CallOptions,
    /// For each limit, the key of its counter.
    pub(super) keys: Vec<String>,
    /// For each limit, whether the catalogue lacks its number.
    is_computed: Vec<bool>,
}

impl Question {
    /// Asks about the limits that `is_wanted` accepts, of those whose fields `context` has.
    pub(super) fn new(
        policy: &Published,
        context: RateContext,
        is_wanted: impl Fn(&LimitDefinition) -> bool,
        setting: &Setting<'_>,
    ) -> Self {
        let is_known = |limit: &LimitDefinition| {
            limit.fields.iter().all(|field| context.packed(field).is_set())
        };
        let limits = policy
            .limits
            .iter()
            .filter(|limit| is_wanted(&limit.definition) && is_known(&limit.definition));
        let limits: Vec<_> = limits.collect();
        let definitions = limits.iter().map(|limit| limit.definition.clone()).collect();
        let definition = Definition::new(
            &policy.name,
            true,
            definitions,
            policy.option("partition_by").map(Field::new),
        );
        let keys = setting.keys.counters(&definition, 0..limits.len(), &context);
        let keys: Vec<String> = keys.names().map(Into::into).collect();

        // As with `settle`, a cost goes to the limits that compute their own, if there are any.
        let is_callers =
            setting.asks_of_all || limits.iter().any(|limit| !limit.definition.fields.is_empty());
        let given = setting.cost.filter(|_| is_callers).map(|cost| Number::new(cost.into()));
        let has_own_costs = policy.limits.iter().any(|limit| limit.cost == Amount::Computed);
        let usual = match policy.option("cost").map(Amount::read) {
            Some(Amount::Constant(cost)) => cost,
            _ => Number::new(1),
        };
        let has_unseen_overrides = policy.option("own_overrides").is_some() && !setting.has_file;
        let numbers = |(limit, key): (&&PublishedLimit, &String)| {
            let stored =
                setting.stored.iter().find(|row| row.name.key == *key).map(|row| &row.counter);
            let (numbers, is_computed) = match (limit.number, limit.burst) {
                (Amount::Constant(number), Amount::Constant(burst))
                    if !has_unseen_overrides || stored.is_none() =>
                {
                    (Numbers::new(number).burst(burst), false)
                }
                _ => (last_applied(stored), limit.definition.kind != Kind::Ban),
            };
            let cost = if let Amount::Constant(cost) = limit.cost {
                cost
            } else {
                given.unwrap_or(Number::new(1))
            };
            (numbers.cost(cost), is_computed)
        };
        let (numbers, is_computed) = limits.iter().zip(&keys).map(numbers).unzip();
        let calendars = limits.iter().filter(|limit| limit.definition.kind == Kind::Calendar);
        Self {
            context,
            definition: Arc::new(definition),
            numbers,
            // A period in use keeps its end, so a peek needs no zone.
            calendars: calendars.map(|_| CalendarOptions::new("UTC")).collect(),
            options: CallOptions {
                shadow: policy.option("shadow").is_some(),
                internal: policy.option("internal").is_some(),
                ..CallOptions::new().cost(given.filter(|_| !has_own_costs).unwrap_or(usual))
            },
            keys,
            is_computed,
        }
    }

    pub(super) fn call(&self) -> Call<'_> {
        Call::new(&self.definition, &self.numbers, &self.calendars, self.options)
    }

    pub(super) fn policy(&self) -> &str {
        &self.definition.name
    }

    /// Returns a row for each limit that applies in the verdict.
    pub(super) fn rows(&self, verdict: &Verdict, format: &KeyFormat, now: Micros) -> Vec<Row> {
        let row = |limit: &crate::LimitStatus| {
            let name: ParsedKey = format.parse(self.keys[limit.index].clone())?;
            let balance =
                Balance { used: limit.used, wait: limit.wait.unwrap_or(0), refill: limit.refill };
            let is_overridden =
                self.numbers[limit.index].number != Number::new(limit.number.into());
            let is_last_applied = self.is_computed[limit.index] && !is_overridden;
            Some(Row {
                name,
                counter: StoredCounter {
                    number: limit.number,
                    capacity: limit.capacity,
                    balance,
                    now,
                },
                basis: Basis::Decided { is_shadow: verdict.is_shadow, is_last_applied },
                never_fits: limit.wait.is_none(),
            })
        };
        verdict.usage.limits().iter().filter_map(row).collect()
    }
}

/// Without a counter nothing is known, and nothing is used.
fn last_applied(stored: Option<&StoredCounter>) -> Numbers {
    let Some(StoredCounter { number, capacity, .. }) = stored else {
        return Numbers::new(Number::UNLIMITED);
    };
    let numbers = Numbers::new(Number::new((*number).into()));
    if number == capacity { numbers } else { numbers.burst(Number::new((*capacity).into())) }
}
