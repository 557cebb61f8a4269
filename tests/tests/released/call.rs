//! A policy and a context, in the form that the `peer` program reads.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) const KINDS: [&str; 5] = ["sliding", "fixed", "bucket", "concurrent", "distinct"];
/// The kinds that add up costs.
pub(crate) const RATES: [&str; 3] = ["sliding", "fixed", "bucket"];

pub(crate) const HOUR: u64 = 3600;
/// On the real clock, a window of this length does not turn or refill during a test.
const YEAR: u64 = 365 * 24 * HOUR;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Limit {
    pub(crate) kind: &'static str,
    pub(crate) number: u64,
    /// The window, or a ban's one step. A `calendar` is always a year's.
    pub(crate) seconds: u64,
    pub(crate) per: &'static [&'static str],
    pub(crate) burst: Option<u64>,
    /// The field that `distinct` counts.
    pub(crate) member: &'static str,
    pub(crate) name: Option<&'static str>,
}

impl Limit {
    /// Allows each user `number` in a year. A `distinct` limit counts projects.
    pub(crate) fn new(kind: &'static str, number: u64) -> Self {
        Self {
            kind,
            number,
            seconds: YEAR,
            per: &["user"],
            burst: None,
            member: "project",
            name: None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Call {
    pub(crate) limits: Vec<Limit>,
    pub(crate) partition_by: Option<&'static str>,
    pub(crate) cost: u64,
    pub(crate) context: BTreeMap<&'static str, Option<String>>,
}

impl Call {
    /// A call of cost 1 by the user `ada` on the project `site`.
    pub(crate) fn new(limits: impl Into<Vec<Limit>>) -> Self {
        let call =
            Self { limits: limits.into(), partition_by: None, cost: 1, context: BTreeMap::new() };
        call.with("user", "ada").with("project", "site")
    }

    pub(crate) fn with(&self, field: &'static str, value: &str) -> Self {
        let mut call = self.clone();
        call.context.insert(field, Some(value.into()));
        call
    }

    /// Gives the request that has a peer do `action` with this call.
    pub(crate) fn request(&self, action: &str) -> Value {
        let mut request = json!(self);
        request["do"] = action.into();
        request
    }

    pub(crate) fn costing(&self, cost: u64) -> Self {
        Self { cost, ..self.clone() }
    }
}
