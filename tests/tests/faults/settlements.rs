//! Settlements that Redis cannot take at once.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{Limiter, ManualClock, Policy, policy};
use ratelimit_tests::{Logs, Proxy, Redis, eventually};

use crate::{ANYONE, DEADLINE, on_clock, remaining, strict, until_healthy};

static TOKENS: Policy = policy!(
    name = "tokens",
    global = sliding(10_000, "1h"),
    global = fixed(10_000, "366d"),
    global = concurrent(1),
    cost = 1_000,
);

#[tokio::test]
async fn one_made_while_redis_is_frozen_is_applied_once_it_thaws() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).timeout(2 * DEADLINE).build().unwrap();
    until_healthy(&limiter).await;
    let permit = limiter.check(&TOKENS, ANYONE).await.unwrap();
    redis.freeze();
    permit.settle(5_000).await;
    let error = limiter.flush().await.unwrap_err();
    assert!(
        error.is_unavailable() && error.to_string().contains("has not confirmed 3 changes"),
        "{error}"
    );

    redis.thaw();
    limiter.flush().await.unwrap();
    assert_eq!(remaining(&limiter, &TOKENS, ANYONE).await, [5_000, 5_000, 1]);
}

#[tokio::test]
async fn a_cut_before_or_after_delivery_neither_drops_nor_doubles_one() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let (limiter, mut left) = (strict(&proxy.url()).build().unwrap(), 10_000);
    for cut in [Proxy::cut_next_request, Proxy::cut_next_reply] {
        for cost in [1_500, 700] {
            let permit = limiter.check(&TOKENS, ANYONE).await.unwrap();
            cut(&proxy);
            permit.settle(cost).await;
            limiter.flush().await.unwrap();
            left -= cost;
            assert_eq!(remaining(&limiter, &TOKENS, ANYONE).await, [left, left, 1]);
        }
    }
    let markers: Vec<_> = redis.keys().into_iter().filter(|key| key.contains(":m:")).collect();
    let [marker] = &markers[..] else { panic!("one marker serves them in turn: {markers:?}") };
    assert!(marker.starts_with("rl:1:{tokens}:m:") && marker.ends_with(".1"), "{marker}");
    assert!(redis.query::<u64>(&["TTL", marker]) > 1_100);
}

#[tokio::test]
async fn one_outlives_its_limiter() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let permit = strict(&proxy.url()).build().unwrap().check(&TOKENS, ANYONE).await.unwrap();
    proxy.cut_next_request();
    drop(permit.settle(0));
    let other = strict(&redis.url()).build().unwrap();
    eventually("it is applied", async || remaining(&other, &TOKENS, ANYONE).await[0] == 10_000)
        .await;
}

#[tokio::test]
async fn one_that_may_have_run_is_tried_for_ten_minutes_and_one_that_has_not_for_ever() {
    let (logs, mut redis, clock) = (Logs::capture(), Redis::start(), ManualClock::new());
    let limiter =
        strict(&redis.url()).clock(&clock).client_time(true).timeout(2 * DEADLINE).build().unwrap();
    until_healthy(&limiter).await;
    let policy = policy!(name = "p", window = "1h", global = 100);
    let [unanswered, unsent] =
        [limiter.check(&policy, ANYONE).await, limiter.check(&policy, ANYONE).await];
    redis.freeze();
    unanswered.unwrap().settle(10).await;
    redis.kill();
    eventually("the breaker opens", async || {
        limiter.peek(&policy, ANYONE).now_or_never().is_some()
    })
    .await;
    unsent.unwrap().settle(21).await;
    clock.advance(Duration::from_micros(599_999_999));
    tokio::time::sleep(Duration::from_millis(250)).await;
    assert_eq!(limiter.health().await.lost_settlements(), 0);
    clock.advance(Duration::from_micros(1));
    eventually("one is lost", async || limiter.health().await.lost_settlements() == 1).await;
    assert!(
        limiter.health().await.problems().iter().any(|it| it.starts_with("settlements were lost"))
    );
    clock.advance(Duration::from_mins(30));

    redis.restart();
    let error = limiter.flush().await.unwrap_err();
    assert!(error.to_string().contains("1 of them were lost"), "{error}");
    assert_eq!(remaining(&limiter, &policy, ANYONE).await, [80]);
    assert!(!logs.with("cause=\"expired\"").is_empty());
    assert!(limiter.flush().await.is_ok() && limiter.health().await.is_healthy());
}

#[tokio::test(flavor = "multi_thread")]
async fn those_that_wait_are_summed_by_counter() {
    let mut redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let policy = policy!(name = "p", window = "1h", global = 1_000_000);
    let permits = join_all((0..65_600).map(|_| limiter.check(&policy, ANYONE))).await;
    redis.kill();
    eventually("the breaker opens", async || {
        limiter.peek(&policy, ANYONE).now_or_never().is_some()
    })
    .await;
    for permit in permits {
        permit.unwrap().settle(2).await;
    }
    let health = limiter.health().await;
    assert!(health.lost_settlements() == 0 && health.pending_changes() <= 2, "{health:?}");

    redis.restart();
    until_applied(&limiter, &policy, 1_000_000 - 65_600).await;
}

async fn until_applied(limiter: &Limiter, policy: &Policy, left: u64) {
    eventually("the rest are applied", async || {
        limiter.peek(policy, ANYONE).await.is_ok_and(|usage| usage.remaining() == Some(left))
    })
    .await;
}

#[tokio::test]
async fn flushing_nothing_needs_no_redis() {
    let redis = Redis::stopped_with("");
    for limiter in [Limiter::disabled(), Limiter::memory(), Limiter::redis(redis.url()).unwrap()] {
        assert!(limiter.flush().now_or_never().unwrap().is_ok());
    }
}

#[tokio::test]
async fn an_overspend_that_redis_confirms_late_is_still_refunded() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let proxy = Proxy::to(&redis).await;
    let limiter = on_clock(&proxy.url(), &clock);
    let policy = policy!(name = "p", global = sliding(1_000, "1h", name = "tokens", cost = 10));
    for cut in [Proxy::cut_next_request, Proxy::cut_next_reply] {
        for is_confirmed_first in [false, true] {
            limiter.reset(&policy, ANYONE).await.unwrap();
            let permit = limiter.check(&policy, ANYONE).await.unwrap();
            clock.advance(Duration::from_mins(2));
            permit.record("tokens", 500);
            cut(&proxy);
            // It can never fit, so it only settles the record.
            permit.extend([("tokens", 2_000)]).await.unwrap_err();
            if is_confirmed_first {
                limiter.flush().await.unwrap();
            }
            permit.record("tokens", 40);
            drop(permit);
            limiter.flush().await.unwrap();
            assert_eq!(remaining(&limiter, &policy, ANYONE).await, [960]);
        }
    }
}
