//! Limits with a name.

use ratelimit_core::{Limit, LimitStatus, Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, MINUTE, user};

on_both_stores!(two_limits_of_one_shape_count_apart, a_name_is_one_part_of_a_counters_identity);

async fn two_limits_of_one_shape_count_apart(fx: Fixture) {
    let policy = policy!(
        name = "chat",
        per_user = sliding(3, "1m", name = "requests"),
        per_user = sliding(250, "1m", name = "tokens", cost = 100),
        per_user = sliding(9, "1m"),
    );
    assert!(policy.limit_ids().eq(["requests", "tokens", "user:sliding:1m"]));
    assert_eq!(fx.admitted(&policy, &user("ada"), 3).await, 2);

    let error = fx.limiter.check(&policy, &user("ada")).await.unwrap_err();
    assert_eq!(error.to_string(), "rate limit `chat` exceeded (tokens): retry in 60s");
    let usage = fx.limiter.peek(&policy, &user("ada")).await.unwrap();
    assert!(usage.limits().iter().map(LimitStatus::used).eq([2, 200, 2]));
}

async fn a_name_is_one_part_of_a_counters_identity(fx: Fixture) {
    fx.admitted(&policy!(name = "p", global = sliding(1, "1m", name = "a")), ANYONE, 1).await;
    let built = Policy::builder("p").global(Limit::sliding(1, MINUTE).name("a")).build().unwrap();
    assert_eq!(fx.remaining(&built, ANYONE).await, [0]);
    for other in [
        policy!(name = "p", global = sliding(1, "1m")),
        policy!(name = "p", global = sliding(1, "1m", name = "b")),
        policy!(name = "p", global = sliding(1, "2m", name = "a")),
        policy!(name = "p", global = fixed(1, "1m", name = "a")),
        policy!(name = "p", per_user = sliding(1, "1m", name = "a")),
    ] {
        assert_eq!(fx.remaining(&other, &user("ada")).await, [1], "{other:?}");
    }
}
