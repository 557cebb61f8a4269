//! What callers send. The comments here are the descriptions in the `OpenAPI` document.

use std::borrow::Cow;
use std::collections::BTreeMap;

use ratelimit_core::{RateContext, Ticket};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::fields::Fields;
use crate::problem::Problem;

/// Who is calling, and any values that the policy reads as `"$field"`. A null is a field that the caller lacks.
#[derive(Default, Deserialize, ToSchema)]
#[schema(example = json!({"user": "ada", "project": 7}))]
pub(super) struct Context(BTreeMap<String, Value>);

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a field's value must be a string, an integer, a boolean or null")]
enum Value {
    Text(String),
    #[schema(value_type = i128)]
    Integer(Integer),
    Flag(bool),
    Absent,
}

/// An amount from 0 to 10^12 for each of some limits, by the limit's name or id.
#[derive(Default, Deserialize, ToSchema)]
#[schema(example = json!({"tokens": 500}))]
pub(super) struct Amounts(pub(super) BTreeMap<String, u64>);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Check {
    #[schema(example = "export")]
    pub(super) policy: String,
    #[serde(default)]
    pub(super) context: Context,
    /// The call's weight, in place of the policy's. A limit with a cost of its own keeps that.
    #[schema(maximum = 1_000_000_000_000_u64)]
    pub(super) cost: Option<u64>,
    /// Asks for a ticket that lasts this long, up to `7d`. A policy with a `concurrent` limit needs it.
    #[schema(example = "10m")]
    pub(super) hold: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TicketCosts {
    /// The ticket of a check. Never take one from a client.
    #[schema(value_type = String)]
    pub(super) ticket: Ticket,
    #[serde(default)]
    pub(super) costs: Amounts,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Charge {
    pub(super) policy: String,
    #[serde(default)]
    pub(super) context: Context,
    pub(super) costs: Amounts,
    /// Makes the request safe to repeat for seven days.
    #[schema(example = "usage-8841")]
    pub(super) key: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Caller {
    #[schema(example = "export")]
    pub(super) policy: String,
    #[serde(default)]
    pub(super) context: Context,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Restore {
    pub(super) policy: String,
    #[serde(default)]
    pub(super) context: Context,
    pub(super) used: Amounts,
}

impl Context {
    pub(super) fn read(&self) -> Result<RateContext, Problem> {
        let mut fields = Fields::default();
        for (name, value) in &self.0 {
            let value = match value {
                Value::Text(text) => Some(Cow::from(text)),
                Value::Integer(Integer::Signed(number)) => Some(number.to_string().into()),
                Value::Integer(Integer::Unsigned(number)) => Some(number.to_string().into()),
                Value::Flag(flag) => Some(flag.to_string().into()),
                Value::Absent => None,
            };
            fields.add(name.into(), value)?;
        }
        Ok(fields.over(RateContext::new()))
    }
}

/// Ids of 64 bits come both signed and unsigned.
#[derive(Deserialize)]
#[serde(untagged)]
enum Integer {
    Signed(i64),
    Unsigned(u64),
}
