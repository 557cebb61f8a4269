//! The workers: processes that prefetch one counter, and that are paused and killed.
//!
//! Each has a clock of its own, which it sets to the world's before each round of calls. So while it makes no
//! calls none of its timers fire, as in a process that is stopped.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, Policy};
use ratelimit_tests::{Proxy, Redis, eventually};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::history::{Call, Moment, Outcome, WorkerReport};
use crate::rules::{LONGEST_LIFE, PREFETCHED, Request, Rule};
use crate::world::{LIMITERS, TIMEOUT, World};

/// The rounds of calls in a shift, which all have one account.
const ROUNDS: usize = 25;
const FOR_GOOD: Duration = Duration::from_hours(24);

pub(crate) struct Workers {
    world: Arc<World>,
    rule: Rule,
    rng: Rng,
    /// There is one beside each limiter.
    living: Vec<(Arc<Worker>, JoinHandle<()>)>,
    /// These are kept, since a limiter that is dropped gives its slices back.
    killed: Vec<Arc<Worker>>,
}

struct Worker {
    world: Arc<World>,
    /// It counts the workers before this one.
    number: usize,
    policy: Policy,
    limiter: Limiter,
    relay: Proxy,
    clock: ManualClock,
    paused_until: Mutex<Instant>,
    /// Each call, and whether it was admitted with no wait for Redis.
    calls: Mutex<Vec<(Call, bool)>>,
}

impl Workers {
    pub(crate) async fn start(world: &Arc<World>, redis: &Redis, seed: u64) -> Self {
        // A window keeps its length by either clock, since a shorter one's slices would be too brief.
        let rule = match PREFETCHED[usize::try_from(seed % 3).unwrap()] {
            daily @ Rule::Daily { .. } => world.timed(daily),
            rule => rule,
        };
        let (world, rng) = (Arc::clone(world), Rng::with_seed(seed));
        let mut workers = Self { world, rule, rng, living: Vec::new(), killed: Vec::new() };
        for _ in 0..LIMITERS {
            let worker = workers.hire(redis).await;
            workers.living.push(worker);
        }
        workers
    }

    pub(crate) fn relay(&self, at: usize) -> &Proxy {
        &self.living[at].0.relay
    }

    pub(crate) fn pause(&self, at: usize, length: Duration) {
        *self.living[at].0.paused_until.lock().unwrap() = Instant::now() + length;
        self.relay(at).stall(length);
    }

    pub(crate) async fn kill(&mut self, at: usize, redis: &Redis) {
        let successor = self.hire(redis).await;
        let (worker, task) = std::mem::replace(&mut self.living[at], successor);
        worker.relay.black_hole(FOR_GOOD);
        task.abort();
        assert!(task.await.is_err_and(|error| error.is_cancelled()), "a worker has failed");
        self.killed.push(worker);
    }

    /// Lets the living workers shut down, once the run is over, and reads every worker's accounts.
    pub(crate) async fn finish(self) -> Vec<WorkerReport> {
        let mut reports = Vec::new();
        self.living.iter().for_each(|(worker, _)| worker.relay.heal());
        for (worker, task) in self.living {
            task.await.unwrap();
            worker.shut_down().await;
            let lost_settlements = worker.limiter.health().await.lost_settlements();
            reports.push(WorkerReport { lost_settlements, ..worker.report().await });
        }
        for worker in self.killed {
            reports.push(WorkerReport { was_killed: true, ..worker.report().await });
            worker.relay.heal();
            worker.shut_down().await;
        }
        reports
    }

    async fn hire(&mut self, redis: &Redis) -> (Arc<Worker>, JoinHandle<()>) {
        let (relay, clock) = (Proxy::to(redis).await, ManualClock::new());
        relay.record();
        let number = self.living.len() + self.killed.len();
        let mode = [OnStoreFailure::Local, OnStoreFailure::Deny][number % 2];
        let builder = Limiter::builder().redis(relay.url()).clock(&clock).client_time(true);
        let worker = Arc::new(Worker {
            world: Arc::clone(&self.world),
            number,
            policy: self.rule.prefetching(),
            limiter: builder.timeout(TIMEOUT).on_store_failure(mode).build().unwrap(),
            relay,
            clock,
            paused_until: Instant::now().into(),
            calls: Mutex::default(),
        });
        (Arc::clone(&worker), tokio::spawn(worker.work(self.rule, self.rng.fork())))
    }
}

impl Worker {
    /// Makes rounds of calls until the run is over. Its pace changes with each shift.
    async fn work(self: Arc<Self>, rule: Rule, mut rng: Rng) {
        loop {
            let (account, pace) = (self.world.new_account(), rng.usize(16..40));
            for _ in 0..ROUNDS {
                let paused_until = *self.paused_until.lock().unwrap();
                tokio::time::sleep_until(paused_until.into()).await;
                if self.world.is_over.load(SeqCst) {
                    return;
                }
                // Slices outlive a loss of data, and a request from before a leap would look like
                // a clock that has stepped back. So the calls after either go to a new counter.
                let started = self.catch_up();
                let plain = Request::plain(rule, started.wipes + started.leaps / 2);
                let calls = (0..rng.usize(1..=pace)).map(|_| {
                    let request = Request { cost: rng.u64(1..=3), account: Some(account), ..plain };
                    self.call(request, started, (rng.usize(..30) == 0).then(|| rng.u64(..=4)))
                });
                join_all(calls).await;
                sleep(Duration::from_millis(rng.u64(..=10))).await;
            }
        }
    }

    async fn call(&self, request: Request, started: Moment, true_cost: Option<u64>) {
        let (policy, context) = (self.policy.with_cost(request.cost), request.context());
        let mut check = pin!(self.limiter.check(&policy, &context));
        let at_once = check.as_mut().now_or_never();
        let was_at_once = at_once.is_some();
        let decision = match at_once {
            Some(decision) => decision,
            None => check.await,
        };
        let (outcome, decided) = (Outcome::of(&decision), self.world.now());
        let call = Call::new(self.number, request, [started, decided], outcome, None);
        let call = Call { true_cost, released: decision.is_ok().then_some(decided), ..call };
        self.calls.lock().unwrap().push((call, was_at_once && outcome == Outcome::Admitted));
        if let (Ok(permit), Some(cost)) = (decision, true_cost) {
            drop(permit.settle(cost));
        }
    }

    fn catch_up(&self) -> Moment {
        let now = self.world.now();
        self.clock.set(UNIX_EPOCH + now.clock);
        now
    }

    /// Leaves the limiter no work. With some it would outlive its relay, and reach the next to have that port.
    async fn shut_down(&self) {
        self.catch_up();
        // A flush fails once for a settlement that was lost.
        eventually("the worker has flushed", async || self.limiter.flush().await.is_ok()).await;
        // Each slice has a task that sleeps until its end.
        self.clock.advance(LONGEST_LIFE);
    }

    async fn report(&self) -> WorkerReport {
        let (calls, at_once): (Vec<_>, Vec<_>) = self.calls.lock().unwrap().drain(..).unzip();
        let mut accounts = BTreeMap::new();
        for shift in calls.chunk_by(|one, next| one.request.account == next.request.account) {
            let request = shift[0].request;
            let usage = self.world.auditor.peek(&self.policy, &request.context()).await.unwrap();
            accounts.insert(request.account.unwrap().id, usage.limits()[1].used());
        }
        WorkerReport {
            calls,
            served_at_once: at_once.into_iter().filter(|at_once| *at_once).count(),
            was_killed: false,
            lost_settlements: 0,
            traffic: self.relay.traffic(),
            accounts,
        }
    }
}
