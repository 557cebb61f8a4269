//! Concurrent load that runs through a fault, and the promises that must hold whatever the fault is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ratelimit_core::{Limiter, Policy, RateContext, policy};
use ratelimit_tests::eventually;
use tokio::task::JoinSet;

use crate::{DEADLINE, user};

/// What a machine that is running other tests may add to any promise of time.
pub(crate) const SCHEDULING_DELAY: Duration = Duration::from_secs(2);
const RECOVERY: Duration = Duration::from_secs(2);
const CALLERS: u32 = 8;

/// Two limits that every call is charged to alike, so that a partial charge shows as a difference.
pub(crate) static LOAD: Policy =
    policy!(name = "drill", window = "1h", per_user = 1_000_000, per_project = 1_000_000);
static SCARCE: Policy = policy!(name = "drill", window = "1d", per_user = 1);

pub(crate) struct Drill {
    pub(crate) limiter: Limiter,
    tally: Arc<Tally>,
    callers: JoinSet<()>,
}

#[derive(Default)]
struct Tally {
    is_over: AtomicBool,
    shared: AtomicU64,
    degraded: AtomicU64,
}

impl Drill {
    /// Exhausts one caller, and starts the load. The limiter has the default deadline and mode.
    pub(crate) async fn start(limiter: &Limiter) -> Self {
        limiter.check(&SCARCE, &user("exhausted")).await.unwrap();
        let (tally, mut callers) = (Arc::<Tally>::default(), JoinSet::new());
        for caller in 0..CALLERS {
            callers.spawn(call_until_over(limiter.clone(), caller, Arc::clone(&tally)));
        }
        Self { limiter: limiter.clone(), tally, callers }
    }

    /// [`start`](Self::start), once Redis is deciding calls.
    pub(crate) async fn start_healthy(limiter: &Limiter) -> Self {
        crate::until_healthy(limiter).await;
        let drill = Self::start(limiter).await;
        drill.until_shared().await;
        drill
    }

    /// Waits for the fault to bite, and checks that it hands out no fresh budget.
    pub(crate) async fn until_degraded(&self) {
        grows("calls are degraded", &self.tally.degraded).await;
        let error = self.limiter.check(&SCARCE, &user("exhausted")).await.unwrap_err();
        assert!(error.is_limited(), "{error}");
        assert!(!self.limiter.health().await.is_healthy());
    }

    pub(crate) async fn until_shared(&self) -> Duration {
        grows("Redis decides calls", &self.tally.shared).await
    }

    /// To be called once Redis is back. Gives the calls that Redis admitted, and that it has charged.
    pub(crate) async fn recovers(self) -> (u64, u64) {
        let took = self.until_shared().await;
        assert!(took < RECOVERY + SCHEDULING_DELAY, "recovery took {took:?}");
        self.tally.is_over.store(true, SeqCst);
        self.callers.join_all().await;

        let mut charged = 0;
        for caller in 0..CALLERS {
            eventually("Redis answers", async || {
                let usage = self.limiter.peek(&LOAD, &context_of(caller)).await.unwrap();
                let [by_user, by_project] = usage.limits() else { panic!("{usage:?}") };
                assert_eq!(by_user.remaining(), by_project.remaining(), "a charge was partial");
                charged += if usage.is_degraded() { 0 } else { 1_000_000 - by_user.remaining() };
                !usage.is_degraded()
            })
            .await;
        }
        let (shared, degraded) = (self.tally.shared.load(SeqCst), self.tally.degraded.load(SeqCst));
        assert!(charged <= shared + degraded, "a call was charged twice");
        assert!(self.limiter.health().await.counters() < 100);
        (shared, charged)
    }
}

fn context_of(caller: u32) -> RateContext {
    RateContext::new().user(caller).project(caller)
}

async fn grows(what: &str, count: &AtomicU64) -> Duration {
    // More than can have been in flight already.
    let target = count.load(SeqCst) + 3 * u64::from(CALLERS);
    eventually(what, async || count.load(SeqCst) >= target).await
}

async fn call_until_over(limiter: Limiter, caller: u32, tally: Arc<Tally>) {
    while !tally.is_over.load(SeqCst) {
        let started = Instant::now();
        let permit = limiter.check(&LOAD, &context_of(caller)).await.unwrap();
        assert!(started.elapsed() < DEADLINE + SCHEDULING_DELAY, "a call outlasted its deadline");
        if permit.is_degraded() { &tally.degraded } else { &tally.shared }.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
