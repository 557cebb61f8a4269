//! Turns Envoy's descriptors into one call for each policy that they name.

use std::borrow::Cow;

use ratelimit_core::{Policy, RateContext};

use super::messages::{Descriptor, RateLimitRequest};
use crate::fields::{Fields, text};
use crate::files::{Policies, Served};
use crate::problem::{Cause, Problem, quoted};

pub(super) const MAX_DESCRIPTORS: usize = 64;

pub(super) struct Call<'a> {
    pub(super) served: &'a Served,
    pub(super) context: RateContext,
    /// The largest cost of the descriptors that are no reports, if there are any.
    cost: Option<u64>,
    /// Whether any of those has a `hits_addend`.
    is_cost_given: bool,
    /// The id of each limit that is reported on, with the sum of its reports.
    pub(super) reports: Vec<(String, u64)>,
}

impl<'a> Call<'a> {
    /// Returns the calls in the order of their first descriptors.
    pub(super) fn all(
        request: &'a RateLimitRequest,
        file: &'a Policies,
    ) -> Result<Vec<Self>, Problem> {
        if !(1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()) {
            let detail = format!(
                "a request has {} descriptors: send 1 to {MAX_DESCRIPTORS}",
                request.descriptors.len()
            );
            return Err(Problem::new(
                if request.descriptors.is_empty() { Cause::Invalid } else { Cause::Size },
                detail,
            ));
        }
        let mut calls = Vec::<(Self, Fields<'_>)>::new();
        for descriptor in &request.descriptors {
            let name = only(descriptor, "policy")?.unwrap_or_else(|| text(&request.domain));
            let at = calls
                .iter()
                .position(|(call, _)| call.served.policy.name() == name)
                .unwrap_or(calls.len());
            if at == calls.len() {
                let (served, context) = (file.for_gateway(&name)?, file.optional.clone());
                calls.push((
                    Self { served, context, cost: None, is_cost_given: false, reports: Vec::new() },
                    Fields::default(),
                ));
            }
            let (call, fields) = &mut calls[at];
            call.add(descriptor, request.hits_addend)?;
            for entry in &descriptor.entries {
                match &entry.key[..] {
                    b"policy" | b"report" => {}
                    b"remote_address" => fields.add_bytes("ip".into(), &entry.value)?,
                    key => fields.add_bytes(text(key), &entry.value)?,
                }
            }
        }
        Ok(calls
            .into_iter()
            .map(|(call, fields)| Self { context: fields.over(call.context), ..call })
            .collect())
    }

    fn add(&mut self, descriptor: &Descriptor, request_cost: u32) -> Result<(), Problem> {
        if descriptor.is_negative_hits {
            return Err(Problem::new(
                Cause::Invalid,
                "a descriptor has `is_negative_hits`, and a gateway cannot refund: remove it",
            ));
        }
        if descriptor.limit.is_some() {
            return Err(Problem::new(
                Cause::Invalid,
                "a descriptor has a `limit` of its own: remove it, and put the number in the server's file",
            ));
        }
        // A request's 0 is none, and a descriptor's is 0.
        let cost = descriptor.hits_addend.or((request_cost > 0).then_some(request_cost.into()));
        let Some(id) = only(descriptor, "report")? else {
            self.cost = self.cost.max(cost.or(Some(self.served.cost)));
            self.is_cost_given |= cost.is_some();
            return Ok(());
        };
        let policy = &self.served.policy;
        if !policy.limit_ids().any(|other| other == id) {
            let (name, ids) = (policy.name(), policy.limit_ids().collect::<Vec<_>>().join("`, `"));
            return Err(Problem::new(
                Cause::Invalid,
                format!("`{name}` has no limit {} to report on: use one of `{ids}`", quoted(&id)),
            ));
        }
        match self.reports.iter_mut().find(|(other, _)| *other == id) {
            Some((_, sum)) => *sum = sum.saturating_add(cost.unwrap_or(1)),
            None => self.reports.push((id.into(), cost.unwrap_or(1))),
        }
        Ok(())
    }

    pub(super) fn is_check(&self) -> bool {
        self.cost.is_some()
    }

    /// Returns the policy with the cost that Envoy has given, if it has.
    pub(super) fn costed(&self) -> Option<Box<Policy>> {
        self.cost
            .filter(|_| self.is_cost_given)
            .map(|cost| self.served.policy.with_cost(cost).into())
    }
}

/// Returns the value of the entry with this key, which may not have two.
fn only<'a>(descriptor: &'a Descriptor, key: &str) -> Result<Option<Cow<'a, str>>, Problem> {
    let mut values =
        descriptor.entries.iter().filter(|entry| entry.key == key).map(|entry| &entry.value);
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(Problem::new(
            Cause::Field,
            format!("a descriptor has two values of `{key}`: give each its own descriptor"),
        ));
    }
    Ok(first.map(|value| text(value)))
}
