//! Limits that count and never deny.

use std::time::Duration;

use ratelimit_core::{Limit, Period, Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use super::{set_overrides, used};
use crate::{ANYONE, DAY, HOUR, MINUTE, user};

on_both_stores!(
    each_kind_counts_past_its_number_and_denies_by_that_once_it_is_hard,
    the_number_may_be_zero_or_below_one_cost,
    it_is_charged_with_the_others_or_not_at_all,
    it_starts_no_ban,
    it_counts_for_nothing_in_what_remains_or_the_wait,
    an_override_changes_its_number_and_leaves_it_soft,
    a_stream_extends_past_it_and_is_settled,
    it_may_be_prefetched,
);

fn policy_of(limit: Limit) -> Policy {
    Policy::builder("p").global(limit).build().unwrap()
}

async fn each_kind_counts_past_its_number_and_denies_by_that_once_it_is_hard(fx: Fixture) {
    let kinds = [
        Limit::sliding(3, HOUR),
        Limit::fixed(3, HOUR),
        Limit::calendar(3, Period::Month),
        Limit::forever(3),
    ];
    for limit in kinds {
        let (soft, hard) = (policy_of(limit.clone().soft(true)), policy_of(limit.soft(false)));
        assert_eq!(fx.admitted(&hard, ANYONE, 4).await, 3);
        assert_eq!(fx.admitted(&soft, ANYONE, 97).await, 97);
        let usage = fx.limiter.peek(&soft, ANYONE).await.unwrap();
        let limit = &usage.limits()[0];
        assert_eq!((limit.used(), limit.number(), limit.remaining()), (100, 3, 0));
        assert!(limit.is_soft() && !limit.is_exceeded());
        let error = fx.limiter.check(&hard, ANYONE).await.unwrap_err();
        assert!(!error.exceeded()[0].is_soft());
        assert_eq!(used(&fx, &hard, ANYONE).await, [100]);
    }
}

async fn the_number_may_be_zero_or_below_one_cost(fx: Fixture) {
    let policy = policy!(
        name = "p",
        global = sliding(0, "1m", soft),
        global = fixed(0, "1h", soft),
        global = calendar(2, "day", soft),
        cost = 7,
    );
    assert_eq!(fx.admitted(&policy, ANYONE, 3).await, 3);
    assert_eq!(used(&fx, &policy, ANYONE).await, [21, 21, 21]);
    fx.advance(2 * MINUTE);
    assert_eq!(used(&fx, &policy, ANYONE).await, [0, 21, 21]);
    fx.advance(DAY);
    assert_eq!(used(&fx, &policy, ANYONE).await, [0, 0, 0]);
}

async fn it_is_charged_with_the_others_or_not_at_all(fx: Fixture) {
    let policy = policy!(name = "p", global = fixed(1, "1h", soft), global = sliding(3, "1m"));
    assert_eq!(fx.admitted(&policy, ANYONE, 5).await, 3);
    let error = fx.limiter.check(&policy, ANYONE).await.unwrap_err();
    assert_eq!((error.exceeded().len(), error.retry_after()), (1, Some(MINUTE)));
    assert_eq!(used(&fx, &policy, ANYONE).await, [3, 3]);
}

async fn it_starts_no_ban(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_user = sliding(1, "1h", soft),
        per_user = ban("1d"),
        global = sliding(3, "1m"),
    );
    assert_eq!(fx.admitted(&policy, &user("ada"), 5).await, 3);
    fx.advance(MINUTE);
    assert_eq!(fx.admitted(&policy, &user("ada"), 1).await, 1);
}

async fn it_counts_for_nothing_in_what_remains_or_the_wait(fx: Fixture) {
    let policy = policy!(name = "p", global = fixed(1, "1h", soft), global = sliding(9, "1m"));
    assert_eq!(fx.admitted(&policy, ANYONE, 2).await, 2);
    let usage = fx.limiter.peek(&policy, ANYONE).await.unwrap();
    assert_eq!((usage.remaining(), usage.wait()), (Some(7), Some(Duration::ZERO)));

    let alone = policy!(name = "p", global = fixed(1, "1h", soft));
    let usage = fx.limiter.peek(&alone, ANYONE).await.unwrap();
    assert_eq!((usage.remaining(), usage.wait()), (None, Some(Duration::ZERO)));
}

async fn an_override_changes_its_number_and_leaves_it_soft(fx: Fixture) {
    let policy = policy!(name = "p", global = calendar(9, "month", name = "spend", soft));
    for (number, spent) in [(1, 3), (0, 6)] {
        set_overrides(&fx, &format!("override = [{{ policy = 'p', limits.spend = {number} }}]"));
        assert_eq!(fx.admitted(&policy, ANYONE, 3).await, 3);
        let usage = fx.limiter.peek(&policy, ANYONE).await.unwrap();
        let limit = &usage.limits()[0];
        assert_eq!((limit.number(), limit.used(), limit.is_soft()), (number, spent, true));
    }
}

async fn a_stream_extends_past_it_and_is_settled(fx: Fixture) {
    let policy = policy!(name = "p", global = sliding(10, "1m", name = "tokens", soft), cost = 8);
    let permit = fx.limiter.check(&policy, ANYONE).await.unwrap();
    permit.extend([("tokens", 500)]).await.unwrap();
    assert_eq!(used(&fx, &policy, ANYONE).await, [508]);
    permit.settle(30).await;
    assert_eq!(used(&fx, &policy, ANYONE).await, [30]);
}

async fn it_may_be_prefetched(fx: Fixture) {
    let policy = policy!(name = "p", global = fixed(1_000, "1h", soft), prefetch);
    assert_eq!(fx.admitted(&policy, ANYONE, 1_200).await, 1_200);
    fx.limiter.flush().await.unwrap();
    assert_eq!(used(&fx, &policy, ANYONE).await, [1_200]);
}
