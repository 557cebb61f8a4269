//! Slots that are held for long, by many, and through a restart of Redis.

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::{ManualClock, Policy, RateContext, policy};
use ratelimit_tests::{Logs, Proxy, Redis, eventually};

use crate::{ANYONE, admitted, on_clock, problem, remaining, until_healthy};

static TWO: Policy = policy!(name = "two", global = concurrent(2));

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_slots_are_kept_by_one_renewal_for_each_counter() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let policy = policy!(name = "p", per_user = concurrent(1000));
    let users: Vec<_> = (0..10).map(|id| RateContext::new().user(id)).collect();
    let held = join_all((0..10_000).map(|call| here.check(&policy, &users[call % 10]))).await;
    assert!(held.iter().all(Result::is_ok));

    let stored = || redis.keys().into_iter().map(|key| redis.query::<Vec<u8>>(&["GET", &key]));
    let before = redis.script_calls();
    for _ in 0..2 {
        let old: Vec<_> = stored().collect();
        clock.advance(Duration::from_secs(20));
        eventually("all are renewed", async || stored().zip(&old).all(|(new, old)| new != *old))
            .await;
    }
    assert!(redis.script_calls() - before <= 20);
    for user in &users {
        assert_eq!(admitted(&there, &policy, user, 1).await, 0);
    }
}

#[tokio::test]
async fn slots_that_redis_lost_in_a_restart_are_taken_again() {
    let (mut redis, clock) = (Redis::start(), ManualClock::new());
    let here = on_clock(&redis.url(), &clock);
    let held = join_all((0..2).map(|_| here.check(&TWO, ANYONE))).await;
    redis.restart();
    let there = on_clock(&redis.url(), &clock);
    eventually("they are taken again", async || remaining(&there, &TWO, ANYONE).await == [0]).await;
    assert_eq!(here.health().await.lost_leases(), 0);

    drop(held);
    here.flush().await.unwrap();
    assert_eq!(remaining(&there, &TWO, ANYONE).await, [2]);
}

#[tokio::test]
async fn a_slot_that_another_process_has_taken_is_lost_once_and_then_regained() {
    let (logs, redis, clock) = (Logs::capture(), Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let _held = join_all((0..2).map(|_| here.check(&TWO, ANYONE))).await;
    redis.run(&["FLUSHALL"]);
    let intruder = there.check(&TWO, ANYONE).await.unwrap();

    clock.advance(Duration::from_secs(5));
    eventually("one is lost", async || here.health().await.lost_leases() == 1).await;
    assert!(problem(&here).await.contains("lost their leases"));
    assert!(!logs.with("lost their leases").is_empty());
    assert_eq!(remaining(&there, &TWO, ANYONE).await, [0]);

    intruder.settle(1).await;
    clock.advance(Duration::from_secs(5));
    eventually("it is regained", async || remaining(&there, &TWO, ANYONE).await == [0]).await;
    assert_eq!(here.health().await.lost_leases(), 1);
}

#[tokio::test]
async fn a_lease_that_runs_out_while_redis_is_out_of_reach_is_counted() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let proxy = Proxy::to(&redis).await;
    let limiter = on_clock(&proxy.url(), &clock);
    until_healthy(&limiter).await;
    let _held = limiter.check(&TWO, ANYONE).await.unwrap();
    drop(proxy);
    eventually("it fails", async || !limiter.health().await.is_healthy()).await;
    clock.advance(Duration::from_secs(25));
    eventually("it is lost", async || limiter.health().await.lost_leases() == 1).await;
}
