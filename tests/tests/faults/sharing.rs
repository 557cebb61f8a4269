//! Several processes, each with its own limiter, on one Redis.

use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::{ManualClock, Policy, RateContext, policy};
use ratelimit_tests::{Proxy, Redis, eventually};

use crate::{ANYONE, SECOND, THREE, admitted, on_clock, remaining, strict, until_healthy, user};

static ONE_SLOT: Policy = policy!(name = "slot", global = concurrent(1));

#[tokio::test]
async fn clocks_that_differ_do_not_matter() {
    let (redis, clocks) = (Redis::start(), [ManualClock::new(), ManualClock::new()]);
    clocks[1].advance(10 * SECOND);
    let limiters = clocks.map(|clock| strict(&redis.url()).clock(&clock).build().unwrap());
    let policy = policy!(name = "p", window = "5s", global = 4);
    let calls = (0..20).map(|call| admitted(&limiters[call % 2], &policy, ANYONE, 1));
    assert_eq!(join_all(calls).await.iter().sum::<usize>(), 4);
}

#[tokio::test]
async fn on_the_servers_clock_a_retry_after_the_wait_passes_and_keys_expire() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let policy = policy!(
        name = "p",
        window = "200ms",
        global = 1,
        global = fixed(1, "200ms"),
        global = bucket(1, "200ms")
    );
    let error = loop {
        if let Err(error) = limiter.check(&policy, ANYONE).await {
            break error;
        }
    };
    tokio::time::sleep(error.retry_after().unwrap()).await;
    assert_eq!(admitted(&limiter, &policy, ANYONE, 1).await, 1);
    eventually("the keys have expired", async || redis.keys().is_empty()).await;
}

#[tokio::test]
async fn one_call_is_one_script_call_and_waiting_calls_share_one() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let policy = policy!(name = "p", window = "1h", global = 9999, global = fixed(9999, "1h"));
    until_healthy(&limiter).await;
    let before = redis.script_calls();
    admitted(&limiter, &policy, ANYONE, 10).await;
    assert_eq!(redis.script_calls() - before, 10);

    redis.freeze();
    let mut calls: Vec<_> = (0..1000).map(|_| Box::pin(limiter.check(&policy, ANYONE))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    redis.thaw();
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert!((7..40).contains(&(redis.script_calls() - before - 10)));
}

#[tokio::test]
async fn a_flood_of_denied_calls_stays_in_the_process_for_a_second_at_most() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let policy = policy!(name = "p", window = "1h", per_project = 2, per_user = 5);
    let caller = |id: u32| RateContext::new().user(id).project("site");
    assert_eq!(admitted(&here, &policy, &caller(0), 3).await, 2);

    let before = redis.script_calls();
    for id in 1..500 {
        assert_eq!(admitted(&here, &policy, &caller(id), 1).await, 0);
    }
    assert_eq!(redis.script_calls(), before);

    there.reset(&policy, &caller(0)).await.unwrap();
    assert_eq!(remaining(&here, &policy, &caller(0)).await, [2, 5]);
    clock.advance(SECOND);
    assert_eq!(admitted(&here, &policy, &caller(0), 3).await, 2);
}

#[tokio::test]
async fn a_policy_that_refunds_always_asks_redis() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let policy = policy!(name = "login", window = "1h", global = 1, count = "errors");
    let attempt = there.check(&policy, ANYONE).await.unwrap();
    assert_eq!(admitted(&here, &policy, ANYONE, 2).await, 0);
    attempt.finish(&Ok::<(), ()>(())).await;
    assert_eq!(admitted(&here, &policy, ANYONE, 2).await, 1);
}

#[tokio::test]
async fn a_denial_in_flight_does_not_outlive_a_reset() {
    let (redis, ada) = (Redis::start(), user("ada"));
    let limiter = on_clock(&redis.url(), &ManualClock::new());
    admitted(&limiter, &THREE, &ada, 3).await;
    let mut late = Box::pin(limiter.check(&THREE, &ada));
    redis.freeze();
    assert!((&mut late).now_or_never().is_none());
    redis.thaw();
    limiter.reset(&THREE, &ada).await.unwrap();
    assert!(late.await.unwrap_err().is_limited());
    assert_eq!(admitted(&limiter, &THREE, &ada, 4).await, 3);
}

#[tokio::test]
async fn a_long_body_keeps_its_slot() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let _running = here.check(&ONE_SLOT, ANYONE).await.unwrap();
    let stored = || redis.query::<Vec<u8>>(&["GET", "rl:1:{slot}:c"]);
    for _ in 0..4 {
        let before = stored();
        clock.advance(20 * SECOND);
        eventually("the lease is renewed", async || stored() != before).await;
        assert_eq!(admitted(&there, &ONE_SLOT, ANYONE, 1).await, 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_slot_of_a_process_that_vanished_is_free_within_thirty_seconds() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let proxy = Proxy::to(&redis).await;
    // Its clock stands still, as if it had been killed.
    let _running =
        on_clock(&proxy.url(), &ManualClock::new()).check(&ONE_SLOT, ANYONE).await.unwrap();
    drop(proxy);

    let survivor = on_clock(&redis.url(), &clock);
    clock.advance(20 * SECOND);
    assert_eq!(admitted(&survivor, &ONE_SLOT, ANYONE, 1).await, 0);
    clock.advance(10 * SECOND);
    assert_eq!(admitted(&survivor, &ONE_SLOT, ANYONE, 1).await, 1);
}

#[tokio::test]
async fn a_caller_cancelled_before_its_reply_leaves_no_slot_taken() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    until_healthy(&limiter).await;
    let mut call = Box::pin(limiter.check(&ONE_SLOT, ANYONE));
    assert!((&mut call).now_or_never().is_none());
    eventually("Redis has granted the slot", async || redis.keys() == ["rl:1:{slot}:c"]).await;
    drop(call);
    assert_eq!(remaining(&limiter, &ONE_SLOT, ANYONE).await, [1]);
}

#[tokio::test]
async fn a_waiter_finds_a_slot_that_another_process_freed() {
    let redis = Redis::start();
    let [here, there] = [(); 2].map(|()| strict(&redis.url()).build().unwrap());
    let running = there.check(&ONE_SLOT, ANYONE).await.unwrap();
    let patient = policy!(name = "slot", global = concurrent(1), wait = "30s");
    let before = redis.script_calls();
    let free = async {
        eventually("the waiter has asked", async || redis.script_calls() > before + 2).await;
        drop(running);
    };
    tokio::join!(here.check(&patient, ANYONE), free).0.unwrap();
}

#[tokio::test]
async fn a_function_returns_only_once_redis_has_freed_its_slot() {
    #[ratelimit_core::rate_limited(policy = ONE_SLOT)]
    async fn freeze(redis: &Redis, has_run: &std::cell::Cell<bool>) -> anyhow::Result<()> {
        redis.freeze();
        has_run.set(true);
        Ok(())
    }
    let (redis, has_run) = (Redis::start(), false.into());
    let mut call = Box::pin(strict(&redis.url()).build().unwrap().scope(freeze(&redis, &has_run)));
    eventually("the body has run", async || (&mut call).now_or_never().is_none() && has_run.get())
        .await;
    redis.thaw();
    call.await.unwrap();
    assert_eq!(redis.keys().len(), 0);
}

#[tokio::test]
async fn equal_calls_in_one_batch_each_have_their_own_answer_and_refund() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    let policy =
        policy!(name = "p", window = "1h", global = 101, global = bucket(200, "1h"), cost = 2);
    until_healthy(&limiter).await;
    redis.freeze();
    let mut calls: Vec<_> = (0..300).map(|_| Box::pin(limiter.check(&policy, ANYONE))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    redis.thaw();

    let (permits, denials): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().partition(Result::is_ok);
    let permits: Vec<_> = permits.into_iter().flatten().collect();
    assert!(
        permits.iter().map(|permit| permit.limits()[0].remaining()).eq((1..100).rev().step_by(2))
    );
    assert!(
        denials.into_iter().all(|denial| denial.unwrap_err().retry_after() == Some(3600 * SECOND))
    );

    // The bucket refills the first 25 calls' charges, so only the later ones' can be refunded.
    clock.advance(900 * SECOND);
    join_all(permits.into_iter().take(30).map(|permit| permit.settle(0))).await;
    assert_eq!(remaining(&limiter, &policy, ANYONE).await, [61, 160]);
}
