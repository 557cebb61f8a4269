//! Computed numbers and costs.

use ratelimit_core::{Policy, RateContext, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, user};

on_both_stores!(
    a_computed_zero_denies_with_no_wait,
    a_cost_above_the_limit_never_fits_and_spends_nothing,
    a_raised_limit_applies_at_once,
    a_lowered_limit_leaves_nothing,
    none_is_unlimited,
    a_number_out_of_range_is_an_error_and_never_wraps,
    a_cost_of_zero_charges_nothing,
    a_limit_may_have_a_cost_of_its_own,
);

/// One policy for each algorithm that counts cost.
fn limits_of(number: i64) -> [Policy; 3] {
    [
        policy!(name = "p", global = sliding(number, "1h")),
        policy!(name = "p", global = fixed(number, "1h")),
        policy!(name = "p", global = bucket(number, "1h")),
    ]
}

async fn a_computed_zero_denies_with_no_wait(fx: Fixture) {
    let zero = 0;
    let others = [
        policy!(name = "p", global = concurrent(zero)),
        policy!(name = "p", global = distinct(user, zero, "1h")),
        policy!(name = "p", global = bucket(zero, "1h", burst = 5)),
        policy!(name = "p", global = bucket(5, "1h", burst = zero)),
    ];
    for policy in limits_of(zero).iter().chain(&others) {
        assert_eq!(fx.denied(policy, &user("ada")).await, None, "{policy:?}");
        assert_eq!(fx.remaining(policy, &user("ada")).await, [0]);
    }
}

async fn a_cost_above_the_limit_never_fits_and_spends_nothing(fx: Fixture) {
    for policy in limits_of(3) {
        assert_eq!(fx.denied(&policy.with_cost(4), ANYONE).await, None);
        assert_eq!(fx.admitted(&policy.with_cost(3), ANYONE, 2).await, 1);
    }
}

async fn a_raised_limit_applies_at_once(fx: Fixture) {
    for (ten, twenty) in limits_of(10).iter().zip(&limits_of(20)) {
        assert_eq!(fx.admitted(ten, ANYONE, 50).await, 10);
        assert_eq!(fx.admitted(twenty, ANYONE, 50).await, 10);
    }
}

async fn a_lowered_limit_leaves_nothing(fx: Fixture) {
    for (ten, five) in limits_of(10).iter().zip(&limits_of(5)) {
        assert_eq!(fx.admitted(ten, ANYONE, 7).await, 7);
        assert_eq!(fx.admitted(five, ANYONE, 1).await, 0);
        assert_eq!(fx.remaining(five, ANYONE).await, [0]);
    }
}

async fn none_is_unlimited(fx: Fixture) {
    let plan =
        |exports: Option<u32>| policy!(name = "p", window = "1h", per_user = exports, global = 100);
    assert_eq!(fx.admitted(&plan(Some(2)), &user("free"), 10).await, 2);
    assert_eq!(fx.admitted(&plan(None), &user("paid"), 10).await, 10);
    assert_eq!(fx.remaining(&plan(None), &user("paid")).await, [88]);
}

async fn a_number_out_of_range_is_an_error_and_never_wraps(fx: Fixture) {
    let message = async |policy: &Policy| {
        let error = fx.limiter.check(policy, ANYONE).await.unwrap_err();
        assert!(!error.is_limited());
        error.to_string()
    };
    assert_eq!(
        message(&limits_of(-1)[0]).await,
        "rate limit `p` is invalid: the number computed for `global:sliding:1h` is negative: \
         keep it from 0 to 1000000000000"
    );
    assert!(message(&limits_of(1_000_000_000_001)[1]).await.contains("too large"));
    assert!(message(&limits_of(5)[2].with_cost(-1)).await.contains("cost"));
    assert!(message(&limits_of(5)[2].with_cost(u128::MAX)).await.contains("too large"));
    let (huge, slots) = (u128::MAX, 1001);
    assert!(
        message(&policy!(name = "p", window = "1h", global = huge))
            .await
            .contains("keep it from 0")
    );
    assert!(message(&policy!(name = "p", global = concurrent(slots))).await.ends_with("to 1000"));
}

async fn a_cost_of_zero_charges_nothing(fx: Fixture) {
    for policy in limits_of(1) {
        assert_eq!(fx.admitted(&policy.with_cost(0), ANYONE, 5).await, 5);
        assert_eq!(fx.admitted(&policy, ANYONE, 2).await, 1);
        assert_eq!(fx.admitted(&policy.with_cost(0), ANYONE, 1).await, 1);
    }
}

async fn a_limit_may_have_a_cost_of_its_own(fx: Fixture) {
    let chat = |tokens: u32| {
        policy!(
            name = "chat",
            window = "1m",
            per_user = 20,
            per(org) = sliding(1000, "1d", cost = tokens)
        )
    };
    let ada = RateContext::new().user("ada").with("org", 1);
    assert_eq!(fx.admitted(&chat(400), &ada, 3).await, 2);
    assert_eq!(fx.remaining(&chat(0), &ada).await, [18, 200]);

    fx.limiter.check(&chat(200), &ada).await.unwrap().settle(50).await;
    assert_eq!(fx.remaining(&chat(0), &ada).await, [17, 150]);
}
