//! Clocks that step, differ or are paused.

use std::time::{Duration, Instant, SystemTime};

use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, Policy, policy};
use ratelimit_tests::{Fixture, GENEROUS, Logs, Redis, eventually, on_both_stores};

use crate::{ANYONE, HOUR, MINUTE, SECOND, user};

on_both_stores!(
    after_a_step_back_no_wait_outlasts_the_window_and_time_goes_on,
    a_step_forward_and_back_leaves_no_long_wait,
    a_step_back_keeps_the_order_of_a_log,
    a_refund_from_before_a_step_back_takes_nothing,
);

/// A policy of each kind that admits one call in five minutes.
static ONE: [Policy; 4] = [
    policy!(name = "p", global = sliding(1, "5m")),
    policy!(name = "p", global = fixed(1, "5m")),
    policy!(name = "p", global = bucket(1, "5m")),
    policy!(name = "p", global = distinct(user, 1, "5m")),
];

fn step_back(fx: &Fixture, by: Duration) {
    fx.clock.set(fx.clock.now() - by);
}

fn on_redis(redis: &Redis, clock: Option<&ManualClock>) -> Limiter {
    let builder = Limiter::builder().redis(redis.url()).timeout(GENEROUS);
    let builder = builder.on_store_failure(OnStoreFailure::Deny);
    clock.map_or(builder.clone(), |clock| builder.clock(clock).client_time(true)).build().unwrap()
}

async fn after_a_step_back_no_wait_outlasts_the_window_and_time_goes_on(fx: Fixture) {
    for policy in &ONE {
        assert_eq!(fx.admitted(policy, &user("ada"), 1).await, 1);
        step_back(&fx, HOUR);
        assert_eq!(fx.denied(policy, &user("bob")).await, Some(5 * MINUTE), "{policy:?}");
        fx.advance(4 * MINUTE);
        assert_eq!(fx.denied(policy, &user("bob")).await, Some(MINUTE), "{policy:?}");
        fx.advance(MINUTE);
        assert_eq!(fx.admitted(policy, &user("bob"), 1).await, 1, "{policy:?}");
    }
}

async fn a_step_forward_and_back_leaves_no_long_wait(fx: Fixture) {
    for policy in &ONE {
        fx.advance(HOUR);
        assert_eq!(fx.admitted(policy, &user("ada"), 1).await, 1);
        step_back(&fx, HOUR);
        let usage = fx.limiter.peek(policy, &user("bob")).await.unwrap();
        assert_eq!(usage.wait(), Some(5 * MINUTE), "{policy:?}");
    }
}

async fn a_step_back_keeps_the_order_of_a_log(fx: Fixture) {
    let policy = policy!(name = "p", window = "5m", global = 2);
    fx.admitted(&policy, ANYONE, 1).await;
    fx.advance(2 * MINUTE);
    fx.admitted(&policy, ANYONE, 1).await;
    step_back(&fx, HOUR);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(3 * MINUTE));
}

async fn a_refund_from_before_a_step_back_takes_nothing(fx: Fixture) {
    let policy = policy!(name = "p", window = "2h", global = 2);
    let early = fx.limiter.check(&policy, ANYONE).await.unwrap();
    step_back(&fx, HOUR);
    fx.admitted(&policy.with_cost(0), ANYONE, 1).await;
    fx.advance(HOUR);
    fx.admitted(&policy, ANYONE, 1).await;
    early.settle(0).await;
    fx.advance(HOUR);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [1], "the later call's charge stands");
}

/// A client writes values that are ahead of the server's clock, as they are once that has stepped back.
#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_step_back_of_the_servers_own_clock_leaves_no_long_wait() {
    for ahead in [HOUR, 40 * SECOND] {
        let (redis, clock) = (Redis::start(), ManualClock::new());
        clock.set(SystemTime::now() + ahead);
        let (before, after) = (on_redis(&redis, Some(&clock)), on_redis(&redis, None));
        let policy = policy!(name = "p", window = "5s", global = 1, global = bucket(1, "5s"));
        before.check(&policy, ANYONE).await.unwrap();
        let wait = after.check(&policy, ANYONE).await.unwrap_err().retry_after();
        assert_eq!(wait, Some(5 * SECOND));
        let usage = after.peek(&policy, ANYONE).await.unwrap();
        assert!(usage.wait() < wait, "time goes on: {usage:?}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn clients_whose_clocks_differ_a_little_refill_nothing_for_each_other() {
    let (redis, clocks) = (Redis::start(), [ManualClock::new(), ManualClock::new()]);
    clocks[0].advance(30 * SECOND);
    let limiters = clocks.each_ref().map(|clock| on_redis(&redis, Some(clock)));
    let (policy, mut admitted) = (policy!(name = "p", global = bucket(10, "10s")), 0);
    for call in 0..100 {
        match limiters[call % 2].check(&policy, ANYONE).await {
            Ok(_) => admitted += 1,
            Err(error) => assert!(error.retry_after() <= Some(10 * SECOND), "{error}"),
        }
    }
    assert_eq!(admitted, 10);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn leases_are_still_renewed_after_a_step_back() {
    let fx = Fixture::new(ratelimit_tests::Store::Redis);
    let _running =
        fx.limiter.check(&policy!(name = "p", global = concurrent(1)), ANYONE).await.unwrap();
    let stored = || fx.redis.as_ref().unwrap().query::<Vec<u8>>(&["GET", "rl:1:{p}:c"]);
    let before = stored();
    step_back(&fx, HOUR);
    fx.advance(5 * SECOND);
    eventually("the lease is renewed", async || stored() != before).await;
}

#[tokio::test(start_paused = true)]
async fn in_memory_a_wait_follows_tokios_paused_time() {
    let (limiter, started) = (Limiter::memory(), tokio::time::Instant::now());
    let policy = policy!(name = "p", window = "1h", global = 1, wait = "2h");
    for _ in 0..3 {
        limiter.check(&policy, ANYONE).await.unwrap();
    }
    assert_eq!((started.elapsed() + 30 * MINUTE).as_secs() / 3600, 2);
    let impatient = policy!(name = "p", window = "1h", global = 1);
    assert!(limiter.check(&impatient, ANYONE).await.unwrap_err().is_limited());
}

#[tokio::test(start_paused = true)]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn on_redis_a_wait_under_paused_time_is_real_and_says_what_to_use() {
    let (logs, redis) = (Logs::capture(), Redis::start());
    let (limiter, started) = (on_redis(&redis, None), Instant::now());
    let policy = policy!(name = "p", window = "2s", global = 1, wait = "1m");
    for _ in 0..2 {
        limiter.check(&policy, ANYONE).await.unwrap();
    }
    assert!(started.elapsed() >= 2 * SECOND);
    assert!(logs.with("tokio's time is paused")[0].contains("ManualClock"));
}
