//! Puts each request to the real limiter, on the log's clock, and counts what happens.

use std::time::{Duration, SystemTime};

use ratelimit_core::{
    ConfigError, Error, Limit, Limiter, ManualClock, OnStoreFailure, Policy, RateContext,
};

use super::arguments::Arguments;
use super::callers::ABSENT;
use super::demand::{Demand, entry};
use super::schema::{LimitKeys, Schema};
use super::timeline::Timeline;
use crate::time::{Micros, SECOND};

/// What happened to one caller under one limit.
#[derive(Clone, Copy, Default)]
pub(super) struct Caller {
    pub(super) requests: u64,
    pub(super) peak: u64,
    /// The peak as a large sliding limit counts it.
    pub(super) merged_peak: u64,
    pub(super) peak_at: Micros,
    pub(super) denied: u64,
    pub(super) first_denied: Micros,
    pub(super) last_denied: Micros,
}

pub(super) struct LimitTally {
    pub(super) keys: LimitKeys,
    demand: Demand,
    /// These are by number. One with no requests was only seen in lines that the limit does not cover.
    pub(super) callers: Vec<Caller>,
}

pub(super) struct Tally {
    /// This is `None` if no limit has a number.
    judge: Option<Judge>,
    pub(super) limits: Vec<LimitTally>,
    pub(super) timeline: Timeline,
    /// The times of the first and the last request.
    pub(super) span: Option<(Micros, Micros)>,
    /// Whether any request is not on the minute.
    pub(super) has_seconds: bool,
}

impl Tally {
    pub(super) fn new(arguments: &Arguments, schema: &Schema) -> Result<Self, String> {
        let limits = arguments.limits.iter().zip(&schema.limits).map(|(trial, keys)| {
            let demand = Demand::new(trial, arguments.zone.as_ref());
            LimitTally { keys: *keys, demand, callers: Vec::new() }
        });
        let has_numbers = arguments.limits.iter().any(|trial| trial.number.is_some());
        Ok(Self {
            judge: has_numbers.then(|| Judge::new(arguments, schema)).transpose()?,
            limits: limits.collect(),
            timeline: Timeline::new(),
            span: None,
            has_seconds: false,
        })
    }

    /// Adds a request, which is no earlier than the last. `ids` has its value for each key.
    pub(super) async fn add(
        &mut self,
        time: Micros,
        costs: &[u64],
        ids: &[u32],
    ) -> Result<(), Error> {
        self.span.get_or_insert((time, time)).1 = time;
        self.has_seconds |= !time.is_multiple_of(60 * SECOND);
        let exceeded = match &mut self.judge {
            Some(judge) => judge.decide(time, costs, ids).await?,
            None => 0,
        };
        self.timeline.add(time, exceeded != 0);
        for (index, LimitTally { keys, demand, callers }) in self.limits.iter_mut().enumerate() {
            let (id, member) = (ids[keys.caller], keys.member.map_or(0, |member| ids[member]));
            if id == ABSENT || member == ABSENT {
                continue;
            }
            let (asked, caller) =
                (demand.add(time, id, member, costs[keys.cost]), entry(callers, id));
            if asked.exact > caller.peak || caller.requests == 0 {
                (caller.peak, caller.peak_at) = (asked.exact, time);
            }
            caller.merged_peak = caller.merged_peak.max(asked.merged);
            caller.requests += 1;
            if exceeded >> index & 1 == 1 {
                if caller.denied == 0 {
                    caller.first_denied = time;
                }
                caller.denied += 1;
                caller.last_denied = time;
            }
        }
        Ok(())
    }
}

/// The limiter, with the limits as one policy. Each key is a field, whose values are the callers' numbers.
struct Judge {
    limiter: Limiter,
    clock: ManualClock,
    now: Option<Micros>,
    limits: Vec<(Limit, LimitKeys)>,
    policy: Policy,
    /// The costs that the policy has.
    costs: Vec<u64>,
    fields: Vec<String>,
    context: RateContext,
}

impl Judge {
    fn new(arguments: &Arguments, schema: &Schema) -> Result<Self, String> {
        let fields: Vec<_> = (0..schema.keys.len()).map(|key| format!("key{key}")).collect();
        let limits = arguments.limits.iter().zip(&schema.limits).map(|(trial, keys)| {
            (
                trial
                    .limit(keys.member.map_or("", |member| &fields[member]), arguments.zone_name()),
                *keys,
            )
        });
        let (limits, costs) = (limits.collect::<Vec<_>>(), vec![1; schema.costs.len()]);
        let clock = ManualClock::new();
        clock.set(SystemTime::UNIX_EPOCH);
        // There is room for as many counters as callers can be numbered, so none is evicted.
        let limiter = Limiter::builder().clock(&clock).max_counters(u32::MAX as usize);
        let limiter = limiter.on_store_failure(OnStoreFailure::Deny).build();
        Ok(Self {
            limiter: limiter.map_err(|error| error.to_string())?,
            policy: policy(&limits, &fields, &costs).map_err(|error| error.to_string())?,
            clock,
            limits,
            costs,
            now: None,
            fields,
            context: RateContext::new(),
        })
    }

    /// Returns a bit for each limit that denies the request.
    async fn decide(&mut self, time: Micros, costs: &[u64], ids: &[u32]) -> Result<u32, Error> {
        if self.now.replace(time) != Some(time) {
            self.clock.set(SystemTime::UNIX_EPOCH + Duration::from_micros(time));
        }
        for (field, id) in self.fields.iter().zip(ids) {
            let context = std::mem::take(&mut self.context);
            self.context = context.with(field, (*id != ABSENT).then_some(id));
        }
        let costs = &costs[..self.costs.len()];
        if costs != self.costs {
            self.policy = if let [cost] = costs {
                self.policy.with_cost(*cost)
            } else {
                policy(&self.limits, &self.fields, costs)?
            };
            self.costs.copy_from_slice(costs);
        }
        // This check makes no permit, and so is the quicker.
        match self.limiter.check_within(&self.policy, &self.context, Duration::MAX).await {
            Ok(()) => Ok(0),
            Err(error) if error.is_limited() => {
                let is_exceeded = |id| error.exceeded().iter().any(|limit| limit.id() == id);
                let ids = self.policy.limit_ids().enumerate();
                Ok(ids.fold(0, |bits, (index, id)| bits | u32::from(is_exceeded(id)) << index))
            }
            Err(error) => Err(error),
        }
    }
}

/// Returns the limits as one policy. The first cost is the call's, and a limit with any other has that as its own.
fn policy(
    limits: &[(Limit, LimitKeys)],
    fields: &[String],
    costs: &[u64],
) -> Result<Policy, ConfigError> {
    let mut policy = Policy::builder("replay").cost(costs[0]);
    for (limit, keys) in limits.iter().cloned() {
        let is_own = keys.cost > 0 && keys.member.is_none();
        policy = policy
            .per([&fields[keys.caller]], if is_own { limit.cost(costs[keys.cost]) } else { limit });
    }
    policy.build()
}
