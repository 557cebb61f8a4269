//! Waiters and open streams obey a reset, a ban and the overrides of the moment.

use std::time::Instant;

use ratelimit_core::{Limiter, OnStoreFailure, Overrides, Policy, policy};
use ratelimit_tests::{Fixture, GENEROUS, Redis, Store, on_both_stores};

use super::line::{Line, NOBODY};
use crate::{HOUR, SECOND, user};

on_both_stores!(
    a_reset_admits_waiters_now,
    a_raised_number_admits_waiters_now,
    a_limit_that_is_turned_off_admits_waiters_now,
    a_block_or_a_number_of_zero_refuses_waiters_now,
    a_ban_by_hand_refuses_waiters_now,
    the_end_of_an_override_reaches_waiters,
    a_stream_obeys_the_overrides_of_each_extension,
);

static TWO: Policy = policy!(
    name = "p",
    per_user = sliding(2, "30s", name = "calls"),
    per_user = ban("1m"),
    wait = "1m"
);

/// Returns a line in which the calls `c` and `d` are asleep.
async fn two_asleep(fx: &Fixture) -> Line<'_> {
    let mut line = Line::new(fx).await;
    for name in ["a", "b", "c", "d"] {
        line.join(name, TWO.clone(), user("ada")).await;
    }
    assert_eq!(line.calls.len(), 2);
    line
}

fn overriding(settings: &str) -> Overrides {
    format!("override = [{{ policy = 'p', {settings} }}]").parse().unwrap()
}

async fn a_reset_admits_waiters_now(fx: Fixture) {
    let mut line = two_asleep(&fx).await;
    fx.limiter.reset(&TWO, &user("bob")).await.unwrap();
    assert!(!line.calls[0].1.is_woken());
    fx.limiter.reset(&TWO, &user("ada")).await.unwrap();
    assert_eq!(line.run().await, ["c", "d"]);
}

async fn a_raised_number_admits_waiters_now(fx: Fixture) {
    let mut line = two_asleep(&fx).await;
    fx.limiter.set_overrides(overriding("limits.calls = 3"));
    assert_eq!(line.run().await, ["c"]);
}

async fn a_limit_that_is_turned_off_admits_waiters_now(fx: Fixture) {
    for mode in ["off", "shadow"] {
        let mut line = two_asleep(&fx).await;
        fx.limiter.set_overrides(overriding(&format!("mode = '{mode}'")));
        assert_eq!(line.run().await, ["c", "d"]);
        fx.limiter.set_overrides(Overrides::default());
        fx.advance(HOUR);
    }
}

async fn a_block_or_a_number_of_zero_refuses_waiters_now(fx: Fixture) {
    for (settings, message) in [("mode = 'block'", "is blocked"), ("limits.calls = 0", "(calls)")] {
        let mut line = two_asleep(&fx).await;
        fx.limiter.set_overrides(overriding(settings));
        let ended = line.run().await;
        assert_eq!(ended.iter().filter(|end| end.contains(message)).count(), 2, "{ended:?}");
        fx.limiter.set_overrides(Overrides::default());
        fx.advance(HOUR);
    }
}

async fn a_ban_by_hand_refuses_waiters_now(fx: Fixture) {
    let mut line = two_asleep(&fx).await;
    fx.limiter.ban(&TWO, "user:ban", &user("ada"), HOUR).await.unwrap();
    let ended = line.run().await;
    assert_eq!(ended.iter().filter(|end| end.contains("user:ban")).count(), 2, "{ended:?}");
}

async fn the_end_of_an_override_reaches_waiters(fx: Fixture) {
    fx.limiter.set_overrides(overriding("limits.calls = 1, until = 2030-01-01T00:00:05Z"));
    let mut line = Line::new(&fx).await;
    for name in ["a", "b"] {
        line.join(name, TWO.clone(), user("ada")).await;
    }
    assert_eq!(line.after(4 * SECOND).await, NOBODY);
    assert_eq!(line.after(SECOND).await, ["b"]);
}

async fn a_stream_obeys_the_overrides_of_each_extension(fx: Fixture) {
    let chat = policy!(
        name = "p",
        per_user = sliding(1000, "1h", name = "tokens", cost = 10),
        wait = "1s"
    );
    for (name, lifted) in [("ada", "mode = 'off'"), ("bob", "limits.tokens = 100_000")] {
        fx.limiter.set_overrides(overriding(lifted));
        let stream = fx.limiter.check(&chat, &user(name)).await.unwrap();
        fx.limiter.set_overrides(Overrides::default());
        stream.extend([("tokens", 900)]).await.unwrap();
        assert!(stream.extend([("tokens", 900)]).await.unwrap_err().is_limited());

        fx.limiter.set_overrides(overriding("mode = 'block'"));
        assert!(stream.extend([("tokens", 1)]).await.unwrap_err().is_blocked());
        fx.limiter.set_overrides(overriding("limits.tokens = 0"));
        assert!(stream.extend([("tokens", 1)]).await.unwrap_err().is_limited());
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_reset_by_another_process_reaches_waiters_when_they_next_ask() {
    let fx = Fixture::new(Store::Redis);
    let other = Limiter::builder().redis(fx.redis.as_ref().unwrap().url()).timeout(GENEROUS);
    let other = other.clock(&fx.clock).client_time(true).build().unwrap();
    let mut line = two_asleep(&fx).await;
    other.reset(&TWO, &user("ada")).await.unwrap();
    assert_eq!(line.after(SECOND).await, ["c", "d"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_first_call_waits_for_a_silent_redis_once_and_a_shadow_call_not_at_all() {
    let (redis, timeout) = (Redis::start(), 2 * SECOND);
    redis.freeze();
    let first_call = async |mode, policy: &Policy| {
        let builder = Limiter::builder().redis(redis.url()).timeout(timeout).on_store_failure(mode);
        let (limiter, start) = (builder.build().unwrap(), Instant::now());
        (limiter.check(policy, &user("ada")).await, start.elapsed())
    };
    let (plain, shadow) = (
        policy!(name = "plain", window = "1m", per_user = 1),
        policy!(name = "shadow", window = "1m", per_user = 1, shadow),
    );
    let (local, waiting, denied, shadow) = tokio::join!(
        first_call(OnStoreFailure::Local, &plain),
        first_call(OnStoreFailure::Local, &TWO),
        first_call(OnStoreFailure::Deny, &plain),
        first_call(OnStoreFailure::Deny, &shadow),
    );
    for time in [local.1, waiting.1, denied.1] {
        assert!((timeout..timeout * 7 / 4).contains(&time), "{time:?}");
    }
    assert!(local.0.unwrap().is_degraded() && waiting.0.unwrap().is_degraded());
    assert!(denied.0.unwrap_err().is_unavailable());
    assert!(shadow.0.is_ok() && shadow.1 < timeout / 2, "{:?}", shadow.1);
}
