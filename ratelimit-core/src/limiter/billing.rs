//! What a limiter is asked for billing: its meter, and charges with no permit.

use super::limiter::Limiter;
use super::plan::Purpose;
use crate::error::{Error, Reason};
use crate::permit::{Charging, GivenAmounts};
use crate::policy::Call;
use crate::store::Action;
use crate::{Integer, Meter, Policy, RateContext};

impl Limiter {
    /// The outbox of the limiter's [metered](crate::PolicyBuilder::metered) policies. Every call gives the same one.
    ///
    /// Call it at start-up, since until then a metered call is an error. It works on a disabled limiter too.
    #[must_use]
    pub fn meter(&self) -> Meter {
        Meter::new(&self.engine.as_ref().unwrap_or_else(|| self.dormant().engine()).outbox)
    }

    /// Charges amounts that are learnt afterwards to the limits with these ids. It never denies.
    ///
    /// It ignores blocks, and `context` needs only the fields of those limits. Like a settlement, it is
    /// applied once, and late if Redis is failing.
    ///
    /// ```
    /// # use ratelimit_core::{Limiter, RateContext, policy};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), ratelimit_core::Error> {
    /// let calls = policy!(name = "calls", per_user = fixed(600, "forever", name = "seconds"));
    /// let (limiter, ada) = (Limiter::memory(), RateContext::new().user("ada"));
    ///
    /// limiter.charge(&calls, &ada, [("seconds", 40)]).await?;
    /// assert!(limiter.charge_once("call-8841", &calls, &ada, [("seconds", 60)]).await?);
    /// assert!(!limiter.charge_once("call-8841", &calls, &ada, [("seconds", 60)]).await?);
    ///
    /// assert_eq!(limiter.peek(&calls, &ada).await?.remaining(), Some(500));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If an id is not that of a limit on cost, an amount is not from 0 to 10^12, or a field is missing.
    /// Also if the memory store has no room, or the policy is metered and its event cannot be kept.
    pub fn charge<'a, A, I, C>(
        &'a self,
        policy: &'a Policy,
        context: &'a RateContext,
        amounts: A,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, A, I, C>
    where
        A: IntoIterator<Item = (I, C)>,
        I: AsRef<str>,
        C: Integer,
    {
        let amounts = GivenAmounts::new(amounts);
        async move { self.charge_under(None, policy.call(), context, amounts).await.map(drop) }
    }

    /// Like [`charge`](Self::charge), for a caller that tries again. Returns whether `key` is new.
    ///
    /// A key is kept for seven days, for these callers of this policy. A repeat charges nothing, and
    /// gives the first meter event again.
    ///
    /// # Errors
    ///
    /// As for `charge`, and if the key has had other amounts. It is [unavailable](Error::is_unavailable)
    /// unless the store confirms it, so try again then.
    pub fn charge_once<'a, K, A, I, C>(
        &'a self,
        key: K,
        policy: &'a Policy,
        context: &'a RateContext,
        amounts: A,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<'a, K, A, I, C>
    where
        K: AsRef<str>,
        A: IntoIterator<Item = (I, C)>,
        I: AsRef<str>,
        C: Integer,
    {
        let (key, amounts) = (key.as_ref().to_owned(), GivenAmounts::new(amounts));
        async move { self.charge_under(Some(&key), policy.call(), context, amounts).await }
    }

    /// Raises what `calendar` and `fixed` limits have used to at least these amounts, after Redis has lost its data.
    ///
    /// It is safe to repeat, ignores blocks, and has no meter event. A late charge that lands after it counts
    /// twice, so first block the policy, and wait until no process has a charge or an event pending.
    ///
    /// # Errors
    ///
    /// If an id is not that of such a limit, an amount is not from 0 to 10^12, or a field is missing. Also if
    /// the store does not answer, whatever the failure mode.
    pub fn restore<'a, A, I, C>(
        &'a self,
        policy: &'a Policy,
        context: &'a RateContext,
        amounts: A,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, A, I, C>
    where
        A: IntoIterator<Item = (I, C)>,
        I: AsRef<str>,
        C: Integer,
    {
        let (call, amounts) = (policy.call(), GivenAmounts::new(amounts));
        async move {
            let invalid = |problem| Error::new(call.definition, Reason::Invalid(problem));
            let amounts = amounts.check(call.definition).map_err(invalid)?;
            let mut limits = amounts.iter().map(|(limit, _)| &call.definition.limits[limit]);
            if let Some(limit) = limits.find(|limit| !limit.kind.turns()) {
                let remedy = "give the id of a `calendar` or a `fixed` limit";
                return Err(invalid(format!("`{}` cannot be restored: {remedy}", limit.id)));
            }
            self.ask(call, context, Purpose::Restore(&amounts), Action::Restore).await.map(drop)
        }
    }

    async fn charge_under(
        &self,
        key: Option<&str>,
        call: Call<'_>,
        context: &RateContext,
        amounts: GivenAmounts,
    ) -> Result<bool, Error> {
        let (policy, error) = (call.definition, |reason| Error::new(call.definition, reason));
        let Some(engine) = self.engine_for(policy) else { return Ok(true) };
        let amounts = &amounts.check(policy).map_err(|problem| error(Reason::Invalid(problem)))?;
        if key.is_some_and(|key| key.trim().is_empty()) {
            return Err(error(Reason::Invalid(
                "the key of `charge_once` is empty: give each charge its own".into(),
            )));
        }
        if policy.description.metered {
            engine.outbox.check_room().map_err(error)?;
        }
        let plan = engine.plan_alone(&call, context, Purpose::Charge(amounts))?;
        let charging =
            Charging { backend: &**engine, policy, context, amounts, items: &plan.items };
        match key {
            Some(key) => charging.charge_once(key, engine.ipv6_prefix).await,
            None => charging.charge().await.map(|()| true),
        }
        .map_err(error)
    }
}
