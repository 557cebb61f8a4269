//! The order in which waiters are served.

use std::time::Duration;

use ratelimit_core::{Limiter, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::line::{Line, NOBODY};
use crate::{ANYONE, SECOND, user};

on_both_stores!(
    a_lighter_call_does_not_pass_a_heavy_one,
    waiters_get_slots_in_order,
    a_waiter_holds_up_only_the_counters_that_denied_it,
    a_call_that_cannot_outwait_the_queue_is_denied_with_the_queues_wait,
    a_cancelled_waiter_lets_the_next_go_and_a_refund_wakes_it,
    the_newest_waiter_of_the_longest_queue_makes_room,
    twenty_paced_workers_get_no_denial,
    a_call_for_the_whole_limit_gets_its_turn_among_twenty_workers,
);

fn weighing(cost: u64) -> Policy {
    policy!(name = "p", global = sliding(10, "10s"), wait = "1m", cost = cost)
}

async fn a_lighter_call_does_not_pass_a_heavy_one(fx: Fixture) {
    let mut line = Line::new(&fx).await;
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
        (policy!(name = "p", global = concurrent(1), wait = "1m"), Line::new(&fx).await);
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
    let mut line = Line::new(&fx).await;
    for _ in 0..3 {
        line.join("ada", policy.clone(), user("ada")).await;
    }
    assert_eq!(line.join("bob", policy, user("bob")).await, ["bob"]);
    assert_eq!(line.after(30 * SECOND).await, ["ada"]);
}

async fn a_call_that_cannot_outwait_the_queue_is_denied_with_the_queues_wait(fx: Fixture) {
    let mut line = Line::new(&fx).await;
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
    let mut line = Line::new(&fx).await;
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
        (policy!(name = "p", per_user = sliding(1, "5s"), wait = "1m"), Line::new(&fx).await);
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

/// Has twenty workers make `calls` calls between them, each as soon as its last has ended. Returns how long
/// that took, and when a call that `joins` after 1.5 s was admitted.
async fn pace(fx: &Fixture, policy: &Policy, calls: usize, joins: Option<Policy>) -> [Duration; 2] {
    let (mut line, step) = (Line::new(fx).await, SECOND / 10);
    let (mut started, mut now, mut joined_at) = (0, Duration::ZERO, Duration::MAX);
    while started < calls || !line.calls.is_empty() {
        let workers = line.calls.iter().filter(|(name, _)| *name == "worker").count();
        let ended = if started < calls && workers < 20 {
            started += 1;
            line.join("worker", policy.clone(), RateContext::new()).await
        } else {
            now += step;
            let mut ended = line.after(step).await;
            if let Some(large) = joins.clone().filter(|_| now == 15 * step) {
                ended.extend(line.join("large", large, RateContext::new()).await);
            }
            ended
        };
        for name in ended.iter().filter(|name| *name != "worker") {
            assert_eq!(name, "large");
            joined_at = now;
        }
    }
    [now, joined_at]
}

async fn twenty_paced_workers_get_no_denial(fx: Fixture) {
    for policy in [
        policy!(name = "p", global = sliding(50, "1s"), wait = "2s"),
        policy!(name = "p", global = fixed(50, "1s"), wait = "2s"),
        policy!(name = "p", global = bucket(50, "1s"), wait = "2s"),
    ] {
        assert_eq!(pace(&fx, &policy, 300, None).await[0], 5 * SECOND);
    }
}

async fn a_call_for_the_whole_limit_gets_its_turn_among_twenty_workers(fx: Fixture) {
    let costing = |cost| policy!(name = "p", global = sliding(50, "1s"), wait = "3s", cost = cost);
    let [ended_at, admitted_at] = pace(&fx, &costing(1), 220, Some(costing(50))).await;
    assert_eq!((admitted_at, ended_at), (3 * SECOND, 5 * SECOND));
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
