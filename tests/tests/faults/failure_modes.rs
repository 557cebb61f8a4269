//! What a call gets while Redis cannot answer.

use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{Limiter, OnStoreFailure, RateContext, policy};
use ratelimit_tests::{GENEROUS, Logs, Redis, eventually};

use crate::drill::SCHEDULING_DELAY;
use crate::{DEADLINE, THREE, admitted, remaining, until_healthy, user};

fn limiter(redis: &Redis, mode: OnStoreFailure) -> Limiter {
    Limiter::builder().redis(redis.url()).timeout(GENEROUS).on_store_failure(mode).build().unwrap()
}

#[tokio::test]
async fn local_goes_on_from_what_redis_admitted() {
    let mut redis = Redis::start();
    let (limiter, ada) = (limiter(&redis, OnStoreFailure::Local), user("ada"));
    assert_eq!(admitted(&limiter, &THREE, &ada, 2).await, 2);
    redis.kill();

    assert!(limiter.check(&THREE, &ada).await.unwrap().is_degraded());
    let error = limiter.check(&THREE, &ada).await.unwrap_err();
    assert!(error.is_limited() && error.is_degraded() && error.retry_after().is_some());
    let usage = limiter.peek(&THREE, &ada).await.unwrap();
    assert_eq!((usage.remaining(), usage.is_degraded()), (Some(0), true));
}

#[tokio::test]
async fn local_keeps_denying_a_caller_that_other_processes_exhausted() {
    let mut redis = Redis::start();
    let [here, there] = [(); 2].map(|()| limiter(&redis, OnStoreFailure::Local));
    assert_eq!(admitted(&there, &THREE, &user("ada"), 3).await, 3);
    assert_eq!(admitted(&here, &THREE, &user("ada"), 1).await, 0);
    redis.kill();

    eventually("the denial is made without Redis", async || {
        here.check(&THREE, &user("ada")).await.unwrap_err().is_degraded()
    })
    .await;
}

#[tokio::test]
async fn allow_runs_every_call_and_deny_none() {
    let redis = Redis::stopped_with("");
    let allow = limiter(&redis, OnStoreFailure::Allow);
    for _ in 0..5 {
        assert!(allow.check(&THREE, &user("ada")).await.unwrap().is_degraded());
    }
    let error =
        limiter(&redis, OnStoreFailure::Deny).check(&THREE, &user("ada")).await.unwrap_err();
    assert!(error.is_unavailable() && !error.is_limited() && error.retry_after().is_none());
    let start =
        format!("rate limit `three` cannot be checked: Redis at 127.0.0.1:{}: ", redis.port());
    assert!(error.to_string().starts_with(&start), "{error}");
    assert!(allow.reset(&THREE, &user("ada")).await.unwrap_err().is_unavailable());
}

#[tokio::test]
async fn a_policy_overrides_the_limiters_mode() {
    let redis = Redis::stopped_with("");
    let money = policy!(name = "sms", window = "1h", per_user = 1, on_store_failure = "deny");
    let search = policy!(name = "search", window = "1h", per_user = 1, on_store_failure = "allow");
    let limiter = limiter(&redis, OnStoreFailure::Local);
    for _ in 0..2 {
        assert!(limiter.check(&money, &user("ada")).await.unwrap_err().is_unavailable());
        assert!(limiter.check(&search, &user("ada")).await.is_ok());
    }
}

#[tokio::test]
async fn a_degraded_charge_is_never_refunded_to_redis() {
    let mut redis = Redis::stopped_with("");
    let (limiter, ada) = (limiter(&redis, OnStoreFailure::Local), user("ada"));
    let permit = limiter.check(&THREE, &ada).await.unwrap();
    redis.restart();
    until_healthy(&limiter).await;
    admitted(&limiter, &THREE, &ada, 2).await;
    permit.settle(0).await;
    assert_eq!(remaining(&limiter, &THREE, &ada).await, [1]);
}

#[tokio::test]
async fn an_open_breaker_makes_no_call_wait_and_each_change_is_logged_once() {
    let (logs, mut redis) = (Logs::capture(), Redis::stopped_with(""));
    let limiter = limiter(&redis, OnStoreFailure::Allow);
    limiter.check(&THREE, &user("ada")).await.unwrap();
    for _ in 0..100 {
        let decided = limiter.check(&THREE, &user("ada")).now_or_never();
        assert!(decided.expect("it waits for nothing").unwrap().is_degraded());
        tokio::time::sleep(DEADLINE / 50).await;
    }
    redis.restart();
    until_healthy(&limiter).await;

    let lines = || logs.with(&format!("127.0.0.1:{}", redis.port()));
    eventually("the recovery is logged", async || lines().len() > 1).await;
    let [failing, back] = &lines()[..] else { panic!("{:#?}", lines()) };
    assert!(failing.contains("Redis is failing") && back.contains("Redis is back"));
}

#[tokio::test]
async fn ten_thousand_callers_of_a_frozen_redis_all_meet_the_deadline() {
    let redis = Redis::start();
    let limiter = Limiter::redis(redis.url()).unwrap();
    until_healthy(&limiter).await;
    redis.freeze();
    let calls = (0..10_000).map(|caller| {
        let limiter = limiter.clone();
        tokio::spawn(async move {
            let started = std::time::Instant::now();
            let decided = limiter.check(&THREE, &RateContext::new().user(caller % 1000)).await;
            assert!(started.elapsed() < DEADLINE + SCHEDULING_DELAY);
            decided.is_ok()
        })
    });
    assert_eq!(
        join_all(calls).await.into_iter().filter(|call| *call.as_ref().unwrap()).count(),
        3000
    );
}

#[tokio::test]
async fn calls_that_ended_in_the_queue_are_not_charged() {
    let redis = Redis::start();
    let limiter = limiter(&redis, OnStoreFailure::Deny);
    let policy = policy!(name = "p", window = "1h", global = 10_000);
    until_healthy(&limiter).await;
    redis.freeze();
    let anyone = RateContext::new();
    for _ in 0..5000 {
        assert!(limiter.check(&policy, &anyone).now_or_never().is_none());
    }
    redis.thaw();
    // Only those already sent can have been.
    assert!(remaining(&limiter, &policy, &anyone).await[0] >= 10_000 - 512);
}
