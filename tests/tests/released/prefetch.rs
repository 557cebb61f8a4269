//! A process that prefetches, on one counter with a released build that does not.

use std::time::Duration;

use fastrand::Rng;
use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, Policy, RateContext};
use ratelimit_tests::GENEROUS;

use crate::call::{Call, Limit};
use crate::deployment::{Build, Deployment};
use crate::peer::Peer;

const NUMBER: u64 = 3_000;
/// The window, in which a slice has its longest life of a second.
const SECONDS: u64 = 64;
const WINDOW: u64 = 1000 * SECONDS;

/// Both builds, on clocks that move together. Times are in milliseconds.
struct Fleet {
    is_sliding: bool,
    released: Peer,
    call: Call,
    today: Limiter,
    policy: Policy,
    clock: ManualClock,
    now: u64,
    /// The time and the cost of every call that either build admitted.
    admitted: Vec<(u64, u64)>,
}

impl Fleet {
    fn new(deployment: &Deployment, kind: &'static str) -> Self {
        let (clock, window, is_sliding) =
            (ManualClock::new(), Duration::from_secs(SECONDS), kind == "sliding");
        let builder = Limiter::builder().redis(deployment.url("ratelimit")).timeout(GENEROUS);
        let builder = builder.on_store_failure(OnStoreFailure::Deny).clock(&clock);
        let limit = if is_sliding {
            ratelimit_core::Limit::sliding(NUMBER, window)
        } else {
            ratelimit_core::Limit::fixed(NUMBER, window)
        };
        Self {
            is_sliding,
            released: deployment.peer(Build::Released),
            call: Call::new([Limit { seconds: SECONDS, ..Limit::new(kind, NUMBER) }]),
            today: builder.client_time(true).build().unwrap(),
            policy: Policy::builder("shared").per(["user"], limit).prefetch().build().unwrap(),
            clock,
            now: 0,
            admitted: Vec::new(),
        }
    }

    fn advance(&mut self, millis: u64) {
        self.released.advance_millis(millis);
        self.clock.advance(Duration::from_millis(millis));
        self.now += millis;
    }

    /// Returns the cost of the calls that count now, if each counts for `late` longer than it should.
    fn spent(&self, late: u64) -> u64 {
        // The clocks start at a multiple of the window.
        let counts = |at: u64| {
            if self.is_sliding {
                at + WINDOW + late > self.now
            } else {
                at / WINDOW == self.now / WINDOW
            }
        };
        self.admitted.iter().filter(|(at, _)| counts(*at)).map(|(_, cost)| cost).sum()
    }

    fn enter(&mut self, cost: u64) {
        self.admitted.push((self.now, cost));
        assert!(self.spent(0) <= NUMBER, "{} are spent at {} ms", self.spent(0), self.now);
    }

    async fn call_today(&mut self, calls: usize) {
        for _ in 0..calls {
            match self.today.check(&self.policy, &RateContext::new().user("ada")).await {
                Ok(_) => self.enter(1),
                Err(error) => assert!(error.is_limited(), "{error}"),
            }
        }
    }

    /// Has the released build take `cost` if it fits, and give back a part of it.
    fn call_released(&mut self, cost: u64, refund: u64) {
        if let Ok(permit) = self.released.check(&self.call.costing(cost)) {
            self.released.settle(permit, cost - refund);
            self.enter(cost - refund);
        }
    }

    fn left(&mut self) -> u64 {
        self.released.remaining(&self.call)[0]
    }
}

#[tokio::test]
async fn the_two_builds_never_exceed_the_limit_and_lose_none_of_it() {
    for kind in ["sliding", "fixed"] {
        let (deployment, mut rng) = (Deployment::with_manual_clocks(), Rng::with_seed(1));
        let mut fleet = Fleet::new(&deployment, kind);
        let (mut held, mut filled) = (0, 0);
        for round in 0..30 {
            // Both are busy for some slices' lives. Every third round has a fixed window turn meanwhile.
            if round % 3 == 0 {
                fleet.advance((2 * WINDOW - 500 - fleet.now % WINDOW) % WINDOW);
            }
            for _ in 0..rng.usize(2..6) {
                fleet.advance(rng.u64(..600));
                fleet.call_today(rng.usize(20..60)).await;
                fleet.call_released(rng.u64(5..20), rng.u64(..5));
            }
            let last = fleet.now;
            if round % 2 == 0 {
                let left = fleet.left();
                fleet.today.flush().await.unwrap();
                held += usize::from(fleet.left() > left);
                assert!(fleet.left() + fleet.spent(2_000) >= NUMBER, "{kind}, round {round}");
            }
            // The released build takes all that it is offered, beside any slices, and then again
            // just before the last calls have stopped counting.
            for time in [last, last + WINDOW - rng.u64(1..300)] {
                fleet.advance(time - fleet.now);
                let left = fleet.left();
                fleet.call_released(left, 0);
                fleet.call_today(10).await;
                filled += usize::from(fleet.spent(2_000) >= NUMBER);
            }
            fleet.advance(WINDOW + 2_000);
        }
        assert!(
            held >= 10 && filled >= 20,
            "{kind}: slices were held {held} times, and it was full {filled}"
        );
    }
}
