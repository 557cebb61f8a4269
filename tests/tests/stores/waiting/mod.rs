//! Calls that sleep until they fit.

mod changes;
mod line;
mod model;
mod order;
mod reasons;

use ratelimit_core::{Error, Limiter, Permit, Policy, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};
use tokio::task::JoinHandle;

use crate::{ANYONE, SECOND, TICK};

on_both_stores!(
    a_call_sleeps_until_its_slot_comes_back,
    a_wait_that_cannot_be_met_is_denied_at_once,
    a_freed_slot_wakes_a_waiter,
    a_waiter_is_denied_at_its_deadline,
    waiters_are_bounded_and_a_cancelled_one_gives_up_its_seat,
);

static EVERY_SECOND: Policy = policy!(name = "p", window = "1s", global = 1, wait = "2s");
static ONE_AT_A_TIME: Policy = policy!(name = "p", global = concurrent(1), wait = "2s");

/// Starts a call, and returns once it has been denied for now and gone to sleep.
async fn sleeper(fx: &Fixture, policy: &'static Policy) -> JoinHandle<Result<Permit, Error>> {
    let limiter = fx.limiter.clone();
    let task = tokio::spawn(async move { limiter.check(policy, ANYONE).await });
    for _ in 0..2 {
        tokio::task::yield_now().await;
        // Redis answers in order, so the call has its answer before this does.
        fx.remaining(policy, ANYONE).await;
    }
    assert!(!task.is_finished());
    task
}

async fn a_call_sleeps_until_its_slot_comes_back(fx: Fixture) {
    fx.admitted(&EVERY_SECOND, ANYONE, 1).await;
    let call = sleeper(&fx, &EVERY_SECOND).await;
    let asked = fx.redis.as_ref().map(ratelimit_tests::Redis::script_calls);

    fx.advance(SECOND.saturating_sub(TICK));
    tokio::task::yield_now().await;
    assert!(!call.is_finished());
    fx.advance(TICK);
    call.await.unwrap().unwrap();
    assert_eq!(
        fx.redis.map(|redis| redis.script_calls() - 1),
        asked,
        "it asks once more, and no sooner"
    );
}

async fn a_wait_that_cannot_be_met_is_denied_at_once(fx: Fixture) {
    let policy = policy!(name = "p", window = "3s", global = 1, wait = "2s");
    fx.admitted(&policy, ANYONE, 1).await;
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(3 * SECOND));
    assert_eq!(fx.denied(&policy.with_cost(2), ANYONE).await, None);
}

async fn a_freed_slot_wakes_a_waiter(fx: Fixture) {
    let running = fx.limiter.check(&ONE_AT_A_TIME, ANYONE).await.unwrap();
    let call = sleeper(&fx, &ONE_AT_A_TIME).await;
    drop(running);
    let _permit = call.await.unwrap().unwrap();
    assert_eq!(fx.remaining(&ONE_AT_A_TIME, ANYONE).await, [0]);
}

async fn a_waiter_is_denied_at_its_deadline(fx: Fixture) {
    let _running = fx.limiter.check(&ONE_AT_A_TIME, ANYONE).await.unwrap();
    let call = sleeper(&fx, &ONE_AT_A_TIME).await;
    fx.advance(2 * SECOND);
    assert!(call.await.unwrap().unwrap_err().is_limited());
}

async fn waiters_are_bounded_and_a_cancelled_one_gives_up_its_seat(store: Store) {
    let fx = Fixture::with(store, Limiter::builder().max_waiters(1));
    fx.admitted(&EVERY_SECOND, ANYONE, 1).await;
    let first = sleeper(&fx, &EVERY_SECOND).await;
    assert_eq!(fx.denied(&EVERY_SECOND, ANYONE).await, Some(SECOND));

    first.abort();
    assert!(first.await.unwrap_err().is_cancelled());
    let second = sleeper(&fx, &EVERY_SECOND).await;
    fx.advance(SECOND);
    second.await.unwrap().unwrap();
}
