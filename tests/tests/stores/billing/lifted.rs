//! Nothing that lifts a limit stops the meter.

use ratelimit_core::{Limit, Limiter, Period, Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Store, on_both_stores};

use super::{CHAT, costs, metered, org, set_overrides, take_events, total, used};
use crate::{HOUR, MINUTE};

on_both_stores!(
    an_override_or_an_exemption_leaves_the_budgets_counting,
    a_shadow_policy_counts_the_calls_that_it_would_deny,
    a_number_or_a_field_that_is_none_is_still_metered,
    a_global_budget_or_one_that_is_not_metered_stops_counting,
    a_blocked_call_has_no_event,
);

const LIFTS: [&str; 4] = [
    "override = [{ policy = 'chat', mode = 'off' }]",
    "override = [{ policy = 'chat', mode = 'shadow' }]",
    "exempt = [{ users = ['ada'] }]",
    "[[override]]\npolicy = 'chat'\n\
     limits = { tokens = 'unlimited', spend = 'unlimited', credits = 'unlimited' }",
];

/// Spends 1,013 cents and as many credits, by every way there is, and checks the events.
async fn spend_past_every_limit(limiter: &Limiter, policy: &Policy, context: &RateContext) {
    let both = |amount: u64| [("spend", amount), ("credits", amount)];
    limiter.charge(policy, context, both(600)).await.unwrap();
    limiter.charge_once("key", policy, context, both(100)).await.unwrap();
    for _ in 0..3 {
        drop(limiter.check(policy, context).await.unwrap());
    }
    let stream = limiter.check(policy, context).await.unwrap();
    stream.extend(both(300)).await.unwrap();
    stream.settle(both(200)).await;
    let ticket = limiter.check(policy, context).await.unwrap().hand_over(HOUR).await.unwrap();
    let ticket = ticket.to_string().parse().unwrap();
    limiter.resume(&ticket).await.unwrap().extend(both(50)).await.unwrap();
    limiter.settle(&ticket, both(83)).await.unwrap();
    limiter.settle(&ticket, both(999)).await.unwrap();
    let events = take_events(limiter).await;
    let totals = ["tokens", "spend", "credits"].map(|id| total(&events, id));
    assert_eq!(totals, [2_000, 1_013, 1_013], "{context:?}: {events:?}");
}

async fn an_override_or_an_exemption_leaves_the_budgets_counting(fx: Fixture) {
    let fx = metered(fx);
    for (id, lift) in (0..).zip(LIFTS) {
        let context = &org(id).user("ada");
        set_overrides(&fx, lift);
        spend_past_every_limit(&fx.limiter, &CHAT, context).await;
        let usage = fx.limiter.peek(&CHAT, context).await.unwrap();
        let soft = usage.limits().iter().filter(|limit| limit.is_soft());
        assert!(soft.map(ratelimit_core::LimitStatus::id).eq(["spend", "credits"]), "{lift}");
        set_overrides(&fx, "");
        assert_eq!(used(&fx, &CHAT, context).await[1..], [1_013, 1_013], "{lift}");
        assert_eq!(fx.denied(&CHAT, context).await, None, "{lift}");
    }
}

fn chat(number: Option<u64>) -> ratelimit_core::PolicyBuilder {
    Policy::builder("chat")
        .metered()
        .per(["org"], Limit::sliding(number, MINUTE).name("tokens").cost(400))
        .per(["org"], Limit::calendar(number, Period::Month).name("spend").cost(10))
        .per(["org"], Limit::forever(number).name("credits").cost(10))
}

async fn a_shadow_policy_counts_the_calls_that_it_would_deny(fx: Fixture) {
    let fx = metered(fx);
    for (id, number) in [(1, 0), (2, 500)] {
        let policy = chat(Some(number)).shadow().build().unwrap();
        spend_past_every_limit(&fx.limiter, &policy, &org(id)).await;
        assert_eq!(used(&fx, &CHAT, &org(id)).await[1..], [1_013, 1_013], "of {number}");
    }
}

async fn a_number_or_a_field_that_is_none_is_still_metered(fx: Fixture) {
    let fx = metered(fx);
    spend_past_every_limit(&fx.limiter, &chat(None).build().unwrap(), &org(7)).await;
    spend_past_every_limit(&fx.limiter, &CHAT, &RateContext::new().with("org", None::<u32>)).await;
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [0; 3]);
}

async fn a_global_budget_or_one_that_is_not_metered_stops_counting(fx: Fixture) {
    let fx = metered(fx);
    let global = policy!(name = "chat", metered, global = calendar(1, "month", name = "all"));
    let plain = policy!(name = "chat", per(org) = calendar(1, "month"));
    for policy in [global, plain] {
        set_overrides(&fx, LIFTS[0]);
        assert_eq!(fx.admitted(&policy, &org(7), 3).await, 3);
        set_overrides(&fx, "");
        assert_eq!(used(&fx, &policy, &org(7)).await, [0]);
    }
    assert_eq!(costs(&take_events(&fx.limiter).await, "all"), [1; 3]);
}

async fn a_blocked_call_has_no_event(fx: Fixture) {
    let fx = metered(fx);
    set_overrides(&fx, "override = [{ policy = 'chat', mode = 'block' }]");
    assert!(fx.limiter.check(&CHAT, &org(7)).await.unwrap_err().is_blocked());
    assert!(take_events(&fx.limiter).await.is_empty());
}

#[tokio::test]
async fn a_disabled_limiter_meters_once_it_has_a_meter() {
    let limiter = Limiter::disabled();
    let clone = limiter.clone();
    drop(clone.check(&CHAT, &org(7)).await.unwrap());
    clone.charge(&CHAT, &org(7), [("spend", 1)]).await.unwrap();
    assert!(limiter.meter().try_next().is_none());
    spend_past_every_limit(&clone, &CHAT, &org(7)).await;
    spend_past_every_limit(&Limiter::clone(&clone), &CHAT, &org(8).user("ada")).await;
    assert!(limiter.peek(&CHAT, &org(7)).await.unwrap().limits().is_empty());
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_lifted_call_never_fails_for_the_store() {
    let mut fx = metered(Fixture::new(Store::Redis));
    fx.admitted(&CHAT, &org(7), 1).await;
    fx.redis.as_mut().unwrap().kill();
    assert!(fx.limiter.check(&CHAT, &org(7)).await.unwrap_err().is_unavailable());
    for lift in LIFTS {
        set_overrides(&fx, lift);
        let permit = fx.limiter.check(&CHAT, &org(7).user("ada")).await.expect(lift);
        permit.extend([("spend", 5)]).await.expect(lift);
        let ticket = permit.hand_over(HOUR).await.expect(lift);
        drop(fx.limiter.resume(&ticket).await.expect(lift));
    }
    let meter = fx.limiter.meter();
    let is_told = async || fx.limiter.health().await.waiting_events() == 9;
    ratelimit_tests::eventually("each call has its events", is_told).await;
    assert_eq!(total(meter.next().await.events(), "spend"), 70);
}
