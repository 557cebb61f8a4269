//! Resumes and settles the calls of tickets.

use std::sync::Arc;

use super::engine::{Engine, Mode};
use super::limiter::Limiter;
use super::plan::Purpose;
use crate::error::{EXPIRED, Error, Reason};
use crate::permit::{Backend, Ending, Handed, Job, OpenCall, Trouble};
use crate::store::{Action, Check, Item, Request, StoreError, Wants};
use crate::{Costs, OnStoreFailure, Permit, Ticket};

/// A job, with the engine that runs it.
type JobIn<'a> = (&'a Arc<Engine>, Arc<Job>);

struct Resuming {
    is_shadow: bool,
    on_failure: OnStoreFailure,
    slots: Vec<Item>,
}

impl Limiter {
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
            let invalid = |problem| Error::new(call.definition, Reason::Invalid(problem));
            job.close(ending.costs(&call).map_err(invalid)?);
            let (freed, settled) = (job.free_slots(), engine.jobs.run(&job));
            drop((freed.await, settled.await));
            Ok(())
        }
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

    /// Works out how a job's call is resumed. The overrides of the moment may lift its limits, and
    /// under a block it keeps its own terms.
    fn terms(&self, job: &Job) -> Resuming {
        let Handed { call, context, is_shadow, .. } = &*job.handed;
        let plan = self.plan_alone(&call.borrow(), context, Purpose::Peek).ok();
        let (is_shadow, own) = if let Some(plan) = &plan {
            (plan.options.shadow, plan.options.on_store_failure)
        } else {
            let is_forever = job.items().any(|item| item.charge.is_forever());
            let deny = is_forever.then_some(OnStoreFailure::Deny);
            (*is_shadow, call.options.on_store_failure.or(deny))
        };
        let applies = |limit| plan.as_ref().is_none_or(|plan| plan.applies(limit));
        let is_free = is_shadow || !(0..call.numbers.len()).any(applies);
        Resuming {
            is_shadow,
            on_failure: if is_free {
                OnStoreFailure::Allow
            } else {
                own.unwrap_or(self.failure_mode)
            },
            slots: job.slots().filter(|item| applies(item.limit)).collect(),
        }
    }

    /// Sees that a job's call is open, and takes its slots. Returns why the store could not tell, if it could not.
    async fn take_up(&self, job: &Arc<Job>) -> Result<Option<StoreError>, Error> {
        let Handed { call, context, .. } = &*job.handed;
        let Resuming { is_shadow, on_failure, slots: ref items } = self.terms(job);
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
