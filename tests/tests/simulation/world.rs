//! The limiters of a run, their relays and their clock.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, Permit};
use ratelimit_tests::{GENEROUS, Proxy, Redis};

use crate::history::{Call, Moment, Outcome};
use crate::rules::{Account, Request};

/// The limiters' timeout, in real time.
pub(crate) const TIMEOUT: Duration = Duration::from_millis(150);
/// The limiters' clock runs at most this many times as fast as real time, leaps aside.
pub(crate) const SPEED: u32 = 10;
pub(crate) const LIMITERS: usize = MODES.len();

/// `allow` is left out, since under it a caller cannot tell a shed call from a degraded one.
const MODES: [OnStoreFailure; 3] =
    [OnStoreFailure::Local, OnStoreFailure::Local, OnStoreFailure::Deny];
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct World {
    pub(crate) limiters: Vec<Limiter>,
    pub(crate) relays: Vec<Proxy>,
    /// It only reads, and reaches Redis without a relay.
    pub(crate) auditor: Limiter,
    pub(crate) began: Instant,
    pub(crate) calls: Mutex<Vec<Call>>,
    pub(crate) is_over: AtomicBool,
    clock: ManualClock,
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
    pub(crate) async fn new(redis: &Redis) -> Self {
        let (clock, began) = (ManualClock::new(), Instant::now());
        let builder = |url| Limiter::builder().redis(url).clock(&clock).client_time(true);
        let (mut limiters, mut relays) = (Vec::new(), Vec::new());
        for mode in MODES {
            let relay = Proxy::to(redis).await;
            relay.record();
            limiters.push(
                builder(relay.url()).timeout(TIMEOUT).on_store_failure(mode).build().unwrap(),
            );
            relays.push(relay);
        }
        let auditor = builder(redis.url()).timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny);
        let auditor = auditor.build().unwrap();
        let (calls, is_over, wipes, leaps, accounts) = Default::default();
        Self { limiters, relays, auditor, began, calls, is_over, clock, wipes, leaps, accounts }
    }

    pub(crate) fn now(&self) -> Moment {
        Moment {
            real: self.began.elapsed(),
            clock: self.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap(),
            wipes: self.wipes.load(SeqCst),
            leaps: self.leaps.load(SeqCst),
        }
    }

    /// Moves the clock for as long as it is polled. A busy machine slows the clock too.
    pub(crate) async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.clock.advance(SPEED * TICK);
        }
    }

    pub(crate) fn leap(&self, by: Duration) {
        // It is counted on both sides, so that no span that holds the leap can miss it.
        self.leaps.fetch_add(1, SeqCst);
        self.clock.advance(by);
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
        let check = self.limiters[limiter].check(&policy, &context);
        let decision = tokio::time::timeout(patience, check).await;
        assert!(decision.is_ok() || patience < GENEROUS, "{request:?} hangs since {started}");
        let (outcome, decided) =
            (decision.as_ref().map_or(Outcome::Cancelled, Outcome::of), self.now());
        let error = decision.as_ref().ok().and_then(|decision| decision.as_ref().err());
        let call = Call::new(limiter, request, [started, decided], outcome, error);
        if let Ok(Ok(permit)) = decision {
            return Some(Running { call, permit });
        }
        self.calls.lock().unwrap().push(call);
        None
    }

    /// Asks for more of every limit on cost. What is granted adds to any record.
    pub(crate) async fn extend(&self, Running { call, permit }: &mut Running, cost: u64) {
        let (request, started) = (Request { cost, account: None, ..call.request }, self.now());
        let error = permit.extend(request.metered().map(|id| (id, cost))).await.err();
        let outcome = error.as_ref().map_or(Outcome::Extended, Outcome::of_refusal);
        let extension =
            Call::new(call.limiter, request, [started, self.now()], outcome, error.as_ref());
        call.true_cost =
            call.true_cost.map(|record| record + if error.is_none() { cost } else { 0 });
        call.extension = Some(Box::new(extension.clone()));
        self.calls.lock().unwrap().push(extension);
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
