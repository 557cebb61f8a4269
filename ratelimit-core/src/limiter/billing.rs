//! What a limiter is asked for billing: its meter, charges with no permit, and the calls of tickets.

use std::sync::Arc;

use super::engine::{Engine, Mode};
use super::limiter::Limiter;
use super::plan::Purpose;
use crate::error::{EXPIRED, Error, Reason};
use crate::permit::{Backend, Charging, Ending, GivenAmounts, Handed, Job, OpenCall, Trouble};
use crate::policy::Call;
use crate::store::{Action, Check, Item, Request, StoreError, Wants};
use crate::{Costs, Integer, Meter, OnStoreFailure, Permit, Policy, RateContext, Ticket};

/// A job, with the engine that runs it.
type JobIn<'a> = (&'a Arc<Engine>, Arc<Job>);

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

    /// Takes up a call that was [handed over](Permit::hand_over), and its slots.
    ///
    /// Dropping the permit frees the slots, and settles only if it has a [record](Permit::record).
    /// Otherwise the ticket stays good.
    ///
    /// # Errors
    ///
    /// If the call [is settled](Error::is_settled), the ticket [has expired](Error::is_expired), or the
    /// call's slots have gone to others. Also if the store cannot answer and the failure mode is `deny`.
    pub async fn resume(&self, ticket: &Ticket) -> Result<Permit, Error> {
        let Some((engine, job)) = self.job(ticket)? else { return Ok(Permit::EMPTY) };
        let degraded = engine.take_up(&job).await?;
        Ok(Permit::new(Some(OpenCall::resumed(Arc::clone(engine) as _, job, degraded))))
    }

    /// Settles a call that was [handed over](Permit::hand_over) to its true cost, and frees its slots.
    ///
    /// However many processes settle a call, the first wins, and the others change nothing. If Redis is
    /// failing, this ends all the same, and the settlement is applied once Redis is back.
    ///
    /// # Errors
    ///
    /// If the ticket [has expired](Error::is_expired), or the cost is a mistake, as for [`Permit::settle`].
    pub fn settle<'a, C: Costs>(
        &'a self,
        ticket: &'a Ticket,
        cost: C,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, C> {
        let ending = Ending::TrueCost(cost.into_true_cost());
        async move {
            let Some((engine, job)) = self.job(ticket)? else { return Ok(()) };
            let call = job.handed.call.borrow();
            job.close(
                ending
                    .costs(&call)
                    .map_err(|problem| Error::new(call.definition, Reason::Invalid(problem)))?,
            );
            let (freed, settled) = (job.free_slots(), engine.jobs.run(&job));
            drop((freed.await, settled.await));
            Ok(())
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

    /// Returns the job of a ticket's call, unless there is nothing to do for it.
    fn job(&self, ticket: &Ticket) -> Result<Option<JobIn<'_>>, Error> {
        let Some(handed) = &ticket.handed else { return Ok(None) };
        let policy = &handed.call.definition;
        let Some(engine) = self.engine_for(policy) else { return Ok(None) };
        if policy.description.metered {
            engine.outbox.check_meter().map_err(|reason| Error::new(policy, reason))?;
        }
        let job = Job::new(Arc::clone(engine) as _, Arc::clone(handed), engine.counters(handed)?);
        if job.is_expired() {
            engine.report(policy, Trouble::Mistake(EXPIRED));
            return Err(Error::new(policy, Reason::Expired));
        }
        Ok(Some((engine, job)))
    }
}

impl Engine {
    /// Finds a handed call's counters again.
    fn counters(&self, handed: &Handed) -> Result<Vec<Option<(Item, bool)>>, Error> {
        let mut counters = vec![None; handed.counters.len()];
        for (limit, counter) in
            handed.counters.iter().enumerate().filter(|_| self.mode != Mode::Disabled)
        {
            if let Some(counter) = counter {
                let plan = self.plan_alone(
                    &handed.call.borrow(),
                    &handed.context,
                    Purpose::Counter(limit),
                )?;
                counters[limit] = plan.items.first().map(|item| counter.item(*item));
            }
        }
        Ok(counters)
    }

    /// Sees that a job's call is open, and takes its slots. Returns why the store could not tell, if it could not.
    async fn take_up(&self, job: &Arc<Job>) -> Result<Option<StoreError>, Error> {
        let Handed { call, context, .. } = &*job.handed;
        // The overrides of the moment may lift its limits. A block leaves an admitted call its own terms.
        let plan = self.plan_alone(&call.borrow(), context, Purpose::Peek).ok();
        let is_forever = job.items().any(|item| item.charge.is_forever());
        let own = call.options.on_store_failure.or(is_forever.then_some(OnStoreFailure::Deny));
        let applies = |limit| plan.as_ref().is_none_or(|plan| plan.applies(limit));
        let options = plan.as_ref().map(|plan| plan.options);
        let is_shadow = options.map_or(job.handed.is_shadow, |options| options.shadow);
        let on_failure = if is_shadow || !(0..call.numbers.len()).any(applies) {
            OnStoreFailure::Allow
        } else {
            options.map_or(own, |options| options.on_store_failure).unwrap_or(self.failure_mode)
        };
        let items = &job.slots().filter(|item| applies(item.limit)).collect::<Vec<_>>();
        let policy = &call.definition;
        let degraded = match self.jobs.run(job).await {
            Ok(true) => None,
            Ok(false) => return Err(Error::new(policy, Reason::Settled)),
            Err(error) => Some(error).inspect(|error| self.monitor.degraded(&policy.name, error)),
        };
        if let Some(error) = degraded.clone().filter(|_| on_failure == OnStoreFailure::Deny) {
            return Err(Error::new(policy, Reason::Unavailable(error)));
        }
        if !items.is_empty() {
            let check =
                Check { wants: Wants::Verdict, starts_bans: false, is_settled: true, waited: None };
            let request = &Request {
                policy,
                context: context.into(),
                items,
                action: Action::Check(check),
                on_failure,
            };
            let outcome = self.store.decide(request).outcome().await;
            self.verdict(request, &outcome).err().filter(|_| !is_shadow).map_or(Ok(()), Err)?;
        }
        Ok(degraded)
    }
}
