//! Asks the limiter's own code what a service would decide, and why.

use std::path::Path;
use std::sync::Arc;

use super::counter::CounterKey;
use super::deadline::SHORTEST_TIMEOUT;
use super::error::Error;
use super::published::{PublishedLimit, PublishedPolicy};
use crate::context::Layers;
use crate::description::{Description, Source};
use crate::fleet::{self, Amount, SharedOverride};
use crate::grammar::MAX_LIMITS;
use crate::overrides::{Live, file};
use crate::policy::{CalendarOptions, Call, CallOptions, Definition, Number, Numbers};
use crate::store::redis::format::KeyFormat;
use crate::store::redis::lists::Snapshot;
use crate::{Limiter, LimiterBuilder, Overrides, RateContext, Usage};

/// A stand-in for a service, from [`Fleet::inspector`](super::Fleet::inspector). It writes nothing.
#[derive(Debug)]
pub struct Inspector {
    limiter: Limiter,
    keys: KeyFormat,
    overrides: Arc<Live>,
    skipped: Vec<String>,
}

/// What a service would answer a call.
#[derive(Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// Where the caller stands, once the overrides are applied.
    pub usage: Usage,
    /// Whether the policy is in shadow mode for this caller.
    pub is_shadow: bool,
    /// A line for each override that has a say in it.
    pub overrides: Vec<String>,
}

/// Reads an overrides file once, as a service would.
///
/// # Errors
///
/// With every problem of the file in order, of which there is at least one.
pub fn read_overrides(path: impl AsRef<Path>) -> Result<Overrides, Vec<Error>> {
    file::load(path.as_ref()).map_err(|problems| problems.into_iter().map(Error::invalid).collect())
}

impl Inspector {
    pub(super) fn new(
        builder: LimiterBuilder,
        own: Overrides,
        lists: &Snapshot,
    ) -> Result<Self, Error> {
        let keys = builder.redis_settings()?.keys;
        let (limiter, overrides) = builder.build_inspector(SHORTEST_TIMEOUT)?;
        overrides.set(own);
        let skipped = fleet::apply(&lists.overrides, lists.now, overrides.clock.wall(), &overrides);
        Ok(Self { limiter, keys, overrides, skipped })
    }

    /// A line for each shared override that the services skip.
    #[must_use]
    pub fn skipped(&self) -> &[String] {
        &self.skipped
    }

    /// A line for each override in force that could win over `new` for some of its callers.
    #[must_use]
    pub fn outranking(&self, new: &SharedOverride) -> Vec<String> {
        new.to_override().map(|new| self.overrides.outranking(&new)).unwrap_or_default()
    }

    /// The counter that a limit of the policy has for a call, or `None` if `context` lacks a field.
    #[must_use]
    pub fn key(
        &self,
        policy: &PublishedPolicy,
        limit: &PublishedLimit,
        context: &RateContext,
    ) -> Option<CounterKey> {
        if !limit.spec.0.fields.iter().all(|field| Layers::from(context).packed(field).is_set()) {
            return None;
        }
        let definition = definition(policy, std::slice::from_ref(limit));
        CounterKey::parse(&self.keys, self.keys.counter(&definition, 0, context.into()))
    }

    /// Answers for a call that weighs `cost`, by those of the policy's limits that are in `limits`.
    ///
    /// Only the service knows what it computes, so such a number is taken as unlimited and such a cost
    /// as `cost`, and a limit that may be soft as hard. Put constants in their place where you know better.
    ///
    /// # Errors
    ///
    /// As for [`Limiter::peek`], and if Redis fails.
    pub async fn peek(
        &self,
        policy: &PublishedPolicy,
        limits: &[PublishedLimit],
        cost: u64,
        context: &RateContext,
    ) -> Result<Verdict, crate::Error> {
        let given = |amount| match amount {
            Amount::Omitted => None,
            Amount::Constant(number) => Some(Number::new(i128::from(number))),
            Amount::Unlimited | Amount::Computed => Some(Number::UNLIMITED),
        };
        let numbers = limits.iter().map(|limit| {
            let number = given(limit.number).unwrap_or(Number::UNLIMITED);
            let cost = if let Amount::Constant(own) = limit.cost { own } else { cost };
            Numbers::new(number)
                .burst(given(limit.burst).unwrap_or(number))
                .cost(Number::new(cost.into()))
        });
        let numbers: Vec<_> = numbers.collect();
        // A period in use keeps its end, so a peek needs no zone.
        let calendars = limits.iter().filter(|limit| limit.spec.0.kind.has_periods());
        let calendars: Vec<_> = calendars.map(|_| CalendarOptions::new("UTC")).collect();
        let options = CallOptions {
            shadow: policy.option("shadow").is_some(),
            internal: policy.option("internal").is_some(),
            ..CallOptions::new().cost(Number::new(cost.into()))
        };
        let options =
            limits.iter().take(MAX_LIMITS).enumerate().fold(options, |options, (at, limit)| {
                options.soft(at, limit.is_soft == Some(true))
            });
        let definition = Arc::new(definition(policy, limits));
        let call = Call::new(&definition, &numbers, &calendars, options);
        let (usage, is_shadow) = self.limiter.peek_call(call, context).await?;
        Ok(Verdict { usage, is_shadow, overrides: self.overrides.describe(&call, context) })
    }
}

/// There may be no limits, since an override can block a caller all the same.
fn definition(policy: &PublishedPolicy, limits: &[PublishedLimit]) -> Definition {
    let describe = |limit: &PublishedLimit| {
        let source = |amount| (amount != Amount::Omitted).then_some(Source::Constant);
        let mut description = limit.spec.0.description.clone();
        (description.burst, description.cost) = (source(limit.burst), source(limit.cost));
        description.soft = (limit.is_soft == Some(true)).then_some(Source::Constant);
        description
    };
    let (limits, partition) =
        (limits.iter().map(describe).collect(), policy.option("partition_by").map(Into::into));
    let metered = policy.option("metered").is_some();
    Definition::new(
        &policy.name,
        Description { limits, partition, metered, ..Description::default() },
    )
}
