//! The period in use, for an invoice or a usage page.

use std::ops::Range;
use std::time::SystemTime;

use ratelimit_core::{Limit, LimitStatus, Period, Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};
use serde_json::json;

use super::time;
use crate::{ANYONE, HOUR, TICK};

on_both_stores!(
    it_is_the_same_for_a_peek_a_permit_and_a_denial,
    only_a_calendar_and_a_fixed_window_have_one,
    it_turns_with_the_counter,
);

async fn it_is_the_same_for_a_peek_a_permit_and_a_denial(fx: Fixture) {
    fx.clock.set(time("2030-03-15T10:20:30Z"));
    let month = || Limit::calendar(1, Period::Month);
    let anchored = month().anchor(time("2029-12-31T09:00:00Z"));
    let cases = [
        (Limit::fixed(1, HOUR), "2030-03-15T10:00:00Z", "2030-03-15T11:00:00Z"),
        (month(), "2030-03-01T00:00:00Z", "2030-04-01T00:00:00Z"),
        (month().zone("Europe/Berlin"), "2030-02-28T23:00:00Z", "2030-03-31T22:00:00Z"),
        (anchored, "2030-02-28T09:00:00Z", "2030-03-31T09:00:00Z"),
        (Limit::calendar(1, Period::Week), "2030-03-11T00:00:00Z", "2030-03-18T00:00:00Z"),
        (Limit::calendar(0, Period::Year), "2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z"),
    ];
    for (at, (limit, start, end)) in cases.into_iter().enumerate() {
        let policy = Policy::builder(format!("p{at}")).global(limit).build().unwrap();
        let expected: Option<Range<SystemTime>> = Some(time(start)..time(end));
        for _ in 0..3 {
            let usage = fx.limiter.peek(&policy, ANYONE).await.unwrap();
            assert_eq!(usage.limits()[0].period(), expected, "from {start}");
            let period = match fx.limiter.check(&policy, ANYONE).await {
                Ok(permit) => permit.limits()[0].period(),
                Err(error) => error.exceeded()[0].period(),
            };
            assert_eq!(period, expected, "from {start}");
        }
    }
}

async fn only_a_calendar_and_a_fixed_window_have_one(fx: Fixture) {
    let policy = policy!(
        name = "p",
        global = calendar(9, "month", soft),
        global = sliding(9, "1m"),
        global = bucket(9, "1m"),
        global = concurrent(9),
        global = fixed(9, "forever"),
    );
    fx.admitted(&policy, ANYONE, 1).await;
    let usage = fx.limiter.peek(&policy, ANYONE).await.unwrap();
    assert_eq!(usage.limits().iter().filter_map(LimitStatus::period).count(), 1);
    let limits = &json!(usage)["limits"];
    let period = json!({ "start": "2030-01-01T00:00:00.000Z", "end": "2030-02-01T00:00:00.000Z" });
    assert_eq!((&limits[0]["period"], &limits[0]["soft"]), (&period, &json!(true)));
    let credit = json!({
        "id": "global:fixed:forever", "number": 9, "capacity": 9, "used": 1, "remaining": 8,
        "window_ms": null, "wait_ms": 0, "refill_ms": 0, "period": null,
    });
    assert_eq!(limits[4], credit);
}

async fn it_turns_with_the_counter(fx: Fixture) {
    let policy = policy!(name = "p", global = calendar(9, "day"), global = fixed(9, "1d"));
    let [first, second, third] =
        ["01", "02", "03"].map(|day| time(&format!("2030-01-{day}T00:00Z")));
    fx.admitted(&policy, ANYONE, 1).await;
    for (now, used, period) in [(second - TICK, 1, first..second), (second, 0, second..third)] {
        fx.clock.set(now);
        for limit in fx.limiter.peek(&policy, ANYONE).await.unwrap().limits() {
            assert_eq!((limit.used(), limit.period()), (used, Some(period.clone())));
        }
    }
}
