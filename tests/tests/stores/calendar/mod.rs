//! Budgets for a day, a week, a month or a year.

mod almanac;

use std::time::{Duration, SystemTime};

use ratelimit_core::{Limit, Period, Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use self::almanac::{DAY, HOUR, ZONES, date, next_turn};
use crate::{ANYONE, TICK};

on_both_stores!(
    periods_turn_when_the_almanac_says,
    an_anchor_on_the_31st_survives_february,
    a_skipped_time_moves_forward_and_a_repeated_one_is_the_first,
    a_zone_that_skips_a_day_has_no_empty_period,
    changing_the_zone_or_the_anchor_buys_no_budget,
    a_late_refund_gives_nothing_to_the_next_period_and_late_overspend_is_charged_to_it,
    a_clock_that_comes_back_from_a_wrong_year_blocks_nobody,
    a_wrong_zone_or_anchor_is_an_error_that_names_it,
    an_anchor_that_creeps_earlier_loses_no_period,
    a_zone_that_moves_east_loses_no_period,
    moving_back_and_forth_neither_buys_a_period_nor_loses_one,
);

fn time(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().unwrap())
}

/// Uses up the budget of 1, checks that it comes back just when it is said to, and returns when.
async fn use_up(fx: &Fixture, policy: &Policy) -> SystemTime {
    assert_eq!(fx.admitted(policy, ANYONE, 1).await, 1);
    let wait = fx.denied(policy, ANYONE).await.unwrap();
    fx.advance(wait.saturating_sub(TICK));
    assert_eq!(fx.denied(policy, ANYONE).await, Some(TICK));
    fx.advance(TICK);
    fx.clock.now()
}

async fn periods_turn_when_the_almanac_says(fx: Fixture) {
    let mut rng = fastrand::Rng::with_seed(7);
    // Most dates are near the end of February or a change of clocks. 2100 has no leap day.
    let moment = |rng: &mut fastrand::Rng| {
        let year = rng.choice([2024, 2027, 2028, 2031, 2099, 2100]).unwrap();
        let (month, day) = rng
            .choice([
                (1, 28),
                (2, 26),
                (3, 7),
                (3, 24),
                (4, 1),
                (10, 1),
                (10, 25),
                (11, 1),
                (12, 27),
            ])
            .unwrap();
        let minutes =
            if rng.bool() { rng.i64(..).rem_euclid(24 * 60) } else { 30 * rng.i64(0..16) };
        date(year, month, day) + rng.i64(0..7) * DAY + minutes * 60
    };
    for case in 0..300 {
        let period = rng
            .choice([Period::Day, Period::Day, Period::Week, Period::Month, Period::Year])
            .unwrap();
        let (zone, mut now) = (rng.choice(ZONES).unwrap(), moment(&mut rng));
        let anchor = (case % 4 > 0).then(|| moment(&mut rng));
        let limit = Limit::calendar(1, period).zone(zone);
        let limit = anchor.iter().fold(limit, |limit, anchor| limit.anchor(time(*anchor)));
        let policy = Policy::builder(format!("case{case}")).global(limit).build().unwrap();
        fx.clock.set(time(now));
        for _ in 0..5 {
            let turn = next_turn(period, zone, anchor, now);
            assert_eq!(
                use_up(&fx, &policy).await,
                time(turn),
                "{period:?} in {zone} from {anchor:?}, at {now}"
            );
            now = turn;
        }
    }
}

async fn an_anchor_on_the_31st_survives_february(fx: Fixture) {
    let since = time(date(2030, 1, 31) + 9 * HOUR);
    let policy = policy!(name = "p", global = calendar(1, "month", anchor = since));
    assert!(policy.limit_ids().eq(["global:calendar:month"]));
    for (month, day) in [(1, 31), (2, 28), (3, 31), (4, 30)] {
        assert_eq!(use_up(&fx, &policy).await, time(date(2030, month, day) + 9 * HOUR));
    }
}

async fn a_skipped_time_moves_forward_and_a_repeated_one_is_the_first(fx: Fixture) {
    // This is 02:30 in Berlin, which 31 March 2030 lacks and 27 October has twice.
    let anchor = time(date(2030, 1, 1) + 3 * HOUR / 2);
    let policy =
        policy!(name = "p", global = calendar(1, "day", zone = "Europe/Berlin", anchor = anchor));
    for (day, half_hours) in [(date(2030, 3, 31), [3, 49]), (date(2030, 10, 27), [1, 51])] {
        fx.clock.set(time(day - HOUR));
        for half_hours in half_hours {
            assert_eq!(use_up(&fx, &policy).await, time(day + half_hours * HOUR / 2));
        }
    }
}

async fn a_zone_that_skips_a_day_has_no_empty_period(fx: Fixture) {
    const SAMOA: &str = "Pacific/Apia";
    static DAILY: Policy = policy!(name = "p", global = calendar(1, "day", zone = SAMOA));
    fx.clock.set(time(date(2011, 12, 29)));
    for day in [29, 30, 31] {
        assert_eq!(use_up(&fx, &DAILY).await, time(date(2011, 12, day) + 10 * HOUR));
    }
}

async fn changing_the_zone_or_the_anchor_buys_no_budget(fx: Fixture) {
    let from =
        |day| policy!(name = "p", global = calendar(1, "month", anchor = time(date(2030, 1, day))));
    assert_eq!(fx.admitted(&from(1), ANYONE, 1).await, 1);
    fx.clock.set(time(date(2030, 1, 10)));
    assert_eq!(
        fx.denied(&from(5), ANYONE).await,
        Some(22 * crate::DAY),
        "the period keeps its end"
    );

    // The period to 5 February would have begun in January, so it runs on.
    fx.clock.set(time(date(2030, 2, 2)));
    assert_eq!(use_up(&fx, &from(5)).await, time(date(2030, 3, 5)));
    assert_eq!(use_up(&fx, &from(5)).await, time(date(2030, 4, 5)));

    let daily = |zone: String| policy!(name = "p", global = calendar(1, "day", zone = zone));
    let (mut admitted, zones) = (0, ["Asia/Tokyo", "Europe/London", "America/Denver", "utc"]);
    for hour in 0..10 * 24 {
        admitted += fx.admitted(&daily(zones[hour % zones.len()].into()), ANYONE, 1).await;
        fx.advance(crate::HOUR);
    }
    assert!((5..=11).contains(&admitted), "{admitted} in ten days");
}

async fn a_late_refund_gives_nothing_to_the_next_period_and_late_overspend_is_charged_to_it(
    fx: Fixture,
) {
    let policy = policy!(name = "p", global = calendar(100, "week"), cost = 10);
    let check = || fx.limiter.check(&policy, ANYONE);
    let (refunded, overspent) = (check().await.unwrap(), check().await.unwrap());
    check().await.unwrap().settle(4).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [76]);

    fx.advance(7 * crate::DAY);
    check().await.unwrap();
    refunded.settle(0).await;
    overspent.settle(15).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [85]);
}

async fn a_clock_that_comes_back_from_a_wrong_year_blocks_nobody(fx: Fixture) {
    let policy = policy!(name = "p", global = calendar(1, "month"));
    fx.clock.set(time(date(2040, 6, 1)));
    fx.admitted(&policy, ANYONE, 1).await;
    fx.clock.set(time(date(2030, 1, 1)));
    assert_eq!(use_up(&fx, &policy).await, time(date(2030, 2, 1)));
}

async fn a_wrong_zone_or_anchor_is_an_error_that_names_it(fx: Fixture) {
    let far = time(date(2030, 1, 1)) + 4_000_000 * crate::DAY;
    for (zone, anchor, problem) in [
        (
            "Mars/Olympus\n",
            time(0),
            r#"has the unknown time zone "Mars/Olympus\n": give an IANA name, such as "Europe/Berlin""#,
        ),
        (
            "../../etc/passwd",
            time(0),
            r#"has the unknown time zone "../../etc/passwd": give an IANA name, such as "Europe/Berlin""#,
        ),
        ("UTC", far, "has an anchor out of range: use the years 1 to 9999"),
    ] {
        let policy = policy!(
            name = "p",
            global = calendar(1, "day", name = "spend", zone = zone, anchor = anchor)
        );
        let error = fx.limiter.check(&policy, ANYONE).await.unwrap_err();
        assert_eq!(error.to_string(), format!("rate limit `p` is invalid: `spend` {problem}"));
    }
}

async fn an_anchor_that_creeps_earlier_loses_no_period(fx: Fixture) {
    for month in 1..=11 {
        let anchor = time(date(2029, 12, 15) - 3 * month);
        let policy = policy!(name = "p", global = calendar(1, "month", anchor = anchor));
        fx.clock.set(time(date(2030, month, 20)));
        assert_eq!(use_up(&fx, &policy).await, time(date(2030, month + 1, 15) - 3 * month));
    }
}

async fn a_zone_that_moves_east_loses_no_period(fx: Fixture) {
    let daily = |zone: &str| policy!(name = "p", global = calendar(1, "day", zone = zone));
    let monthly = |zone: &str| policy!(name = "p", global = calendar(1, "month", zone = zone));
    fx.clock.set(time(date(2030, 1, 10)));
    assert_eq!(use_up(&fx, &daily("Europe/London")).await, time(date(2030, 1, 11)));
    assert_eq!(use_up(&fx, &daily("Europe/Berlin")).await, time(date(2030, 1, 12) - HOUR));
    assert_eq!(use_up(&fx, &monthly("America/Denver")).await, time(date(2030, 2, 1) + 7 * HOUR));
    assert_eq!(use_up(&fx, &monthly("Asia/Tokyo")).await, time(date(2030, 3, 1) - 9 * HOUR));
}

/// The caller spends all that it can, every half hour, under whichever of two near anchors admits it.
async fn moving_back_and_forth_neither_buys_a_period_nor_loses_one(fx: Fixture) {
    for apart in [3, HOUR, 3 * HOUR] {
        let (name, start) = (format!("p{apart}"), date(2030, 1, 1));
        let daily = |anchor| {
            let limit = Limit::calendar(1, Period::Day).anchor(time(anchor));
            Policy::builder(&name).global(limit).build().unwrap()
        };
        let (mut policies, mut admitted) = ([start, start + apart].map(daily), 0);
        for step in 0..10 * 48 {
            fx.clock.set(time(start + DAY / 2 + step * HOUR / 2));
            policies.rotate_left(usize::from(step % 7 == 0));
            for policy in &policies {
                admitted += fx.admitted(policy, ANYONE, 1).await;
            }
        }
        assert_eq!(admitted, 11, "ten turns, of anchors {apart} s apart");
    }
}
