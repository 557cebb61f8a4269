//! One call that a service could make, rebuilt from the catalogue to ask the limiter about it.

use ratelimit_core::admin::{
    Algorithm, Amount, CounterKey, Inspector, PublishedLimit, PublishedPolicy, Verdict,
};
use ratelimit_core::{Error, LimitStatus, RateContext};

use super::row::{Basis, Row, Standing};
use crate::time::{Micros, micros};

/// What all the questions of one `status` share.
pub(super) struct Setting<'a> {
    pub(super) inspector: &'a Inspector,
    /// The counters that are in Redis, which know the numbers that were last applied.
    pub(super) stored: &'a [Row],
    pub(super) cost: Option<u64>,
    /// Whether the cost is also for policies that count nothing of the caller's own.
    pub(super) asks_of_all: bool,
    /// Whether the tool has the overrides file.
    pub(super) has_file: bool,
}

pub(super) struct Question<'a> {
    pub(super) policy: &'a PublishedPolicy,
    context: RateContext,
    cost: u64,
    /// The limits that are asked about, with constants in place of what the service computes.
    limits: Vec<PublishedLimit>,
    /// For each limit, its counter.
    counters: Vec<CounterKey>,
    /// For each limit, whether the catalogue lacks its number.
    is_computed: Vec<bool>,
}

impl<'a> Question<'a> {
    /// Asks about the limit with this `id` or about all, of those whose fields `context` has.
    pub(super) fn new(
        policy: &'a PublishedPolicy,
        context: RateContext,
        id: Option<&str>,
        setting: &Setting<'_>,
    ) -> Self {
        let wanted = policy.limits.iter().filter(|limit| id.is_none_or(|id| limit.spec.id() == id));
        let (mut limits, counters): (Vec<_>, Vec<_>) = wanted
            .filter_map(|limit| {
                Some((limit.clone(), setting.inspector.key(policy, limit, &context)?))
            })
            .unzip();

        // As with `settle`, a cost goes to the limits that compute their own, if there are any.
        let is_callers = setting.asks_of_all || limits.iter().any(|limit| !limit.spec.is_global());
        let given = setting.cost.filter(|_| is_callers);
        let has_own_costs = policy.limits.iter().any(|limit| limit.cost == Amount::Computed);
        let usual = policy.option("cost").and_then(|cost| cost.parse().ok()).unwrap_or(1);
        let cost = given.filter(|_| !has_own_costs).unwrap_or(usual);

        let has_unseen_overrides = policy.option("own_overrides").is_some() && !setting.has_file;
        let mut is_computed = Vec::new();
        for (limit, counter) in limits.iter_mut().zip(&counters) {
            let stored = setting.stored.iter().find(|row| row.name.key == counter.key);
            let is_unknown = [limit.number, limit.burst].contains(&Amount::Computed)
                || has_unseen_overrides && stored.is_some();
            if is_unknown {
                (limit.number, limit.burst) = last_applied(stored.map(|row| &row.counter));
            }
            if limit.cost == Amount::Computed {
                limit.cost = Amount::Constant(given.unwrap_or(1));
            }
            is_computed.push(is_unknown && limit.spec.algorithm() != Algorithm::Ban);
        }
        Self { policy, context, cost, limits, counters, is_computed }
    }

    /// Returns the key of each limit's counter.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.counters.iter().map(|counter| &*counter.key)
    }

    pub(super) async fn ask(&self, inspector: &Inspector) -> Result<Verdict, Error> {
        inspector.peek(self.policy, &self.limits, self.cost, &self.context).await
    }

    /// Returns a row for each limit that applies in the verdict.
    pub(super) fn rows(&self, verdict: &Verdict, now: Micros) -> Vec<Row> {
        let row = |status: &LimitStatus| {
            let index = self.limits.iter().position(|limit| limit.spec.id() == status.id())?;
            let is_overridden = self.limits[index].number != Amount::Constant(status.number());
            let is_last_applied = self.is_computed[index] && !is_overridden;
            Some(Row {
                name: self.counters[index].clone(),
                counter: Standing {
                    number: status.number(),
                    capacity: status.capacity(),
                    used: status.used(),
                    wait: status.wait().map_or(0, micros),
                    now,
                },
                basis: Basis::Decided { is_shadow: verdict.is_shadow, is_last_applied },
                never_fits: status.wait().is_none(),
                is_soft: if status.is_soft() { Some(true) } else { self.limits[index].is_soft },
            })
        };
        verdict.usage.limits().iter().filter_map(row).collect()
    }
}

/// Returns a number and a burst. Without a counter nothing is known, and nothing is used.
fn last_applied(stored: Option<&Standing>) -> (Amount, Amount) {
    let Some(&Standing { number, capacity, .. }) = stored else {
        return (Amount::Unlimited, Amount::Omitted);
    };
    let burst = if number == capacity { Amount::Omitted } else { Amount::Constant(capacity) };
    (Amount::Constant(number), burst)
}
