//! Calls that are served from slices, under a policy's other options.

use futures_util::FutureExt;
use ratelimit_core::{Error, Limiter, ManualClock, Policy, policy, rate_limited};
use ratelimit_tests::Redis;

use super::{ROOMY, warm_up};
use crate::{ANYONE, SECOND, on_clock, remaining};

/// Returns what Redis has used of the policy's one limit, once the slices are back.
async fn used(limiter: &Limiter, policy: &Policy) -> u64 {
    limiter.flush().await.unwrap();
    1_000_000 - remaining(limiter, policy, ANYONE).await[0]
}

/// Calls until a slice is in hand that has plenty left, and returns how many calls that took.
async fn stock_up(limiter: &Limiter, clock: &ManualClock, policy: &Policy) -> u64 {
    let calls = warm_up(limiter, policy, ANYONE).await;
    clock.advance(SECOND / 2);
    limiter.check(policy, ANYONE).await.unwrap();
    // The renewal is answered before the first of these, and is in hand before the second.
    for _ in 0..2 {
        remaining(limiter, policy, ANYONE).await;
    }
    calls + 1
}

#[tokio::test]
async fn a_permit_from_a_slice_is_settled_recorded_and_extended_as_any_other() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    let first = stock_up(&limiter, &clock, &ROOMY).await;
    redis.freeze();
    let five = ROOMY.with_cost(5);
    let [refunded, overspent, streamed, late] =
        [(); 4].map(|()| limiter.check(&five, ANYONE).now_or_never().unwrap().unwrap());
    streamed.extend([("all", 4)]).now_or_never().unwrap().unwrap();
    assert_eq!(streamed.limits()[0].remaining(), 1_000_000 - first - 24);
    redis.thaw();

    refunded.settle(2).await;
    overspent.settle(50).await;
    streamed.record("all", 3);
    drop(streamed);
    assert_eq!(used(&limiter, &ROOMY).await, first + 60);
    // Its slice has ended and gone back, and its own part is still there to refund.
    clock.advance(5 * SECOND);
    late.settle(0).await;
    assert_eq!(used(&limiter, &ROOMY).await, first + 55);
}

#[rate_limited(name = "logins", global = sliding(1_000_000, "1h"), count = "errors", prefetch)]
async fn log_in(is_right: bool) -> Result<(), Option<Error>> {
    if is_right { Ok(()) } else { Err(None) }
}

#[tokio::test]
async fn a_call_from_a_slice_that_is_not_counted_costs_nothing() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    let logins = policy!(name = "logins", global = sliding(1_000_000, "1h"));
    for call in 0..200 {
        let result = limiter.scope(ANYONE.clone().scope(log_in(call % 4 > 0))).await;
        assert!(matches!(result, Ok(()) | Err(None)), "{result:?}");
    }
    assert!(remaining(&limiter, &logins, ANYONE).await[0] < 999_950, "no slice is held");
    assert_eq!(used(&limiter, &logins).await, 50);
}

#[tokio::test]
async fn a_call_that_may_wait_and_one_in_shadow_mode_are_served_from_slices_too() {
    for policy in [
        policy!(name = "p", global = sliding(1_000_000, "1h"), wait = "5s", prefetch),
        policy!(name = "p", global = sliding(1_000_000, "1h"), shadow, prefetch),
    ] {
        let (redis, clock) = (Redis::start(), ManualClock::new());
        let limiter = on_clock(&redis.url(), &clock);
        let first = stock_up(&limiter, &clock, &policy).await;
        redis.freeze();
        limiter.check(&policy, ANYONE).now_or_never().unwrap().unwrap();
        redis.thaw();
        assert_eq!(used(&limiter, &policy).await, first + 1);
    }
}
