//! The way of one call, in order: plan, decide, wait, report. The first step is in `planning.rs`.

use std::sync::Arc;

use super::engine::Engine;
use super::pending::PendingDecision;
use super::planning::{Plan, Purpose};
use super::queues::Standing;
use super::waiters::Waiter;
use crate::context::Layers;
use crate::decision_log::DecisionLog;
use crate::error::{Error, Reason};
use crate::permit::{Authority, Claim, GivenAmounts, OpenCall, Permit};
use crate::policy::{Call, CallOptions, Definition};
use crate::status::LimitStatus;
use crate::store::{
    Action, Answer, BoxFuture, Check, Confirmation, Decision, Effect, Item, Outcome, Request,
    Settlement, Wants,
};
use crate::time::Micros;
use crate::{background, telemetry};

impl Engine {
    /// Takes a call through all four steps. It needs a future only to wait for the store or for room.
    #[inline(never)]
    pub(super) fn run(self: &Arc<Self>, call: &Call<'_>, context: Layers<'_>) -> PendingDecision {
        let claim = || Claim::first(Arc::clone(self) as _, call, context);
        if call.options.wait > 0 {
            return PendingDecision::later(Arc::clone(self).decide_in_turn(claim()));
        }
        let plan = &mut Plan::new(call.options);
        self.plan(plan, call, context, Purpose::Check);
        self.decide(call, context, plan, || call.needs_permit().then(claim))
    }

    /// Step 2: has the store decide, unless the plan alone says what the answer is.
    #[inline(always)]
    fn decide(
        self: &Arc<Self>,
        call: &Call<'_>,
        context: Layers<'_>,
        plan: &mut Plan,
        claim: impl FnOnce() -> Option<Claim>,
    ) -> PendingDecision {
        let refusal = plan.refusal(call.definition);
        let request = &self.request(call, context, plan, Action::Check(plan.check(call)));
        let verdict = match refusal {
            Some(error) => Err(error),
            None if plan.items.is_empty() => Ok(Decision::admitted(0)),
            None => match self.store.decide(request) {
                Answer::Now(outcome) => self.verdict(request, outcome),
                Answer::Later(answer) => {
                    let (engine, options) = (Arc::clone(self), plan.options);
                    let mut claim = claim();
                    let ahead = claim.as_mut().filter(|_| options.shadow).map(Claim::go_ahead);
                    let decision = async move {
                        let (request, outcome) = answer.await;
                        let request = &request.borrow();
                        report(request, &options, engine.verdict(request, outcome), || claim)
                    };
                    if options.shadow {
                        return PendingDecision::later(
                            Arc::clone(self).in_shadow(Box::pin(decision), ahead),
                        );
                    }
                    return PendingDecision::later(decision);
                }
            },
        };
        PendingDecision::ready(report(request, &plan.options, verdict, claim))
    }

    /// Awaits a shadow call's decision for a moment, and then leaves it to the background.
    async fn in_shadow(
        self: Arc<Self>,
        mut decision: BoxFuture<'static, Result<Permit, Error>>,
        call: Option<Arc<OpenCall>>,
    ) -> Result<Permit, Error> {
        let Ok(runtime) = background::runtime() else { return decision.await };
        background::timeout(runtime, self.shadow_wait, &mut decision).await.unwrap_or_else(|_| {
            runtime.spawn(decision);
            Ok(Permit::new(call))
        })
    }

    /// Steps 1 to 3 for a call that may wait, or for an extension. Each try has the overrides of its moment.
    async fn decide_in_turn(self: Arc<Self>, claim: Claim) -> Result<Permit, Error> {
        let open = Arc::clone(&claim.call);
        let (call, context) = (&open.call.borrow(), (&open.context).into());
        let mut waiter = None;
        loop {
            let plan = &mut Plan::new(call.options);
            if !self.plan_claim(plan, &claim) {
                return Ok(Permit::EMPTY);
            }
            if call.options.wait == 0 || plan.options.shadow || !plan.needs_store() {
                return self.decide(call, context, plan, || Some(claim)).await;
            }
            // A new call must not pass those that are waiting already.
            let is_behind = waiter.is_none() && self.waiters.any_on(&plan.items);
            let waiter = waiter
                .get_or_insert_with(|| Waiter::new(&self.waiters, &self.clock, call.options.wait));
            let check = plan.check(call);
            let asking =
                Check { starts_bans: false, wants: check.wants.max(Wants::Balances), ..check };
            let request = &self.request(
                call,
                context,
                plan,
                if is_behind { Action::Peek } else { Action::Check(asking) },
            );
            let mut outcome = self.store.decide(request).outcome().await;
            if let Ok(decision) = &mut outcome {
                let mut standings = Standing::all(request.items, &decision.balances);
                if decision.is_admitted && !is_behind {
                    waiter.admitted(&standings);
                } else if waiter.turn(&mut standings).await {
                    continue;
                } else {
                    decision.is_admitted = false;
                    decision.balances = standings.iter().map(|standing| standing.balance).collect();
                    if check.starts_bans && decision.degraded.is_none() {
                        self.start_bans(request, decision).await;
                    }
                }
            }
            return report(request, &plan.options, self.verdict(request, outcome), || Some(claim));
        }
    }

    /// Starts the bans that a call's denial calls for, now that it has given up waiting.
    async fn start_bans(&self, request: &Request<'_>, denial: &mut Decision) {
        let is_due = |at: &usize| request.calls_for(&request.items[*at], &denial.balances);
        let due: Vec<_> = (0..request.items.len()).filter(is_due).collect();
        let items: &[Item] = &due.iter().map(|at| request.items[*at]).collect::<Vec<_>>();
        if !due.is_empty()
            && let Ok(bans) = self
                .store
                .decide(&Request { items, action: Action::Ban(None), ..*request })
                .outcome()
                .await
        {
            due.into_iter()
                .zip(bans.balances)
                .for_each(|(at, balance)| denial.balances[at] = balance);
        }
    }

    /// Returns the store's decision if it admits the call, and otherwise the error for its caller.
    #[inline(always)]
    fn verdict(&self, request: &Request<'_>, outcome: Outcome) -> Result<Decision, Error> {
        match outcome {
            Ok(decision) if decision.is_admitted && decision.degraded.is_none() => Ok(decision),
            outcome => self.troubled_verdict(request, outcome),
        }
    }

    #[inline(never)]
    fn troubled_verdict(&self, request: &Request<'_>, outcome: Outcome) -> Result<Decision, Error> {
        let trouble =
            outcome.as_ref().map_or_else(|failure| Some(&failure.error), |it| it.degraded.as_ref());
        trouble.inspect(|error| self.monitor.degraded(&request.policy.name, error));
        let reason = match outcome {
            Ok(decision) if decision.is_admitted => return Ok(decision),
            Ok(Decision { balances, degraded, .. }) => {
                let exceeded =
                    request.items.iter().zip(&balances).filter(|(_, balance)| !balance.fits());
                let limits = LimitStatus::shown(request.policy, exceeded).collect();
                Reason::Limited { limits, is_degraded: degraded.is_some() }
            }
            Err(failure) => Reason::Unavailable(failure.error),
        };
        Err(Error::new(request.policy, reason))
    }
}

/// Step 4: tells the metrics, the log and the request, and gives the caller its result.
#[inline(always)]
fn report(
    request: &Request<'_>,
    options: &CallOptions,
    verdict: Result<Decision, Error>,
    claim: impl FnOnce() -> Option<Claim>,
) -> Result<Permit, Error> {
    let decision = match verdict {
        Ok(decision) => {
            telemetry::admitted(request.policy, decision.degraded.is_some());
            if !options.shadow && request.check().is_none_or(|check| check.wants > Wants::Verdict) {
                DecisionLog::admitted(
                    request.policy,
                    options,
                    request.items.iter().zip(&decision.balances),
                );
            }
            Some(decision)
        }
        Err(error) => refuse(request.policy, options, error).map(|()| None)?,
    };
    Ok(Permit::new(claim().map(|claim| claim.grant(request.items, decision, options.shadow))))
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
    fn now(&self) -> Micros {
        self.clock.wall()
    }

    fn settle(&self, settlement: &Settlement<'_>) -> Confirmation {
        let confirmation = self.store.settle(settlement);
        let refunds =
            settlement.changes.iter().filter(|change| matches!(change.effect, Effect::Refund(_)));
        refunds.for_each(|refund| self.waiters.room_freed(&refund.item.key));
        confirmation
    }

    fn extend(
        self: Arc<Self>,
        open: Arc<OpenCall>,
        amounts: GivenAmounts,
    ) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(async move {
            let policy = &open.call.definition;
            match amounts.check(policy) {
                Ok(amounts) => self.decide_in_turn(Claim::extension(open, amounts)).await.map(drop),
                Err(problem) => {
                    refuse(policy, &open.call.options, Error::new(policy, Reason::Invalid(problem)))
                }
            }
        })
    }

    fn mistake(&self, policy: &Definition, problem: &str) {
        self.monitor.invalid_settlement(policy, problem);
    }
}
