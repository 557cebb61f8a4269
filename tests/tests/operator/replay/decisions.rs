//! Denials, peaks and suggested numbers.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use super::naive::{self, Kind, Limit, Request};
use super::{Logs, START, line};

const FLAGS: &str = "log --format csv --cost cost --zone Asia/Kolkata";
const HOUR: i64 = 3_600_000;

const fn by_user(id: &'static str, kind: Kind, window: i64) -> Limit {
    Limit { id, kind, window, caller: |request| (request.user, 0) }
}

static LIMITS: [Limit; 8] = [
    by_user("user:sliding:1h", Kind::Sliding, HOUR),
    by_user("user:fixed:2h", Kind::Fixed, 2 * HOUR),
    by_user("user:bucket:1h", Kind::Bucket, HOUR),
    by_user("user:distinct(path):3h", Kind::Distinct, 3 * HOUR),
    by_user("user:calendar:day", Kind::Day, 24 * HOUR),
    Limit { id: "path:bucket:2h", kind: Kind::Bucket, window: 2 * HOUR, caller: |r| (0, r.path) },
    Limit { id: "global:sliding:10m", kind: Kind::Sliding, window: HOUR / 6, caller: |_| (0, 0) },
    Limit {
        id: "path+user:fixed:1d",
        kind: Kind::Fixed,
        window: 24 * HOUR,
        caller: |request| (request.user, request.path),
    },
];

fn log(requests: &[Request]) -> Logs {
    let mut text = String::from("time,user,path,cost\n");
    for Request { time, user, path, cost } in requests {
        writeln!(text, "{time},u{user},/p{path},{cost}").unwrap();
    }
    Logs::of("log", text)
}

#[test]
fn denials_and_peaks_are_those_of_a_naive_calculation() {
    let mut all_denied = 0;
    for seed in 0..48 {
        let rng = &mut Rng::with_seed(seed);
        // Coarse times make ties, and requests that are exactly a window apart.
        let grain = [1, 60_000, HOUR / 2][rng.usize(..3)];
        let requests = (0..800).map(|_| {
            let (time, users) = (START * 1000 + rng.i64(0..40 * HOUR), rng.u32(1..12));
            let (user, path, cost) = (rng.u32(..users), rng.u32(..15), rng.i64(1..4));
            Request { time: time / grain * grain, user, path, cost }
        });
        let requests: Vec<_> = requests.collect();
        let mut limits = Vec::new();
        for (limit, at) in LIMITS.iter().zip(0..) {
            if at == seed % 8 || seed == 47 || rng.u8(..4) == 0 {
                limits.push((limit, rng.i64(3..20)));
            }
        }
        let flags = limits.iter().map(|(limit, number)| format!("--limit {}={number}", limit.id));
        let json = log(&requests).json(&format!("{FLAGS} {}", flags.collect::<Vec<_>>().join(" ")));

        let (denied, figures) = naive::replay(&requests, &limits);
        assert_eq!((&json["requests"], &json["denied"]), (&800.into(), &denied.into()), "{seed}");
        for (at, expected) in figures.iter().enumerate() {
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(&json["limits"][at][key], value, "seed {seed}, {key} of {expected}");
            }
        }
        all_denied += denied;
    }
    assert!((4000..34_000).contains(&all_denied), "{all_denied} tests too little");
}

#[test]
fn a_suggested_number_leaves_its_share_of_callers_untouched() {
    let (rng, mut requests) = (&mut Rng::with_seed(1), Vec::new());
    for user in 0..1000 {
        for _ in 0..=(1500 / (user + 1)) {
            let (time, path) = (START * 1000 + rng.i64(17 * HOUR..21 * HOUR), rng.u32(..200));
            requests.push(Request { time, user, path, cost: rng.i64(0..9) });
        }
    }
    let logs = log(&requests);
    let mut joint = String::from(FLAGS);
    for Limit { id, kind, .. } in &LIMITS[..5] {
        let measured = logs.json(&format!("{FLAGS} --limit {id}"));
        assert_eq!(
            (&measured["denied"], &measured["limits"][0]["number"]),
            (&0.into(), &Value::Null)
        );
        let touched = |number: u64| {
            let json = logs.json(&format!("{FLAGS} --limit {id}={number}"));
            json["limits"][0]["callers_denied"].as_u64().unwrap()
        };
        let suggested =
            |share| measured["limits"][0]["suggested"][share]["number"].as_u64().unwrap();
        for (share, most) in [("p99", 10), ("p999", 1), ("all", 0)] {
            assert!(touched(suggested(share)) <= most, "{id} {share}");
            if matches!(kind, Kind::Sliding | Kind::Fixed | Kind::Day) {
                assert!(touched(suggested(share) - 1) > most, "{id} {share} could be lower");
            }
        }
        write!(joint, " --limit {id}={}", suggested("all")).unwrap();
    }
    assert_eq!(logs.json(&joint)["denied"], 0);
}

#[test]
fn a_large_sliding_limit_needs_more_than_the_peak_since_its_charges_come_back_late() {
    let steady = |gap: i64| {
        let request = |at| Request { time: START * 1000 + at * gap, user: 1, path: 1, cost: 1 };
        log(&(0..2000).map(request).collect::<Vec<_>>())
    };
    let figures = |logs: &Logs, number: &str| {
        let json = logs.json(&format!("{FLAGS} --limit user:sliding:64s{number}"));
        let limit = &json["limits"][0];
        [&limit["peak"]["max"], &limit["suggested"]["all"]["number"], &json["denied"]]
            .map(|figure| figure.as_u64().unwrap())
    };
    assert_eq!(figures(&steady(1000), "=64"), [64, 64, 0]);
    assert_eq!(figures(&steady(100), "=649"), [640, 649, 0]);
    assert!(figures(&steady(100), "=648")[2] > 0);
}

#[test]
fn a_bucket_takes_a_burst() {
    let logs = log(&[Request { time: START * 1000, user: 1, path: 1, cost: 1 }; 10]);
    assert_eq!(logs.json(&format!("{FLAGS} --limit user:bucket:1m=2,burst=7"))["denied"], 3);
}

/// Sixteen limits on 64,000 callers need more counters than a limiter has by default.
#[test]
fn no_counter_is_evicted_however_many_there_are() {
    let request = |user| Request { time: START * 1000, user, path: 1, cost: 1 };
    let logs = log(&(0..64_000).chain((0..64_000).step_by(64)).map(request).collect::<Vec<_>>());
    let limits: Vec<_> = (1..=16).map(|days| format!("--limit user:fixed:{days}d=1")).collect();
    let json = logs.json(&format!("{FLAGS} {}", limits.join(" ")));
    for at in 0..16 {
        assert_eq!(json["limits"][at]["denied"], 1000);
    }
}

#[test]
fn a_limit_that_lasts_forever_never_refills() {
    let log: String = [0, 1, 400 * 86_400].map(|second| line(second, "192.0.2.1", "/")).concat();
    let logs = Logs::of("log", log);
    assert_eq!(logs.json("log --limit path:fixed:forever=2")["denied"], 1);
    assert!(logs.run("log --limit path:fixed:forever").stdout.contains(r#"fixed(3, "forever")"#));
    assert!(logs.run("log --limit ip:fixed:forever").stderr.contains("count it by `user`"));
}
