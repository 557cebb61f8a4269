//! `status`, `top` and `reset`.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use ratelimit_core::{ManualClock, Policy, RateContext, policy};
use ratelimit_tests::Redis;
use serde_json::{Value, json};

use super::{Tool, charge};

const MINUTE: Duration = Duration::from_mins(1);

static EXPORT: Policy = policy!(
    name = "export",
    window = "1h",
    per_client_id = 2,
    per(project, user) = 4,
    per_project = 5,
    global = 6,
);

fn in_site(user: &str) -> RateContext {
    RateContext::new().user(user).project("acme/site")
}

fn start() -> (Redis, Tool) {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    (redis, tool)
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn every_algorithm_reads_as_the_limiter_peeks_it() {
    let (_redis, tool) = start();
    let policy = policy!(
        name = "all",
        per_user = sliding(9, "1h"),
        per_user = sliding(1000, "2h", cost = 100),
        per_user = fixed(10, "366d"),
        per_user = fixed(10, "1ms"),
        per_user = bucket(7, "2h", burst = 50, cost = 5),
        per_user = distinct(project, 9, "1h"),
    );
    // A history that ends now, of which the first call has left the hour.
    let clock = ManualClock::new();
    clock.set(SystemTime::now() - 63 * MINUTE);
    let past = tool.builder().clock(&clock).client_time(true).build().unwrap();
    let (ada, mut permits) = (RateContext::new().user("ada"), Vec::new());
    // This lease has run out, since its process's clock stands still as if it had been killed.
    let (held, stopped) = (policy!(name = "all", per_user = concurrent(2)), ManualClock::new());
    stopped.set(clock.now());
    let killed = tool.builder().clock(&stopped).client_time(true).build().unwrap();
    permits.push(killed.check(&held, &ada).await.unwrap());
    for project in 0..10 {
        permits.push(past.check(&policy, &ada.clone().project(project)).await.unwrap());
        clock.advance(7 * MINUTE);
    }
    permits.pop().unwrap().settle([("user:sliding:2h", 500), ("user:bucket:2h", 500)]).await;
    let service = tool.service();
    permits
        .extend(join_all([(); 2].map(|()| service.check(&held, &ada))).await.into_iter().flatten());

    let at_cost_one = policy!(
        name = "all",
        per_user = sliding(9, "1h"),
        per_user = sliding(1000, "2h"),
        per_user = fixed(10, "366d"),
        per_user = bucket(7, "2h", burst = 50),
        per_user = distinct(project, 9, "1h"),
        per_user = concurrent(2),
    );
    let before = service.peek(&at_cost_one, &ada).await.unwrap();
    let status = tool.json("status --user ada");
    let after = service.peek(&at_cost_one, &ada).await.unwrap();

    let counters = status["counters"].as_array().unwrap();
    assert_eq!(counters.len(), 6, "{status:#}");
    for (before, after) in before.limits().iter().zip(after.limits()) {
        let counter = counters.iter().find(|counter| counter["limit"] == before.id()).unwrap();
        let numbers =
            ["number", "capacity", "remaining"].map(|field| counter[field].as_u64().unwrap());
        assert_eq!(numbers, [before.number(), before.capacity(), before.remaining()], "{counter}");
        assert!(before.is_exceeded() && counter["blocked"] == true, "{counter}");
        let wait = Duration::from_millis(counter["wait_ms"].as_u64().unwrap());
        let waits = after.wait().unwrap()..=before.wait().unwrap() + Duration::from_millis(1);
        assert!(waits.contains(&wait), "{counter} is not within {waits:?}");
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn status_says_why_and_until_when() {
    let (_redis, tool) = start();
    let service = tool.service();
    charge(&service, &EXPORT, &in_site("ada"), 2).await;
    charge(&service, &EXPORT, &in_site("bob"), 1).await;

    let status = tool.json("status --user ada");
    let (until, wait) = (&status["until"], &status["counters"][0]["wait_ms"]);
    assert_eq!(
        status["counters"][0],
        json!({
            "policy": "export", "limit": "client_id:sliding:1h", "fields": { "client_id": "ada" },
            "number": 2, "capacity": 2, "used": 2, "remaining": 0, "blocked": true,
            "wait_ms": wait, "until": until, "key": "rl:1:{export}:s1h:cid=ada",
        })
    );
    assert_eq!([&status["blocked"], &status["complete"]], [true, true]);
    let reason = format!(
        "until {}: client_id:sliding:1h of policy export is used up.",
        until.as_str().unwrap()
    );
    let answer = tool.run("status --user ada");
    answer.assert(1, &["Blocked for ", &reason, "project=acme/site user=ada  2/4   no"]);
    assert_eq!(answer.stderr, "");

    tool.run("status --user bob").assert(0, &["Not blocked by these counters", "add --project"]);
    tool.run("status --user eve").assert(0, &["Not blocked: no counter in use matches, of 6"]);

    charge(&service, &EXPORT, &in_site("bob"), 1).await;
    charge(&service, &EXPORT, &in_site("cy").project("blog"), 2).await;
    tool.run("status --user eve").assert(1, &["global:sliding:1h of policy export", "everyone"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_caller_is_found_under_every_kind_of_key() {
    let (_redis, tool) = start();
    let service = tool.service();
    let login =
        policy!(name = "login", window = "1h", per_ip = 9, per_client_id = 9, per(ns, ip) = 9);
    let runs = policy!(
        name = "runs",
        window = "1h",
        per(org) = 9,
        per(org, namespace) = 9,
        partition_by = org
    );
    let anonymous = RateContext::new().user(None::<u8>).with("ns", "eu");
    let (medium, long) = ("é,={}%".repeat(6), "x".repeat(65));
    for address in ["2001:db8:0:1::1", "203.0.113.9"] {
        charge(&service, &login, &anonymous.clone().ip(address), 1).await;
    }
    for org in ["7", &medium, &long] {
        charge(&service, &runs, &RateContext::new().with("org", org).namespace("acme"), 1).await;
    }

    let by_address = ["client_id:sliding:1h", "ip+ns:sliding:1h", "ip:sliding:1h"];
    let by_org = ["namespace+org:sliding:1h", "org:sliding:1h"];
    for (flags, limits) in [
        ("--ip 2001:db8:0:1::ffff", &by_address[..]),
        ("--ip ::ffff:203.0.113.9", &by_address),
        ("--ip 64:ff9b::203.0.113.9", &by_address),
        ("--ip 203.0.113.9:443", &by_address),
        ("--ip [2001:db8:0:1::1]:443", &by_address),
        ("--ip 2001:db8:0:2::1", &[]),
        ("--ip 2001:db8:0:1::1 --ipv6-prefix 48", &[]),
        ("--user 203.0.113.9", &[]),
        ("--user ip=203.0.113.9", &[]),
        ("--field ns=eu", &[by_address[1]; 2]),
        ("--namespace eu", &[]),
        ("--field org=7", &by_org),
        ("--field org=7 --namespace other", &by_org[1..]),
        ("--field org=7 --policy runs --limit org:sliding:60m", &by_org[1..]),
        ("--field org=7 --policy run", &[]),
        (&format!("--field org={medium}"), &by_org),
        (&format!("--field org={long}"), &by_org),
        (&format!("--field org={long}x"), &[]),
    ] {
        assert_eq!(tool.limits(&format!("status {flags}")), limits, "{flags}");
    }
    let fields =
        tool.column(&format!("status --field org={medium} --limit org:sliding:1h"), "fields");
    assert_eq!(fields, [json!({ "org": medium })]);
    tool.run("top").assert(0, &["client_id=<ip 203.0.113.9>", "org=<hash "]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn another_client_at_the_same_address_is_left_out_once_a_user_is_named() {
    let (_redis, tool) = start();
    let policy = policy!(name = "p", window = "1h", per(client_id, ip) = 9);
    charge(&tool.service(), &policy, &RateContext::new().user("bob").ip("192.0.2.1"), 1).await;
    assert_eq!(tool.json("status --ip 192.0.2.1")["total"], 1);
    assert_eq!(tool.json("status --ip 192.0.2.1 --user ada")["total"], 0);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn status_lists_the_overrides_that_apply_and_works_without_them() {
    let (_redis, tool) = start();
    let file = tempfile::NamedTempFile::new().unwrap();
    let tool = tool.with("RATE_LIMIT_OVERRIDES", file.path().to_str().unwrap());
    let banned = "[[override]]\npolicy = 'export'\nwhen.user = 'eve'\nlimits.'user:fixed:1m' = 0";
    std::fs::write(&file, format!("{banned}\n[[exempt]]\nnetworks = ['10.0.0.0/8']")).unwrap();

    let ban = "line 4: the number of `user:fixed:1m` in policy `export` when user = \"eve\" is 0";
    tool.run("status --user eve").assert(0, &[ban]);
    assert_eq!(tool.json("status --user eve --policy login")["overrides"], json!([]));
    assert_eq!(
        tool.json("status --user ada --ip 10.0.0.1")["overrides"],
        json!(["line 6: the exemption of 10.0.0.0/8"])
    );

    std::fs::write(&file, "oops").unwrap();
    tool.run("status --user eve").assert(0, &["Not blocked", "the overrides are left out"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn top_ranks_many_counters_by_scanning_its_own_prefix() {
    let (redis, tool) = start();
    let (service, policy) = (tool.service(), policy!(name = "api", window = "1h", per_user = 10));
    let callers: Vec<_> = (0..2500).map(|user| RateContext::new().user(user)).collect();
    join_all(callers.iter().map(|caller| charge(&service, &policy, caller, 1))).await;
    charge(&service, &policy, &callers[7], 9).await;
    charge(&service, &policy, &callers[8], 5).await;
    let large = policy!(name = "api2", window = "1h", per_user = 1000, cost = 400);
    charge(&service, &large, &callers[9], 1).await;
    let neighbour = tool.clone().with("RATE_LIMIT_PREFIX", "rl2");
    charge(&neighbour.service(), &policy, &callers[1], 10).await;

    assert_eq!(tool.column("top -n 4", "used"), [10, 6, 400, 1]);
    assert_eq!(tool.column("top -n 3 --policy api", "used"), [10, 6, 1]);
    assert_eq!(neighbour.column("top", "fields"), [json!({ "user": "1" })]);
    tool.run("top").assert(0, &["2501 counters in use, 1 used up.", "... and 2471 more"]);
    assert_eq!(redis.info("cmdstat_keys"), "");
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn reset_clears_what_is_named_and_leaves_shared_budgets() {
    let (redis, tool) = start();
    let service = tool.service();
    let remaining = async |user| {
        let usage = service.peek(&EXPORT, &in_site(user)).await.unwrap();
        usage.limits().iter().map(ratelimit_core::LimitStatus::remaining).collect::<Vec<_>>()
    };
    charge(&service, &EXPORT, &in_site("ada"), 2).await;
    charge(&service, &EXPORT, &in_site("adam"), 1).await;
    let keys = redis.keys();

    for flags in ["reset", "reset --policy export", "reset --dry-run"] {
        tool.run(flags).assert(2, &["name a caller"]);
    }
    tool.run("reset --global").assert(2, &["add --policy"]);
    tool.run("reset --user ada --field user=bob").assert(2, &["`user` is given twice"]);
    tool.run("reset --user ada --dry-run").assert(0, &["Would clear 2 counters", "client_id=ada"]);
    tool.run("reset --user ada*").assert(0, &["Nothing to clear"]);
    tool.run("reset --user ada --policy login").assert(0, &["Nothing to clear"]);
    assert_eq!(redis.keys(), keys);

    let cleared = tool.json("reset --user ada -n 1");
    assert_eq!([&cleared["total"], &cleared["dry_run"]], [&Value::from(2), &false.into()]);
    assert_eq!(remaining("ada").await, [2, 4, 2, 3]);
    assert_eq!(remaining("adam").await, [1, 3, 2, 3]);

    tool.run("reset --project acme/site --limit project:sliding:1h")
        .assert(0, &["Cleared 1 counter,"]);
    assert_eq!(remaining("adam").await, [1, 3, 5, 3]);
    tool.run("reset --global --policy export").assert(0, &["Cleared 1 counter,"]);
    assert_eq!(remaining("adam").await, [1, 3, 5, 6]);
}
