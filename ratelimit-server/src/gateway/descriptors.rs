//! Turns Envoy's descriptors into one call for each policy that they name.

use std::borrow::Cow;

use ratelimit_core::{Policy, RateContext};

use super::messages::{Descriptor, RateLimitRequest};
use crate::fields::Fields;
use crate::files::Policies;
use crate::problem::{Cause, Problem};

pub(super) const MAX_DESCRIPTORS: usize = 64;

pub(super) struct Call<'a> {
    pub(super) policy: &'a Policy,
    pub(super) context: RateContext,
    /// The `hits_addend` of each descriptor that is no report, if it has one.
    costs: Vec<Option<u64>>,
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
            let name = only(descriptor, "policy")?
                .unwrap_or_else(|| String::from_utf8_lossy(&request.domain));
            let at = calls
                .iter()
                .position(|(call, _)| call.policy.name() == name)
                .unwrap_or(calls.len());
            if at == calls.len() {
                let (policy, context) = (file.for_gateway(&name)?, file.optional.clone());
                calls.push((
                    Self { policy, context, costs: Vec::new(), reports: Vec::new() },
                    Fields::default(),
                ));
            }
            let (call, fields) = &mut calls[at];
            call.add(descriptor, request.hits_addend)?;
            for entry in &descriptor.entries {
                match &entry.key[..] {
                    b"policy" | b"report" => {}
                    b"remote_address" => fields.add_bytes("ip".into(), &entry.value)?,
                    key => fields.add_bytes(String::from_utf8_lossy(key), &entry.value)?,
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
            self.costs.push(cost);
            return Ok(());
        };
        match self.reports.iter_mut().find(|(other, _)| *other == id) {
            Some((_, sum)) => *sum = sum.saturating_add(cost.unwrap_or(1)),
            None => self.reports.push((id.into(), cost.unwrap_or(1))),
        }
        Ok(())
    }

    /// Returns the policy to check, unless there are only reports. It keeps its own cost if Envoy gives none.
    pub(super) fn check(&self) -> Option<Cow<'a, Policy>> {
        let largest = self.costs.iter().map(|cost| cost.unwrap_or(1)).max()?;
        let is_given = self.costs.iter().any(Option::is_some);
        Some(if is_given {
            Cow::Owned(self.policy.with_cost(largest))
        } else {
            Cow::Borrowed(self.policy)
        })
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
    Ok(first.map(|value| String::from_utf8_lossy(value)))
}
