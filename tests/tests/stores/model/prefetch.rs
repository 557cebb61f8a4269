//! Random runs of calls to a policy with `prefetch`, held against the same model.

use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{Error, LimitStatus, Limiter, OnStoreFailure, Permit, Policy};
use ratelimit_tests::{Fixture, GENEROUS, on_both_stores};

use super::books::{Books, Running};
use super::naive::{Algorithm, Bound, Call, Naive};
use super::random::{builder_of, context_of, micros, random_true_cost};
use super::{Tally, meter};

on_both_stores!(every_call_is_charged_and_what_is_not_spent_goes_back);

const SECOND: u64 = 1_000_000;

/// One policy, and the processes that share it.
struct Run<'a> {
    rng: Rng,
    processes: &'a [Limiter],
    policy: Policy,
    books: Books,
    /// The permits that have not ended, each with its process.
    running: Vec<(&'a Limiter, Running)>,
    tally: &'a mut Tally,
}

/// Makes up limits that are large enough to prefetch, and that a few runs of calls can fill.
fn random_limits(rng: &mut Rng, takes_slices: bool) -> Vec<Naive> {
    use Algorithm::{Calendar, Fixed, Sliding};
    let names = &["first", "second", "third"][..[1, 1, 2, 3][rng.usize(..4)]];
    let limit = |name: &&'static str| {
        let algorithm = [Sliding, Sliding, Fixed, Calendar][rng.usize(..4)];
        let (naive, number) = (Naive::random(rng, algorithm), rng.u64(400..4000));
        let life = if takes_slices { SECOND.min(naive.window / 64) } else { 0 };
        Naive { number, burst: number, name: Some(name), life, ..naive }
    };
    names.iter().map(limit).collect()
}

/// Makes up the time of the next run. It favours the moments at which a slice, a period or a charge ends.
fn random_time(rng: &mut Rng, limits: &[Naive], times: &[u64]) -> u64 {
    let (limit, now) = (&limits[rng.usize(..limits.len())], times[times.len() - 1]);
    let (life, recent) = (SECOND.min(limit.window / 64), &times[times.len().saturating_sub(3)..]);
    let time = match rng.usize(..16) {
        0..7 => now + rng.u64(..=life / 2),
        7..10 => rng.choice(recent).unwrap() + life - rng.u64(..2),
        10 => now + rng.u64(..=limit.window / 4),
        11..13 => limit.next_turn(now) - rng.u64(..life / 2),
        _ => rng.choice(recent).unwrap() + limit.window - rng.u64(..2),
    };
    time.max(now)
}

impl<'a> Run<'a> {
    /// Makes a call, and says whether it was decided with no wait for Redis.
    async fn make(&self, process: &Limiter, call: Call) -> (Result<Permit, Error>, bool) {
        let (policy, context) = (self.policy.with_cost(call.cost), context_of(call));
        let mut check = pin!(process.check(&policy, &context));
        match check.as_mut().now_or_never() {
            Some(decision) => (decision, true),
            None => (check.await, false),
        }
    }

    /// Makes a crowd of equal calls at once, and keeps a few of their permits.
    async fn call(&mut self, process: &'a Limiter, call: Call, crowd: usize, story: &str) {
        let mut decisions = join_all((0..crowd).map(|_| self.make(process, call))).await;
        decisions.sort_by_key(|(decision, _)| decision.is_err());
        for (decision, was_at_once) in decisions {
            self.tally.note("denials", decision.is_err());
            self.tally.note("admissions at once", decision.is_ok() && was_at_once);
            match decision {
                Ok(permit) => {
                    let tab = self.books.admit(call, story);
                    if self.rng.usize(..16) == 0 {
                        self.running.push((process, Running { permit, tab }));
                    }
                }
                // Only the slices of another process may deny a call that fits.
                Err(error) if self.processes.len() > 1 => assert!(error.is_limited(), "{error}"),
                Err(error) => {
                    let amounts = self.books.amounts_of(call);
                    self.books.assert_denial_is_right(call, &amounts, &error, story);
                }
            }
        }
    }

    /// Meters and ends some permits. There is no flush, since that would give the slices back.
    async fn end_some(&mut self, call: Call, story: &str) {
        while self.rng.usize(..self.running.len() + 2) > 1 {
            let (process, mut running) =
                self.running.swap_remove(self.rng.usize(..self.running.len()));
            let is_metered = self.processes.len() == 1 && self.rng.bool();
            for _ in 0..if is_metered { self.rng.usize(1..3) } else { 0 } {
                meter(&mut self.rng, &mut self.books, &mut running, call.at, self.tally, story)
                    .await;
            }
            let Running { permit, tab } = running;
            let cost = (!is_metered).then(|| random_true_cost(&mut self.rng, tab.call.cost));
            self.tally.note("refunds", cost.is_some_and(|cost| cost < tab.call.cost));
            self.tally.note("overspends", cost > Some(tab.call.cost));
            match cost {
                Some(cost) => permit.settle(cost).await,
                None => drop(permit),
            }
            // The store has the settlement once it has answered a later request.
            self.left(process, call).await;
            self.books.close(tab, cost, call.at);
        }
    }

    /// Checks what the store has left, now and then with every slice given back, and may then reset.
    async fn audit(&mut self, process: &Limiter, call: Call, story: &str) {
        let left = self.left(process, call).await;
        self.books.assert_left_is_right(call, &left, Bound::Least, story);
        let (flushes, resets) = (self.rng.usize(..6) == 0, self.rng.usize(..25) == 0);
        // A process hears of its own reset at once, and of another's only when its slices end.
        for other in self.processes {
            if flushes || (resets && !std::ptr::eq(other, process)) {
                other.flush().await.unwrap();
            }
        }
        if flushes {
            let after = self.left(process, call).await;
            self.tally.note("flushes that gave something back", after != left);
            for bound in [Bound::Least, Bound::Most] {
                self.books.assert_left_is_right(call, &after, bound, story);
            }
        }
        if resets {
            process.reset(&self.policy, &context_of(call)).await.unwrap();
            self.books.reset(call.user);
        }
    }

    async fn left(&self, process: &Limiter, call: Call) -> Vec<u64> {
        let usage = process.peek(&self.policy, &context_of(call)).await.unwrap();
        usage.limits().iter().map(LimitStatus::remaining).collect()
    }
}

async fn every_call_is_charged_and_what_is_not_spent_goes_back(fx: Fixture) {
    let (mut processes, mut tally) = (vec![fx.limiter.clone()], Tally::default());
    for redis in fx.redis.iter().cycle().take(2) {
        let builder = Limiter::builder().redis(redis.url()).clock(&fx.clock).client_time(true);
        processes.push(
            builder.timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny).build().unwrap(),
        );
    }
    let start = fx.clock.now();
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let limits = random_limits(&mut rng, fx.redis.is_some());
        let (policy, rules) =
            (builder_of(seed, &limits).prefetch().build().unwrap(), format!("{limits:?}"));
        let processes = if seed % 3 == 2 { &processes[..] } else { &processes[..1] };
        let (books, running, tally) = (Books::new(limits, None), Vec::new(), &mut tally);
        let mut run = Run { rng, processes, policy, books, running, tally };
        let mut times = vec![micros(start.duration_since(UNIX_EPOCH).unwrap())];
        for step in 0..40 {
            let (rng, limits) = (&mut run.rng, &run.books.limits);
            let at = random_time(rng, limits, &times);
            fx.clock.set(UNIX_EPOCH + Duration::from_micros(at));
            times.push(at);
            let (process, user) = (rng.choice(processes).unwrap(), u8::from(rng.usize(..4) == 0));
            let (mut call, story) =
                (Call::new(at, user, 0, 1), format!("seed {seed}, step {step}, under {rules}"));
            for _ in 0..[1, 8, 30, 50][rng.usize(..4)] {
                call.cost = run.rng.u64(..=4);
                let crowd = if run.rng.usize(..16) == 0 { run.rng.usize(2..8) } else { 1 };
                run.call(process, call, crowd, &story).await;
            }
            // A heavy call takes about all that is left, which may be in slices.
            if run.rng.usize(..6) == 0 {
                let left = run.left(process, call).await.into_iter().min().unwrap();
                call.cost = left * run.rng.u64(3..=4) / 4 + run.rng.u64(..20);
                run.call(process, call, 1, &story).await;
            }
            run.end_some(call, &story).await;
            run.audit(process, call, &story).await;
        }
        // The next seed turns the clock back.
        join_all(processes.iter().map(Limiter::flush)).await.into_iter().for_each(Result::unwrap);
    }
    let given_back = tally.0.remove("flushes that gave something back").unwrap();
    assert!(if fx.redis.is_some() { given_back >= 20 } else { given_back == 0 }, "{given_back}");
    assert!(tally.0["admissions at once"] >= 3000, "slices are barely tested: {tally:?}");
    assert!(tally.0.values().all(|count| *count >= 20), "something is barely tested: {tally:?}");
    println!("{given_back} {tally:?}");
}
