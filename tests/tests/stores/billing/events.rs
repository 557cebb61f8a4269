//! Which meter events a call has, and what they say.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use ratelimit_core::{Error, MeterEvent, RateContext, policy, rate_limited};
use ratelimit_tests::{Fixture, on_both_stores};
use serde_json::json;

use super::{CHAT, costs, metered, org, take_events, time, total, used};
use crate::{DAY, HOUR, SECOND};

on_both_stores!(
    the_attribute_bills_a_plan_with_overage_and_credit,
    each_admission_extension_and_settlement_has_one,
    a_refund_is_dated_as_the_charge_that_it_takes_back,
    an_overspend_is_dated_when_it_is_known,
    a_call_that_does_not_count_adds_up_to_nothing,
    the_json_has_the_whole_context,
    a_policy_that_is_not_metered_has_none,
);

struct Plan {
    tokens: u64,
    cents: u64,
    allows_overage: bool,
}

struct Org {
    id: u32,
    credits_ever_bought: u64,
}

fn tokens(reply: &Result<u64, Error>) -> u64 {
    *reply.as_ref().unwrap_or(&0)
}

fn cents(reply: &Result<u64, Error>) -> u64 {
    tokens(reply) / 10
}

#[rate_limited(
    name = "chat",
    metered,
    per(org) = sliding(plan.tokens, "1m", name = "tokens", cost = estimate),
    per(org) = calendar(plan.cents, "month", name = "spend", cost = price, soft = plan.allows_overage),
    per(org) = fixed(org.credits_ever_bought, "forever", name = "credits", cost = price),
    context(org = org.id),
    settle = |reply| [("tokens", tokens(reply)), ("spend", cents(reply)), ("credits", cents(reply))],
)]
async fn chat(plan: &Plan, org: &Org, estimate: u64, price: u64) -> Result<u64, Error> {
    Ok(estimate / 2)
}

async fn the_attribute_bills_a_plan_with_overage_and_credit(fx: Fixture) {
    let fx = metered(fx);
    let call = async |allows_overage, credits_ever_bought| {
        let plan = Plan { tokens: 10_000, cents: 50, allows_overage };
        let reply =
            fx.limiter.scope(chat(&plan, &Org { id: 7, credits_ever_bought }, 400, 40)).await;
        reply.map_err(|error| error.exceeded()[0].id().to_owned())
    };
    assert_eq!(call(false, 60).await, Ok(200));
    assert_eq!(call(false, 60).await, Err("spend".into()));
    assert_eq!(call(true, 60).await, Ok(200));
    assert_eq!(call(true, 60).await, Err("credits".into()));
    assert_eq!(call(true, 80).await, Ok(200));
    assert_eq!(used(&fx, &CHAT, &org(7)).await, [600, 60, 60]);
    assert_eq!(costs(&take_events(&fx.limiter).await, "spend"), [40, -20, 40, -20, 40, -20]);
}

async fn each_admission_extension_and_settlement_has_one(fx: Fixture) {
    let fx = metered(fx);
    let permit = fx.limiter.check(&CHAT, &org(7)).await.unwrap();
    permit.extend([("tokens", 300)]).await.unwrap();
    assert!(permit.extend([("tokens", 301)]).await.unwrap_err().is_limited());
    fx.denied(&CHAT, &org(7)).await;
    assert!(fx.limiter.check(&CHAT, &RateContext::new()).await.is_err());
    permit.settle([("tokens", 150), ("spend", 12)]).await;
    // One that costs what it reserved has no difference to tell.
    fx.limiter.check(&CHAT, &org(7)).await.unwrap().settle([("tokens", 400)]).await;

    let events = take_events(&fx.limiter).await;
    assert_eq!(costs(&events, "tokens"), [400, 300, -550, 400]);
    assert_eq!(costs(&events, "spend"), [10, 0, 2, 10]);
    let is_first = events.iter().map(|event| event.call() == events[0].call());
    assert!(is_first.eq([true, true, true, false]));
    let ids: BTreeSet<_> = events.iter().map(MeterEvent::id).collect();
    assert_eq!(ids.len(), 4);
    assert!(ids.iter().all(|id| id.is_ascii() && id.len() <= 100), "{ids:?}");
}

async fn dated_spend(fx: &Fixture) -> Vec<(SystemTime, i64)> {
    let events = take_events(&fx.limiter).await;
    events.iter().map(|event| (event.time(), event.cost("spend"))).collect()
}

async fn a_refund_is_dated_as_the_charge_that_it_takes_back(fx: Fixture) {
    let fx = metered(fx);
    for (is_handed, last, first) in [
        (false, time("2030-01-31T23:59:59Z"), time("2030-02-01T00:00:00Z")),
        (true, time("2030-02-28T23:59:59Z"), time("2030-03-01T00:00:00Z")),
    ] {
        fx.clock.set(last);
        let mut permit = fx.limiter.check(&CHAT, &org(7)).await.unwrap();
        if is_handed {
            permit = fx.limiter.resume(&permit.hand_over(DAY).await.unwrap()).await.unwrap();
        }
        fx.clock.set(first);
        permit.extend([("spend", 20)]).await.unwrap();
        fx.limiter.charge(&CHAT, &org(7), [("spend", 9)]).await.unwrap();
        fx.advance(HOUR);
        permit.settle([("spend", 4)]).await;
        let dated = [(last, 10), (first, 20), (first, 9), (first, -20), (last, -6)];
        assert_eq!(dated_spend(&fx).await, dated);
        assert_eq!(used(&fx, &CHAT, &org(7)).await[1], 9);
    }
}

async fn an_overspend_is_dated_when_it_is_known(fx: Fixture) {
    let (fx, last) = (metered(fx), time("2030-01-31T23:59:59Z"));
    fx.clock.set(last);
    let permit = fx.limiter.check(&CHAT, &org(7)).await.unwrap();
    permit.record("spend", 25);
    fx.advance(SECOND);
    drop(permit);
    assert_eq!(dated_spend(&fx).await, [(last, 10), (last + SECOND, 15)]);
    assert_eq!(used(&fx, &CHAT, &org(7)).await[1], 15);
}

async fn a_call_that_does_not_count_adds_up_to_nothing(fx: Fixture) {
    let fx = metered(fx);
    let policy = policy!(
        name = "p",
        metered,
        per(org) = sliding(9, "1m", name = "calls"),
        per(org) = concurrent(2),
        count = "successes",
    );
    for (outcome, cost) in [(Err(()), 0), (Ok(()), 1)] {
        fx.limiter.check(&policy, &org(7)).await.unwrap().finish(&outcome).await;
        let events = take_events(&fx.limiter).await;
        assert_eq!(total(&events, "calls"), cost);
        assert!(events.iter().flat_map(MeterEvent::costs).all(|(id, _)| id == "calls"));
    }
}

async fn the_json_has_the_whole_context(fx: Fixture) {
    let meter = fx.limiter.meter();
    fx.clock.set(time("2030-01-31T09:00:00Z") + Duration::from_millis(120));
    let context = org(7).user("a\"da").with("model", "large");
    fx.limiter.charge(&CHAT, &context, [("tokens", 830), ("spend", 12)]).await.unwrap();

    let batch = meter.next().await;
    for event in batch.events() {
        let (id, time, cents): (&str, SystemTime, i64) =
            (event.id(), event.time(), event.cost("spend"));
        let org = event.context().get("org");
        assert_eq!((time, cents, org.as_deref()), (fx.clock.now(), 12, Some("7")));
        let expected = json!({
            "id": id,
            "call": event.call(),
            "time": "2030-01-31T09:00:00.120Z",
            "policy": "chat",
            "context": { "org": "7", "user": "a\"da", "model": "large" },
            "costs": { "tokens": 830, "spend": 12 },
        });
        assert_eq!(json!(event), expected);
    }
    assert_eq!(batch.events().len(), 1);
    batch.ack();
}

async fn a_policy_that_is_not_metered_has_none(fx: Fixture) {
    let (fx, policy) = (metered(fx), policy!(name = "p", per(org) = fixed(9, "1m", name = "n")));
    fx.limiter.check(&policy, &org(7)).await.unwrap().settle(3).await;
    fx.limiter.charge(&policy, &org(7), [("n", 1)]).await.unwrap();
    assert!(take_events(&fx.limiter).await.is_empty());
}
