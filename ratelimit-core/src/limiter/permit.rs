//! An admitted call, until it is settled.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::admitted::AdmittedCall;
use super::engine::Engine;
use super::ledger::Ending;
use crate::policy::Number;
use crate::store::{Confirmation, Plan};
use crate::{Error, Integer, LimitStatus, background};

/// Proof that a call was admitted and charged, from [`Limiter::check`](crate::Limiter::check) or the
/// attribute's `permit`.
///
/// It holds the slots of any `concurrent` limits until it is settled or dropped. Dropping it keeps
/// the charge, or settles what has been [recorded](Self::record).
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
    /// This is `None` where there is nothing left to do or to tell, which spares most calls an allocation.
    pub(super) call: Option<Box<State>>,
}

pub(super) enum State {
    Admitted(Mutex<AdmittedCall>),
    /// A call to a shadow policy, which has gone on while its decision is made in the background.
    Undecided {
        orders: UnboundedSender<Order>,
        #[cfg_attr(not(feature = "_web"), expect(dead_code, reason = "only route layers ask"))]
        has_slots: bool,
    },
}

/// What is to be done with an undecided call's permit, once it has one.
pub(super) enum Order {
    Record(Box<str>, Number),
    Extend(Vec<(Box<str>, Number)>),
    Close(Ending),
}

impl Permit {
    pub(super) const EMPTY: Self = Self { call: None };

    #[inline]
    pub(super) fn new(engine: &Arc<Engine>, plan: &mut Plan<'_>) -> Self {
        let is_needed = plan.may_adjust();
        let call = || Box::new(State::Admitted(AdmittedCall::new(engine, plan).into()));
        Self { call: is_needed.then(call) }
    }

    /// Awaits a shadow policy's decision for at most `wait`, and then leaves it to the background.
    pub(super) async fn at_latest_after(
        wait: Duration,
        has_slots: bool,
        mut decision: Pin<Box<dyn Future<Output = Result<Self, Error>> + Send>>,
    ) -> Result<Self, Error> {
        let Ok(runtime) = background::runtime() else { return decision.await };
        if let Ok(decided) = background::timeout(runtime, wait, &mut decision).await {
            return decided;
        }
        let (orders, mut received) = unbounded_channel();
        runtime.spawn(async move {
            let Ok(permit) = decision.await else { return };
            while let Some(order) = received.recv().await {
                match order {
                    Order::Record(id, cost) => permit.record_number(&id, cost),
                    Order::Extend(amounts) => drop(permit.extend_by(amounts).await),
                    Order::Close(ending) => return drop(permit.close(ending)),
                }
            }
        });
        Ok(Self { call: Some(Box::new(State::Undecided { orders, has_slots })) })
    }

    /// Drops the permit, in a way that is sure to be inlined.
    #[inline]
    pub(crate) fn release(self) {
        if let Some(call) = self.call {
            drop(call);
        }
    }

    /// Whether the call was let through without the store's answer, or with a limit skipped.
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.admitted().is_some_and(|call| call.lock().plan.degraded.is_some())
    }

    /// Where the caller stood with each limit once this call was last charged.
    #[must_use]
    pub fn limits(&self) -> Vec<LimitStatus> {
        self.admitted().map_or_else(Vec::new, |call| LimitStatus::all_of(&call.lock().plan))
    }

    /// Sets the true cost so far of the limit with this `id`, in total. It does no I/O.
    ///
    /// The last figure is settled when the permit is dropped, so a stream whose client goes away pays
    /// for what it got. An id that the policy lacks, or a cost out of range, is logged as an error.
    ///
    /// ```
    /// # use ratelimit_core::{Limiter, RateContext, policy};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ratelimit_core::Error> {
    /// let chat = policy!(name = "chat", per_user = sliding(1_000, "1m", name = "tokens", cost = 400));
    /// let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
    ///
    /// let permit = limiter.check(&chat, &ada).await?;
    /// permit.record("tokens", 150);
    /// drop(permit);
    ///
    /// assert_eq!(limiter.peek(&chat, &ada).await?.remaining(), Some(850));
    /// # Ok(()) }
    /// ```
    pub fn record(&self, id: &str, cost: impl Integer) {
        self.record_number(id, cost.to_number());
    }

    fn record_number(&self, id: &str, cost: Number) {
        match self.call.as_deref() {
            None => {}
            Some(State::Admitted(call)) => call.lock().record(id, cost),
            Some(State::Undecided { orders, .. }) => {
                drop(orders.send(Order::Record(id.into(), cost)));
            }
        }
    }

    /// Replaces the charge with the true cost, and frees any slots.
    ///
    /// It never denies: overspend delays later calls. Where any limit has a cost of its own, only
    /// those are adjusted, whatever was recorded for them. A cost below 0 or above 10^12 is logged as an error, and the charge stands.
    ///
    /// The change is sent at once. Await the future to know that the store has it. If Redis is
    /// failing, the future ends all the same, and the change is applied once Redis is back.
    pub fn settle<C: Integer>(self, cost: C) -> impl Future<Output = ()> + Send + use<C> {
        self.close(Ending::TrueCost(cost.to_number()))
    }

    /// Settles by the policy's `count`: refunds a call that it does not count, and frees any slots.
    pub fn finish<T, E>(
        self,
        result: &Result<T, E>,
    ) -> impl Future<Output = ()> + Send + use<T, E> {
        self.close(Ending::Outcome { is_success: result.is_ok() })
    }

    /// Frees the slots, and settles the charge by how the call ended.
    #[inline]
    pub(crate) fn close(self, ending: Ending) -> Confirmation {
        self.call.map(|call| call.close(ending)).unwrap_or_default()
    }

    /// Returns whether it holds slots, or `None` if it has nothing to free or to settle.
    #[cfg(feature = "_web")]
    pub(crate) fn has_slots(&self) -> Option<bool> {
        match self.call.as_deref()? {
            State::Admitted(call) => {
                let plan = &call.lock().plan;
                (!plan.items.is_empty()).then(|| plan.slots().next().is_some())
            }
            State::Undecided { has_slots, .. } => Some(*has_slots),
        }
    }

    pub(super) fn admitted(&self) -> Option<&Mutex<AdmittedCall>> {
        match self.call.as_deref()? {
            State::Admitted(call) => Some(call),
            State::Undecided { .. } => None,
        }
    }
}

impl State {
    fn close(self, ending: Ending) -> Confirmation {
        match self {
            Self::Admitted(call) => call.into_inner().close(ending),
            Self::Undecided { orders, .. } => {
                drop(orders.send(Order::Close(ending)));
                Confirmation::default()
            }
        }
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
