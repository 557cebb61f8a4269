//! The limiters of a run, their relays and their clock.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use ratelimit_core::{Limiter, LimiterBuilder, ManualClock, OnStoreFailure, Permit};
use ratelimit_tests::{GENEROUS, Proxy, Redis};

use crate::attribute;
use crate::history::{Call, Moment, Outcome};
use crate::rules::{ANNOTATED, Account, Request, Rule};

/// The limiters' timeout, in real time.
pub(crate) const TIMEOUT: Duration = Duration::from_millis(150);
/// The manual clock runs at most this many times as fast as real time, leaps aside.
const SPEED: u32 = 10;
pub(crate) const LIMITERS: usize = MODES.len();

/// `allow` is left out, since under it a caller cannot tell a shed call from a degraded one.
pub(crate) const MODES: [OnStoreFailure; 3] =
    [OnStoreFailure::Local, OnStoreFailure::Local, OnStoreFailure::Deny];
const TICK: Duration = Duration::from_millis(10);

/// What dates the counters in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Time {
    /// The limiters share one, and send its time to Redis.
    ManualClock,
    /// The limiters have their default settings. Redis runs on this host, so we can read its clock.
    RedisClock,
}

impl Time {
    /// Redis's clock cannot leap, so it has half of the seeds that have no leap.
    pub(crate) fn of(seed: u64) -> Self {
        if matches!(seed % 8, 1 | 4) { Self::RedisClock } else { Self::ManualClock }
    }
}

pub(crate) struct World {
    pub(crate) limiters: Vec<Limiter>,
    pub(crate) relays: Vec<Proxy>,
    /// It has the calls that wait.
    pub(crate) waiting: Limiter,
    pub(crate) waiting_relay: Proxy,
    /// It only reads, and reaches Redis without a relay.
    pub(crate) auditor: Limiter,
    pub(crate) began: Instant,
    pub(crate) calls: Mutex<Vec<Call>>,
    pub(crate) is_over: AtomicBool,
    /// There is none if Redis's own clock is used.
    clock: Option<ManualClock>,
    /// The limiters' time when the run began.
    start: Duration,
    wipes: AtomicUsize,
    leaps: AtomicUsize,
    accounts: AtomicUsize,
}

/// A call that has a permit. It enters the history when it ends.
pub(crate) struct Running {
    pub(crate) call: Call,
    permit: Permit,
}

impl Running {
    /// Records this cost on every limit that counts cost.
    pub(crate) fn record(&mut self, cost: u64) {
        self.call.request.metered().for_each(|id| self.permit.record(id, cost));
        (self.call.true_cost, self.call.is_recorded) = (Some(cost), true);
    }
}

impl World {
    pub(crate) async fn new(redis: &Redis, time: Time) -> Self {
        let (clock, began) = ((time == Time::ManualClock).then(ManualClock::new), Instant::now());
        let start = read(clock.as_ref());
        let builder = |url: String| builder(clock.as_ref(), &url);
        let (mut limiters, mut relays) = (Vec::new(), Vec::new());
        for mode in MODES {
            let relay = Proxy::to(redis).await;
            relay.record();
            limiters.push(
                builder(relay.url()).timeout(TIMEOUT).on_store_failure(mode).build().unwrap(),
            );
            relays.push(relay);
        }
        let waiting_relay = Proxy::to(redis).await;
        let waiting = builder(waiting_relay.url()).timeout(TIMEOUT).build().unwrap();
        let auditor = builder(redis.url()).timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny);
        let auditor = auditor.build().unwrap();
        let (calls, is_over, wipes, leaps, accounts) = Default::default();
        Self {
            limiters,
            relays,
            waiting,
            waiting_relay,
            auditor,
            began,
            calls,
            is_over,
            clock,
            start,
            wipes,
            leaps,
            accounts,
        }
    }

    /// Starts the settings of a limiter that has the run's time.
    pub(crate) fn builder(&self, url: &str) -> LimiterBuilder {
        builder(self.clock.as_ref(), url)
    }

    pub(crate) fn now(&self) -> Moment {
        Moment {
            real: self.began.elapsed(),
            clock: read(self.clock.as_ref()),
            wipes: self.wipes.load(SeqCst),
            leaps: self.leaps.load(SeqCst),
        }
    }

    pub(crate) fn speed(&self) -> u32 {
        if self.clock.is_some() { SPEED } else { 1 }
    }

    /// Returns the rule with windows that take the same real time by either clock.
    pub(crate) fn timed(&self, rule: Rule) -> Rule {
        rule.timed(self.start, SPEED / self.speed())
    }

    /// Moves a manual clock for as long as it is polled. A busy machine slows the clock too.
    pub(crate) async fn keep_time(&self) {
        while let Some(clock) = &self.clock {
            tokio::time::sleep(TICK).await;
            clock.advance(SPEED * TICK);
        }
    }

    pub(crate) fn leap(&self, by: Duration) {
        // It is counted on both sides, so that no span that holds the leap can miss it.
        self.leaps.fetch_add(1, SeqCst);
        self.clock.as_ref().expect("only a manual clock leaps").advance(by);
        self.leaps.fetch_add(1, SeqCst);
    }

    /// This must be called while Redis is down.
    pub(crate) fn note_wipe(&self) {
        self.wipes.fetch_add(1, SeqCst);
    }

    pub(crate) fn new_account(&self) -> Account {
        Account { id: self.accounts.fetch_add(1, SeqCst), wipes: self.wipes.load(SeqCst) }
    }

    /// Makes a call, and cancels it if it is undecided after `patience`.
    pub(crate) async fn call(
        &self,
        limiter: usize,
        request: Request,
        patience: Duration,
    ) -> Option<Running> {
        let (policy, context, started) = (request.policy(), request.context(), self.now());
        // The attribute's rule takes direct checks too, since both must spend one budget.
        let is_annotated = request.rule == ANNOTATED && request.project.is_multiple_of(2);
        let check = async {
            if is_annotated {
                self.limiters[limiter].scope(request.caller().scope(attribute::open(request))).await
            } else {
                self.limiters[limiter].check(&policy, &context).await
            }
        };
        let decision = tokio::time::timeout(patience, check).await;
        assert!(decision.is_ok() || patience < GENEROUS, "{request:?} hangs since {started}");
        let (outcome, decided) =
            (decision.as_ref().map_or(Outcome::Cancelled, Outcome::of), self.now());
        let error = decision.as_ref().ok().and_then(|decision| decision.as_ref().err());
        let call = Call {
            is_annotated,
            ..Call::new(limiter, request, [started, decided], outcome, error)
        };
        if let Ok(Ok(permit)) = decision {
            return Some(Running { call, permit });
        }
        self.calls.lock().unwrap().push(call);
        None
    }

    /// Calls an annotated function whose body takes `length`. It is cancelled as in [`call`](Self::call).
    pub(crate) async fn run_annotated(
        &self,
        limiter: usize,
        request: Request,
        [patience, length]: [Duration; 2],
        true_cost: Option<u64>,
    ) {
        let (started, entered, left) = (self.now(), OnceLock::new(), OnceLock::new());
        let body = async {
            entered.set(self.now()).unwrap();
            tokio::time::sleep(length).await;
            left.set(self.now()).unwrap();
        };
        let function = request.caller().scope(async {
            match true_cost {
                Some(cost) => attribute::run_and_settle(request, cost, body).await,
                None => attribute::run(request, body).await,
            }
        });
        let result = {
            let mut function = pin!(self.limiters[limiter].scope(function));
            match tokio::time::timeout(patience, &mut function).await {
                Err(_) if entered.get().is_some() => Some(function.await),
                result => result.ok(),
            }
        };
        assert!(result.is_some() || patience < GENEROUS, "{request:?} hangs since {started}");
        let has_run = matches!(result, Some(Ok(())));
        assert_eq!(entered.get().is_some(), has_run, "the body and {result:?} disagree");
        let error = result.and_then(Result::err);
        let otherwise = if has_run { Outcome::Granted } else { Outcome::Cancelled };
        let outcome = error.as_ref().map_or(otherwise, Outcome::of_refusal);
        let decided = entered.get().copied().unwrap_or_else(|| self.now());
        self.calls.lock().unwrap().push(Call {
            released: left.get().copied(),
            true_cost: true_cost.filter(|_| has_run),
            is_annotated: true,
            ..Call::new(limiter, request, [started, decided], outcome, error.as_ref())
        });
    }

    /// Asks for more of every limit on cost. What is granted adds to any record.
    pub(crate) async fn extend(&self, Running { call, permit }: &mut Running, cost: u64) {
        let (request, started) = (Request { cost, account: None, ..call.request }, self.now());
        let error = permit.extend(request.metered().map(|id| (id, cost))).await.err();
        let outcome = error.as_ref().map_or(Outcome::Granted, Outcome::of_refusal);
        let extension =
            Call::new(call.limiter, request, [started, self.now()], outcome, error.as_ref());
        call.early_record = call.true_cost;
        call.true_cost =
            call.true_cost.map(|record| record + if error.is_none() { cost } else { 0 });
        call.extension = Some(Box::new(Call { is_extension: true, ..extension }));
    }

    /// Settles the call or drops its permit at once. The future waits for any settlement.
    pub(crate) fn end(
        &self,
        Running { call, permit }: Running,
        true_cost: Option<u64>,
    ) -> impl Future<Output = ()> + use<> {
        let call =
            Call { released: Some(self.now()), true_cost: true_cost.or(call.true_cost), ..call };
        self.calls.lock().unwrap().push(call);
        let settling = true_cost.map(|cost| permit.settle(cost));
        async {
            if let Some(settling) = settling {
                settling.await;
            }
        }
    }
}

fn builder(clock: Option<&ManualClock>, url: &str) -> LimiterBuilder {
    match clock {
        Some(clock) => Limiter::builder().redis(url).clock(clock).client_time(true),
        None => Limiter::builder().redis(url),
    }
}

/// Returns the time since the Unix epoch, by the manual clock or else by this host's.
fn read(clock: Option<&ManualClock>) -> Duration {
    let now = clock.map_or_else(SystemTime::now, ManualClock::now);
    now.duration_since(SystemTime::UNIX_EPOCH).unwrap()
}
