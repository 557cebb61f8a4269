//! Permits that record their true cost, and ask for more.

use ratelimit_core::{LimitStatus, Limiter, Permit, Policy, policy};
use ratelimit_tests::{Fixture, Logs, on_both_stores};

use crate::{ANYONE, MINUTE, SECOND};

on_both_stores!(
    the_last_record_is_settled_at_the_drop_and_other_limits_keep_their_charge,
    an_extension_is_all_or_nothing_and_leaves_the_permit_good,
    an_extension_first_settles_recorded_overspend,
    a_record_covers_earlier_extensions_and_later_ones_add_to_it,
    refunds_take_the_newest_charges_first,
    a_refund_reaches_back_through_a_thousand_extensions,
    settling_outranks_the_records,
    a_wrong_id_is_a_logged_error_and_an_unlimited_one_is_not,
    a_shadow_stream_is_metered_and_never_stopped,
);

static CHAT: Policy = policy!(
    name = "chat",
    global = sliding(1_000, "1m", name = "tokens", cost = 100),
    global = calendar(50, "month", name = "spend", cost = 5),
    global = concurrent(1),
);

async fn start(fx: &Fixture) -> Permit {
    fx.limiter.check(&CHAT, ANYONE).await.unwrap()
}

async fn used(fx: &Fixture, policy: &Policy) -> Vec<u64> {
    fx.limiter.flush().await.unwrap();
    let usage = fx.limiter.peek(policy, ANYONE).await.unwrap();
    usage.limits().iter().map(LimitStatus::used).collect()
}

async fn the_last_record_is_settled_at_the_drop_and_other_limits_keep_their_charge(fx: Fixture) {
    for (last, total) in [(30, 30), (250, 280)] {
        let permit = start(&fx).await;
        let before = used(&fx, &CHAT).await;
        permit.record("tokens", 900);
        permit.record("tokens", last);
        assert_eq!(used(&fx, &CHAT).await, before);
        drop(permit);
        assert_eq!(used(&fx, &CHAT).await, [total, before[1], 0]);
    }
}

async fn an_extension_is_all_or_nothing_and_leaves_the_permit_good(fx: Fixture) {
    let permit = start(&fx).await;
    let error = permit.extend([("tokens", 500), ("spend", 46)]).await.unwrap_err();
    assert_eq!(error.exceeded()[0].id(), "spend");
    assert_eq!(permit.extend([("tokens", 1_001)]).await.unwrap_err().retry_after(), None);
    assert_eq!(used(&fx, &CHAT).await, [100, 5, 1]);

    permit.extend([("tokens", 200), ("spend", 45), ("tokens", 300)]).await.unwrap();
    assert!(permit.limits().iter().map(LimitStatus::used).eq([600, 50, 1]));
    drop(permit);
    assert_eq!(used(&fx, &CHAT).await, [600, 50, 0]);
}

async fn an_extension_first_settles_recorded_overspend(fx: Fixture) {
    let permit = start(&fx).await;
    permit.record("tokens", 950);
    permit.record("spend", 8);
    assert!(permit.extend([("tokens", 51)]).await.unwrap_err().is_limited());
    assert_eq!(used(&fx, &CHAT).await, [950, 8, 1]);
    permit.extend([("tokens", 50)]).await.unwrap();

    // Overspend can be refunded like any other charge.
    permit.record("tokens", 10);
    drop(permit);
    assert_eq!(used(&fx, &CHAT).await, [10, 8, 0]);
}

async fn a_record_covers_earlier_extensions_and_later_ones_add_to_it(fx: Fixture) {
    let permit = start(&fx).await;
    permit.extend([("tokens", 400)]).await.unwrap();
    permit.record("tokens", 150);
    permit.extend([("tokens", 30)]).await.unwrap();
    drop(permit);
    assert_eq!(used(&fx, &CHAT).await, [180, 5, 0]);
}

async fn refunds_take_the_newest_charges_first(fx: Fixture) {
    let policy = policy!(name = "p", global = sliding(1_000, "1m", name = "tokens", cost = 100));
    let permit = fx.limiter.check(&policy, ANYONE).await.unwrap();
    for _ in 0..2 {
        fx.advance(20 * SECOND);
        permit.extend([("tokens", 100)]).await.unwrap();
    }
    permit.record("tokens", 130);
    drop(permit);
    for left in [130, 30, 0] {
        assert_eq!(used(&fx, &policy).await, [left]);
        fx.advance(20 * SECOND);
    }
}

async fn a_refund_reaches_back_through_a_thousand_extensions(fx: Fixture) {
    let policy = policy!(
        name = "p",
        global = fixed(9_999, "1h", name = "a"),
        global = bucket(9_999, "1h", name = "b")
    );
    let permit = fx.limiter.check(&policy, ANYONE).await.unwrap();
    for _ in 0..1_000 {
        permit.extend([("a", 1), ("b", 2)]).await.unwrap();
    }
    permit.settle(1).await;
    assert_eq!(used(&fx, &policy).await, [1, 1]);
}

async fn settling_outranks_the_records(fx: Fixture) {
    let permit = start(&fx).await;
    permit.extend([("spend", 7)]).await.unwrap();
    permit.record("tokens", 700);
    permit.settle(0).await;
    assert_eq!(used(&fx, &CHAT).await, [0; 3]);
}

async fn a_wrong_id_is_a_logged_error_and_an_unlimited_one_is_not(fx: Fixture) {
    let (logs, name) = (Logs::capture(), format!("wrong-id-{}", fx.redis.is_some()));
    let policy = |name: &str| {
        let free = ratelimit_core::Limit::sliding(None::<u8>, MINUTE).name("free");
        Policy::builder(name)
            .global(free)
            .global(ratelimit_core::Limit::concurrent(1))
            .build()
            .unwrap()
    };
    for limiter in [&fx.limiter, &Limiter::disabled()] {
        let permit = limiter.check(&policy(&name), ANYONE).await.unwrap();
        permit.record("free", 5);
        permit.extend([("free", 5)]).await.unwrap();
    }
    let permit = Limiter::disabled().check(&policy(&name), ANYONE).await.unwrap();
    permit.record("tokns", 5);
    permit.extend([("tokns", 5)]).await.unwrap();
    assert_eq!(logs.with(&name), [""; 0]);

    let unknown = r#"it has no limit with the id "tokns": use one of `free`, `global:concurrent`"#;
    let permit = fx.limiter.check(&policy(&name), ANYONE).await.unwrap();
    permit.record("tokns", 5);
    assert!(logs.with(&name)[0].contains(unknown) && logs.with(&name)[0].contains("ERROR"));
    for (id, amount, problem) in [
        ("tokns", 1, unknown),
        ("global:concurrent", 1, "does not count cost"),
        ("free", -1, "is not from 0 to"),
    ] {
        let error = permit.extend([(id, amount)]).await.unwrap_err();
        assert!(!error.is_limited() && error.to_string().contains(problem), "{error}");
    }
}

async fn a_shadow_stream_is_metered_and_never_stopped(fx: Fixture) {
    let policy = policy!(name = "p", global = sliding(10, "1m", name = "tokens"), shadow);
    let permit = fx.limiter.check(&policy, ANYONE).await.unwrap();
    for _ in 0..3 {
        permit.extend([("tokens", 4)]).await.unwrap();
    }
    assert_eq!(used(&fx, &policy).await, [9]);
    permit.record("tokens", 6);
    drop(permit);
    assert_eq!(used(&fx, &policy).await, [6]);
}
