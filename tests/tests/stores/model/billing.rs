//! Random calls, charges and jobs on a metered policy, with its counters and events held against the model.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use ratelimit_core::{Error, Permit, Policy, RateContext, Ticket};
use ratelimit_tests::{Fixture, on_both_stores};

use super::Tally;
use super::invoice::{Budget, Costs, Invoice, Window};
use super::naive::{Bound, DAY};
use super::random::micros;
use crate::billing::take_events;

on_both_stores!(counters_and_events_add_up_to_what_was_served);

const IDS: [&str; 3] = ["a", "b", "c"];
/// A ticket's books keep the dates of 16 charges apart, and sum those before.
const MOST_EXTENSIONS: usize = 12;

struct Call {
    number: usize,
    user: u8,
    extensions: usize,
}

struct Job {
    call: Call,
    ticket: Ticket,
    deadline: u64,
    is_settled: bool,
}

struct Run<'a> {
    fx: &'a Fixture,
    tally: &'a mut Tally,
    rng: Rng,
    seed: u64,
    step: usize,
    budgets: [Budget; 3],
    invoice: Invoice,
    permits: Vec<(Call, Permit)>,
    jobs: Vec<Job>,
    /// Each `charge_once`, with its date.
    keys: Vec<(Call, Costs, u64)>,
}

fn named(costs: Costs) -> Vec<(&'static str, u64)> {
    IDS.into_iter().zip(costs).filter_map(|(id, cost)| Some((id, cost?))).collect()
}

impl Call {
    fn context(&self) -> RateContext {
        RateContext::new().user(self.user).with("call", self.number)
    }
}

impl Run<'_> {
    fn now(&self) -> u64 {
        micros(self.fx.clock.now().duration_since(UNIX_EPOCH).unwrap())
    }

    fn story(&self) -> String {
        format!("seed {}, step {}, under {:?}", self.seed, self.step, self.budgets)
    }

    fn policy(&self) -> Policy {
        let builder = Policy::builder(format!("billing{}", self.seed)).metered();
        let limits = self.budgets.iter().map(|budget| budget.limit());
        limits.fold(builder, |builder, limit| builder.per(["user"], limit)).build().unwrap()
    }

    /// Makes up amounts for at least one limit.
    fn costs(&mut self, least: u64) -> Costs {
        let sure = self.rng.usize(..3);
        [0, 1, 2].map(|at| (at == sure || self.rng.bool()).then(|| self.rng.u64(least..40)))
    }

    fn used(&self, user: u8, limit: usize, bound: Bound) -> u64 {
        self.invoice.used(user, limit, self.budgets[limit].window, self.now(), bound)
    }

    /// Holds a decision to the model, and enters its charge.
    fn decided(&mut self, call: &Call, costs: Costs, refusal: Option<&Error>) {
        let fits = |bound, ignores_soft: bool| {
            self.budgets.iter().zip(costs).enumerate().all(|(limit, (budget, cost))| {
                let fits = |cost| self.used(call.user, limit, bound) + cost <= budget.number;
                (ignores_soft && budget.is_soft) || cost.is_none_or(fits)
            })
        };
        if let Some(error) = refusal {
            assert!(error.is_limited() && !fits(Bound::Most, true), "{error}, {}", self.story());
            self.tally.note("denials", true);
        } else {
            assert!(fits(Bound::Least, true), "admitted early, {}", self.story());
            let is_overage = !fits(Bound::Least, false);
            self.tally.note("overage", is_overage);
            self.invoice.charge(Some(call.number), call.user, costs, self.now());
        }
    }

    async fn check(&mut self, call: Call) {
        let cost = self.rng.u64(1..40);
        let permit = self.fx.limiter.check(&self.policy().with_cost(cost), &call.context()).await;
        self.decided(&call, [Some(cost); 3], permit.as_ref().err());
        self.permits.extend(permit.ok().map(|permit| (call, permit)));
    }

    async fn extend(&mut self, call: &mut Call, permit: &Permit) {
        if call.extensions < MOST_EXTENSIONS {
            call.extensions += 1;
            let costs = self.costs(1);
            let extended = permit.extend(named(costs)).await;
            self.decided(call, costs, extended.as_ref().err());
        }
    }

    /// Extends, settles or hands over a running call.
    async fn go_on(&mut self) {
        let at = self.rng.usize(..self.permits.len());
        let (mut call, permit) = self.permits.swap_remove(at);
        match self.rng.u8(..4) {
            0 => {
                self.extend(&mut call, &permit).await;
                self.permits.push((call, permit));
            }
            1 => {
                let costs = self.costs(0);
                permit.settle(named(costs)).await;
                self.invoice.settle(call.number, call.user, costs, self.now());
            }
            _ => {
                let longest = self.rng.u64(..DAY / 2);
                let ticket = permit.hand_over(Duration::from_micros(longest)).await.unwrap();
                let (ticket, deadline) =
                    (ticket.to_string().parse().unwrap(), self.now() + longest);
                self.jobs.push(Job { call, ticket, deadline, is_settled: false });
            }
        }
    }

    /// Delivers a job, which may have been delivered before.
    async fn deliver(&mut self) {
        let at = self.rng.usize(..self.jobs.len());
        let (mut job, costs, fx) = (self.jobs.swap_remove(at), self.costs(0), self.fx);
        let is_expired = self.now() > job.deadline;
        let is_open = !is_expired && !job.is_settled;
        self.tally.note("expired tickets", is_expired);
        self.tally.note("jobs that were done", !is_expired && job.is_settled);
        let mut settles = true;
        if self.rng.usize(..3) == 0 {
            let settled = fx.limiter.settle(&job.ticket, named(costs)).await;
            assert_eq!(settled.err().map(|it| it.is_expired()), is_expired.then_some(true));
        } else {
            match fx.limiter.resume(&job.ticket).await {
                Ok(permit) => {
                    assert!(is_open, "resumed, {}", self.story());
                    self.extend(&mut job.call, &permit).await;
                    settles = self.rng.bool();
                    if settles {
                        permit.settle(named(costs)).await;
                    }
                }
                Err(error) if is_expired => assert!(error.is_expired(), "{error}"),
                Err(error) => assert!(job.is_settled && error.is_settled(), "{error}"),
            }
        }
        if is_open && settles {
            job.is_settled = true;
            self.invoice.settle(job.call.number, job.call.user, costs, self.now());
        }
        self.tally.note("settled tickets", is_open && settles);
        self.jobs.extend((is_open || self.rng.bool()).then_some(job));
    }

    async fn charge(&mut self, call: Call) {
        let (limiter, policy, costs) = (&self.fx.limiter, &self.policy(), self.costs(0));
        let now = self.now();
        self.keys.retain(|(_, _, at)| now < at + 7 * DAY);
        let once = async |call: &Call, costs| {
            let key = call.number.to_string();
            limiter.charge_once(key, policy, &call.context(), named(costs)).await.unwrap()
        };
        match (self.rng.u8(..3), self.rng.choice(&self.keys)) {
            (0, Some((call, costs, _))) => {
                assert!(!once(call, *costs).await, "a key was new twice, {}", self.story());
                self.tally.note("repeated keys", true);
            }
            (1, _) => {
                assert!(once(&call, costs).await, "a key was not new, {}", self.story());
                self.invoice.charge(Some(call.number), call.user, costs, now);
                self.keys.push((call, costs, now));
            }
            _ => {
                limiter.charge(policy, &call.context(), named(costs)).await.unwrap();
                self.invoice.charge(Some(call.number), call.user, costs, now);
            }
        }
    }

    async fn restore(&mut self, call: Call) {
        let limit = self.rng.usize(..3);
        if self.budgets[limit].window != Window::SlidingMinute {
            let (used, mut lacking) = (self.used(call.user, limit, Bound::Least), Costs::default());
            let amount = self.rng.u64(used.saturating_sub(20)..used + 40);
            let (policy, context) = (self.policy(), call.context());
            self.fx.limiter.restore(&policy, &context, [(IDS[limit], amount)]).await.unwrap();
            lacking[limit] = amount.checked_sub(used);
            self.tally.note("restorations", amount > used);
            self.invoice.charge(None, call.user, lacking, self.now());
        }
    }

    /// Tops up credit, and makes a limit soft or hard. A running call would keep the old terms.
    fn change_plan(&mut self) {
        (self.permits, self.jobs) = Default::default();
        for budget in self.budgets.iter_mut().filter(|budget| budget.window == Window::Forever) {
            budget.number += 500;
        }
        self.budgets[self.rng.usize(..3)].is_soft = self.rng.bool();
    }

    async fn take_step(&mut self) {
        let longest = [0, 2, 3_000_000, 30_000_000, DAY / 40][self.rng.usize(..5)];
        self.fx.advance(Duration::from_micros(self.rng.u64(..=longest)));
        let user = self.rng.u8(..2);
        let call = Call { number: self.step, user, extensions: 0 };
        match self.rng.u8(..50) {
            0 => self.change_plan(),
            1..4 => self.restore(call).await,
            4..10 => self.charge(call).await,
            10..22 if !self.permits.is_empty() => self.go_on().await,
            22..36 if !self.jobs.is_empty() => self.deliver().await,
            _ => self.check(call).await,
        }
        let usage = self.fx.limiter.peek(&self.policy(), &RateContext::new().user(user)).await;
        let usage = usage.unwrap();
        assert_eq!(usage.limits().len(), 3);
        // A hard limit of 0 denies without reading its counter.
        for (at, limit) in usage.limits().iter().enumerate().filter(|(_, it)| it.number() > 0) {
            let bounds = self.used(user, at, Bound::Least)..=self.used(user, at, Bound::Most);
            let found = limit.used();
            assert!(
                bounds.contains(&found),
                "limit {at}: {found}, not {bounds:?}, {}",
                self.story()
            );
        }
    }
}

async fn counters_and_events_add_up_to_what_was_served(fx: Fixture) {
    let (start, mut tally) = (fx.clock.now(), Tally::default());
    drop(fx.limiter.meter());
    for seed in 0..15 {
        let mut rng = Rng::with_seed(seed);
        let budgets = IDS.map(|id| Budget::random(&mut rng, id));
        let (invoice, permits, jobs, keys) = Default::default();
        let (fx, tally) = (&fx, &mut tally);
        let mut run = Run { fx, tally, rng, seed, step: 0, budgets, invoice, permits, jobs, keys };
        fx.clock.set(start + 23 * crate::HOUR);
        for step in 0..300 {
            run.step = step;
            run.take_step().await;
        }
        run.invoice.assert_events_are_right(&take_events(&fx.limiter).await, IDS, &run.story());
    }
    assert_eq!(tally.0.len(), 7);
    assert!(tally.0.values().all(|count| *count >= 10), "something is barely tested: {tally:?}");
}
