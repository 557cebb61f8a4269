//! An admitted call, until it is settled.

use std::fmt;
use std::sync::Arc;

use super::plan::Plan;
use super::{Engine, Trail};
use crate::grammar::MAX_NUMBER;
use crate::policy::{Number, Shape};
use crate::store::{Delivery, Line};
use crate::{Count, Integer, LimitStatus};

/// Proof that a call was admitted and charged, from [`Limiter::check`](crate::Limiter::check).
///
/// It holds the slots of any `concurrent` limits until it is settled or dropped. Dropping it keeps
/// the charge.
///
/// ```
/// # use ratelimit_core::{Limiter, RateContext, policy};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), ratelimit_core::Error> {
/// let tokens = policy!(name = "tokens", window = "1d", per_user = 10_000, cost = 4_000);
/// let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
///
/// let permit = limiter.check(&tokens, &ada).await?;
/// permit.settle(1_500).await;
///
/// assert_eq!(limiter.peek(&tokens, &ada).await?.remaining(), Some(8_500));
/// # Ok(()) }
/// ```
pub struct Permit {
    /// `None` where there is nothing left to do or to tell, which spares most calls an allocation.
    held: Option<Box<Held>>,
}

struct Held {
    engine: Arc<Engine>,
    shape: Arc<Shape>,
    plan: Plan,
    is_degraded: bool,
}

impl Permit {
    pub(super) const EMPTY: Self = Self { held: None };

    #[inline]
    pub(super) fn new(
        engine: &Arc<Engine>,
        shape: &Arc<Shape>,
        plan: &mut Plan,
        is_degraded: bool,
    ) -> Self {
        let is_needed = plan.terms.settled || plan.terms.direct || plan.holds_slots;
        if is_needed { Self::holding(engine, shape, plan, is_degraded) } else { Self::EMPTY }
    }

    fn holding(
        engine: &Arc<Engine>,
        shape: &Arc<Shape>,
        plan: &mut Plan,
        is_degraded: bool,
    ) -> Self {
        let (engine, shape) = (Arc::clone(engine), Arc::clone(shape));
        let plan = std::mem::replace(plan, Plan::new(plan.terms));
        Self { held: Some(Box::new(Held { engine, shape, plan, is_degraded })) }
    }

    /// A drop that is sure to be inlined.
    #[inline]
    pub(crate) fn release(self) {
        if let Some(held) = self.held {
            drop(held);
        }
    }

    /// Whether the call was let through without the store's answer, or with a limit skipped.
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_degraded)
    }

    /// Where the caller stood with each limit once this call was charged.
    #[must_use]
    pub fn limits(&self) -> Vec<LimitStatus> {
        self.held.as_ref().map_or_else(Vec::new, |held| held.plan.statuses(&held.shape))
    }

    /// Replaces the charge with the true cost, and frees any slots.
    ///
    /// It never denies: overspend delays later calls. Where any limit has a cost of its own, only
    /// those are adjusted. A cost below 0 or above 10^12 is logged as an error, and the charge stands.
    ///
    /// The change is sent at once. Await the future to know that the store has it, or has failed.
    pub fn settle<C: Integer>(self, cost: C) -> impl Future<Output = ()> + Send + use<C> {
        self.close(Some(cost.to_number())).arrival()
    }

    /// Settles by the policy's `count`: refunds a call that it does not count, and frees any slots.
    pub fn finish<T, E>(
        self,
        result: &Result<T, E>,
    ) -> impl Future<Output = ()> + Send + use<T, E> {
        self.close_with_outcome(result.is_ok()).arrival()
    }

    #[inline]
    pub(crate) fn close_with_outcome(self, is_success: bool) -> Delivery {
        let uncounted = if is_success { Count::Errors } else { Count::Successes };
        let is_refunded =
            self.held.as_ref().is_some_and(|held| held.plan.terms.count == Some(uncounted));
        self.close(is_refunded.then_some(Number::new(0)))
    }

    #[inline]
    pub(crate) fn close(self, true_cost: Option<Number>) -> Delivery {
        self.held.map(|mut held| held.close(true_cost)).unwrap_or_default()
    }
}

impl Held {
    fn close(&mut self, true_cost: Option<Number>) -> Delivery {
        let true_cost = true_cost.and_then(|cost| self.checked(cost));
        let Self { engine, shape, plan, .. } = self;
        let held_slots = std::mem::take(&mut plan.holds_slots);
        if true_cost.is_none() && !held_slots {
            return Delivery::default();
        }
        let own_costs = plan.own_costs;
        let cost_of =
            |line: &Line| true_cost.filter(|_| own_costs == 0 || own_costs >> line.index & 1 == 1);
        let delivery = engine.store.settle(&mut plan.claim, cost_of);
        plan.claim.slots().for_each(|line| engine.waiting_room.slot_freed(&line.key));

        if true_cost.is_some() && !plan.terms.shadow {
            for line in plan.claim.lines.iter_mut().filter(|line| !line.demand.kind.has_members()) {
                let cost = cost_of(line).unwrap_or(line.demand.cost);
                line.reading.used = (line.reading.used + cost).saturating_sub(line.demand.cost);
            }
            Trail::settled(&plan.terms, || plan.statuses(shape));
        }
        delivery
    }

    fn checked(&self, cost: Number) -> Option<u64> {
        let checked = cost.up_to(MAX_NUMBER);
        if checked.is_none()
            && let Some(suppressed) = self.shape.telemetry.faults.sample()
        {
            let policy = &*self.shape.name;
            tracing::error!(
                policy,
                suppressed,
                "a settled cost is not from 0 to {MAX_NUMBER}, so the first charge stands"
            );
        }
        checked
    }
}

impl Drop for Held {
    #[inline(never)]
    fn drop(&mut self) {
        self.close(None);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("limits", &self.limits())
            .field("is_degraded", &self.is_degraded())
            .finish_non_exhaustive()
    }
}
