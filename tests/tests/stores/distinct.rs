//! Limits on how many different values are seen.

use ratelimit_core::{Policy, RateContext, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{HOUR, MINUTE, user};

on_both_stores!(
    a_new_value_waits_for_the_oldest_place_and_a_repeat_is_free,
    a_repeat_renews_its_place,
    a_refund_frees_only_a_place_that_no_other_call_claimed,
    the_counted_field_must_be_set,
);

static TWO: Policy = policy!(name = "p", per_user = distinct(project, 2, "1h"));

fn on(project: &str) -> RateContext {
    user("ada").project(project)
}

async fn a_new_value_waits_for_the_oldest_place_and_a_repeat_is_free(fx: Fixture) {
    fx.admitted(&TWO, &on("a"), 1).await;
    fx.advance(10 * MINUTE);
    fx.admitted(&TWO, &on("b"), 1).await;
    assert_eq!(fx.denied(&TWO, &on("c")).await, Some(50 * MINUTE));
    assert_eq!(fx.admitted(&TWO, &on("b"), 5).await, 5);
    assert_eq!(fx.admitted(&TWO, &on("c").user("bob"), 1).await, 1);
    fx.advance(50 * MINUTE);
    assert_eq!(fx.admitted(&TWO, &on("c"), 1).await, 1);
}

async fn a_repeat_renews_its_place(fx: Fixture) {
    for project in ["a", "b", "a", "b"] {
        fx.admitted(&TWO, &on(project), 1).await;
        fx.advance(HOUR / 4);
    }
    assert_eq!(fx.denied(&TWO, &on("c")).await, Some(HOUR / 2));
}

async fn a_refund_frees_only_a_place_that_no_other_call_claimed(fx: Fixture) {
    let alone = fx.limiter.check(&TWO, &on("a")).await.unwrap();
    let shared = fx.limiter.check(&TWO, &on("b")).await.unwrap();
    fx.admitted(&TWO, &on("b"), 1).await;
    alone.settle(0).await;
    shared.settle(0).await;
    assert_eq!(fx.remaining(&TWO, &user("ada")).await, [1]);
}

async fn the_counted_field_must_be_set(fx: Fixture) {
    let error = fx.limiter.check(&TWO, &user("ada")).await.unwrap_err();
    assert!(error.is_missing_context() && error.to_string().contains("`project`"), "{error}");
    assert_eq!(fx.admitted(&TWO, &user("ada").project(None::<&str>), 3).await, 3);
}
