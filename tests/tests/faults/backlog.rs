//! More calls than Redis can decide at once, and a Redis that is slow but answers.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{Error, Limiter, OnStoreFailure, Permit, Policy, RateContext, policy};
use ratelimit_tests::{Logs, Proxy, Redis, eventually};

use crate::{ANYONE, DEADLINE, THREE, admitted, remaining, strict, until_healthy, user};

static PLENTY: Policy = policy!(name = "backlog", window = "1h", global = 1_000_000);

async fn used(limiter: &Limiter, policy: &Policy) -> u64 {
    let usage = limiter.peek(policy, ANYONE).await.unwrap();
    assert!(!usage.is_degraded());
    usage.limits()[0].number() - usage.limits()[0].remaining()
}

/// Returns a limiter whose Redis answers well within the timeout, but one batch at a time.
async fn slowly_answered(redis: &Redis, mode: OnStoreFailure) -> (Limiter, Proxy) {
    let proxy = Proxy::to(redis).await;
    let builder = Limiter::builder().redis(proxy.url()).timeout(3 * DEADLINE);
    let limiter = builder.on_store_failure(mode).build().unwrap();
    until_healthy(&limiter).await;
    proxy.pace(DEADLINE / 2);
    (limiter, proxy)
}

async fn burst(limiter: &Limiter, policy: &Policy, calls: usize) -> Vec<Result<Permit, Error>> {
    join_all((0..calls).map(|_| limiter.check(policy, ANYONE))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_from_four_processes_admits_exactly_the_budget() {
    static TEN: Policy = policy!(name = "ten", window = "1h", per_user = 10);
    let redis = Redis::start();
    let builder = Limiter::builder().redis(redis.url()).timeout(4 * DEADLINE);
    let limiters = [(); 4].map(|()| builder.clone().build().unwrap());
    let calls = (0..50_000).map(|call| {
        let limiter = limiters[call % 4].clone();
        tokio::spawn(async move {
            let permit = limiter.check(&TEN, &RateContext::new().user(call / 4 % 1000)).await;
            permit.inspect(|permit| assert!(!permit.is_degraded())).is_ok()
        })
    });
    let admitted = join_all(calls).await.into_iter().filter(|call| *call.as_ref().unwrap());
    assert_eq!(admitted.count(), 10_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_backlog_cannot_hold_is_shed_uncharged_and_reported() {
    let (logs, redis) = (Logs::capture(), Redis::start());
    let (limiter, proxy) = slowly_answered(&redis, OnStoreFailure::Local).await;
    let (permits, shed): (Vec<_>, Vec<_>) =
        burst(&limiter, &PLENTY, 30_000).await.into_iter().partition(Result::is_ok);
    proxy.heal();

    assert!(permits.len() > 500 && permits.iter().flatten().all(|permit| !permit.is_degraded()));
    let error = shed[0].as_ref().unwrap_err();
    assert!(error.is_unavailable() && error.retry_after() == Some(Duration::from_secs(1)));
    let health = limiter.health().await;
    assert_eq!((health.shed_calls(), health.degraded_calls()), (shed.len() as u64, 0));
    assert!(health.problems()[0].starts_with("calls are being shed"), "{health:?}");
    assert!(logs.with("policy=\"backlog\"").iter().any(|line| line.contains("cause=\"overload\"")));
    eventually("only the admitted are charged", async || {
        used(&limiter, &PLENTY).await == permits.len() as u64
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_allow_a_call_that_would_be_shed_runs() {
    let redis = Redis::start();
    let (limiter, _proxy) = slowly_answered(&redis, OnStoreFailure::Allow).await;
    let policy = policy!(name = "lenient", window = "1h", global = 1_000_000);
    let permits = burst(&limiter, &policy, 30_000).await;
    let degraded = permits.into_iter().filter(|permit| permit.as_ref().unwrap().is_degraded());
    let degraded = degraded.count() as u64;
    assert!(degraded > 0);
    assert_eq!(limiter.health().await.shed_calls(), degraded);
}

#[tokio::test]
async fn a_shadow_call_goes_on_without_its_answer_and_is_still_charged_and_settled() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let policy =
        policy!(name = "p", window = "1h", global = 100, global = concurrent(1), cost = 10, shadow);
    until_healthy(&limiter).await;
    redis.freeze();
    let permit = limiter.check(&policy, ANYONE).await.unwrap();
    assert!(permit.settle(25).now_or_never().is_some());
    redis.thaw();
    eventually("it is settled", async || remaining(&limiter, &policy, ANYONE).await == [75, 1])
        .await;
    assert_eq!(limiter.health().await.degraded_calls(), 0);
}

#[tokio::test]
async fn a_late_reply_leaves_no_refused_call_charged() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).timeout(DEADLINE).build().unwrap();
    let (policy, ada) = (
        policy!(
            name = "p",
            window = "1h",
            per_user = 5,
            per_user = bucket(5, "1d"),
            per_user = concurrent(5)
        ),
        user("ada"),
    );
    until_healthy(&limiter).await;
    redis.freeze();
    assert!(limiter.check(&policy, &ada).await.unwrap_err().is_unavailable());
    redis.thaw();
    eventually("it is charged and refunded", async || {
        redis.keys().iter().map(|key| key.contains(":m:")).eq([true])
    })
    .await;
}

#[tokio::test]
async fn a_call_that_is_cancelled_after_it_was_charged_is_refunded() {
    let (redis, ada) = (Redis::start(), user("ada"));
    let limiter = strict(&redis.url()).build().unwrap();
    until_healthy(&limiter).await;
    let mut call = Box::pin(limiter.check(&THREE, &ada));
    assert!((&mut call).now_or_never().is_none());
    eventually("it is charged", async || remaining(&limiter, &THREE, &ada).await == [2]).await;
    drop(call);
    assert_eq!(admitted(&limiter, &THREE, &ada, 5).await, 3);
}

#[tokio::test]
async fn one_slow_reply_opens_no_breaker() {
    let (logs, redis) = (Logs::capture(), Redis::start());
    let proxy = Proxy::to(&redis).await;
    let limiter = Limiter::builder().redis(proxy.url()).timeout(4 * DEADLINE).build().unwrap();
    until_healthy(&limiter).await;
    proxy.hold_next_reply(6 * DEADLINE);
    assert!(limiter.check(&PLENTY, ANYONE).await.unwrap().is_degraded());
    assert_eq!(admitted(&limiter, &PLENTY, ANYONE, 100).await, 100);
    assert_eq!(logs.with(&proxy.url()["redis://".len()..]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn heavy_calls_go_in_small_batches() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let windows = (1..=16).map(Duration::from_hours);
    let policy = windows.fold(Policy::builder("heavy"), |policy, window| {
        policy.global(ratelimit_core::Limit::distinct("user", 1000, window))
    });
    let (policy, ada) = (policy.build().unwrap(), user("ada"));
    until_healthy(&limiter).await;
    let before = redis.script_calls();
    assert!(
        join_all((0..64).map(|_| limiter.check(&policy, &ada))).await.iter().all(Result::is_ok)
    );
    assert_eq!(redis.script_calls() - before, 64);
}
