//! The times at which a process gives its slices back before their end, or after it.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use ratelimit_core::{Limiter, ManualClock};
use ratelimit_tests::{Proxy, Redis, eventually};

use super::{ROOMY, warm_up};
use crate::{ANYONE, DEADLINE, SECOND, admitted, on_clock, remaining, strict, until_healthy};

/// The call with this number asks for the first slice. It is the fourth of a busy counter.
const ASKING_CALL: usize = 19;

/// Returns a limiter whose next call asks for a slice, which then takes a while to come.
async fn about_to_ask(relay: &Proxy) -> Limiter {
    let limiter = on_clock(&relay.url(), &ManualClock::new());
    admitted(&limiter, &ROOMY, ANYONE, ASKING_CALL - 1).await;
    relay.delay(Duration::from_millis(100));
    limiter
}

#[tokio::test]
async fn a_call_is_not_denied_for_the_slices_of_its_own_process() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    let left = 1_000_000 - warm_up(&limiter, &ROOMY, ANYONE).await;

    // The slices stay if giving them back would not help.
    assert!(limiter.check(&ROOMY.with_cost(left + 1), ANYONE).await.unwrap_err().is_limited());
    assert!(remaining(&limiter, &ROOMY, ANYONE).await[0] < left);
    limiter.check(&ROOMY.with_cost(left), ANYONE).await.unwrap();
    assert_eq!(admitted(&limiter, &ROOMY, ANYONE, 1).await, 0);
}

#[tokio::test]
async fn nor_for_a_slice_that_is_on_its_way() {
    let redis = Redis::start();
    let relay = Proxy::to(&redis).await;
    let limiter = about_to_ask(&relay).await;
    admitted(&limiter, &ROOMY, ANYONE, 1).await;
    limiter.check(&ROOMY.with_cost(1_000_000 - ASKING_CALL), ANYONE).await.unwrap();
    assert_eq!(admitted(&limiter, &ROOMY, ANYONE, 1).await, 0);
}

#[tokio::test]
async fn a_flush_waits_for_a_slice_that_is_on_its_way() {
    let redis = Redis::start();
    let relay = Proxy::to(&redis).await;
    let limiter = about_to_ask(&relay).await;
    admitted(&limiter, &ROOMY, ANYONE, 1).await;
    limiter.flush().await.unwrap();
    assert_eq!(remaining(&limiter, &ROOMY, ANYONE).await, [999_981]);
}

#[tokio::test]
async fn a_flush_fails_if_that_slice_does_not_come() {
    let redis = Redis::start();
    let relay = Proxy::to(&redis).await;
    let limiter = about_to_ask(&relay).await;
    relay.delay(2 * SECOND);
    admitted(&limiter, &ROOMY, ANYONE, 1).await;
    relay.forget_connections();
    let error = limiter.flush().await.unwrap_err().to_string();
    assert!(error.contains("Redis has not taken back every prefetched slice"), "{error}");
}

#[tokio::test]
async fn a_slice_that_was_on_its_way_during_a_reset_is_not_spent() {
    let redis = Redis::start();
    let relay = Proxy::to(&redis).await;
    let limiter = about_to_ask(&relay).await;
    let mut late = pin!(limiter.check(&ROOMY, ANYONE));
    assert!(late.as_mut().now_or_never().is_none());
    admitted(&limiter, &ROOMY, ANYONE, 1).await;
    // This call was decided before the reset, and its process hears of it after.
    let mut reset = pin!(limiter.reset(&ROOMY, ANYONE));
    assert!(reset.as_mut().now_or_never().is_none());
    late.await.unwrap();
    reset.await.unwrap();

    admitted(&limiter, &ROOMY, ANYONE, 3).await;
    assert_eq!(remaining(&limiter, &ROOMY, ANYONE).await, [999_997]);
}

#[tokio::test]
async fn an_overspend_that_fills_the_counter_ends_its_slices() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    warm_up(&limiter, &ROOMY, ANYONE).await;
    let permit = limiter.check(&ROOMY, ANYONE).await.unwrap();
    permit.record("all", 1_000_000);
    assert!(permit.extend([("all", 1)]).await.unwrap_err().is_limited());
    assert_eq!(admitted(&limiter, &ROOMY, ANYONE, 1).await, 0);
}

#[tokio::test]
async fn and_a_slice_that_is_on_its_way() {
    let redis = Redis::start();
    let relay = Proxy::to(&redis).await;
    let limiter = about_to_ask(&relay).await;
    let permit = limiter.check(&ROOMY, ANYONE).await.unwrap();
    // The slice's reply comes meanwhile, with a balance from before the overspend.
    permit.settle(1_000_000).await;
    assert_eq!(admitted(&limiter, &ROOMY, ANYONE, 1).await, 0);
}

#[tokio::test]
async fn a_dropped_limiter_gives_its_slices_back() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [dropped, survivor] = [(); 2].map(|()| on_clock(&redis.url(), &clock));
    let exact = [1_000_000 - warm_up(&dropped, &ROOMY, ANYONE).await];
    drop(dropped);
    eventually("the slices are back", async || remaining(&survivor, &ROOMY, ANYONE).await == exact)
        .await;
}

#[tokio::test]
async fn a_slice_that_ends_during_an_outage_goes_back_after_it() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let relay = Proxy::to(&redis).await;
    let builder = strict(&relay.url()).clock(&clock).client_time(true);
    let limiter = builder.timeout(4 * DEADLINE).build().unwrap();
    let exact = [1_000_000 - warm_up(&limiter, &ROOMY, ANYONE).await];
    relay.black_hole(3_600 * SECOND);
    clock.advance(SECOND);
    assert!(limiter.check(&ROOMY, ANYONE).await.unwrap_err().is_unavailable());

    relay.heal();
    until_healthy(&limiter).await;
    limiter.flush().await.unwrap();
    assert_eq!(remaining(&limiter, &ROOMY, ANYONE).await, exact);
    assert_eq!(limiter.health().await.degraded_calls(), 1);
}
