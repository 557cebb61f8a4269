//! Random policies and calls against a naive model of the manual's rules for waiting.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use ratelimit_core::{Limit, Permit, Policy, RateContext};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::line::{Task, answers};

on_both_stores!(whenever_a_call_that_fits_is_asleep_a_rule_says_why);

/// The model counts time in ticks of this many milliseconds, and nothing happens between two.
const TICK: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Sliding,
    Fixed,
    /// It refills by one in each `ticks`.
    Bucket,
    Concurrent,
}

#[derive(Debug)]
struct Rule {
    kind: Kind,
    /// The index of the field that it counts by, if any.
    field: Option<usize>,
    number: u64,
    ticks: u64,
    /// The calls that it has admitted since its counters were reset, each with its time.
    charges: Vec<(Call, u64)>,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    id: usize,
    values: [u8; 2],
    cost: u64,
    /// This is `None` for a call without `wait`.
    deadline: Option<u64>,
}

const FIELDS: [&str; 2] = ["user", "project"];

fn span(ticks: u64) -> Duration {
    Duration::from_millis(ticks * TICK)
}

impl Call {
    fn context(&self) -> RateContext {
        RateContext::new().user(self.values[0]).project(self.values[1])
    }
}

impl Rule {
    fn random(rng: &mut Rng) -> Self {
        let kind = [Kind::Sliding, Kind::Fixed, Kind::Bucket, Kind::Concurrent][rng.usize(..4)];
        let ticks = if kind == Kind::Bucket { rng.u64(1..5) } else { rng.u64(2..25) };
        let field = [None, Some(0), Some(1)][rng.usize(..3)];
        Self { kind, field, number: rng.u64(1..7), ticks, charges: Vec::new() }
    }

    fn limit(&self) -> Limit {
        match self.kind {
            Kind::Sliding => Limit::sliding(self.number, span(self.ticks)),
            Kind::Fixed => Limit::fixed(self.number, span(self.ticks)),
            Kind::Bucket => Limit::bucket(self.number, span(self.ticks * self.number)),
            Kind::Concurrent => Limit::concurrent(self.number),
        }
    }

    fn shares(&self, one: &Call, other: &Call) -> bool {
        self.field.is_none_or(|field| one.values[field] == other.values[field])
    }

    fn cost(&self, call: &Call) -> u64 {
        if self.kind == Kind::Concurrent { 1 } else { call.cost }
    }

    /// Returns whether the call's counter has room for it and for `more` at this time.
    fn has_room(&self, call: &Call, more: u64, now: u64) -> bool {
        let charges = self.charges.iter().filter(|(other, _)| self.shares(call, other));
        let sum = |counts: &dyn Fn(u64) -> bool| {
            charges.clone().filter(|(_, at)| counts(*at)).map(|(it, _)| self.cost(it)).sum::<u64>()
        };
        let used = match self.kind {
            Kind::Sliding => sum(&|at| at + self.ticks > now),
            Kind::Fixed => sum(&|at| at / self.ticks == now / self.ticks),
            Kind::Concurrent => sum(&|_| true),
            Kind::Bucket => {
                let empty_at = charges.fold(0, |end, (it, at)| end.max(*at) + it.cost * self.ticks);
                empty_at.saturating_sub(now).div_ceil(self.ticks)
            }
        };
        used + more + self.cost(call) <= self.number
    }

    /// Returns whether the counter has room for the call beside those of `others` that share it.
    fn has_room_beside<'a>(
        &self,
        call: &Call,
        others: impl IntoIterator<Item = &'a Call>,
        now: u64,
    ) -> bool {
        let sharing = others.into_iter().filter(|other| self.shares(call, other));
        self.has_room(call, sharing.map(|other| self.cost(other)).sum(), now)
    }
}

/// The limiter and the model, side by side.
struct Run<'a> {
    fx: &'a Fixture,
    rules: Vec<Rule>,
    /// The oldest comes first.
    asleep: Vec<(Call, Task<'a>)>,
    running: Vec<(Call, Permit)>,
    /// How often a call that fits was found asleep for a good reason.
    excused: usize,
}

impl Run<'_> {
    fn now(&self) -> u64 {
        let time = self.fx.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        u64::try_from(time.as_millis()).unwrap() / TICK
    }

    /// Runs the calls that are woken, in any order, until none is.
    async fn settle(&mut self, rng: &mut Rng) -> Result<(), String> {
        let (before, mut denied): (Vec<_>, Vec<_>) =
            (self.asleep.iter().map(|(call, _)| *call).collect(), Vec::new());
        loop {
            let woken: Vec<_> =
                (0..self.asleep.len()).filter(|at| self.asleep[*at].1.is_woken()).collect();
            let Some(at) = rng.choice(woken) else { break };
            match self.asleep[at].1.run() {
                None => answers(self.fx).await,
                Some(Ok(permit)) => {
                    let (call, now) = (self.asleep.remove(at).0, self.now());
                    if !self.rules.iter().all(|rule| rule.has_room(&call, 0, now)) {
                        return Err(format!("{call:?} is admitted over a limit"));
                    }
                    self.rules.iter_mut().for_each(|rule| rule.charges.push((call, now)));
                    self.running.push((call, permit));
                }
                Some(Err(_)) => denied.push(self.asleep.remove(at).0),
            }
        }
        denied.iter().try_for_each(|call| self.check_denial(call, &before))
    }

    /// A call is denied at its deadline if it lacks room, or sooner if it or one ahead cannot fit by then.
    fn check_denial(&self, call: &Call, waiters: &[Call]) -> Result<(), String> {
        let (now, older) = (self.now(), waiters.iter().filter(|other| other.id < call.id));
        let has_cause = |rule: &Rule| match call.deadline {
            None => !rule.has_room(call, 0, now),
            Some(deadline) if deadline == now => !rule.has_room_beside(call, older.clone(), now),
            Some(_) if rule.kind == Kind::Concurrent => false,
            Some(deadline) => (older.clone().chain([call]))
                .any(|other| rule.shares(call, other) && !rule.has_room(other, 0, deadline)),
        };
        let has_cause = self.rules.iter().any(has_cause);
        has_cause.then_some(()).ok_or_else(|| format!("{call:?} is denied without cause"))
    }

    /// Returns, for each limit, the sleepers that may have a place on it. Every sleeper must have one.
    fn places(&mut self) -> Result<Vec<Vec<Call>>, String> {
        let (now, mut places) = (self.now(), vec![Vec::new(); self.rules.len()]);
        for (call, _) in &self.asleep {
            let mut has_reason = false;
            for (rule, older) in self.rules.iter().zip(&mut places) {
                if !rule.has_room_beside(call, &*older, now) {
                    older.push(*call);
                    has_reason = true;
                }
            }
            if !has_reason || call.deadline.is_none_or(|deadline| deadline <= now) {
                return Err(format!("{call:?} is asleep without a reason"));
            }
            self.excused += usize::from(self.rules.iter().all(|rule| rule.has_room(call, 0, now)));
        }
        Ok(places)
    }

    /// Returns whether a new call would take room from a sleeper that waits for that counter alone.
    fn would_pass(&self, call: &Call, places: &[Vec<Call>]) -> bool {
        let reasons = |id| places.iter().flatten().filter(|other| other.id == id).count();
        self.rules.iter().zip(places).any(|(rule, older)| {
            let mut sure = older.iter().filter(|other| reasons(other.id) == 1);
            sure.any(|other| !rule.has_room_beside(call, [other], self.now()))
        })
    }

    /// Gives a limit another number, with an override.
    fn renumber(&mut self, name: &str, rng: &mut Rng) {
        let at = rng.usize(..self.rules.len());
        if self.rules[at].kind != Kind::Bucket {
            self.rules[at].number = rng.u64(1..9);
        }
        let numbers = self.rules.iter().enumerate();
        let numbers = numbers.map(|(at, rule)| format!("limits.l{at} = {}", rule.number));
        let numbers = numbers.collect::<Vec<_>>().join("\n");
        let text = format!("[[override]]\npolicy = '{name}'\n{numbers}");
        self.fx.limiter.set_overrides(text.parse().unwrap());
    }
}

/// Makes one run, and returns how often a call that fits was asleep. Unless it `resets`, only the model is reset.
async fn run(fx: &Fixture, seed: u64, resets: bool) -> Result<usize, String> {
    let (rng, name) = (&mut Rng::with_seed(seed), format!("seed{seed}"));
    let rules: Vec<_> = (0..rng.usize(1..=3)).map(|_| Rule::random(rng)).collect();
    let builder = rules.iter().enumerate().fold(Policy::builder(&name), |builder, (at, rule)| {
        builder.per(rule.field.map(|field| FIELDS[field]), rule.limit().name(format!("l{at}")))
    });
    let plain = builder.clone().build().unwrap();
    let mut run = Run { fx, rules, asleep: Vec::new(), running: Vec::new(), excused: 0 };
    for id in 0..150 {
        let (values, cost) = ([rng.u8(..3), rng.u8(..2)], [1, 1, rng.u64(1..6)][rng.usize(..3)]);
        let wait = (rng.usize(..8) > 0).then(|| rng.u64(1..40));
        let call = Call { id, values, cost, deadline: wait.map(|wait| run.now() + wait) };
        let (places, mut must_wait) = (run.places()?, false);
        match rng.usize(..40) {
            0..16 => {
                let policy = wait
                    .into_iter()
                    .map(span)
                    .fold(builder.clone(), ratelimit_core::PolicyBuilder::wait);
                must_wait = wait.is_some() && run.would_pass(&call, &places);
                let task = Task::check(fx, policy.build().unwrap().with_cost(cost), call.context());
                run.asleep.push((call, task));
            }
            16..22 if !run.running.is_empty() => {
                let (ended, _) = run.running.remove(rng.usize(..run.running.len()));
                let slots = run.rules.iter_mut().filter(|rule| rule.kind == Kind::Concurrent);
                slots.for_each(|rule| rule.charges.retain(|(other, _)| other.id != ended.id));
            }
            22 if !run.asleep.is_empty() => drop(run.asleep.remove(rng.usize(..run.asleep.len()))),
            23 => {
                for rule in &mut run.rules {
                    let charges = std::mem::take(&mut rule.charges).into_iter();
                    rule.charges =
                        charges.filter(|(other, _)| !rule.shares(&call, other)).collect();
                }
                if resets {
                    fx.limiter.reset(&plain, &call.context()).await.unwrap();
                }
            }
            24 => run.renumber(&name, rng),
            _ => fx.advance(span(1)),
        }
        let context = |problem, run: &Run<'_>| format!("step {id}: {problem}: {:?}", run.rules);
        run.settle(rng).await.map_err(|problem| context(problem, &run))?;
        run.places().map_err(|problem| context(problem, &run))?;
        if must_wait && run.running.iter().any(|(running, _)| running.id == id) {
            return Err(context(format!("{call:?} has passed an older waiter"), &run));
        }
    }
    Ok(run.excused)
}

async fn whenever_a_call_that_fits_is_asleep_a_rule_says_why(fx: Fixture) {
    fx.limiter.health().await;
    let mut excused = 0;
    for seed in 0..100 {
        // Redis is slower, and the order of its replies decides how soon enough has been seen.
        if fx.redis.is_some() && seed >= 6 && excused > 20 {
            break;
        }
        excused += run(&fx, seed, true).await.unwrap_or_else(|it| panic!("seed {seed}, {it}"));
    }
    assert!(excused > 20, "only {excused} times was a call that fits asleep");
}

#[tokio::test]
async fn the_model_finds_calls_that_sleep_or_are_denied_though_they_fit() {
    let (fx, mut problems) = (Fixture::new(Store::Memory), String::new());
    for seed in 0..40 {
        problems.extend(run(&fx, seed, false).await.err());
    }
    assert!(problems.contains("asleep without a reason") && problems.contains("without cause"));
}
