//! The token bucket.

use std::time::Duration;

use ratelimit_core::{Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, DAY, HOUR, MINUTE, SECOND, TICK};

on_both_stores!(
    idle_time_fills_a_bucket_and_no_more,
    a_burst_of_one_admits_one_of_two_calls_at_once,
    no_rounding_accumulates,
    a_lowered_bucket_clamps_what_is_used,
    past_time_refills_at_the_old_rate,
    the_largest_numbers_stay_exact,
    a_refund_leaves_out_what_has_refilled,
    a_refund_after_a_clamp_takes_nothing,
);

fn runs(per_hour: u32) -> Policy {
    policy!(name = "runs", global = bucket(per_hour, "1h", burst = per_hour * 24))
}

async fn idle_time_fills_a_bucket_and_no_more(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(5, "1m"));
    fx.admitted(&policy, ANYONE, 1).await;
    fx.advance(HOUR);
    assert_eq!(fx.admitted(&policy, ANYONE, 6).await, 5);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(12 * SECOND));
}

async fn a_burst_of_one_admits_one_of_two_calls_at_once(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(3, "1s", burst = 1));
    assert_eq!(fx.admitted(&policy, ANYONE, 1).await, 1);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(Duration::from_micros(333_334)));
}

async fn no_rounding_accumulates(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(7, "1s", burst = 10));
    let mut admitted = fx.admitted(&policy, ANYONE, 10).await;
    for _ in 0..1000 {
        fx.advance(SECOND / 10);
        admitted += fx.admitted(&policy, ANYONE, 1).await;
    }
    assert_eq!(admitted, 10 + 700);
}

async fn a_lowered_bucket_clamps_what_is_used(fx: Fixture) {
    assert_eq!(fx.admitted(&runs(100).with_cost(2400), ANYONE, 1).await, 1);
    assert_eq!(fx.denied(&runs(2), ANYONE).await, Some(30 * MINUTE));
    fx.advance(30 * MINUTE);
    assert_eq!(fx.admitted(&runs(2), ANYONE, 2).await, 1);
}

async fn past_time_refills_at_the_old_rate(fx: Fixture) {
    fx.admitted(&runs(2), ANYONE, 48).await;
    fx.advance(HOUR);
    assert_eq!(fx.remaining(&runs(100), ANYONE).await, [2400 - 46]);
}

async fn the_largest_numbers_stay_exact(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(999_999_999_999, "366d"));
    assert_eq!(fx.admitted(&policy.with_cost(999_999_999_999_u64), ANYONE, 2).await, 1);
    fx.advance((122 * DAY).saturating_sub(TICK));
    assert_eq!(fx.remaining(&policy, ANYONE).await, [333_333_333_332]);
    fx.advance(TICK);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [333_333_333_333]);
}

async fn a_refund_leaves_out_what_has_refilled(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(1, "1m", burst = 10));
    let permit = fx.limiter.check(&policy.with_cost(4), ANYONE).await.unwrap();
    fx.admitted(&policy, ANYONE, 5).await;
    fx.advance(3 * MINUTE);
    permit.settle(0).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [5]);
}

async fn a_refund_after_a_clamp_takes_nothing(fx: Fixture) {
    fx.admitted(&runs(10).with_cost(100), ANYONE, 1).await;
    let permit = fx.limiter.check(&runs(10).with_cost(100), ANYONE).await.unwrap();
    fx.denied(&runs(1), ANYONE).await;
    permit.settle(0).await;
    assert_eq!(fx.remaining(&runs(1), ANYONE).await, [0]);
}
