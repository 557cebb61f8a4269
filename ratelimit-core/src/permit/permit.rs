//! An admitted call, until it is settled.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::costs::{Costs, Ending, GivenAmounts};
use super::open_call::OpenCall;
use super::ticket::Ticket;
use crate::store::Confirmation;
use crate::{Error, Integer, LimitStatus};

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
    call: Option<Arc<OpenCall>>,
}

impl Permit {
    pub(crate) const EMPTY: Self = Self { call: None };

    #[inline]
    pub(crate) fn new(call: Option<Arc<OpenCall>>) -> Self {
        Self { call }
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
        self.call.as_deref().is_some_and(OpenCall::is_degraded)
    }

    /// Where the caller stood with each limit once this call was last charged.
    #[must_use]
    pub fn limits(&self) -> Vec<LimitStatus> {
        self.call.as_deref().map_or_else(Vec::new, OpenCall::limits)
    }

    /// Sets the true cost so far of the limit with this `id`, in total. It does no I/O.
    ///
    /// The last figure is settled when the permit is dropped, so a stream whose client goes away pays
    /// for what it got. An id that the policy lacks, or a cost out of range, is logged as an error,
    /// and [counted](crate::Health::invalid_settlements).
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
        self.call.iter().for_each(|call| call.record(id, cost.to_number()));
    }

    /// Charges more to the limits with these ids, all or nothing. The permit stays good either way.
    ///
    /// It first settles what has been [recorded](Self::record) above the charges so far. It has the
    /// numbers and options of the call itself, `wait` included, under the overrides of that moment.
    /// A ban refuses it, and it starts none.
    ///
    /// ```
    /// # use ratelimit_core::{Limiter, RateContext, policy};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ratelimit_core::Error> {
    /// let chat = policy!(name = "chat", per_user = sliding(1_000, "1m", name = "tokens", cost = 400));
    /// let permit = Limiter::memory().check(&chat, &RateContext::new().user("ada")).await?;
    ///
    /// permit.extend([("tokens", 400)]).await?;
    /// assert!(permit.extend([("tokens", 400)]).await.unwrap_err().is_limited());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Limiter::check`](crate::Limiter::check), and if the policy has no limit on cost with
    /// one of the ids. A [resumed](crate::Limiter::resume) call is also refused once it is settled, or
    /// its ticket has expired.
    pub fn extend<A, I, C>(
        &self,
        amounts: A,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, A, I, C>
    where
        A: IntoIterator<Item = (I, C)>,
        I: AsRef<str>,
        C: Integer,
    {
        let amounts = GivenAmounts::new(amounts);
        async move {
            let Some(call) = &self.call else { return Ok(()) };
            call.check_deadline()?;
            Arc::clone(&call.authority).extend(Arc::clone(call), amounts).await?;
            call.check_open().await
        }
    }

    /// Replaces the charge with the true cost, whatever was recorded, and frees any slots.
    ///
    /// It never denies: overspend delays later calls. It takes [a cost for each limit](Costs), or one
    /// number. That is for the limits that have a cost of their own, or for all if none has.
    ///
    /// A mistake is logged and [counted](crate::Health::invalid_settlements), and the charge stands: an
    /// unknown id, a cost below 0 or above 10^12, or one number other than 0 for limits whose costs differ.
    ///
    /// The change is sent at once. Await the future to know that the store has it. If Redis is
    /// failing, the future ends all the same, and the change is applied once Redis is back.
    pub fn settle<C: Costs>(self, cost: C) -> impl Future<Output = ()> + Send + use<C> {
        self.end(Ending::TrueCost(cost.into_true_cost()))
    }

    /// Turns the call into a [`Ticket`], with which any process may finish it within `longest`.
    ///
    /// What has been [recorded](Self::record) above the charges is charged first. Without a settlement
    /// the charge stands. The call's slots last one lease, unless it is [resumed](crate::Limiter::resume).
    /// A call has one ticket, so a resumed permit gives the same one again. If the call has been extended,
    /// its text now says so: keep the newest, which settles rightly even if Redis loses its data. It works while Redis fails.
    ///
    /// # Errors
    ///
    /// If `longest` is above seven days, or the memory store has no room. The permit is then dropped.
    pub async fn hand_over(self, longest: Duration) -> Result<Ticket, Error> {
        match self.call {
            Some(call) => call.hand_over(longest).await,
            None => Ok(Ticket::new(None)),
        }
    }

    /// Settles by the policy's `count`: refunds a call that it does not count, and frees any slots.
    pub fn finish<T, E>(
        self,
        result: &Result<T, E>,
    ) -> impl Future<Output = ()> + Send + use<T, E> {
        self.end(Ending::Outcome { is_success: result.is_ok() })
    }

    /// Frees the slots, and settles the charge by how the call ended.
    #[inline]
    pub(crate) fn close(self, ending: Ending) -> Confirmation {
        self.call.map(|call| call.close(ending)).unwrap_or_default()
    }

    /// The same, with a future that says only when.
    #[inline]
    pub(crate) fn end(self, ending: Ending) -> impl Future<Output = ()> + Send + use<> {
        let confirmation = self.close(ending);
        async { drop(confirmation.await) }
    }

    /// Returns whether it may hold slots, or `None` if it has nothing to free or to settle.
    #[cfg(feature = "_web")]
    pub(crate) fn has_slots(&self) -> Option<bool> {
        let call = self.call.as_ref()?.call.borrow();
        call.needs_permit().then_some(call.definition.has_slots)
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
