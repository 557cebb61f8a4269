//! Limits with costs of their own, and meter events.

use std::fmt::Write;
use std::time::Duration;

use ratelimit_core::{Limiter, ManualClock, RateContext, policy};

use super::Logs;

#[test]
fn each_limit_has_its_own_cost_or_else_the_requests() {
    let logs = Logs::of(
        "log",
        "time,org,input,output\n1772357401,7,100,20\n1772357402,7,300,5\n1772357403,7,10,1\n",
    );
    let limits = "--limit org:sliding:1m=2 --limit org:bucket:1h=200,cost=input+output,burst=131 --limit org:fixed:1h,cost=output";
    let json = logs.json(&format!("log --format csv {limits}"));
    let each = |key: &str| {
        [0, 1, 2].map(|at| json.pointer(&format!("/limits/{at}/{key}")).unwrap().clone())
    };
    assert_eq!(each("peak/max"), [3, 436, 26]);
    // The second is too large for the bucket, and so takes no room from the third.
    assert_eq!(each("denied"), [0, 1, 0]);
    assert_eq!(
        each("suggested/all/attribute")[1],
        r#"#[rate_limited(per(org) = bucket(436, "1h", cost = input + output))]"#
    );

    let json = logs.json("log --format csv --cost input --limit org:fixed:1h=25,cost=output --limit org:sliding:1m=400");
    assert_eq!(
        [&json["limits"][0]["denied"], &json["limits"][1]["denied"], &json["denied"]],
        [1, 1, 1]
    );
}

#[tokio::test]
async fn the_meter_events_of_a_call_are_one_request_at_its_true_cost() {
    let (clock, org) = (ManualClock::new(), RateContext::new().with("org", 7));
    let limiter = Limiter::builder().clock(&clock).build().unwrap();
    let chat = policy!(
        name = "chat",
        metered,
        per(org) = calendar(10_000, "month", name = "spend", cost = 1_000)
    );
    let meter = limiter.meter();
    for cents in [30, 1_500, 70] {
        let permit = limiter.check(&chat, &org).await.unwrap();
        clock.advance(Duration::from_secs(1));
        permit.extend([("spend", 100)]).await.unwrap();
        permit.settle(cents).await;
    }
    let lines = meter.next().await.events().iter().rev().fold(String::new(), |mut lines, event| {
        writeln!(lines, "{}", serde_json::json!(event)).unwrap();
        lines
    });
    // An event may have been delivered twice.
    let logs = Logs::of("log", &lines).and("again", &lines[..=lines.find('\n').unwrap()]);
    let flags = "log again --format meter --where policy=chat --limit org:calendar:month=100,cost=spend --limit org:sliding:1s";
    let json = logs.json(flags);
    assert_eq!([&json["requests"], &json["denied"], &json["skipped"]], [3, 1, 0]);
    assert_eq!([&json["limits"][0]["peak"]["max"], &json["limits"][1]["peak"]["max"]], [1_600, 1]);
    assert!(
        logs.run(&flags.replace("spend", "spned")).stderr.contains("no line has `costs.spned`")
    );
}
