//! Policies that are read from TOML and JSON.

use ratelimit_core::{Error, LimitStatus, Limiter, Policy, RateContext, rate_limited};
use ratelimit_tests::{Fixture, on_both_stores};

use super::{assert_mistake, costs, metered, org, queued, take_events, time, used};
use crate::{ANYONE, MINUTE, user};

on_both_stores!(
    it_shares_its_counters_with_an_attribute_that_says_the_same,
    each_value_may_come_from_a_field,
    a_field_that_is_missing_absent_or_malformed_is_named,
    only_a_check_needs_the_fields_of_costs,
    a_ticket_keeps_what_was_read,
    files_as_people_type_them_mean_the_same,
    the_options_take_effect,
);

const CHAT: &str = r#"
name = "chat"
metered = true                # and cost, wait, shadow, internal, prefetch, on_store_failure, partition_by, count
limits = [
  { per = "org", window = "1m", number = 60, name = "requests" },             # the default kind is sliding
  { per = "org", kind = "bucket", window = "1m", number = 90_000, burst = 120_000, name = "tokens", cost = "$estimate" },
  { per = "org", kind = "calendar", window = "month", number = "$cents", anchor = "$since", soft = true },
  { per = ["org", "user"], kind = "concurrent", number = 4 },
  { per = "user", kind = "distinct", of = "project", window = "1h", number = "unlimited" },
  { per = "global", kind = "ban", steps = [] },
]
"#;

const SINCE: &str = "2029-06-15T09:00:00Z";
const SPEND: &str = "org:calendar:month";

fn read(text: &str) -> Policy {
    toml::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

fn tenant() -> RateContext {
    org(7).user("ada").project("x").with("cents", 2).with("since", SINCE)
}

#[rate_limited(
    name = "chat",
    metered,
    per(org) = sliding(60, "1m", name = "requests"),
    per(org) = bucket(90_000, "1m", burst = 120_000, name = "tokens", cost = estimate),
    per(org) = calendar(cents, "month", anchor = time(SINCE), soft),
    per(org, user) = concurrent(4),
    per_user = distinct(project, None::<u32>, "1h"),
    global = ban(),
)]
async fn chat(
    estimate: u64,
    cents: u64,
    body: impl Future<Output = Vec<u64>>,
) -> Result<Vec<u64>, Error> {
    Ok(body.await)
}

async fn it_shares_its_counters_with_an_attribute_that_says_the_same(fx: Fixture) {
    let (fx, context) = (metered(fx), &tenant().with("estimate", 500));
    let json = serde_json::to_string(&toml::from_str::<serde_json::Value>(CHAT).unwrap()).unwrap();
    let policies = [read(CHAT), serde_json::from_str(&json).unwrap()];
    for policy in &policies {
        assert_eq!(fx.admitted(policy, context, 1).await, 1);
    }
    let call = async || {
        fx.limiter.scope(tenant().scope(chat(30, 2, used(&fx, &policies[0], context)))).await
    };
    assert_eq!(call().await.unwrap(), [3, 1_030, 3, 1]);
    assert_eq!(costs(&take_events(&fx.limiter).await, "tokens"), [500, 500, 30]);
    fx.limiter.ban(&policies[1], "global:ban", ANYONE, MINUTE).await.unwrap();
    assert_eq!(call().await.unwrap_err().exceeded()[0].id(), "global:ban");
}

async fn each_value_may_come_from_a_field(fx: Fixture) {
    let policy = read(
        r#"name = "p"
        cost = "$weight"
        limits = [
          { per = "org", kind = "bucket", window = "1m", number = "$rate", burst = "$burst" },
          { per = "org", kind = "calendar", window = "month", number = "$cents", zone = "$zone", anchor = "$since", soft = "$overage" },
          { per = "org", kind = "fixed", window = "forever", number = "$credit" },
        ]"#,
    );
    let context = tenant().with("weight", 2).with("rate", "1_000").with("burst", " 7 ");
    let context = context.with("zone", "Europe/Berlin").with("credit", "unlimited");
    assert_eq!(fx.admitted(&policy, &context.clone().with("overage", false), 9).await, 1);
    let context = context.with("overage", true);
    assert_eq!(fx.admitted(&policy, &context, 9).await, 2);

    let usage = fx.limiter.peek(&policy, &context).await.unwrap();
    let numbers = |limit: &LimitStatus| (limit.number(), limit.capacity(), limit.used());
    assert_eq!(usage.limits().iter().map(numbers).collect::<Vec<_>>(), [(1_000, 7, 6), (2, 2, 6)]);
    // The anchor is at 11:00 in Berlin, in summer.
    assert_eq!(usage.limits()[1].period().unwrap().end, time("2030-01-15T10:00:00Z"));
    fx.advance(MINUTE);
    assert_eq!(fx.denied(&policy, &context.with("credit", 0)).await, None);
}

async fn a_field_that_is_missing_absent_or_malformed_is_named(fx: Fixture) {
    for (keys, malformed) in [
        ("number = '$it'", &["ten", "-1", "1.5", "", "1000000000001"][..]),
        ("number = 9, kind = 'bucket', burst = '$it'", &["1,000"]),
        ("number = 9, cost = '$it'", &["unlimited", "-1"]),
        ("number = 9, soft = '$it'", &["yes", "1"]),
        ("number = 9, kind = 'calendar', zone = '$it'", &["Mars/Olympus"]),
        ("number = 9, kind = 'calendar', anchor = '$it'", &["2030-01-31", "1700000000"]),
    ] {
        let window = if keys.contains("calendar") { "day" } else { "1m" };
        let limit = format!("{{ per = 'org', window = '{window}', {keys} }}");
        let policy = read(&format!("name = 'p'\nlimits = [{limit}]"));
        let contexts = malformed.iter().map(|value| org(7).with("it", value));
        for context in contexts.chain([org(7), org(7).with("it", None::<u32>)]) {
            assert_mistake(fx.limiter.check(&policy, &context).await, "the field `it`");
        }
    }
}

async fn only_a_check_needs_the_fields_of_costs(fx: Fixture) {
    let (fx, policy) = (metered(fx), &read(CHAT));
    assert_mistake(fx.limiter.check(policy, &tenant()).await, "`estimate`");
    fx.limiter.charge(policy, &org(7), [("tokens", 40)]).await.unwrap();
    fx.limiter.restore(policy, &tenant(), [(SPEND, 5)]).await.unwrap();
    assert_eq!(used(&fx, policy, &tenant()).await, [0, 40, 5, 0]);
    fx.limiter.reset(policy, &org(7).user("ada")).await.unwrap();
    assert_eq!(used(&fx, policy, &tenant()).await, [0; 4]);
}

async fn a_ticket_keeps_what_was_read(fx: Fixture) {
    let (fx, policy) = (metered(fx), &read(CHAT));
    let ticket = queued(&fx, policy, &tenant().with("estimate", 500)).await;
    let permit = fx.limiter.resume(&ticket).await.unwrap();
    permit.extend([(SPEND, 9)]).await.unwrap();
    permit.settle(120).await;
    assert_eq!(used(&fx, policy, &tenant()).await, [1, 120, 10, 0]);
}

#[tokio::test]
async fn a_disabled_limiter_needs_only_the_fields_of_costs() {
    let limiter = Limiter::disabled();
    let meter = limiter.meter();
    drop(limiter.check(&read(CHAT), &org(7).with("estimate", 500)).await.unwrap());
    assert_eq!(costs(meter.next().await.events(), "tokens"), [500]);
}

async fn files_as_people_type_them_mean_the_same(fx: Fixture) {
    let toml = [
        "name = 'p'\nlimits = [{ per = 'org', kind = 'calendar', window = 'month', number = 1000, anchor = '2029-06-15T09:00:00Z' }]",
        "\u{feff}name = \"p\"\r\n\r\n[[limits]]\r\nnumber = 1_000 # a month\r\nwindow = \"month\"\r\nkind = \"calendar\"\r\nper = [\"org\"]\r\nanchor = 2029-06-15T09:00:00Z\r\nsoft = false\r\n",
        "limits = [{ per = ' org ', kind = 'Calendar', window = 'Month ', number = '1000', anchor = 2029-06-15 11:00:00+02:00 }]\nname = 'p'\nshadow = 'False'",
    ];
    let json = r#"{"limits": [{"per": "org", "kind": "calendar", "window": "month", "number": 1e3,
        "anchor": "2029-06-15T09:00:00.000Z"}], "name": "p", "metered": false}"#;
    let from_value = serde_json::from_value(json.parse().unwrap()).unwrap();
    let policies =
        toml.map(read).into_iter().chain([serde_json::from_str(json).unwrap(), from_value]);
    for (spent, policy) in (1..).zip(policies) {
        let permit = fx.limiter.check(&policy, &org(7)).await.unwrap();
        let limit = &permit.limits()[0];
        assert_eq!((limit.id(), limit.number(), limit.used()), (SPEND, 1_000, spent));
        assert_eq!(limit.period().unwrap().end, time("2030-01-15T09:00:00Z"));
    }
}

async fn the_options_take_effect(fx: Fixture) {
    let with = |name: &str, options: &str, number: u32| {
        let limit = format!("{{ per = 'user', window = '1m', number = {number} }}");
        read(&format!("name = '{name}'\n{options}\nlimits = [{limit}]"))
    };
    let ada = &user("ada");
    assert_eq!(fx.admitted(&with("zero", "", 0), ada, 1).await, 0);
    assert_eq!(fx.admitted(&with("cost", "cost = 3", 7), ada, 9).await, 2);
    assert_eq!(fx.admitted(&with("shadow", "shadow = true", 1), ada, 9).await, 9);
    let options = "prefetch = true\npartition_by = 'user'\non_store_failure = 'deny'";
    assert_eq!(fx.admitted(&with("busy", options, 4), ada, 9).await, 4);
    let internal = with("internal", "internal = true", 0);
    assert!(fx.limiter.check(&internal, ada).await.unwrap_err().is_internal());

    let errors = with("errors", "count = 'errors'", 1);
    fx.limiter.check(&errors, ada).await.unwrap().finish(&Ok::<_, ()>(())).await;
    assert_eq!(used(&fx, &errors, ada).await, [0]);

    let waits = with("waits", "wait = '2m'", 1);
    assert_eq!(fx.admitted(&waits, ada, 1).await, 1);
    let mut second = Box::pin(fx.limiter.check(&waits, ada));
    assert!(tokio::time::timeout(MINUTE / 600, &mut second).await.is_err());
    fx.advance(MINUTE);
    drop(second.await.unwrap());
}
