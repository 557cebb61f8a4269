//! The order in which waiters are served.

use std::task::Poll;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use ratelimit_core::{Error, Limiter, Permit, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use crate::{ANYONE, MINUTE, SECOND, user};

on_both_stores!(
    a_lighter_call_does_not_pass_a_heavy_one,
    waiters_get_slots_in_order,
    a_waiter_holds_up_only_the_counters_that_denied_it,
    a_call_that_cannot_outwait_the_queue_is_denied_with_the_queues_wait,
    a_cancelled_waiter_lets_the_next_go_and_a_refund_wakes_it,
    the_newest_waiter_of_the_longest_queue_makes_room,
);

/// Some calls, which run only when the test says.
struct Line<'a> {
    fx: &'a Fixture,
    calls: Vec<(&'static str, LocalBoxFuture<'a, Result<Permit, Error>>)>,
    permits: Vec<Permit>,
}

impl<'a> Line<'a> {
    fn new(fx: &'a Fixture) -> Self {
        Self { fx, calls: Vec::new(), permits: Vec::new() }
    }

    async fn join(
        &mut self,
        name: &'static str,
        policy: Policy,
        context: RateContext,
    ) -> Vec<String> {
        let limiter = &self.fx.limiter;
        self.calls.push((name, Box::pin(async move { limiter.check(&policy, &context).await })));
        self.run().await
    }

    async fn after(&mut self, time: Duration) -> Vec<String> {
        self.fx.advance(time);
        self.run().await
    }

    /// Lets every call go as far as it can, and returns those that ended, in order.
    async fn run(&mut self) -> Vec<String> {
        let mut ended = Vec::new();
        for _ in 0..8 {
            for (name, mut call) in std::mem::take(&mut self.calls) {
                match std::future::poll_fn(|cx| Poll::Ready(call.as_mut().poll(cx))).await {
                    Poll::Pending => self.calls.push((name, call)),
                    Poll::Ready(Ok(permit)) => {
                        self.permits.push(permit);
                        ended.push(name.into());
                    }
                    Poll::Ready(Err(error)) => ended.push(format!("{name}: {error}")),
                }
            }
            // Redis answers in order, so the calls have their answers before this does.
            self.fx.remaining(&policy!(name = "other", global = fixed(1, "1s")), ANYONE).await;
            tokio::task::yield_now().await;
        }
        ended
    }
}

const NOBODY: [&str; 0] = [];

fn weighing(cost: u64) -> Policy {
    policy!(name = "p", global = sliding(10, "10s"), wait = "1m", cost = cost)
}

async fn a_lighter_call_does_not_pass_a_heavy_one(fx: Fixture) {
    let mut line = Line::new(&fx);
    assert_eq!(line.join("first", weighing(1), RateContext::new()).await, ["first"]);
    for (name, cost) in [("heavy", 10), ("a", 1), ("b", 1), ("c", 9)] {
        assert_eq!(line.join(name, weighing(cost), RateContext::new()).await, NOBODY);
    }
    assert_eq!(line.after(10 * SECOND).await, ["heavy"]);
    assert_eq!(line.after(10 * SECOND).await, ["a", "b"]);
    assert_eq!(line.after(10 * SECOND).await, ["c"]);
}

async fn waiters_get_slots_in_order(fx: Fixture) {
    let (policy, mut line) =
        (policy!(name = "p", global = concurrent(1), wait = "1m"), Line::new(&fx));
    for name in ["a", "b", "c"] {
        line.join(name, policy.clone(), RateContext::new()).await;
    }
    line.permits.clear();
    assert_eq!(line.join("d", policy, RateContext::new()).await, ["b"]);
    for next in ["c", "d"] {
        line.permits.clear();
        assert_eq!(line.run().await, [next]);
    }
}

async fn a_waiter_holds_up_only_the_counters_that_denied_it(fx: Fixture) {
    let policy =
        policy!(name = "p", per_user = sliding(1, "30s"), global = sliding(9, "1s"), wait = "1m");
    let mut line = Line::new(&fx);
    for _ in 0..3 {
        line.join("ada", policy.clone(), user("ada")).await;
    }
    assert_eq!(line.join("bob", policy, user("bob")).await, ["bob"]);
    assert_eq!(line.after(30 * SECOND).await, ["ada"]);
}

async fn a_call_that_cannot_outwait_the_queue_is_denied_with_the_queues_wait(fx: Fixture) {
    let mut line = Line::new(&fx);
    line.join("first", weighing(1), RateContext::new()).await;
    line.join("heavy", weighing(10), RateContext::new()).await;
    line.after(3 * SECOND).await;
    let hasty = policy!(name = "p", global = sliding(10, "10s"), wait = "1s");
    assert_eq!(
        line.join("hasty", hasty, RateContext::new()).await,
        ["hasty: rate limit `p` exceeded (global:sliding:10s): retry in 7s"]
    );
    let impatient = policy!(name = "p", global = sliding(10, "10s"));
    assert_eq!(line.join("no wait", impatient, RateContext::new()).await, ["no wait"]);
}

async fn a_cancelled_waiter_lets_the_next_go_and_a_refund_wakes_it(fx: Fixture) {
    let mut line = Line::new(&fx);
    for (name, cost) in [("first", 5), ("heavy", 10), ("light", 1), ("middling", 9)] {
        line.join(name, weighing(cost), RateContext::new()).await;
    }
    drop(line.calls.remove(0));
    assert_eq!(line.run().await, ["light"]);
    line.permits.remove(0).settle(0).await;
    assert_eq!(line.run().await, ["middling"]);
}

async fn the_newest_waiter_of_the_longest_queue_makes_room(store: Store) {
    let fx = Fixture::with(store, Limiter::builder().max_waiters(3));
    let (policy, mut line) =
        (policy!(name = "p", per_user = sliding(1, "5s"), wait = "1m"), Line::new(&fx));
    for (name, caller) in
        [("ada", "ada"), ("ada 1", "ada"), ("ada 2", "ada"), ("ada 3", "ada"), ("bob", "bob")]
    {
        line.join(name, policy.clone(), user(caller)).await;
    }
    let denied = |name| [format!("{name}: rate limit `p` exceeded (user:sliding:5s): retry in 5s")];
    assert_eq!(line.join("bob 1", policy.clone(), user("bob")).await, denied("ada 3"));
    assert_eq!(line.join("ada 4", policy, user("ada")).await, denied("ada 4"));
    assert_eq!(line.after(5 * SECOND).await, ["ada 1", "bob 1"]);
}

#[tokio::test(start_paused = true)]
async fn twenty_paced_workers_get_no_denial_and_a_call_for_the_whole_limit_gets_its_turn() {
    for policy in [
        policy!(name = "p", global = sliding(50, "1s"), wait = "2s"),
        policy!(name = "p", global = fixed(50, "1s"), wait = "2s"),
        policy!(name = "p", global = bucket(50, "1s"), wait = "2s"),
    ] {
        let (limiter, start) = (Limiter::memory(), tokio::time::Instant::now());
        let work = async |policy: &Policy, calls| {
            for _ in 0..calls {
                limiter.check(policy, ANYONE).await.unwrap();
            }
        };
        join_all((0..20).map(|_| work(&policy, 50))).await;
        assert!((18 * SECOND..21 * SECOND).contains(&start.elapsed()), "{:?}", start.elapsed());

        let patient =
            |cost| policy!(name = "p", global = sliding(50, "1s"), wait = "3s", cost = cost);
        let (small, whole, start) = (patient(1), patient(50), tokio::time::Instant::now());
        let heavy = async {
            tokio::time::sleep(3 * SECOND / 2).await;
            work(&whole, 1).await;
            start.elapsed()
        };
        let (_, served_after) = tokio::join!(join_all((0..20).map(|_| work(&small, 25))), heavy);
        assert!(served_after < 4 * SECOND && start.elapsed() < MINUTE, "{served_after:?}");
    }
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn a_thread_without_a_runtime_can_block_on_a_check_that_waits() {
    let redis = ratelimit_tests::Redis::start();
    let builder = Limiter::builder().redis(redis.url()).timeout(ratelimit_tests::GENEROUS);
    for limiter in [Limiter::memory(), builder.build().unwrap()] {
        let policy = policy!(name = "p", global = sliding(1, "20ms"), wait = "1m");
        for _ in 0..3 {
            assert!(!pollster::block_on(limiter.check(&policy, ANYONE)).unwrap().is_degraded());
        }
    }
}
