//! A policy as a value.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::calendar_options::CalendarOptions;
use super::call::{Call, OwnedCall};
use super::compiled::StaticDefinition;
use super::definition::Definition;
use super::number::{Integer, Number, Numbers};
use super::options::CallOptions;
use crate::grammar::MAX_LIMITS;

/// A named set of limits that are decided together: a call is charged to all of them or to none.
///
/// Make one with [`policy!`](crate::policy), or from configuration with [`Policy::builder`].
/// A policy holds no counters. Those belong to the limiter, which knows them by the policy's name.
///
/// ```
/// use ratelimit_core::{Policy, policy};
///
/// static LOGIN: Policy = policy!(name = "login", window = "1m", per_ip = 10);
///
/// assert_eq!(LOGIN.name(), "login");
/// assert!(LOGIN.limit_ids().eq(["ip:sliding:1m"]));
/// ```
#[derive(Clone)]
pub struct Policy {
    source: Source,
    /// These are inline, so that a policy with computed numbers needs no allocation.
    numbers: [Numbers; MAX_LIMITS],
    calendars: Cow<'static, [CalendarOptions<'static>]>,
    options: CallOptions,
}

#[derive(Clone)]
enum Source {
    Macro(&'static StaticDefinition),
    Builder(Arc<Definition>),
}

impl Policy {
    /// The policy's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.definition().name
    }

    /// The id of each limit, as errors, headers, metrics and overrides give it.
    pub fn limit_ids(&self) -> impl Iterator<Item = &str> {
        self.definition().limits.iter().map(|limit| &*limit.id)
    }

    /// This policy for a call that weighs `cost`. Limits with a cost of their own keep it.
    #[must_use]
    pub fn with_cost(&self, cost: impl Integer) -> Self {
        Self { options: self.options.cost(cost.to_number()).computed_cost(), ..self.clone() }
    }

    #[inline]
    pub(crate) const fn from_macro(
        definition: &'static StaticDefinition,
        numbers: &[Numbers],
        calendars: Cow<'static, [CalendarOptions<'static>]>,
        options: CallOptions,
    ) -> Self {
        Self { source: Source::Macro(definition), numbers: padded(numbers), calendars, options }
    }

    #[inline]
    pub(crate) fn from_call(
        OwnedCall { definition, numbers, calendars, options }: OwnedCall,
    ) -> Self {
        let source = Source::Builder(definition);
        Self { source, numbers: padded(&numbers), calendars: calendars.into(), options }
    }

    #[inline]
    pub(crate) fn call(&self) -> Call<'_> {
        let definition = self.definition();
        Call {
            definition,
            numbers: &self.numbers[..definition.limits.len()],
            calendars: &self.calendars,
            options: self.options,
        }
    }

    #[inline]
    fn definition(&self) -> &Arc<Definition> {
        match &self.source {
            Source::Macro(definition) => definition.get(""),
            Source::Builder(definition) => definition,
        }
    }
}

#[inline]
const fn padded(numbers: &[Numbers]) -> [Numbers; MAX_LIMITS] {
    let mut padded = [Numbers::new(Number::UNLIMITED); MAX_LIMITS];
    padded.split_at_mut(numbers.len()).0.copy_from_slice(numbers);
    padded
}

impl From<&Policy> for Policy {
    fn from(policy: &Policy) -> Self {
        policy.clone()
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits: Vec<_> = self.limit_ids().collect();
        f.debug_struct("Policy")
            .field("name", &self.name())
            .field("limits", &limits)
            .finish_non_exhaustive()
    }
}
