//! Limits on how many bodies run at once.

use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use ratelimit_core::{Error, Policy, policy, rate_limited};
use ratelimit_tests::{Fixture, eventually, on_both_stores};

use crate::{ANYONE, SECOND};

on_both_stores!(
    a_slot_is_held_until_its_permit_goes,
    the_slot_is_free_when_the_function_returns_or_fails,
    a_panic_frees_the_slot,
    cancelling_frees_the_slot,
    a_release_after_a_reset_frees_no_other_slot,
    a_thousand_slots_can_be_held,
);

static ONE: Policy = policy!(name = "one", global = concurrent(1));

#[rate_limited(name = "one", global = concurrent(1))]
async fn guarded(body: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    body.await
}

async fn a_slot_is_held_until_its_permit_goes(fx: Fixture) {
    let policy = policy!(name = "p", global = concurrent(2));
    let first = fx.limiter.check(&policy, ANYONE).await.unwrap();
    let _second = fx.limiter.check(&policy, ANYONE).await.unwrap();
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(SECOND));
    drop(first);
    let _third = fx.limiter.check(&policy, ANYONE).await.unwrap();
    assert_eq!(fx.remaining(&policy, ANYONE).await, [0]);
}

async fn the_slot_is_free_when_the_function_returns_or_fails(fx: Fixture) {
    let nested = fx.limiter.scope(guarded(guarded(async { Ok(()) }))).await;
    assert!(nested.unwrap_err().downcast::<Error>().unwrap().is_limited());
    for _ in 0..3 {
        fx.limiter.scope(guarded(async { Ok(()) })).await.unwrap();
    }
}

async fn a_panic_frees_the_slot(fx: Fixture) {
    let call = fx.limiter.scope(guarded(async { panic!("the body fails") }));
    assert!(AssertUnwindSafe(call).catch_unwind().await.is_err());
    assert_eq!(fx.remaining(&ONE, ANYONE).await, [1]);
}

async fn cancelling_frees_the_slot(fx: Fixture) {
    let task = tokio::spawn(fx.limiter.scope(guarded(pending())));
    eventually("the body runs", async || fx.remaining(&ONE, ANYONE).await == [0]).await;
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(fx.remaining(&ONE, ANYONE).await, [1]);
}

async fn a_release_after_a_reset_frees_no_other_slot(fx: Fixture) {
    let old = fx.limiter.check(&ONE, ANYONE).await.unwrap();
    fx.limiter.reset(&ONE, ANYONE).await.unwrap();
    let _new = fx.limiter.check(&ONE, ANYONE).await.unwrap();
    drop(old);
    assert_eq!(fx.remaining(&ONE, ANYONE).await, [0]);
}

async fn a_thousand_slots_can_be_held(fx: Fixture) {
    let policy = policy!(name = "p", global = concurrent(1000));
    let calls = (0..1010).map(|_| fx.limiter.check(&policy, ANYONE));
    let permits = futures_util::future::join_all(calls).await;
    assert_eq!(permits.iter().flatten().count(), 1000);
    drop(permits);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [1000]);
}
