//! Version 1 of the keys and values. These bytes must never change: later releases have to read them.

use std::fmt::Write;
use std::time::Duration;

use ratelimit_core::{Policy, RateContext, policy};
use ratelimit_tests::{Fixture, Redis, Store};

use crate::user;

const MINUTE: Duration = Duration::from_mins(1);

static EVERY_KIND: Policy = policy!(
    name = "p",
    per_user = sliding(10, "1h"),
    per_user = fixed(20, "1d"),
    per_user = bucket(7, "1h", burst = 30),
    per_user = concurrent(4),
    per_user = distinct(project, 5, "1h30m"),
);

/// After a call of cost 2 on project `a` at the manual clock's start, and a minute later one of
/// cost 3 on `b` that is still running. A `?` is random: a generation, or a lease's id.
const VALUES: [(&str, &str); 5] = [
    (
        "rl:1:{p}:b1h:user=ada",
        "62 ?????? 000000001e 000000000005 0000000007 06ba1697daa700 00001908b100 000000000005",
    ),
    (
        "rl:1:{p}:c:user=ada",
        "63 ?????? 0000000004 000000000001 06ba1697daa700 00 ????????????????????????????????",
    ),
    (
        "rl:1:{p}:d1h30m(project):user=ada",
        "64 ?????? 0000000005 000000000002 06ba1694472000 00 f98eee7e6f2137ea088d6be77f0d135c 06ba1697daa700 00 ba636ed6a8c7d69a979a474e7b86930b",
    ),
    ("rl:1:{p}:f1d:user=ada", "66 ?????? 0000000014 000000000005 06ba1697daa700"),
    (
        "rl:1:{p}:s1h:user=ada",
        "73 ?????? 000000000a 000000000005 06ba1694472000 000000000002 06ba1697daa700 000000000003",
    ),
];

static QUOTAS: Policy = policy!(
    name = "q",
    per_user = sliding(10, "1m", name = "tokens"),
    per_user = calendar(100, "month"),
    per_user = calendar(50, "day", name = "spend", zone = "Asia/Tokyo"),
    per_user = ban("5m", "1h"),
);

/// After a call of cost 7 at the manual clock's start, and another that is denied.
const QUOTA_VALUES: [(&str, &str); 4] = [
    ("rl:1:{q}:pday.spend:user=ada", "70 ?????? 0000000032 000000000007 06ba2326edbc00"),
    ("rl:1:{q}:pmonth:user=ada", "70 ?????? 0000000064 000000000007 06bc86315bc000"),
    (
        "rl:1:{q}:s1m.tokens:user=ada",
        "73 ?????? 000000000a 000000000007 06ba1694472000 000000000007",
    ),
    ("rl:1:{q}:x:user=ada", "78 ?????? 0000000001 000000000002 06ba1694472000 06ba16a628c300 01"),
];

fn server(fx: &Fixture) -> &Redis {
    fx.redis.as_ref().unwrap()
}

fn bytes(pinned: &str) -> Vec<u8> {
    let digits = pinned.replace(' ', "").replace('?', "7");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

#[tokio::test]
async fn values_are_written_as_pinned_and_each_has_an_expiry() {
    let fx = Fixture::new(Store::Redis);
    fx.admitted(&EVERY_KIND.with_cost(2), &user("ada").project("a"), 1).await;
    fx.remaining(&EVERY_KIND, &user("ada")).await;
    fx.advance(MINUTE);
    let _running =
        fx.limiter.check(&EVERY_KIND.with_cost(3), &user("ada").project("b")).await.unwrap();

    assert_written(&fx, &VALUES);
}

#[tokio::test]
async fn names_calendars_and_bans_are_written_as_pinned() {
    let fx = Fixture::new(Store::Redis);
    assert_eq!(fx.admitted(&QUOTAS.with_cost(7), &user("ada"), 2).await, 1);
    assert_written(&fx, &QUOTA_VALUES);
}

#[tokio::test]
async fn pinned_names_calendars_and_bans_are_read_whole() {
    let (fx, ada) = (Fixture::new(Store::Redis), user("ada"));
    for (key, pinned) in QUOTA_VALUES {
        server(&fx).run(&[b"SET".to_vec(), key.into(), bytes(pinned)]);
    }
    assert_eq!(fx.remaining(&QUOTAS, &ada).await, [3, 93, 43, 0]);
    assert_eq!(fx.denied(&QUOTAS, &ada).await, Some(5 * MINUTE));
    fx.advance(15 * 60 * MINUTE);
    assert_eq!(fx.remaining(&QUOTAS, &ada).await, [10, 93, 50]);
    assert_eq!(fx.admitted(&QUOTAS, &ada, 10).await, 10);
    assert_eq!(fx.denied(&QUOTAS, &ada).await, Some(60 * MINUTE));
}

fn assert_written(fx: &Fixture, values: &[(&str, &str)]) {
    assert_eq!(server(fx).keys(), values.iter().map(|(key, _)| *key).collect::<Vec<_>>());
    for &(key, pinned) in values {
        let (pinned, mut written) = (pinned.replace(' ', ""), String::new());
        for byte in server(fx).query::<Vec<u8>>(&["GET", key]) {
            write!(written, "{byte:02x}").unwrap();
        }
        for (at, _) in pinned.match_indices('?') {
            written.replace_range(at..=at, "?");
        }
        assert_eq!(written, pinned, "{key}");
        assert!(server(fx).query::<i64>(&["PTTL", key]) > 0);
    }
}

#[tokio::test]
async fn pinned_values_are_read_whole() {
    let fx = Fixture::new(Store::Redis);
    for (key, pinned) in VALUES {
        server(&fx).run(&[b"SET".to_vec(), key.into(), bytes(pinned)]);
    }
    fx.advance(MINUTE);
    assert_eq!(fx.remaining(&EVERY_KIND, &user("ada")).await, [5, 15, 25, 3, 3]);
    fx.admitted(&EVERY_KIND, &user("ada").project("a"), 1).await;
    assert_eq!(fx.remaining(&EVERY_KIND, &user("ada")).await, [4, 14, 24, 3, 3]);
    fx.advance(59 * MINUTE);
    assert_eq!(fx.remaining(&EVERY_KIND, &user("ada")).await, [6, 14, 30, 4, 3]);
}

#[tokio::test]
async fn keys_are_named_as_pinned() {
    let fx = Fixture::new(Store::Redis);
    let export = policy!(
        name = "export",
        window = "5m",
        per_project = 9,
        per_client_id = 9,
        per_namespace = 9,
        global = 9
    );
    let login = policy!(name = "login", window = "1500ms", per(ip, account) = 9, per(ns) = 9);
    let api = policy!(name = "api", window = "1m", per(org) = 9, partition_by = org);
    let v6 = RateContext::new().ip("2001:db8::1");
    fx.admitted(&export, &user("ada").project("acme/site").namespace(7), 1).await;
    fx.admitted(&export, &v6.clone().project("x".repeat(65)).namespace(None::<u8>), 1).await;
    fx.admitted(&login, &v6.with("account", "a b,c=é%").with("ns", ""), 1).await;
    fx.admitted(&api, &RateContext::new().with("org", "{7}"), 1).await;
    assert_eq!(
        server(&fx).keys(),
        [
            "rl:1:{api/%7B7%7D}:s1m:org=%7B7%7D",
            "rl:1:{export}:s5m",
            "rl:1:{export}:s5m:cid=ada",
            "rl:1:{export}:s5m:cid=ip=2001:db8::",
            "rl:1:{export}:s5m:ns=7",
            "rl:1:{export}:s5m:proj=#9537c5fdf120482f7d58d25e9ed583f52c02b4e3",
            "rl:1:{export}:s5m:proj=acme/site",
            "rl:1:{login}:s1s500ms:.ns=",
            "rl:1:{login}:s1s500ms:account=a%20b%2Cc%3D%C3%A9%25,ip=2001:db8::",
        ]
    );
}

#[tokio::test]
async fn a_key_that_lost_its_expiry_still_runs_out_and_gets_a_new_one() {
    let (fx, key) = (Fixture::new(Store::Redis), "rl:1:{three}:s1h:user=ada");
    fx.admitted(&crate::THREE, &user("ada"), 3).await;
    server(&fx).run(&["PERSIST", key]);
    fx.advance(60 * MINUTE);
    assert_eq!(fx.admitted(&crate::THREE, &user("ada"), 4).await, 3);
    assert!(server(&fx).query::<i64>(&["PTTL", key]) > 0);
}

#[tokio::test]
async fn a_key_of_another_type_or_with_garbage_starts_afresh() {
    let (fx, ada) = (Fixture::new(Store::Redis), user("ada").project("a"));
    for command in [
        ["SET", "12"],
        ["SET", ""],
        ["RPUSH", "x"],
        ["SADD", "x"],
        ["SET", "some text that is long enough"],
    ] {
        for (key, _) in VALUES.into_iter().chain(QUOTA_VALUES) {
            server(&fx).run(&["DEL", key]);
            server(&fx).run(&[command[0], key, command[1]]);
        }
        assert_eq!(fx.admitted(&EVERY_KIND, &ada, 1).await, 1);
        assert_eq!(fx.remaining(&EVERY_KIND, &ada).await, [9, 19, 29, 4, 4]);
        assert_eq!(fx.admitted(&QUOTAS, &ada, 1).await, 1);
        assert_eq!(fx.remaining(&QUOTAS, &ada).await, [9, 99, 49]);
    }
}

#[tokio::test]
async fn no_damaged_value_fails_its_call_or_another_in_the_batch() {
    let (fx, ada) = (Fixture::new(Store::Redis), user("ada").project("a"));
    let (mut rng, start) = (fastrand::Rng::with_seed(7), fx.clock.now());
    for round in 0..800 {
        let (policy, values) = [(&EVERY_KIND, &VALUES[..]), (&QUOTAS, &QUOTA_VALUES)][round % 2];
        for &(key, pinned) in values {
            let mut value = bytes(pinned);
            for _ in 0..rng.usize(..3) {
                let at = rng.usize(..value.len());
                value[at] = [0, 255, rng.u8(..)][rng.usize(..3)];
            }
            value.resize(if rng.usize(..8) == 0 { rng.usize(..70) } else { value.len() }, 0);
            server(&fx).run(&[b"SET".to_vec(), key.into(), value]);
        }
        fx.clock.set(start + rng.u32(..70) * MINUTE);
        let other = RateContext::new().user(round);
        let (damaged, sound) =
            tokio::join!(fx.limiter.check(policy, &ada), fx.admitted(&crate::THREE, &other, 1));
        assert_eq!(sound, 1);
        match damaged {
            Ok(permit) => permit.settle(rng.u8(..3)).await,
            Err(error) => assert!(error.is_limited(), "{error}"),
        }
        fx.limiter.reset(policy, &ada).await.unwrap();
    }
}
