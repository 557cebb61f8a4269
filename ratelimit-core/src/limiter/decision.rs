//! The way of one call, in order: plan, decide, wait, report. The first step is in `planning.rs`.

use std::sync::Arc;

use super::decision_log::DecisionLog;
use super::engine::Engine;
use super::pending::PendingDecision;
use super::permit::Permit;
use super::planning::{Purpose, new_call_id};
use super::waiters::Waiter;
use crate::context::RateContext;
use crate::error::{Error, Reason};
use crate::policy::{Call, CallOptions, Definition};
use crate::status::LimitStatus;
use crate::store::{Answer, Outcome, Plan};
use crate::telemetry;

impl Engine {
    /// Takes a call through all four steps. It needs a future only to wait for the store or for room.
    #[inline(never)]
    pub(super) fn run(self: &Arc<Self>, call: &Call<'_>, context: &RateContext) -> PendingDecision {
        let plan = &mut Plan::new(call.definition, context, call.options, self.failure_mode);
        if let Err(error) = self.plan(plan, call, context, Purpose::Check) {
            return PendingDecision::ready(refuse(call.definition, &plan.options, error));
        }
        plan.starts_bans = call.definition.has_steps && !plan.options.shadow;
        plan.is_watched = plan.may_adjust() || plan.options.wait > 0 || DecisionLog::is_in_scope();
        self.decide(plan)
    }

    /// Takes a plan through the last three steps.
    #[inline(always)]
    pub(super) fn decide(self: &Arc<Self>, plan: &mut Plan<'_>) -> PendingDecision {
        if plan.options.wait > 0 && !plan.options.shadow && plan.impossible.is_empty() {
            return self.decide_in_turn(plan);
        }
        match self.ask_store(plan) {
            Answer::Now(outcome) => PendingDecision::ready(self.report(plan, outcome)),
            Answer::Later(answer) => {
                let engine = Arc::clone(self);
                let decision = async move {
                    let (mut plan, outcome) = answer.await;
                    engine.report(&mut plan, outcome)
                };
                if plan.options.shadow {
                    let (wait, has_slots) = (self.shadow_wait, plan.definition.has_slots);
                    return PendingDecision::later(Permit::at_latest_after(
                        wait,
                        has_slots,
                        Box::pin(decision),
                    ));
                }
                PendingDecision::later(decision)
            }
        }
    }

    /// Step 2: has the store decide, unless the plan alone says what the answer is.
    #[inline(always)]
    fn ask_store(&self, plan: &mut Plan<'_>) -> Answer {
        if plan.items.is_empty() || !plan.impossible.is_empty() {
            return Answer::Now(Ok(()));
        }
        self.store.check(plan)
    }

    /// Steps 2 and 3 for a call that may wait, and so must not pass those that are waiting already.
    #[inline(never)]
    fn decide_in_turn(self: &Arc<Self>, plan: &mut Plan<'_>) -> PendingDecision {
        let (ticket, starts_bans) = (self.waiters.ticket(), std::mem::take(&mut plan.starts_bans));
        let is_behind = self.waiters.any_on(&plan.items);
        let answer = match if is_behind { self.store.peek(plan) } else { self.ask_store(plan) } {
            Answer::Now(outcome) if !is_behind && (outcome.is_err() || plan.fits()) => {
                return PendingDecision::ready(self.report(plan, outcome));
            }
            answer => answer.into_future(plan),
        };
        let (engine, deadline) = (Arc::clone(self), self.clock.now() + plan.options.wait);
        PendingDecision::later(async move {
            let (mut plan, mut outcome) = answer.await;
            if outcome.is_ok() && (is_behind || !plan.fits()) {
                let waiter = Waiter::new(&engine.waiters, &engine.clock, ticket, deadline);
                (plan, outcome) = Box::pin(engine.wait(plan, waiter)).await;
            }
            if starts_bans && outcome.is_ok() && plan.degraded.is_none() {
                Box::pin(engine.start_bans(&mut plan)).await;
            }
            engine.report(&mut plan, outcome)
        })
    }

    /// Step 3: asks again at each of its turns, until the call is admitted or cannot be in time.
    async fn wait(
        &self,
        mut plan: Box<Plan<'static>>,
        mut waiter: Waiter<'_>,
    ) -> (Box<Plan<'static>>, Outcome) {
        let mut outcome = Ok(());
        while outcome.is_ok() && waiter.turn(&mut plan.items).await {
            // The next try has a new id, since the release of the last one's slots may come late.
            plan.start_over(new_call_id());
            (plan, outcome) = self.ask_store(&mut plan).into_future(&mut plan).await;
            if outcome.is_ok() && plan.fits() {
                waiter.admitted(&plan.items);
                break;
            }
        }
        (plan, outcome)
    }

    /// Starts the bans that a call's denial calls for, now that it has given up waiting.
    async fn start_bans(&self, plan: &mut Plan<'_>) {
        let mut due = plan.sibling();
        due.items = plan.items.iter().filter(|item| plan.calls_for(item)).copied().collect();
        if !due.items.is_empty()
            && let (bans, Ok(())) = self.store.ban(&mut due, None).into_future(&mut due).await
        {
            drop(due);
            plan.take_balances(&bans);
        }
    }

    /// Step 4: tells the metrics, the log and the request, and gives the caller its result.
    #[inline(always)]
    fn report(self: &Arc<Self>, plan: &mut Plan<'_>, outcome: Outcome) -> Result<Permit, Error> {
        if let Some(error) = outcome.as_ref().err().or(plan.degraded.as_ref()) {
            self.monitor.degraded(&plan.definition.name, error);
        }
        let is_degraded = plan.degraded.is_some();
        let reason = match outcome {
            Ok(()) if plan.fits() => {
                telemetry::admitted(&plan.definition, is_degraded);
                if plan.is_watched && !plan.options.shadow {
                    DecisionLog::admitted(plan);
                }
                return Ok(Permit::new(self, plan));
            }
            Ok(()) => Reason::Limited { limits: LimitStatus::exceeded_by(plan), is_degraded },
            Err(error) => Reason::Unavailable(plan.degraded.insert(error).clone()),
        };
        refuse(&plan.definition, &plan.options, Error::new(&plan.definition, reason))?;
        // Shadow mode lets the call through, uncharged.
        plan.items.clear();
        plan.impossible.clear();
        Ok(Permit::new(self, plan))
    }
}

/// Reports a refusal and gives it to the caller, unless the policy is in shadow mode.
#[cold]
pub(super) fn refuse(
    definition: &Definition,
    options: &CallOptions,
    error: Error,
) -> Result<Permit, Error> {
    telemetry::refused(definition, &error, options.shadow);
    if options.shadow {
        return Ok(Permit::EMPTY);
    }
    if options.internal {
        error.set_internal();
    }
    DecisionLog::refused(options, &error);
    Err(error)
}
