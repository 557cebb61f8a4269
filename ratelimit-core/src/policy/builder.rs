//! Makes a policy from configuration, with the checks that the macros make at compile time.

use std::time::Duration;

use super::definition::{Definition, LimitDefinition};
use super::limit::Limit;
use super::number::Integer;
use super::options::{CallOptions, Count, OnStoreFailure};
use super::policy::Policy;
use crate::ConfigError;
use crate::context::Field;
use crate::grammar::{MAX_LIMITS, MAX_MILLIS, MAX_NUMBER, check_name};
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
    name: String,
    limits: Vec<(Vec<String>, Limit)>,
    partition: Option<String>,
    options: CallOptions,
}

impl Policy {
    /// Starts a policy with this name, which may hold letters, digits and `_.:-`.
    pub fn builder(name: impl Into<String>) -> PolicyBuilder {
        let options = CallOptions::new();
        PolicyBuilder { name: name.into(), limits: Vec::new(), partition: None, options }
    }
}

impl PolicyBuilder {
    /// Adds a limit with one budget for each combination of the values of `fields`.
    pub fn per(mut self, fields: impl IntoIterator<Item: Into<String>>, limit: Limit) -> Self {
        self.limits.push((fields.into_iter().map(Into::into).collect(), limit));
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
    pub fn prefetch(self) -> Self {
        Self { options: self.options.prefetch(), ..self }
    }

    /// Overrides the limiter's setting for this policy.
    pub fn on_store_failure(self, mode: OnStoreFailure) -> Self {
        Self { options: self.options.on_store_failure(mode), ..self }
    }

    /// Spreads the policy over a Redis Cluster by `field`, which every limit must name.
    pub fn partition_by(self, field: impl Into<String>) -> Self {
        Self { partition: Some(field.into()), ..self }
    }

    /// Checks the settings and makes the policy.
    ///
    /// # Errors
    ///
    /// If a name, window, number, zone or step is invalid, there are no limits or more than 16, two limits
    /// have one id, or a limit does not name the field of `partition_by` or cannot be prefetched.
    pub fn build(self) -> Result<Policy, ConfigError> {
        let definitions = self
            .definitions()
            .map_err(|problem| ConfigError::new(&format!("policy {:?}", self.name), problem))?;
        let numbers: Vec<_> = self.limits.iter().map(|(_, limit)| limit.numbers).collect();
        let definition = Definition::new(
            &self.name,
            true,
            definitions.into(),
            self.partition.as_deref().map(Field::new),
        );
        let calendars = self.limits.into_iter().filter_map(|(_, limit)| limit.calendar).collect();
        Ok(Policy::from_builder(definition, &numbers, calendars, self.options))
    }

    fn definitions(&self) -> Result<Vec<LimitDefinition>, String> {
        check_name(&self.name)?;
        if !(1..=MAX_LIMITS).contains(&self.limits.len()) {
            return Err(format!("it has {} limits: give it 1 to {MAX_LIMITS}", self.limits.len()));
        }
        if self.options.cost.up_to(MAX_NUMBER).is_none() {
            return Err(format!("its cost is out of range: use 0 to {MAX_NUMBER}"));
        }
        if self.options.wait > MAX_MILLIS * MILLISECOND {
            return Err("its wait is out of range: use at most 366d".into());
        }
        let mut definitions: Vec<LimitDefinition> = Vec::new();
        for (fields, limit) in &self.limits {
            let definition = limit.definition(fields)?;
            if definitions.iter().any(|earlier| earlier.id == definition.id) {
                return Err(format!("two limits have the id `{}`: remove one", definition.id));
            }
            if let Some(partition) = self.partition.as_ref().filter(|field| !fields.contains(field))
            {
                return Err(format!(
                    "it is partitioned by {partition:?}, so `{}` must name that field",
                    definition.id
                ));
            }
            if self.options.prefetch && !definition.kind.can_prefetch() {
                return Err(format!(
                    "`{}` cannot be prefetched: remove `prefetch`, or move that limit to another policy",
                    definition.id
                ));
            }
            definitions.push(definition);
        }
        Ok(definitions)
    }
}
