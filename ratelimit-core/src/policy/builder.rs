//! Makes a policy from configuration, with the checks that the macros make at compile time.

use std::time::Duration;

use smallvec::SmallVec;

use super::call::OwnedCall;
use super::compiled::compile;
use super::limit::Limit;
use super::number::Integer;
use super::options::{CallOptions, Count, OnStoreFailure};
use super::policy::Policy;
use crate::ConfigError;
use crate::description::Description;
use crate::grammar::{MAX_LIMITS, MAX_MILLIS, MAX_NUMBER};
use crate::time::{MILLISECOND, micros};

/// Builds a [`Policy`] at run time. Its methods match the options of [`policy!`](crate::policy).
///
/// ```
/// use std::time::Duration;
/// use ratelimit_core::{Limit, Policy};
///
/// let hour = Duration::from_secs(3600);
/// let policy = Policy::builder("export")
///     .per(["user"], Limit::sliding(10, hour))
///     .per(["org"], Limit::bucket(2, hour).burst(48))
///     .build()?;
///
/// assert!(policy.limit_ids().eq(["user:sliding:1h", "org:bucket:1h"]));
/// # Ok::<(), ratelimit_core::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PolicyBuilder {
    /// Its limits are filled in last, from `limits`.
    pub(super) description: Description,
    pub(super) limits: Vec<Limit>,
    pub(super) options: CallOptions,
}

impl Policy {
    /// Starts a policy with this name, which may hold letters, digits and `_.:-`.
    pub fn builder(name: impl Into<String>) -> PolicyBuilder {
        let description = Description { name: Some(name.into()), ..Description::default() };
        PolicyBuilder { description, limits: Vec::new(), options: CallOptions::new() }
    }
}

impl PolicyBuilder {
    /// Adds a limit with one budget for each combination of the values of `fields`.
    pub fn per(mut self, fields: impl IntoIterator<Item: Into<String>>, mut limit: Limit) -> Self {
        limit.description.count_by(fields.into_iter().map(Into::into).collect());
        self.limits.push(limit);
        self
    }

    /// Adds a limit with one budget for all callers.
    pub fn global(self, limit: Limit) -> Self {
        self.per(None::<String>, limit)
    }

    /// Sets the weight of each call, which is otherwise 1.
    pub fn cost(self, cost: impl Integer) -> Self {
        Self { options: self.options.cost(cost.to_number()), ..self }
    }

    /// Keeps the charge of only the calls that fail, or only those that succeed.
    pub fn count(self, count: Count) -> Self {
        Self { options: self.options.count(count), ..self }
    }

    /// Lets a call sleep this long until it fits before it is denied.
    ///
    /// In one process, no newer or lighter call that may wait passes it on the counters that denied it.
    pub fn wait(self, longest: Duration) -> Self {
        Self { options: CallOptions { wait: micros(longest), ..self.options }, ..self }
    }

    /// Charges and reports as if enforced, but never denies.
    pub fn shadow(self) -> Self {
        Self { options: self.options.shadow(), ..self }
    }

    /// Makes the limits ours or a vendor's: they show in no header, and a refusal is a 503.
    pub fn internal(self) -> Self {
        Self { options: self.options.internal(), ..self }
    }

    /// Lets a process charge a slice of a busy counter ahead, and spend it without asking Redis.
    ///
    /// The limits stay exact. They must all be sliding, fixed or calendars.
    pub fn prefetch(mut self) -> Self {
        self.description.prefetch = true;
        self
    }

    /// Puts an event for each charge in the limiter's [`Meter`](crate::Meter), to bill by.
    pub fn metered(mut self) -> Self {
        self.description.metered = true;
        self
    }

    /// Overrides the limiter's setting for this policy.
    pub fn on_store_failure(self, mode: OnStoreFailure) -> Self {
        Self { options: self.options.on_store_failure(mode), ..self }
    }

    /// Spreads the policy over a Redis Cluster by `field`, which every limit must name.
    pub fn partition_by(mut self, field: impl Into<String>) -> Self {
        self.description.partition = Some(field.into());
        self
    }

    /// Checks the settings and makes the policy.
    ///
    /// # Errors
    ///
    /// If a name, window, number, zone or step is invalid, there are no limits or more than 16, two limits
    /// have one id, or a limit does not name the field of `partition_by` or cannot be prefetched.
    pub fn build(self) -> Result<Policy, ConfigError> {
        let values = self.check_values();
        let Self { mut description, limits, mut options } = self;
        let (mut numbers, mut calendars) = (SmallVec::<[_; 4]>::new(), Vec::new());
        for (index, limit) in limits.into_iter().enumerate() {
            options = options.soft(index % MAX_LIMITS, limit.is_soft);
            description.limits.push(limit.description);
            numbers.push(limit.numbers);
            calendars.extend(limit.calendar);
        }
        let definition = values.and_then(|()| compile(&description).map_err(|flaw| flaw.problem));
        let definition = definition.map_err(|problem| {
            ConfigError::new(&format!("policy {:?}", description.name.unwrap_or_default()), problem)
        })?;
        Ok(Policy::from_call(OwnedCall { definition, numbers, calendars, options }))
    }

    fn check_values(&self) -> Result<(), String> {
        if self.description.cost_field.is_none() && self.options.cost.up_to(MAX_NUMBER).is_none() {
            return Err(format!("its cost is out of range: use 0 to {MAX_NUMBER}"));
        }
        if self.options.wait > MAX_MILLIS * MILLISECOND {
            return Err("its wait is out of range: use at most 366d".into());
        }
        self.limits.iter().try_for_each(Limit::check_values)
    }
}
