//! A call is charged to every limit or to none.

use futures_util::future::join_all;
use ratelimit_core::{LimitStatus, Policy, RateContext, for_context, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use crate::{ANYONE, HOUR, MINUTE, SECOND, user};

on_both_stores!(
    denied_calls_spend_nothing_of_the_other_limits,
    two_windows_on_one_field_are_each_charged_once,
    one_limit_of_any_algorithm_stops_the_charge_to_all,
    the_error_names_every_exceeded_limit_and_the_longest_wait,
    a_denied_call_creates_no_counter,
    peeking_charges_nothing_and_answers_when_exhausted,
    a_reset_clears_the_counters_of_its_context_only,
);

async fn denied_calls_spend_nothing_of_the_other_limits(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_client_id = 1, per_namespace = 10);
    let ada = user("ada").namespace("acme");
    assert_eq!(fx.admitted(&policy, &ada, 20).await, 1);
    assert_eq!(fx.remaining(&policy, &ada).await, [0, 9]);
}

async fn two_windows_on_one_field_are_each_charged_once(fx: Fixture) {
    let policy = policy!(name = "p", per_user = sliding(2, "1m"), per_user = sliding(5, "1h"));
    assert_eq!(fx.admitted(&policy, &user("ada"), 5).await, 2);
    assert_eq!(fx.remaining(&policy, &user("ada")).await, [0, 3]);
}

async fn one_limit_of_any_algorithm_stops_the_charge_to_all(fx: Fixture) {
    for tightest in 0..5 {
        let number = |limit| if limit == tightest { 1 } else { 9 };
        let policy = policy!(
            name = "p",
            per_user = sliding(number(0), "1m"),
            per_user = fixed(number(1), "1m"),
            per_user = bucket(number(2), "1m"),
            per_user = concurrent(number(3)),
            per_user = distinct(project, number(4), "1m"),
        );
        let caller = RateContext::new().user(tightest);
        let _running = fx.limiter.check(&policy, &caller.clone().project("a")).await.unwrap();
        assert_eq!(fx.admitted(&policy, &caller.clone().project("b"), 3).await, 0);
        let expected: Vec<u64> = (0..5).map(|limit| number(limit) - 1).collect();
        assert_eq!(fx.remaining(&policy, &caller).await, expected);
    }
}

async fn the_error_names_every_exceeded_limit_and_the_longest_wait(fx: Fixture) {
    let policy = policy!(
        name = "export",
        window = "1m",
        per_user = 1,
        global = 9,
        per_user = sliding(1, "1h")
    );
    fx.admitted(&policy, &user("ada"), 1).await;
    for _ in 0..2 {
        let error = fx.limiter.check(&policy, &user("ada")).await.unwrap_err();
        assert_eq!((error.policy(), error.retry_after()), (Some("export"), Some(HOUR)));
        assert!(error.exceeded().iter().map(LimitStatus::wait).eq([Some(MINUTE), Some(HOUR)]));
        assert_eq!(
            error.to_string(),
            "rate limit `export` exceeded (user:sliding:1m, user:sliding:1h): retry in 3600s"
        );
    }
}

async fn a_denied_call_creates_no_counter(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", global = 1, per_user = 5);
    for name in ["a", "b", "c", "d"] {
        fx.admitted(&policy, &user(name), 1).await;
        fx.advance(2 * SECOND);
    }
    assert_eq!(fx.limiter.health().await.counters(), 2);
    assert!(fx.redis.is_none_or(|redis| redis.keys().len() == 2));
}

async fn peeking_charges_nothing_and_answers_when_exhausted(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", global = 2);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [2]);
    assert_eq!(fx.admitted(&policy, ANYONE, 3).await, 2);
    fx.advance(10 * SECOND);
    let usage = fx.limiter.peek(&policy, ANYONE).await.unwrap();
    assert_eq!((usage.remaining(), usage.wait()), (Some(0), Some(50 * SECOND)));
    assert_eq!((usage.limits()[0].number(), usage.is_degraded()), (2, false));
}

async fn a_reset_clears_the_counters_of_its_context_only(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 1, per_user = bucket(1, "1h"));
    let (ada, bob) = (user("ada"), user("bob"));
    assert_eq!(fx.admitted(&policy, &ada, 2).await + fx.admitted(&policy, &bob, 2).await, 2);
    fx.limiter.reset(&policy, &ada).await.unwrap();
    assert_eq!(fx.admitted(&policy, &ada, 2).await, 1);
    assert_eq!(fx.admitted(&policy, &bob, 2).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn threads_that_race_admit_exactly_the_limit() {
    static FORWARD: Policy =
        policy!(name = "p", window = "1h", per_user = 30, per_project = 40, global = 5000);
    static BACKWARD: Policy =
        policy!(name = "p", window = "1h", global = 5000, per_project = 40, per_user = 30);
    for store in [Store::Memory, Store::Redis] {
        let fx = Fixture::new(store);
        let calls = (0..4000_u32).map(|call| {
            let (limiter, context) =
                (fx.limiter.clone(), RateContext::new().user(call % 49).project(call % 10));
            let policy = if call % 3 == 0 { &FORWARD } else { &BACKWARD };
            tokio::spawn(async move {
                limiter.scope(context.scope(for_context(policy, async {}))).await.is_ok()
            })
        });
        let admitted =
            join_all(calls).await.into_iter().filter(|call| *call.as_ref().unwrap()).count();
        assert_eq!(admitted, 400);
        assert_eq!(fx.remaining(&FORWARD, &user("new").project(0)).await, [30, 0, 4600]);
    }
}
