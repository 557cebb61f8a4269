//! The memory store's cap and its housekeeping.

use std::time::Duration;

use ratelimit_core::{Limiter, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, eventually};

static TEN: Policy = policy!(name = "p", window = "1h", per_user = 10);

fn capped(counters: usize) -> Fixture {
    Fixture::with(Store::Memory, Limiter::builder().max_counters(counters))
}

fn user(id: impl ratelimit_core::FieldValue) -> RateContext {
    RateContext::new().user(id)
}

#[tokio::test]
async fn a_flood_of_new_keys_frees_no_exhausted_caller_and_no_slot() {
    for (cap, flood) in [(100, 10_000), (5000, 30_000)] {
        let (fx, slots) = (capped(cap), policy!(name = "p", per_user = concurrent(9)));
        assert_eq!(fx.admitted(&TEN, &user("exhausted"), 11).await, 10);
        fx.admitted(&TEN, &user("half"), 5).await;
        let _running = fx.limiter.check(&slots, &user("busy")).await.unwrap();
        for id in 0..flood {
            assert!(!fx.limiter.check(&TEN, &user(id)).await.unwrap().is_degraded());
            assert!(fx.limiter.health().await.counters() <= cap);
        }
        assert_eq!(fx.admitted(&TEN, &user("exhausted"), 1).await, 0);
        assert_eq!(fx.remaining(&TEN, &user("half")).await, [5]);
        assert_eq!(fx.remaining(&slots, &user("busy")).await, [8]);
        let health = fx.limiter.health().await;
        assert_eq!(health.evictions() + health.counters() as u64, flood + 3);
    }
}

#[tokio::test]
async fn a_flood_evicts_its_own_counters_and_leaves_the_tenants() {
    let month = policy!(name = "month", per_user = calendar(1000, "month"));
    let floods = [
        policy!(name = "light", window = "1h", per_user = 100),
        policy!(name = "nearly", window = "1h", per_user = 1000, cost = 499),
        policy!(name = "used-up", window = "1h", per_user = 1),
        policy!(name = "strict", window = "1h", per_user = 2, on_store_failure = "deny"),
        policy!(name = "two", per_user = sliding(3, "1h"), per_user = fixed(2, "1d")),
    ];
    for (flood, (cap, tenants)) in floods.iter().flat_map(|it| [(it, (100, 1)), (it, (4096, 1800))])
    {
        let fx = capped(cap);
        let used = |tenant: usize| if tenant.is_multiple_of(2) { 499 } else { 1 };
        for tenant in 0..tenants {
            fx.admitted(&month.clone().with_cost(used(tenant)), &user(tenant), 1).await;
        }
        for stranger in 0..3 * cap {
            drop(fx.limiter.check(flood, &user(stranger)).await);
        }
        for tenant in 0..tenants {
            let left = fx.remaining(&month, &user(tenant)).await;
            assert_eq!(left, [1000 - used(tenant)], "tenant {tenant} of {tenants}, {flood:?}");
        }
    }
}

#[tokio::test]
async fn tenants_are_kept_though_they_outnumber_a_flood_or_come_after_it() {
    let (fx, month) = (capped(1000), policy!(name = "month", per_user = calendar(100, "month")));
    for tenant in 0..700 {
        fx.admitted(&month, &user(tenant), 1).await;
    }
    for stranger in 0..3000 {
        fx.admitted(&TEN, &user(stranger), 1).await;
        if stranger % 100 == 0 {
            fx.admitted(&month, &user(700 + stranger / 100), 1).await;
        }
    }
    for tenant in 0..730 {
        assert_eq!(fx.remaining(&month, &user(tenant)).await, [99], "{tenant}");
    }

    let fx = capped(1000);
    for stranger in 0..2000 {
        fx.admitted(&TEN, &user(stranger), 1).await;
    }
    for tenant in 0..500 {
        fx.admitted(&month, &user(tenant), 20).await;
    }
    for tenant in 0..500 {
        assert_eq!(fx.remaining(&month, &user(tenant)).await, [80], "{tenant}");
    }
}

#[tokio::test]
async fn expired_counters_go_first_and_then_the_least_used() {
    let fx = capped(3);
    fx.admitted(&policy!(name = "p", window = "1s", global = 1), &user(""), 1).await;
    fx.admitted(&TEN, &user("more"), 3).await;
    fx.admitted(&TEN, &user("less"), 1).await;
    fx.advance(Duration::from_secs(1));

    fx.admitted(&TEN, &user("third"), 2).await;
    assert_eq!(fx.limiter.health().await.evictions(), 0);
    fx.admitted(&TEN, &user("fourth"), 1).await;
    for (name, left) in [("more", 7), ("less", 10), ("third", 8), ("fourth", 9)] {
        assert_eq!(fx.remaining(&TEN, &user(name)).await, [left], "{name}");
    }
}

#[tokio::test]
async fn when_nothing_can_go_a_new_limit_is_skipped_and_the_decision_says_so() {
    let fx = capped(2);
    let policy = policy!(name = "p", window = "1h", per_user = 1, global = 3);
    let money =
        policy!(name = "p", window = "1h", per_user = 1, global = 3, on_store_failure = "deny");
    fx.admitted(&policy, &user("ada"), 1).await;

    assert!(fx.limiter.check(&money, &user("bob")).await.unwrap_err().is_unavailable());
    assert!(fx.limiter.check(&policy, &user("bob")).await.unwrap().is_degraded());
    assert_eq!(fx.admitted(&policy, &user("bob"), 5).await, 1, "the global limit still holds");
    assert!(fx.limiter.health().await.problems()[0].contains("max_counters"));

    fx.advance(Duration::from_hours(1));
    assert!(!fx.limiter.check(&money, &user("bob")).await.unwrap().is_degraded());
}

#[tokio::test]
async fn a_new_caller_is_limited_though_every_counter_is_half_used() {
    let two = policy!(name = "two", window = "1h", per_user = 2);
    for cap in [10, 100, 5000] {
        let fx = capped(cap);
        for id in 0..cap {
            fx.admitted(&two, &user(id), 2).await;
        }
        assert_eq!(fx.admitted(&two, &user("new"), 1000).await, 2);
        assert!(fx.limiter.health().await.problems()[0].contains("max_counters"));
        assert_eq!(fx.admitted(&two, &user(0), 1).await, 0, "the older callers stay exhausted");
    }
}

#[tokio::test]
async fn new_callers_who_take_turns_do_not_evict_each_other() {
    let fx = capped(200);
    for id in 0..200 {
        fx.admitted(&TEN, &user(id), 5).await;
    }
    let mut admitted = 0;
    for turn in 0..1000 {
        admitted += fx.admitted(&TEN, &user(1000 + turn % 10), 1).await;
    }
    assert_eq!(admitted, 10 * 10);
}

#[tokio::test]
async fn a_flood_of_half_used_counters_frees_none_of_the_older_ones() {
    let (fx, one) = (capped(4096), policy!(name = "one", window = "1h", per_user = 1));
    for id in 0..20_000 {
        assert_eq!(fx.admitted(&one, &user(id), 2).await, 1);
    }
    for id in 0..3200 {
        assert_eq!(fx.remaining(&one, &user(id)).await, [0], "{id}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_full_local_fallback_shows_in_health() {
    let fx = Fixture::with(Store::Redis, Limiter::builder().max_counters(10));
    for id in 0..11 {
        fx.admitted(&TEN, &user(id), 5).await;
    }
    assert!(fx.limiter.health().await.problems()[0].starts_with("the local fallback is full"));
}

#[tokio::test]
async fn expired_counters_are_freed_without_any_call() {
    let fx = Fixture::new(Store::Memory);
    let policy = policy!(
        name = "p",
        per_user = sliding(9, "1m"),
        per_user = fixed(9, "1m"),
        per_user = bucket(9, "1m"),
        per_user = concurrent(9),
        per_user = distinct(project, 9, "1m"),
    );
    for id in 0..500 {
        fx.admitted(&policy, &user(id).project("site"), 2).await;
    }
    assert!(fx.limiter.health().await.counters() >= 2000);
    fx.advance(Duration::from_mins(1));
    eventually("they are freed", async || fx.limiter.health().await.counters() == 0).await;
}
