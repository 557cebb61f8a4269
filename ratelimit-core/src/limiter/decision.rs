//! The way of one call, in order: plan, decide, wait, report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::decision_log::DecisionLog;
use super::engine::Engine;
use super::pending::PendingDecision;
use super::permit::Permit;
use super::waiters::Waiter;
use crate::algorithm::{Charge, Detail, Member};
use crate::calendar::Calendar;
use crate::context::{Field, PackedValue, RateContext};
use crate::error::{Error, Reason};
use crate::grammar::{Kind, MAX_NUMBER};
use crate::policy::{Call, CallOptions, Definition, LimitDefinition, Number, Numbers};
use crate::status::LimitStatus;
use crate::store::{Answer, Key, Outcome, Plan};
use crate::telemetry;

/// What a plan is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Check,
    Peek,
    Reset,
    /// To start the ban with this index, which needs nothing of the other limits.
    Ban(usize),
}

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

    /// Step 1: adds an item to the plan for each limit that applies to the call.
    #[inline(always)]
    pub(super) fn plan(
        &self,
        plan: &mut Plan<'_>,
        call: &Call<'_>,
        context: &RateContext,
        purpose: Purpose,
    ) -> Result<(), Error> {
        let Call { definition, numbers, options, .. } = call;
        #[cfg(feature = "redis")]
        if let Some(fleet) = &self.fleet {
            fleet.note(call);
        }
        #[cfg(feature = "overrides")]
        let overridden = self.overrides.apply(call, context);
        #[cfg(feature = "overrides")]
        let numbers = overridden.as_ref().map_or(*numbers, |overridden| {
            plan.options.shadow = overridden.shadow;
            &overridden.numbers
        });
        #[cfg(feature = "overrides")]
        if let Some(block) = overridden.as_ref().and_then(|overridden| overridden.block)
            && matches!(purpose, Purpose::Check | Purpose::Peek)
        {
            return Err(Error::new(definition, Reason::Blocked(block)));
        }
        let missing = |field: &Field| Error::new(definition, Reason::MissingField(field.clone()));
        context.check_size().map_err(|problem| Error::new(definition, Reason::Invalid(problem)))?;
        let mut call_id = None;
        for (index, (limit, numbers)) in definition.limits.iter().zip(numbers.iter()).enumerate() {
            plan.own_costs |= u16::from(numbers.cost != Number::OMITTED) << index;
            let numbers = match purpose {
                Purpose::Check | Purpose::Peek => numbers,
                Purpose::Ban(ban) if ban != index => continue,
                // A counter may be left from other numbers, so these pay them no heed.
                Purpose::Reset | Purpose::Ban(_) => &ANY_NUMBERS,
            };
            let Some([number, capacity, mut cost]) = amounts(definition, limit, numbers, options)?
            else {
                continue;
            };
            let Some(values) = self.values(&limit.fields, context).map_err(missing)? else {
                continue;
            };
            let mut detail = Detail::None;
            match (limit.kind, &limit.member) {
                (Kind::Concurrent, _) => {
                    (cost, detail) = (1, Detail::Member(*call_id.get_or_insert_with(new_call_id)));
                }
                (Kind::Calendar, _) => detail = Detail::Calendar(calendar(call, index)?),
                (Kind::Ban, _) => cost = 0,
                (_, Some(field)) => {
                    cost = cost.min(1);
                    detail =
                        Detail::Member(match self.values(std::slice::from_ref(field), context) {
                            Ok(Some(value)) => value.member(),
                            Ok(None) if purpose != Purpose::Reset => continue,
                            Err(field) if purpose == Purpose::Check => return Err(missing(field)),
                            // A peek without the value answers for one that has not been seen.
                            _ => Member::default(),
                        });
                }
                (_, None) => {}
            }
            let (kind, window) = (limit.kind, limit.window);
            let charge = Charge { kind, window, number, capacity, cost, detail };
            plan.add(index, Key { limit: limit.digest, values: values.words() }, charge);
        }
        Ok(())
    }

    /// Returns the values of `fields` as one, or `None` if one is absent, or a field that is unset.
    #[inline(always)]
    fn values<'a>(
        &self,
        fields: &'a [Field],
        context: &RateContext,
    ) -> Result<Option<PackedValue>, &'a Field> {
        if let [field] = fields
            && let value = context.packed(field)
            && value.is_text()
        {
            return Ok(Some(*value));
        }
        let value = |field| context.packed(field).grouped(self.ipv6_prefix);
        if fields.iter().any(|field| context.packed(field).is_absent()) {
            return Ok(None);
        }
        match (fields.iter().find(|field| !context.packed(field).is_set()), fields) {
            (Some(unset), _) => Err(unset),
            (None, []) => Ok(Some(PackedValue::UNSET)),
            (None, [field]) => Ok(Some(value(field))),
            (None, _) => Ok(Some(PackedValue::digest(fields.iter().map(value)))),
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

const ANY_NUMBERS: Numbers = Numbers::new(Number::new(1)).cost(Number::new(0));

/// Returns the number, the capacity and the cost for a limit, or `None` if the limit is unlimited.
#[inline(always)]
fn amounts(
    definition: &Arc<Definition>,
    limit: &LimitDefinition,
    numbers: &Numbers,
    options: &CallOptions,
) -> Result<Option<[u64; 3]>, Error> {
    let burst = numbers.burst.or(numbers.number);
    if numbers.number == Number::UNLIMITED || burst == Number::UNLIMITED {
        return Ok(None);
    }
    let checked = |number: Number, what, most| {
        number.up_to(most).ok_or_else(|| out_of_range(definition, limit, number, what, most))
    };
    let number = checked(numbers.number, "number", limit.kind.max_number())?;
    let burst = checked(burst, "burst", MAX_NUMBER)?;
    let cost = checked(numbers.cost.or(options.cost), "cost", MAX_NUMBER)?;
    Ok(Some([number, if number == 0 { 0 } else { burst }, cost]))
}

/// Returns the calendar of the limit with this index.
#[inline(never)]
fn calendar(call: &Call<'_>, index: usize) -> Result<Calendar, Error> {
    let (earlier, limit) = (&call.definition.limits[..index], &call.definition.limits[index]);
    let options =
        &call.calendars[earlier.iter().filter(|limit| limit.kind == Kind::Calendar).count()];
    Calendar::new(limit.window, &options.zone, options.anchor).map_err(|problem| {
        Error::new(call.definition, Reason::Invalid(format!("`{}` {problem}", limit.id)))
    })
}

#[cold]
fn out_of_range(
    definition: &Arc<Definition>,
    limit: &LimitDefinition,
    number: Number,
    what: &str,
    most: u64,
) -> Error {
    let how = if number == Number::NEGATIVE { "negative" } else { "too large" };
    let problem =
        format!("the {what} computed for `{}` is {how}: keep it from 0 to {most}", limit.id);
    Error::new(definition, Reason::Invalid(problem))
}

/// Returns an id that no other running call has, in any process.
fn new_call_id() -> Member {
    static PROCESS: LazyLock<u64> = LazyLock::new(crate::random::random);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    (u128::from(*PROCESS) << 64 | u128::from(NEXT.fetch_add(1, Relaxed))).to_be_bytes()
}
