//! The entries of an overrides file, built in code.

use std::sync::Arc;
use std::time::SystemTime;

use super::clause::{Clause, Origin, OverrideMode, Problem, Setting};
use super::limit_id;
use super::target::{Condition, FOREVER, Policies, Target, policy_name};
use crate::time::{Micros, since_epoch};
use crate::{Allowance, FieldValue, Integer};

/// Changes to one policy or to all, for all its callers or some. Needs the `overrides` feature.
///
/// Where several overrides set one thing for a call, the one with the most [`when`](Self::when)
/// fields wins, then the longer network, then a named policy over `*`, and then the last.
/// [`Overrides::new`](crate::Overrides::new) checks them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Override {
    policy: String,
    conditions: Vec<Result<Condition, String>>,
    settings: Vec<Result<Setting, String>>,
    until: Micros,
}

impl Override {
    /// Starts an override of the policy with this name.
    ///
    /// `"*"` stands for every policy that is not `internal`, and needs a [`when`](Self::when).
    pub fn new(policy: impl Into<String>) -> Self {
        Self { policy: policy.into(), conditions: Vec::new(), settings: Vec::new(), until: FOREVER }
    }

    /// Applies it only to calls whose context has this value in this field. All such must hold.
    ///
    /// The `ip` field takes an address, or a network such as `"203.0.113.0/24"`.
    pub fn when(mut self, field: impl AsRef<str>, value: impl FieldValue) -> Self {
        self.conditions.push(Condition::new(field.as_ref(), &value.to_value()));
        self
    }

    /// Sets the policy's mode.
    pub fn mode(mut self, mode: OverrideMode) -> Self {
        self.settings.push(Ok(Setting::Mode(mode)));
        self
    }

    /// Sets the number of the limit with this name, or an id such as `project:sliding:5m`.
    ///
    /// `None` is unlimited, which is also how to turn a ban off.
    pub fn number(mut self, limit: impl AsRef<str>, number: impl Allowance) -> Self {
        let limit = limit_id::parse(limit.as_ref());
        self.settings.push(limit.and_then(|limit| Setting::number(&limit, number.to_number())));
        self
    }

    /// Sets the burst of the bucket with this name, or an id such as `org:bucket:1h`.
    pub fn burst(mut self, limit: impl AsRef<str>, burst: impl Integer) -> Self {
        let limit = limit_id::parse(limit.as_ref());
        self.settings.push(limit.and_then(|limit| Setting::burst(&limit, burst.to_number())));
        self
    }

    /// Ends it at this time on the limiter's clock. What it outranked then applies again.
    pub fn until(mut self, end: impl Into<SystemTime>) -> Self {
        self.until = since_epoch(end.into());
        self
    }

    /// Returns the first thing that is wrong with it.
    #[cfg(feature = "redis")]
    pub(crate) fn check(&self) -> Result<(), String> {
        self.clone().checked(Origin::Override(1)).map(drop)
    }

    /// Returns its clauses, or the first thing that is wrong with it.
    #[cfg(feature = "redis")]
    pub(super) fn checked(self, origin: Origin) -> Result<Vec<Clause>, String> {
        self.clauses(origin)
            .into_iter()
            .collect::<Result<_, _>>()
            .map_err(|Problem(_, message)| message)
    }

    pub(super) fn clauses(self, origin: Origin) -> Vec<Result<Clause, Problem>> {
        let Self { policy, conditions, mut settings, until } = self;
        if settings.is_empty() {
            settings.push(Err("it changes nothing: set a mode, a number or a burst".into()));
        }
        let target = Policies::parse(&policy).and_then(|policies| {
            let conditions = Condition::all(conditions.into_iter().collect::<Result<_, _>>()?)?;
            Target::new(policies, conditions, until)
        });
        let clause = |setting: Result<Setting, String>| {
            Ok(Clause { origin, target: target.clone()?, setting: setting? })
        };
        let clauses = settings.into_iter().map(clause);
        clauses.map(|clause| clause.map_err(|message| Problem(origin, message))).collect()
    }
}

/// A user or a network whose calls are neither charged nor denied. Needs the `overrides` feature.
///
/// An exemption wins over every [`Override`]. [`Overrides::new`](crate::Overrides::new) checks it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Exemption {
    condition: Result<Condition, String>,
    policy: Option<Result<Arc<str>, String>>,
}

impl Exemption {
    /// Exempts the calls whose `user` field has this value, from every policy.
    pub fn user(user: impl FieldValue) -> Self {
        Self { condition: Condition::new("user", &user.to_value()), policy: None }
    }

    /// Exempts the calls from a network such as `10.0.0.0/8`, or from one address, from every policy.
    ///
    /// A trusted proxy's address never matches where it stands in for a client that it did not name.
    pub fn network(network: impl AsRef<str>) -> Self {
        Self {
            condition: crate::network::parse(network.as_ref()).map(Condition::network),
            policy: None,
        }
    }

    /// Narrows the exemption to the policy with this name.
    pub fn policy(self, name: impl AsRef<str>) -> Self {
        Self { policy: Some(policy_name(name.as_ref())), ..self }
    }

    pub(super) fn clause(self, origin: Origin) -> Result<Clause, Problem> {
        let problem = |message| Problem(origin, message);
        let policy = self.policy.transpose().map_err(problem)?;
        let target = Target::exempt(policy, self.condition.map_err(problem)?);
        Ok(Clause { origin, target, setting: Setting::Exempt })
    }
}
