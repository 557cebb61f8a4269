//! Charges whose true cost is known only at the end.

use futures_util::future::join_all;
use ratelimit_core::{Error, Limit, Policy, policy, rate_limited};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, HOUR, MINUTE};

on_both_stores!(
    settling_replaces_the_estimate,
    overspend_delays_later_calls,
    an_estimate_of_zero_can_be_settled_upwards,
    a_refund_after_a_reset_takes_nothing,
    a_refund_after_its_charge_expired_takes_nothing,
    a_refund_frees_its_own_place_in_the_window,
    a_refund_ends_a_denial_at_once,
    a_success_wipes_no_earlier_failure,
    parallel_guesses_cannot_outrun_the_count,
    an_invalid_true_cost_leaves_the_charge,
    pairs_settle_each_limit_and_leave_the_others,
    zero_and_count_refund_limits_whose_costs_differ,
    one_number_for_costs_that_differ_changes_nothing_and_is_counted,
    a_misspelt_id_changes_nothing_and_is_counted,
);

static ALL: Policy = policy!(
    name = "p",
    global = sliding(10, "1h"),
    global = fixed(10, "1h"),
    global = bucket(10, "1h"),
);
static FAILURES: Policy = policy!(name = "login", window = "1h", global = 3, count = "errors");

async fn settling_replaces_the_estimate(fx: Fixture) {
    fx.limiter.check(&ALL.with_cost(6), ANYONE).await.unwrap().settle(2).await;
    assert_eq!(fx.remaining(&ALL, ANYONE).await, [8; 3]);
    fx.limiter.check(&ALL, ANYONE).await.unwrap().settle(5).await;
    assert_eq!(fx.remaining(&ALL, ANYONE).await, [3; 3]);
}

async fn overspend_delays_later_calls(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(10, "1h"));
    fx.limiter.check(&policy, ANYONE).await.unwrap().settle(29).await;
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(2 * HOUR));
    assert_eq!(fx.denied(&policy.with_cost(0), ANYONE).await, Some(114 * MINUTE));
}

async fn an_estimate_of_zero_can_be_settled_upwards(fx: Fixture) {
    fx.limiter.check(&ALL.with_cost(0), ANYONE).await.unwrap().settle(4).await;
    assert_eq!(fx.remaining(&ALL, ANYONE).await, [6; 3]);
}

async fn a_refund_after_a_reset_takes_nothing(fx: Fixture) {
    let permit = fx.limiter.check(&ALL.with_cost(5), ANYONE).await.unwrap();
    fx.limiter.reset(&ALL, ANYONE).await.unwrap();
    fx.admitted(&ALL, ANYONE, 7).await;
    permit.settle(0).await;
    assert_eq!(fx.remaining(&ALL, ANYONE).await, [3; 3]);
}

async fn a_refund_after_its_charge_expired_takes_nothing(fx: Fixture) {
    let policy = policy!(name = "p", global = sliding(10, "1h"), global = bucket(10, "1h"));
    let permit = fx.limiter.check(&policy.with_cost(5), ANYONE).await.unwrap();
    fx.advance(24 * MINUTE);
    fx.admitted(&policy, ANYONE, 5).await;
    fx.advance(24 * MINUTE);
    fx.admitted(&policy.with_cost(0), ANYONE, 1).await;
    fx.advance(12 * MINUTE);
    fx.admitted(&policy, ANYONE, 4).await;
    let before = fx.remaining(&policy, ANYONE).await;
    permit.settle(0).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, before);
}

async fn a_refund_frees_its_own_place_in_the_window(fx: Fixture) {
    let policy = policy!(name = "p", window = "1h", global = 2);
    let early = fx.limiter.check(&policy, ANYONE).await.unwrap();
    fx.advance(10 * MINUTE);
    fx.admitted(&policy, ANYONE, 1).await;
    early.settle(0).await;
    assert_eq!(fx.admitted(&policy, ANYONE, 2).await, 1);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(HOUR));
}

async fn a_refund_ends_a_denial_at_once(fx: Fixture) {
    let permit = fx.limiter.check(&ALL.with_cost(10), ANYONE).await.unwrap();
    assert_eq!(fx.admitted(&ALL, ANYONE, 2).await, 0);
    permit.settle(9).await;
    assert_eq!(fx.admitted(&ALL, ANYONE, 2).await, 1);
}

async fn a_success_wipes_no_earlier_failure(fx: Fixture) {
    for result in [Err(()), Ok(()), Err(()), Ok(()), Ok(())] {
        fx.limiter.check(&FAILURES, ANYONE).await.unwrap().finish(&result).await;
    }
    assert_eq!(fx.remaining(&FAILURES, ANYONE).await, [1]);
}

async fn parallel_guesses_cannot_outrun_the_count(fx: Fixture) {
    let guesses = join_all((0..50).map(|_| fx.limiter.check(&FAILURES, ANYONE))).await;
    assert_eq!(guesses.iter().flatten().count(), 3);
}

async fn an_invalid_true_cost_leaves_the_charge(fx: Fixture) {
    fx.limiter.check(&ALL.with_cost(2), ANYONE).await.unwrap().settle(-1).await;
    fx.limiter.check(&ALL.with_cost(2), ANYONE).await.unwrap().settle(u64::MAX).await;
    assert_eq!(fx.remaining(&ALL, ANYONE).await, [6; 3]);
}

fn chat(n: u64) -> Policy {
    policy!(
        name = "chat",
        global = sliding(1_000, "1h", name = "tokens", cost = n),
        global = fixed(1_000, "1h", name = "spend", cost = 3 * n),
    )
}

#[rate_limited(
    name = "chat",
    global = sliding(1_000, "1h", name = "tokens", cost = n),
    global = fixed(1_000, "1h", name = "spend", cost = 3 * n),
    settle = |_| [("tokens", 5), ("spend", 15)],
)]
async fn settled_by_pairs(n: u64) -> Result<(), Error> {
    Ok(())
}

#[rate_limited(
    name = "chat",
    global = sliding(1_000, "1h", name = "tokens", cost = n),
    global = fixed(1_000, "1h", name = "spend", cost = 3 * n),
    settle = |_| 0,
)]
async fn refunded(n: u64) -> Result<(), Error> {
    Ok(())
}

#[rate_limited(
    name = "chat",
    global = sliding(1_000, "1h", name = "tokens", cost = n),
    global = fixed(1_000, "1h", name = "spend", cost = 3 * n),
    count = "errors",
)]
async fn uncounted(n: u64) -> Result<(), Error> {
    Ok(())
}

async fn pairs_settle_each_limit_and_leave_the_others(fx: Fixture) {
    let policy = chat(10);
    let check = async || fx.limiter.check(&policy, ANYONE).await.unwrap();
    check().await.settle([("tokens", 100), ("spend", 7)]).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [900, 993]);
    check().await.settle(vec![("tokens".to_owned(), 1)]).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [899, 963]);
    fx.limiter.scope(settled_by_pairs(10)).await.unwrap();
    assert_eq!(fx.remaining(&policy, ANYONE).await, [894, 948]);
}

async fn zero_and_count_refund_limits_whose_costs_differ(fx: Fixture) {
    fx.limiter.check(&chat(10), ANYONE).await.unwrap().settle(0).await;
    fx.limiter.scope(refunded(10)).await.unwrap();
    fx.limiter.scope(uncounted(10)).await.unwrap();
    assert_eq!(fx.remaining(&chat(10), ANYONE).await, [1_000; 2]);
    assert_eq!(fx.limiter.health().await.invalid_settlements(), 0);
}

async fn one_number_for_costs_that_differ_changes_nothing_and_is_counted(fx: Fixture) {
    let built = Policy::builder("chat")
        .global(Limit::sliding(1_000, HOUR).name("tokens").cost(10))
        .global(Limit::fixed(1_000, HOUR).name("spend").cost(30));
    for policy in [chat(10), built.build().unwrap()] {
        fx.limiter.check(&policy, ANYONE).await.unwrap().settle(100).await;
    }
    assert_eq!(fx.remaining(&chat(10), ANYONE).await, [980, 940]);
    assert_eq!(fx.limiter.health().await.invalid_settlements(), 2);
}

async fn a_misspelt_id_changes_nothing_and_is_counted(fx: Fixture) {
    let policy = chat(10);
    let check = async || fx.limiter.check(&policy, ANYONE).await.unwrap();
    check().await.record("spned", 900);
    check().await.settle([("tokens", 1), ("spned", 900)]).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [980, 940]);
    assert_eq!(fx.limiter.health().await.invalid_settlements(), 2);
}
