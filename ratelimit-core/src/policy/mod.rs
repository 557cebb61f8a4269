//! What is limited, and by how much.

mod builder;
mod limit;
mod name;
mod number;
mod shape;
mod template;
mod terms;

use std::fmt;
use std::sync::Arc;

pub use self::builder::PolicyBuilder;
pub use self::limit::Limit;
pub use self::name::Name;
pub use self::number::{Allowance, Integer, Number, Numbers};
pub use self::shape::Kind;
pub(crate) use self::shape::{Rule, Shape};
pub use self::template::Template;
pub use self::terms::{Count, OnStoreFailure, Terms};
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
    /// Inline, so that a policy with computed numbers needs no allocation.
    numbers: [Numbers; MAX_LIMITS],
    terms: Terms,
}

#[derive(Clone)]
enum Source {
    Macro(&'static Template),
    Builder(Arc<Shape>),
}

impl Policy {
    /// Starts a policy with this name, which may hold letters, digits and `_.:-`.
    pub fn builder(name: impl Into<String>) -> PolicyBuilder {
        PolicyBuilder::new(name.into())
    }

    /// The policy's name.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.shape().name
    }

    /// The id of each limit, as errors, headers, metrics and overrides give it.
    pub fn limit_ids(&self) -> impl Iterator<Item = &str> {
        self.shape().rules.iter().map(|rule| &*rule.id)
    }

    /// This policy for a call that weighs `cost`. Limits with a cost of their own keep it.
    #[must_use]
    pub fn with_cost(&self, cost: impl Integer) -> Self {
        Self { terms: self.terms.cost(cost.to_number()), ..self.clone() }
    }

    #[inline]
    pub(crate) const fn from_template(
        template: &'static Template,
        numbers: &[Numbers],
        terms: Terms,
    ) -> Self {
        Self { source: Source::Macro(template), numbers: padded(numbers), terms }
    }

    #[inline]
    pub(crate) fn call(&self) -> Call<'_> {
        let shape = self.shape();
        Call { shape, numbers: &self.numbers[..shape.rules.len()], terms: self.terms }
    }

    #[inline]
    fn shape(&self) -> &Arc<Shape> {
        match &self.source {
            Source::Macro(template) => template.shape(""),
            Source::Builder(shape) => shape,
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

/// A policy as it applies to one call, borrowed from a [`Policy`] or straight from an attribute.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub(crate) shape: &'a Arc<Shape>,
    /// One for each rule of the shape.
    pub(crate) numbers: &'a [Numbers],
    pub(crate) terms: Terms,
}
