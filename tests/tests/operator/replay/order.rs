//! Lines out of order, and several files.

use std::fmt::Write;

use fastrand::Rng;

use super::{Logs, START, gzip, line};

const LIMITS: &str = "--format csv --limit user:sliding:10s=4 --limit global:fixed:1s=15";

/// Returns the seconds and users of more requests than are ever held for a log of this rate.
fn traffic() -> Vec<(i64, u32)> {
    let mut rng = Rng::with_seed(3);
    (0..160_000).map(|at| (at / 20, rng.u32(..50))).collect()
}

fn csv<'a>(requests: impl IntoIterator<Item = &'a (i64, u32)>) -> String {
    requests.into_iter().fold("time,user\n".into(), |mut text, (second, user)| {
        writeln!(text, "{},{user}", START + second).unwrap();
        text
    })
}

#[test]
fn shuffled_rotated_and_overlapping_files_give_the_answer_of_one_sorted_file() {
    let traffic = traffic();
    let seconds: Vec<_> = traffic.chunks(20).collect();
    let (mut shuffled, mut rng) = (seconds.clone(), Rng::with_seed(4));
    shuffled.sort_by_cached_key(|second| second[0].0 + rng.i64(0..600));
    let host = |host| csv(seconds.iter().skip(host).step_by(2).copied().flatten());
    // The rotation falls within a second, whose lines must keep their order.
    let logs = Logs::of("sorted", csv(&traffic))
        .and("shuffled", csv(&shuffled.concat()))
        .and("log.1.gz", gzip(csv(&traffic[..130_007])))
        .and("log", csv(&traffic[130_007..]))
        .and("a", host(0))
        .and("b", host(1));

    let expected = logs.json(&format!("sorted {LIMITS}"));
    assert_eq!((&expected["requests"], &expected["skipped"]), (&160_000.into(), &0.into()));
    for files in ["shuffled", "log log.1.gz", "b a"] {
        assert_eq!(logs.json(&format!("{files} {LIMITS}")), expected, "{files}");
    }
}

#[test]
fn equal_times_go_by_the_file_and_not_by_the_order_of_the_arguments() {
    let logs = Logs::of("a", line(0, "10.0.0.9", "/") + &line(0, "10.0.0.1", "/"))
        .and("b", line(0, "10.0.0.2", "/"));
    let flags = "--limit ip:fixed:1s --limit global:fixed:1s=1 --limit ip:fixed:1m=1";
    assert_eq!(logs.json(&format!("a b {flags}")), logs.json(&format!("b a {flags}")));

    let logs = Logs::of("a", "time,n\n5,3\n5,1\n").and("b", "time,n\n5,1\n5,1\n");
    for files in ["a b", "b a"] {
        let json = logs.json(&format!("{files} --format csv --cost n --limit global:fixed:1s=3"));
        assert_eq!(json["denied"], 3);
    }
}

#[test]
fn a_line_past_the_bound_is_skipped_and_counted_and_a_wrong_date_harms_no_other_line() {
    let mut traffic = traffic();
    traffic[10].0 = 400 * 86_400;
    traffic[150_000].0 = 5;
    let logs = Logs::of("log", csv(&traffic));
    let flags = "log --format csv --limit user:fixed:1m";

    let json = logs.json(flags);
    assert_eq!([&json["requests"], &json["skipped"], &json["late"]], [159_999, 1, 1]);
    assert_eq!(json["first_skipped"]["line"], 150_002);
    assert_eq!(
        json["first_skipped"]["cause"],
        "its time, 2026-03-01 00:00:05, is too far out of order: raise --reorder from 10m, or sort the log"
    );
    assert_eq!(logs.json(&format!("{flags} --reorder 3h"))["requests"], 160_000);
}
