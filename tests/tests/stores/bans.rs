//! Bans, by a denial and by hand.

use std::time::Duration;

use ratelimit_core::{Error, LimitStatus, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, DAY, HOUR, MINUTE, SECOND, TICK, user};

on_both_stores!(
    a_ban_escalates_and_stays_on_its_last_step,
    a_day_without_a_ban_forgets_the_steps,
    calls_during_a_ban_cost_nothing_and_do_not_lengthen_it,
    the_error_gives_the_longest_wait,
    only_a_limit_with_all_the_bans_fields_starts_it,
    other_refusals_start_no_ban,
    a_waiter_starts_a_ban_only_when_it_gives_up,
    a_ban_by_hand_never_shortens_and_takes_no_step,
    a_global_ban_pauses_waiters,
    a_reset_lifts_a_ban_and_forgets_its_steps,
    a_ban_outlasts_no_step_when_the_clock_goes_back,
    a_wrong_ban_by_hand_is_an_error,
);

static LOGIN: Policy =
    policy!(name = "login", per_user = sliding(1, "1m"), per_user = ban("5m", "1h", "1d"));

/// Makes one call too many, and returns the wait.
async fn offend(fx: &Fixture) -> Duration {
    assert_eq!(fx.admitted(&LOGIN, &user("ada"), 1).await, 1);
    fx.denied(&LOGIN, &user("ada")).await.unwrap()
}

fn ids(error: &Error) -> Vec<&str> {
    error.exceeded().iter().map(LimitStatus::id).collect()
}

async fn is_banned(fx: &Fixture, policy: &Policy, context: &RateContext) -> bool {
    let usage = fx.limiter.peek(policy, context).await.unwrap();
    usage.limits().iter().any(|limit| limit.id().ends_with(":ban"))
}

async fn a_ban_escalates_and_stays_on_its_last_step(fx: Fixture) {
    for step in [5 * MINUTE, HOUR, DAY, DAY] {
        assert_eq!(offend(&fx).await, step);
        assert_eq!(fx.remaining(&LOGIN, &user("bob")).await, [1]);
        fx.advance((step + DAY).saturating_sub(TICK));
    }
}

async fn a_day_without_a_ban_forgets_the_steps(fx: Fixture) {
    fx.advance(offend(&fx).await + DAY);
    assert_eq!(offend(&fx).await, 5 * MINUTE);
}

async fn calls_during_a_ban_cost_nothing_and_do_not_lengthen_it(fx: Fixture) {
    offend(&fx).await;
    for minutes in (1..=5).rev() {
        assert_eq!(fx.denied(&LOGIN, &user("ada")).await, Some(minutes * MINUTE));
        fx.advance(MINUTE);
    }
    assert_eq!(offend(&fx).await, HOUR);
}

async fn the_error_gives_the_longest_wait(fx: Fixture) {
    let policy = policy!(name = "p", per_user = ban("5m"), per_user = fixed(1, "1h"));
    fx.admitted(&policy, &user("ada"), 1).await;
    let error = fx.limiter.check(&policy, &user("ada")).await.unwrap_err();
    assert_eq!((ids(&error), error.retry_after()), (vec!["user:ban", "user:fixed:1h"], Some(HOUR)));
    assert_eq!(error.exceeded()[0].wait(), Some(5 * MINUTE));
}

async fn only_a_limit_with_all_the_bans_fields_starts_it(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_namespace = sliding(3, "1m"),
        per(user, project) = sliding(1, "1m"),
        per_user = ban("1h"),
    );
    let call = |name| user(name).namespace("acme").project("site");
    for name in ["ada", "bob", "cy"] {
        fx.admitted(&policy, &call(name), 1).await;
    }
    assert_eq!(fx.denied(&policy, &call("dee")).await, Some(MINUTE));
    // The tenant's denial is remembered by now, and this one must still reach the store.
    assert_eq!(fx.denied(&policy, &call("ada")).await, Some(HOUR));
    assert_eq!(
        fx.denied(&policy, &user("ada").namespace("other").project("wiki")).await,
        Some(HOUR)
    );
}

async fn other_refusals_start_no_ban(fx: Fixture) {
    let policy = policy!(
        name = "p",
        per_user = sliding(5, "1m", name = "tokens"),
        per_user = concurrent(1),
        per_user = ban("1h"),
    );
    let shadow = policy!(
        name = "p",
        per_user = sliding(1, "1m", name = "tokens"),
        per_user = ban("1h"),
        shadow
    );
    let ada = &user("ada");
    let permit = fx.limiter.check(&policy, ada).await.unwrap();
    assert_eq!(fx.denied(&policy, ada).await, Some(SECOND));
    assert_eq!(fx.denied(&policy.with_cost(6), ada).await, None);
    assert!(fx.limiter.peek(&policy.with_cost(5), ada).await.unwrap().limits()[0].is_exceeded());
    assert!(permit.extend([("tokens", 5)]).await.unwrap_err().is_limited());
    assert_eq!(fx.admitted(&shadow, ada, 3).await, 3);
    assert!(!is_banned(&fx, &policy, ada).await);

    assert_eq!(fx.denied(&policy.with_cost(5), ada).await, Some(HOUR));
    assert_eq!(ids(&permit.extend([("tokens", 1)]).await.unwrap_err()), ["user:ban"]);
}

async fn a_waiter_starts_a_ban_only_when_it_gives_up(fx: Fixture) {
    let policy =
        policy!(name = "p", per_user = sliding(1, "10s"), per_user = ban("1h"), wait = "5s");
    let ada = &user("ada");
    fx.admitted(&policy, ada, 1).await;
    fx.advance(6 * SECOND);
    let (waited, ()) = tokio::join!(fx.limiter.check(&policy, ada), async {
        assert!(!is_banned(&fx, &policy, ada).await);
        tokio::task::yield_now().await;
        fx.advance(4 * SECOND);
    });
    assert!(waited.is_ok());
    assert_eq!(fx.denied(&policy, ada).await, Some(HOUR));
}

async fn a_ban_by_hand_never_shortens_and_takes_no_step(fx: Fixture) {
    let ada = &user("ada");
    for (asked, left) in
        [(2 * HOUR, 2 * HOUR), (HOUR, 2 * HOUR), (Duration::ZERO, 2 * HOUR), (DAY, DAY)]
    {
        fx.limiter.ban(&LOGIN, "user:ban", ada, asked).await.unwrap();
        assert_eq!(fx.denied(&LOGIN, ada).await, Some(left));
    }
    fx.advance(DAY);
    assert_eq!(offend(&fx).await, 5 * MINUTE);
}

async fn a_global_ban_pauses_waiters(fx: Fixture) {
    let vendor =
        policy!(name = "p", per_user = sliding(1, "1m"), global = ban(name = "pause"), wait = "5s");
    fx.admitted(&vendor, &user("ada"), 2).await;
    assert_eq!(fx.admitted(&vendor, &user("bob"), 1).await, 1, "a denial does not start it");

    // The context needs no user for this.
    fx.limiter.ban(&vendor, "pause", ANYONE, 9 * SECOND).await.unwrap();
    let cy = &user("cy");
    assert_eq!(fx.denied(&vendor, cy).await, Some(9 * SECOND));
    fx.advance(5 * SECOND);
    let (waited, ()) = tokio::join!(fx.limiter.check(&vendor, cy), async {
        assert_eq!(fx.remaining(&vendor, cy).await, [1, 0]);
        tokio::task::yield_now().await;
        fx.advance(4 * SECOND);
    });
    assert!(waited.is_ok());
}

async fn a_reset_lifts_a_ban_and_forgets_its_steps(fx: Fixture) {
    for _ in 0..2 {
        assert_eq!(offend(&fx).await, 5 * MINUTE);
        assert!(fx.denied(&LOGIN, &user("ada")).await.is_some());
        fx.limiter.reset(&LOGIN, &user("ada")).await.unwrap();
    }
}

async fn a_ban_outlasts_no_step_when_the_clock_goes_back(fx: Fixture) {
    offend(&fx).await;
    fx.advance(SECOND);
    fx.clock.set(fx.clock.now() - HOUR);
    assert_eq!(fx.denied(&LOGIN, &user("ada")).await, Some(5 * MINUTE));
    fx.advance(5 * MINUTE);
    assert_eq!(offend(&fx).await, HOUR);
}

async fn a_wrong_ban_by_hand_is_an_error(fx: Fixture) {
    for (id, context, duration, problem) in [
        (
            "ip:ban",
            user("ada"),
            HOUR,
            r#"no limit with the id "ip:ban": use one of `user:sliding:1m`, `user:ban`"#,
        ),
        ("user:sliding:1m", user("ada"), HOUR, "`user:sliding:1m` is not a ban"),
        ("user:ban", user("ada"), Duration::MAX, "too long: use at most 366d"),
        ("user:ban", RateContext::new(), HOUR, "needs the field `user`"),
    ] {
        let error = fx.limiter.ban(&LOGIN, id, &context, duration).await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
    assert!(!is_banned(&fx, &LOGIN, &user("ada")).await);
}
