//! Reads a policy from TOML, JSON or any format that names its keys, by filling in a builder.

mod limit;
mod value;

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};

use self::limit::{Limits, check_so_far};
use self::value::{Key, Value, Written};
use super::builder::PolicyBuilder;
use super::fields;
use super::number::Number;
use super::options::{Count, OnStoreFailure};
use super::policy::Policy;
use crate::env::keyword;
use crate::grammar::{check_field, check_name, parse_millis};
use crate::time::MILLISECOND;

const KEYS: &[&str] = &[
    "name",
    "limits",
    "metered",
    "cost",
    "count",
    "wait",
    "shadow",
    "internal",
    "prefetch",
    "on_store_failure",
    "partition_by",
];

/// The keys are the options of [`policy!`](crate::policy), with a list of `limits`. Needs the `serde` feature.
///
/// A value such as `"$cents"` is read from that field of each call's context.
impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Table(Policy::builder("")))
    }
}

struct Table(PolicyBuilder);

impl<'de> Visitor<'de> for Table {
    type Value = Policy;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a rate-limit policy: a table with the keys `name` and `limits`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut table: A) -> Result<Policy, A::Error> {
        let mut seen = Vec::new();
        while let Some(key) = table.next_key_seed(Key { known: KEYS, seen: &mut seen })? {
            match key {
                "limits" => table.next_value_seed(Limits(&mut self.0))?,
                _ => table.next_value_seed(Value(key, |value| self.set(key, &value)))?,
            }
        }
        if let Some(key) = ["name", "limits"].into_iter().find(|key| !seen.contains(key)) {
            return Err(Error::custom(format!("`{key}`: a policy lacks it: add it")));
        }
        let limits = self.0.limits.iter().map(|limit| &limit.description);
        let mut costs = limits
            .filter(|limit| limit.cost.is_some())
            .map(|limit| limit.value_fields.iter().find(|(key, _)| *key == "cost"));
        let first = costs.next();
        self.0.description.costs_differ = costs.any(|cost| Some(cost) != first);
        self.0.build().map_err(Error::custom)
    }
}

impl Table {
    fn set(&mut self, key: &str, value: &Written) -> Result<(), String> {
        let (text, PolicyBuilder { description, options, .. }) = (value.text()?, &mut self.0);
        match key {
            "name" => description.name = Some(check_name(text).map(|()| text.into())?),
            "partition_by" => {
                description.partition = Some(check_field(text).map(|()| text.into())?);
            }
            "metered" => description.metered = fields::flag(text)?,
            "prefetch" => description.prefetch = fields::flag(text)?,
            "shadow" => options.shadow = fields::flag(text)?,
            "internal" => options.internal = fields::flag(text)?,
            "wait" => options.wait = parse_millis(text)? * MILLISECOND,
            "on_store_failure" => options.on_store_failure = Some(OnStoreFailure::parse(text)?),
            "count" => {
                let count =
                    keyword(text, &[("errors", Count::Errors), ("successes", Count::Successes)])?;
                *options = options.count(count);
            }
            _ => {
                (description.cost_field, options.cost) =
                    value.or_field(Number::UNREAD, fields::cost)?;
                options.has_computed_cost = description.cost_field.is_some();
            }
        }
        check_so_far(&self.0).map_err(|flaw| flaw.problem)
    }
}
