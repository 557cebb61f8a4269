//! The way of one call, in order: plan, decide, wait, report. The first step is in `planning.rs`.

use std::mem::replace;
use std::sync::Arc;

use super::engine::Engine;
use super::pending::PendingDecision;
use super::plan::{Plan, Purpose};
use super::waiters::Waiter;
use crate::algorithm::Balance;
use crate::context::{Layers, RateContext};
use crate::decision_log::DecisionLog;
use crate::error::{Error, Reason};
use crate::permit::{
    Authority, Backend, Claim, GivenAmounts, Jobs, OpenCall, Permit, tell_admission,
};
use crate::policy::{Call, CallOptions, Definition, OwnedCall};
use crate::status::LimitStatus;
use crate::store::{
    Action, Answer, BoxFuture, Decision, Item, LaterOutcome, Outcome, Request, Waited, Wants,
};
use crate::{background, telemetry};

/// How far a call has come when it starts to wait.
#[expect(clippy::large_enum_variant, reason = "it lives in a future that holds a plan anyway")]
enum FirstTry {
    Made(Plan, Answer),
    ToMake(Option<Waited>),
}

impl Engine {
    /// Takes a call through all four steps. It needs a future only to wait for the store or for room.
    #[inline(always)]
    pub(super) fn run(self: &Arc<Self>, call: &Call<'_>, context: Layers<'_>) -> PendingDecision {
        if call.definition.needs_preparing {
            return self.prepare_and_run(call, context);
        }
        self.run_prepared(call, context)
    }

    #[inline(never)]
    fn prepare_and_run(self: &Arc<Self>, call: &Call<'_>, context: Layers<'_>) -> PendingDecision {
        let (policy, is_metered) = (call.definition, call.definition.description.metered);
        let room = if is_metered { self.outbox.check_room() } else { Ok(()) };
        let prepared = room
            .map_err(|reason| Error::new(policy, reason))
            .and_then(|()| self.prepare(call, context, Purpose::Check));
        match prepared {
            Ok(None) => self.run_prepared(call, context),
            Ok(Some(call)) => self.run_prepared(&call.borrow(), context),
            Err(error) => {
                // Not even shadow mode runs what cannot be billed.
                let options =
                    CallOptions { shadow: call.options.shadow && !is_metered, ..call.options };
                PendingDecision::ready(refuse(policy, &options, error).map(|()| Permit::EMPTY))
            }
        }
    }

    #[inline(never)]
    fn run_prepared(self: &Arc<Self>, call: &Call<'_>, context: Layers<'_>) -> PendingDecision {
        #[cfg(all(feature = "redis", feature = "overrides"))]
        if self.is_starting() {
            return self.run_when_started(Claim::first(Arc::clone(self) as _, call, context));
        }
        let plan = &mut Plan::new(call.options);
        self.plan(plan, call, context, Purpose::Check);
        if plan.may_wait() {
            return self.decide_or_wait(call, context, plan);
        }
        self.decide(call, context, plan, |admission| self.claim(call, context, admission))
    }

    /// Returns the claim of a call that needs a ledger. `admission` is the decision, if that is known to admit it.
    #[inline(always)]
    fn claim(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: Layers<'_>,
        admission: Option<&Decision>,
    ) -> Option<Claim> {
        match (call.needs_permit(), call.definition.description.metered, admission) {
            (false, false, _) => None,
            (false, true, Some(decision)) => {
                tell_admission(&**self, call, context, decision);
                None
            }
            _ => Some(Claim::first(Arc::clone(self) as _, call, context)),
        }
    }

    /// Takes one of a process's first calls through the steps, once the shared overrides are known.
    #[cfg(all(feature = "redis", feature = "overrides"))]
    #[cold]
    fn run_when_started(self: &Arc<Self>, claim: Claim) -> PendingDecision {
        let engine = Arc::clone(self);
        PendingDecision::later(async move {
            let open = &claim.call;
            let is_silent =
                engine.await_overrides(&open.call.borrow(), (&open.context).into()).await;
            engine
                .decide_in_turn(claim, FirstTry::ToMake(is_silent.then_some(Waited::Timeout)))
                .await
        })
    }

    /// Has the failure mode decide a call that was given up at its deadline.
    pub(super) async fn shed(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: &RateContext,
    ) -> Result<Permit, Error> {
        let prepared = self.prepare(call, context.into(), Purpose::Check)?;
        let call = &prepared.as_ref().map_or(*call, OwnedCall::borrow);
        let claim = Claim::first(Arc::clone(self) as _, call, context.into());
        Arc::clone(self).decide_in_turn(claim, FirstTry::ToMake(Some(Waited::Deadline))).await
    }

    /// Step 2: has the store decide, unless the plan alone says what the answer is.
    #[inline(always)]
    fn decide(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: Layers<'_>,
        plan: &mut Plan,
        claim: impl FnOnce(Option<&Decision>) -> Option<Claim>,
    ) -> PendingDecision {
        let refusal = plan.refusal(call.definition, || self.moment().date());
        let request = &self.request(call, context, plan, Action::Check(plan.check(call)));
        if let Some(error) = refusal {
            return PendingDecision::ready(report(request, &plan.options, Err(error), claim));
        }
        let answer = if plan.items.is_empty() {
            Answer::Now(Ok(Decision::admitted(0)))
        } else {
            self.store.decide(request)
        };
        match answer {
            Answer::Now(ref outcome) => PendingDecision::ready(report(
                request,
                &plan.options,
                self.verdict(request, outcome),
                claim,
            )),
            Answer::Later(answer) => self.await_store(answer, plan.options, claim(None)),
        }
    }

    #[inline(never)]
    fn await_store(
        self: &Arc<Self>,
        answer: LaterOutcome,
        options: CallOptions,
        mut claim: Option<Claim>,
    ) -> PendingDecision {
        let (engine, ahead) =
            (Arc::clone(self), claim.as_mut().filter(|_| options.shadow).map(Claim::go_ahead));
        let decision = async move {
            let (request, outcome) = answer.await;
            let request = &request.borrow();
            report(request, &options, engine.verdict(request, &outcome), |_| claim)
        };
        if options.shadow {
            return PendingDecision::later(Arc::clone(self).in_shadow(Box::pin(decision), ahead));
        }
        PendingDecision::later(decision)
    }

    /// Awaits a shadow call's decision for a moment, and then leaves it to the background.
    async fn in_shadow(
        self: Arc<Self>,
        mut decision: BoxFuture<'static, Result<Permit, Error>>,
        call: Option<Arc<OpenCall>>,
    ) -> Result<Permit, Error> {
        let Ok(runtime) = background::runtime() else { return decision.await };
        background::timeout(runtime, self.shadow_wait, &mut decision).await.unwrap_or_else(|_| {
            let busy = self.jobs.busy();
            runtime.spawn(async { (decision.await.map(drop), drop(busy)) });
            Ok(Permit::new(call))
        })
    }

    /// Step 2 for a call that may wait. One that the store admits at once needs no future either.
    #[inline(never)]
    fn decide_or_wait(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: Layers<'_>,
        plan: &mut Plan,
    ) -> PendingDecision {
        let request = &self.request(call, context, plan, plan.try_in_turn(call));
        let first = match (!self.waiters.any_on(request.items)).then(|| self.store.decide(request))
        {
            Some(Answer::Now(ref outcome @ Ok(Decision { is_admitted: true, .. }))) => {
                let verdict = self.verdict(request, outcome);
                return PendingDecision::ready(report(
                    request,
                    &plan.options,
                    verdict,
                    |admission| self.claim(call, context, admission),
                ));
            }
            Some(answer) => FirstTry::Made(replace(plan, Plan::new(call.options)), answer),
            None => FirstTry::ToMake(None),
        };
        let claim = Claim::first(Arc::clone(self) as _, call, context);
        PendingDecision::later(Arc::clone(self).decide_in_turn(claim, first))
    }

    /// Step 3: plans and asks until the call is admitted or gives up. Each try has the overrides of its moment.
    async fn decide_in_turn(
        self: Arc<Self>,
        claim: Claim,
        first: FirstTry,
    ) -> Result<Permit, Error> {
        let open = Arc::clone(&claim.call);
        let (call, context) = (&open.call.borrow(), (&open.context).into());
        let (mut plan, mut answer, mut so_far) = match first {
            FirstTry::Made(plan, answer) => (plan, Some(answer), None),
            FirstTry::ToMake(waited) => (Plan::new(call.options), None, waited),
        };
        let mut waiter = Waiter::new(&self.waiters, call.options.wait);
        loop {
            if answer.is_none() {
                plan = Plan::new(call.options);
                plan.waited = so_far.take();
                if !self.plan_claim(&mut plan, &claim) {
                    return Ok(Permit::EMPTY);
                }
            }
            if !plan.may_wait() {
                drop(waiter);
                return self.decide(call, context, &mut plan, |_| Some(claim)).await;
            }
            let is_peek = answer.is_none() && waiter.must_peek(&plan.items);
            let action = if is_peek { Action::Peek } else { plan.try_in_turn(call) };
            let request = &self.request(call, context, &plan, action);
            let mut outcome =
                answer.take().unwrap_or_else(|| self.store.decide(request)).outcome().await;
            if let Ok(decision) = &mut outcome {
                if decision.is_admitted && !is_peek {
                    waiter.admitted(request.items, decision);
                } else {
                    let Err(denial) = waiter.turn(request.items, decision).await else { continue };
                    (decision.is_admitted, decision.balances) = (false, denial.balances);
                    if plan.check(call).starts_bans && decision.degraded.is_none() {
                        self.start_bans(request, &denial.exhausted, decision).await;
                    }
                }
            }
            return report(request, &plan.options, self.verdict(request, &outcome), |_| {
                Some(claim)
            });
        }
    }

    /// Starts the bans that the `exhausted` limits call for, now that the call has given up waiting.
    async fn start_bans(
        &self,
        request: &Request<'_>,
        exhausted: &[Balance],
        denial: &mut Decision,
    ) {
        let is_due = |at: &usize| request.calls_for(&request.items[*at], exhausted);
        let due: Vec<_> = (0..request.items.len()).filter(is_due).collect();
        let items: &[Item] = &due.iter().map(|at| request.items[*at]).collect::<Vec<_>>();
        if !due.is_empty()
            && let Ok(bans) = self
                .store
                .decide(&Request { items, action: Action::Ban(None), ..*request })
                .outcome()
                .await
        {
            self.waiters.counters_changed(items);
            due.into_iter()
                .zip(bans.balances)
                .for_each(|(at, balance)| denial.balances[at] = balance);
        }
    }

    /// Returns the store's decision if it admits the call, and otherwise the error for its caller.
    #[inline(always)]
    pub(super) fn verdict<'a>(
        &self,
        request: &Request<'_>,
        outcome: &'a Outcome,
    ) -> Result<&'a Decision, Error> {
        match outcome {
            Ok(decision) if decision.is_admitted && decision.degraded.is_none() => Ok(decision),
            _ => self.troubled_verdict(request, outcome),
        }
    }

    #[inline(never)]
    fn troubled_verdict<'a>(
        &self,
        request: &Request<'_>,
        outcome: &'a Outcome,
    ) -> Result<&'a Decision, Error> {
        let trouble =
            outcome.as_ref().map_or_else(|failure| Some(&failure.error), |it| it.degraded.as_ref());
        trouble.inspect(|error| self.monitor.degraded(&request.policy.name, error));
        let reason = match outcome {
            Ok(decision) if decision.is_admitted => return Ok(decision),
            Ok(Decision { balances, degraded, .. }) => {
                let mut limits = Vec::with_capacity(balances.len());
                for (item, balance) in
                    request.items.iter().zip(balances).filter(|(_, balance)| !balance.fits())
                {
                    limits.push(LimitStatus::new(request.policy, item, balance));
                }
                Reason::Limited { limits, is_degraded: degraded.is_some() }
            }
            Err(failure) => Reason::Unavailable(failure.error.clone()),
        };
        Err(Error::new(request.policy, reason))
    }
}

/// Step 4: tells the metrics, the log and the request, and gives the caller its result.
#[inline(always)]
fn report(
    request: &Request<'_>,
    options: &CallOptions,
    verdict: Result<&Decision, Error>,
    claim: impl FnOnce(Option<&Decision>) -> Option<Claim>,
) -> Result<Permit, Error> {
    let decision = match verdict {
        Ok(decision) => {
            telemetry::admitted(request.policy, decision.degraded.is_some());
            if !options.shadow && request.check().is_none_or(|check| check.wants > Wants::Verdict) {
                DecisionLog::admitted(
                    request.policy,
                    options,
                    &request.items.iter().zip(&decision.balances),
                );
            }
            Some(decision)
        }
        Err(error) => refuse(request.policy, options, error).map(|()| None)?,
    };
    Ok(Permit::new(
        claim(decision).map(|claim| claim.grant(request.items, decision, options.shadow)),
    ))
}

/// Reports a refusal and gives it to the caller, unless the policy is in shadow mode.
#[inline(never)]
pub(super) fn refuse(
    policy: &Definition,
    options: &CallOptions,
    error: Error,
) -> Result<(), Error> {
    telemetry::refused(policy, &error, options.shadow);
    if options.shadow {
        return Ok(());
    }
    if options.internal {
        error.set_internal();
    }
    DecisionLog::refused(options, &error);
    Err(error)
}

impl Authority for Engine {
    fn jobs(&self) -> &Arc<Jobs> {
        &self.jobs
    }

    fn extend(
        self: Arc<Self>,
        open: Arc<OpenCall>,
        amounts: GivenAmounts,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            let policy = &open.call.definition;
            match amounts.check(policy) {
                Ok(amounts) => {
                    let first = FirstTry::ToMake(None);
                    self.decide_in_turn(Claim::extension(open, amounts), first).await.map(drop)
                }
                Err(problem) => {
                    refuse(policy, &open.call.options, Error::new(policy, Reason::Invalid(problem)))
                }
            }
        })
    }
}
