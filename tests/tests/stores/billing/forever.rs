//! Credit, which never refills and is never lost.

use ratelimit_core::{Limit, Limiter, OnStoreFailure, Policy, PolicyBuilder, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::{org, used};
use crate::{DAY, MINUTE, user};

on_both_stores!(
    it_never_refills_and_a_higher_number_tops_it_up,
    a_reset_passes_over_it,
    a_refund_reaches_it_after_a_year,
    it_holds_the_largest_number,
);

fn builder(bought: Option<u64>) -> PolicyBuilder {
    Policy::builder("credit").per(["org"], Limit::forever(bought))
}

fn credit(bought: u64) -> Policy {
    builder(Some(bought)).build().unwrap()
}

async fn it_never_refills_and_a_higher_number_tops_it_up(fx: Fixture) {
    assert_eq!(fx.admitted(&credit(3), &org(7), 5).await, 3);
    fx.advance(20 * 366 * DAY);
    let error = fx.limiter.check(&credit(3), &org(7)).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "rate limit `credit` exceeded (org:fixed:forever): too little is left, and it never refills"
    );
    assert_eq!(error.retry_after(), None);
    assert_eq!(fx.limiter.peek(&credit(3), &org(7)).await.unwrap().wait(), None);

    let topped_up = policy!(name = "credit", per(org) = fixed(5, "forever"));
    assert_eq!(fx.admitted(&topped_up, &org(7), 5).await, 2);
    if let Some(redis) = &fx.redis {
        let keys: Vec<_> = redis.keys().into_iter().filter(|key| key.contains("forever")).collect();
        assert_eq!(keys.len(), 1, "{:?}", redis.keys());
        assert_eq!(redis.query::<i64>(&["PTTL", &keys[0]]), -1);
    }
}

async fn a_reset_passes_over_it(fx: Fixture) {
    let policy = policy!(name = "p", per(org) = sliding(9, "1m"), per(org) = fixed(9, "forever"));
    fx.admitted(&policy, &org(7), 2).await;
    fx.limiter.reset(&policy, &org(7)).await.unwrap();
    assert_eq!(used(&fx, &policy, &org(7)).await, [0, 2]);
}

async fn a_refund_reaches_it_after_a_year(fx: Fixture) {
    let permit = fx.limiter.check(&credit(100).with_cost(60), &org(7)).await.unwrap();
    fx.advance(400 * DAY);
    permit.settle(15).await;
    assert_eq!(used(&fx, &credit(100), &org(7)).await, [15]);
}

async fn it_holds_the_largest_number(fx: Fixture) {
    let most = 10_u64.pow(12);
    assert_eq!(fx.admitted(&credit(most).with_cost(most - 1), &org(7), 2).await, 1);
    assert_eq!(fx.admitted(&credit(most), &org(7), 2).await, 1);
    assert!(builder(Some(most + 1)).build().is_err());
}

#[tokio::test]
async fn a_policy_that_waits_does_not_wait_for_it() {
    let fx = Fixture::new(Store::Memory);
    let policy = builder(Some(1)).wait(366 * DAY).build().unwrap();
    assert_eq!(fx.admitted(&policy, &org(7), 2).await, 1);
}

#[test]
fn the_builder_refuses_what_could_lose_it_or_fill_the_store() {
    let by = |field| Policy::builder("credit").per([field, "org"], Limit::forever(5));
    for (builder, words) in [
        (builder(Some(5)).prefetch(), "cannot be prefetched"),
        (by("ip"), "by `ip` strangers could fill the store"),
        (by("client_id"), "by `client_id` strangers could fill the store"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn without_redis_it_denies_unless_it_is_none_or_the_policy_says_otherwise() {
    let mut fx = Fixture::new(Store::Redis);
    let redis = fx.redis.as_mut().unwrap();
    let limiter = Limiter::builder().redis(redis.url()).on_store_failure(OnStoreFailure::Allow);
    let limiter = limiter.build().unwrap();
    redis.kill();
    let check = async |builder: PolicyBuilder| {
        let policy = builder.per(["org"], Limit::sliding(9, MINUTE)).build().unwrap();
        limiter.check(&policy, &org(7)).await
    };
    assert!(check(builder(Some(5))).await.unwrap_err().is_unavailable());
    assert!(check(builder(None)).await.unwrap().is_degraded());
    let local = builder(Some(5)).on_store_failure(OnStoreFailure::Local);
    assert!(check(local).await.unwrap().is_degraded());
}

#[tokio::test]
async fn memory_never_evicts_it_and_gives_it_half_of_the_counters() {
    let fx = Fixture::with(Store::Memory, Limiter::builder().max_counters(2_000));
    let (credit, busy) = (credit(1_000_000), policy!(name = "busy", per_user = sliding(9, "1h")));
    let flood = async |first: u32, cost: u32| {
        for stranger in first..first + 10_000 {
            assert_eq!(
                fx.admitted(&busy.with_cost(cost), &user(&stranger.to_string()), 1).await,
                1
            );
        }
    };
    flood(0, 1).await;
    for id in 0..1_000 {
        assert_eq!(fx.admitted(&credit, &org(id), 1).await, 1);
    }
    let one_more = org(1_000);
    assert!(fx.limiter.check(&credit, &one_more).await.unwrap_err().is_unavailable());
    let charged = fx.limiter.charge(&credit, &one_more, [("org:fixed:forever", 1)]).await;
    assert!(charged.unwrap_err().is_unavailable());

    flood(10_000, 9).await;
    fx.advance(400 * DAY);
    flood(20_000, 9).await;
    for id in 0..1_000 {
        assert_eq!(fx.admitted(&credit, &org(id), 1).await, 1);
        assert_eq!(used(&fx, &credit, &org(id)).await, [2]);
    }
    assert!(fx.limiter.health().await.counters() <= 2_000);
}

#[tokio::test]
async fn it_does_not_take_the_room_in_which_a_full_store_limits_new_callers() {
    let fx = Fixture::with(Store::Memory, Limiter::builder().max_counters(2_000));
    let credit = builder(Some(9)).on_store_failure(OnStoreFailure::Local).build().unwrap();
    let once = policy!(name = "once", per_user = sliding(1, "1h"));
    for stranger in 0..2_000 {
        fx.admitted(&once, &user(&stranger.to_string()), 1).await;
    }
    for id in 0..600 {
        assert_eq!(fx.admitted(&credit, &org(id), 10).await, 9);
    }
    assert_eq!(fx.admitted(&once, &user("ada"), 3).await, 1);
}
