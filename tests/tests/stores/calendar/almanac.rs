//! Dates and daylight saving by plain arithmetic, to check the library that the limiter uses.
//!
//! Times are seconds since the epoch. A local time is counted as if it were in UTC.

use ratelimit_core::Period;

pub(super) const HOUR: i64 = 3_600;
pub(super) const DAY: i64 = 24 * HOUR;

fn days_in(year: i64, month: i64) -> i64 {
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    match month {
        2 => 28 + i64::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

pub(super) fn date(year: i64, month: i64, day: i64) -> i64 {
    let leap_days = |year: i64| year / 4 - year / 100 + year / 400;
    let before_year = (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969);
    (before_year + (1..month).map(|month| days_in(year, month)).sum::<i64>() + day - 1) * DAY
}

/// Returns the year, the month, the day and the seconds since midnight.
fn split(time: i64) -> (i64, i64, i64, i64) {
    let year = (1970 + time / (366 * DAY)..2200).find(|year| date(year + 1, 1, 1) > time).unwrap();
    let month = (1..=12).rfind(|month| date(year, *month, 1) <= time).unwrap();
    (year, month, (time - date(year, month, 1)) / DAY + 1, time % DAY)
}

fn sunday_from(year: i64, month: i64, day: i64) -> i64 {
    let first = date(year, month, day);
    // 1 January 1970 was a Thursday.
    first + (3 - first / DAY).rem_euclid(7) * DAY
}

pub(super) const ZONES: [&str; 5] =
    ["UTC", "Asia/Kathmandu", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe"];

/// Returns how far the zone is ahead of UTC, by the rules in force since 2008.
fn offset(zone: &str, time: i64) -> i64 {
    let year = split(time).0;
    let between = |from: i64, to: i64| i64::from((from..to).contains(&time));
    let sunday = |month, day| sunday_from(year, month, day);
    match zone {
        "UTC" => 0,
        "Asia/Kathmandu" => 5 * HOUR + 45 * 60,
        "Europe/Berlin" => HOUR + HOUR * between(sunday(3, 25) + HOUR, sunday(10, 25) + HOUR),
        "America/New_York" => {
            -5 * HOUR + HOUR * between(sunday(3, 8) + 7 * HOUR, sunday(11, 1) + 6 * HOUR)
        }
        // Its winter is in the middle of the year, and its clocks move by half an hour.
        _ => 11 * HOUR - HOUR / 2 * between(sunday(4, 1) - 9 * HOUR, sunday(10, 1) - 17 * HOUR / 2),
    }
}

/// A local time that is skipped moves forward, and one that repeats is the first.
fn instant(zone: &str, local: i64) -> i64 {
    let [before, after] = [local - 2 * DAY, local + 2 * DAY].map(|time| local - offset(zone, time));
    let is_right = |time: i64| time + offset(zone, time) == local;
    if !is_right(before) && is_right(after) { after } else { before }
}

/// Returns the first turn after `now`.
pub(super) fn next_turn(period: Period, zone: &str, anchor: Option<i64>, now: i64) -> i64 {
    // 1 January 2024 was a Monday.
    let local = anchor.map_or(date(2024, 1, 1), |anchor| anchor + offset(zone, anchor));
    let (_, anchor_month, anchor_day, time_of_day) = split(local);
    let is_turn = |midnight: &i64| {
        let (year, month, day, _) = split(*midnight);
        let is_the_day = day == anchor_day.min(days_in(year, month));
        match period {
            Period::Day => true,
            Period::Week => (midnight / DAY - local / DAY) % 7 == 0,
            Period::Month => is_the_day,
            _ => is_the_day && month == anchor_month,
        }
    };
    let days = (-2..400).map(|day| (now / DAY + day) * DAY);
    days.filter(is_turn)
        .map(|day| instant(zone, day + time_of_day))
        .find(|turn| *turn > now)
        .unwrap()
}
