//! The catalogue and the shared overrides.

use std::time::Duration;

use ratelimit_core::admin::{Deployment, Entry};
use ratelimit_core::{Limit, Limiter, ManualClock, Policy, RateContext, policy};
use ratelimit_tests::{Logs, Proxy, Redis, Twemproxy, eventually};
use serde_json::json;

use super::{Tool, charge};

static EXPORT: Policy =
    policy!(name = "export", window = "5m", per_project = 10, per_namespace = 50);
const OVERRIDES: &str = "rl:1:{@fleet}:overrides";

fn acme() -> RateContext {
    RateContext::new().namespace("acme").project("site").ip("203.0.113.7")
}

async fn started(redis: &Redis) -> (Tool, Limiter) {
    let tool = Tool::on(&redis.url());
    let service = tool.service();
    charge(&service, &EXPORT, &acme(), 1).await;
    tool.published("export").await;
    (tool, service)
}

async fn number(service: &Limiter) -> u64 {
    service.peek(&EXPORT, &acme()).await.unwrap().limits()[0].number()
}

async fn until_number_is(service: &Limiter, wanted: u64) {
    eventually("the service has the number", async || number(service).await == wanted).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_shared_block_refuses_a_waiter_and_the_first_call_of_a_new_process() {
    let redis = Redis::start();
    let (tool, service) = started(&redis).await;
    let (slow, acme) = (policy!(name = "slow", window = "1h", global = 1, wait = "2h"), acme());
    charge(&service, &slow, &acme, 1).await;
    let block = async { tool.set("--namespace acme --mode block --for 1h") };
    let (waited, _) = tokio::join!(service.check(&slow, &acme), block);
    assert!(waited.unwrap_err().is_blocked());

    for policy in [&EXPORT, &slow, &policy!(name = "free", window = "1h", global = None::<u32>)] {
        assert!(tool.service().check(policy, &acme).await.unwrap_err().is_blocked());
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn the_catalogue_has_limits_constant_numbers_and_options() {
    const MOST: u32 = 30;
    let redis = Redis::start();
    let (tool, tokens) = (Tool::on(&redis.url()), 900);
    tool.run("policies").assert(0, &["No process has published a policy"]);
    let chat = policy!(
        name = "chat",
        per_project = bucket(2 * MOST, "1m", burst = 5),
        per_project = sliding(tokens, "1m", name = "tokens", cost = tokens / 9),
        per_ip = ban("5m", "1h"),
        wait = "2s",
        shadow,
    );
    let service = tool.service();
    charge(&service, &chat, &acme(), 1).await;
    for number in [7, 8] {
        let built = Policy::builder("built").global(Limit::fixed(number, Duration::from_mins(1)));
        charge(&service, &built.global(Limit::concurrent(3)).build().unwrap(), &acme(), 1).await;
    }
    charge(&service, &EXPORT, &acme(), 1).await;
    tool.published("export").await;

    let policies = &tool.json("policies")["policies"];
    assert_eq!(
        [&policies[0]["limits"][0]["number"], &policies[0]["limits"][1]["number"]],
        [&json!("computed"), &json!(3)]
    );
    assert_eq!(policies[1]["options"], json!({ "shadow": true, "wait": "2s" }));
    tool.run("policies").assert(
        0,
        &[
            "3 policy names",
            "60, burst 5",
            "computed, cost computed (project:sliding:1m)",
            "5m 1h",
            "s ago",
        ],
    );
    let stored: String = redis.query(&["GET", "rl:1:{@fleet}:policies"]);
    let fields = "policy=export&limit=project%3Asliding%3A5m&number=10&limit=namespace%3Asliding%3A5m&number=50";
    assert!(stored.lines().any(|line| line.splitn(3, ' ').last() == Some(fields)), "{stored}");
    assert!(redis.query::<i64>(&["TTL", "rl:1:{@fleet}:policies"]) > 29 * 86_400);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_change_reaches_every_process_under_the_released_acl_and_is_recorded() {
    let redis = Redis::start_with("user limiter on >pw ~rl:* +eval +evalsha +mget +set +del +time");
    let tool = Tool::on(&redis.url().replace("//", "//limiter:pw@"));
    let services = [tool.service(), tool.service()];
    for service in &services {
        assert_eq!(number(service).await, 10);
    }
    tool.published("export").await;
    let raise = "--policy export --namespace acme --limit project:sliding:300s=1_000 --for 2h";
    tool.run(&format!("set {raise} --dry-run")).assert(0, &["Would set", "project:sliding:5m  10"]);
    let id = tool.set(&format!("{raise} --by ada --reason migration\n\x1b[2J"));
    for service in &services {
        until_number_is(service, 1_000).await;
    }
    let new = tool.service();
    assert!(new.health().await.is_healthy());
    assert_eq!(number(&new).await, 1_000, "a process that is ready has it for its first call");
    let stored: String = redis.query(&["GET", OVERRIDES]);
    assert!(stored.contains(" policy=export&when.namespace=acme&number.project%3Asliding%3A5m=1000&note.by=ada&note.at=20"), "{stored}");

    let entry = &tool.json("overrides")["overrides"][0];
    assert_eq!(
        [&entry["id"], &entry["by"], &entry["limits"]["project:sliding:5m"]],
        [&json!(id), &json!("ada"), &json!(1_000)]
    );
    tool.run("overrides")
        .assert(0, &["1 shared override in force", "when namespace=acme", r"migration\n\u{1b}[2J"]);

    tool.run(&format!("unset {id} --reason done")).assert(0, &["Unset"]);
    tool.run(&format!("unset {id}")).assert(2, &["is in force: `ratelimit overrides` lists"]);
    until_number_is(&services[0], 10).await;
    let changes = &tool.json("overrides")["changes"];
    assert_eq!(
        [&changes[0]["action"], &changes[0]["reason"], &changes[1]["action"]],
        ["unset", "done", "set"]
    );
    assert!(changes[0]["by"].as_str().unwrap().contains('@') && changes[1]["id"] == id);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn an_entry_outlasts_a_failing_redis_and_ends_by_itself_whatever_our_clock_says() {
    let mut redis = Redis::start();
    let (tool, _) = started(&redis).await;
    tool.set("--policy export --limit project:sliding:5m=99 --for 2h");
    // This clock is years ahead of Redis's.
    let clock = ManualClock::new();
    let service = tool
        .builder()
        .clock(&clock)
        .on_store_failure(ratelimit_core::OnStoreFailure::Local)
        .build()
        .unwrap();
    until_number_is(&service, 99).await;
    redis.kill();
    clock.advance(Duration::from_mins(110));
    assert_eq!(number(&service).await, 99);
    clock.advance(Duration::from_mins(10));
    assert_eq!(number(&service).await, 10);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_redis_that_lost_its_data_is_told_the_policies_again() {
    let redis = Redis::start();
    let (tool, service) = started(&redis).await;
    tool.set("--policy export --limit project:sliding:5m=99 --for 2h");
    until_number_is(&service, 99).await;
    redis.query::<()>(&["FLUSHALL"]);
    until_number_is(&service, 10).await;
    // The connection stays open, and there is no override whose loss the process could notice.
    for _ in 0..2 {
        tool.published("export").await;
        redis.query::<()>(&["FLUSHALL"]);
    }
    tool.run("set --policy export --limit project:sliding:5m=7 --for 2h").assert(0, &["Set "]);
    until_number_is(&service, 7).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn operators_at_once_lose_no_change_and_the_last_hundred_are_kept() {
    let redis = Redis::start();
    let (tool, _) = started(&redis).await;
    std::thread::scope(|scope| {
        for operator in 0..4 {
            let tool = &tool;
            scope.spawn(move || {
                for user in 0..26 {
                    tool.set(&format!("--user {operator}-{user} --mode off --for 1h"));
                }
            });
        }
    });
    let json = tool.json("overrides");
    assert_eq!(
        ["overrides", "changes"].map(|list| json[list].as_array().unwrap().len()),
        [104, 100]
    );
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn set_refuses_mistakes_and_warns_of_what_outranks_it() {
    let redis = Redis::start();
    let (tool, service) = started(&redis).await;
    charge(
        &service,
        &policy!(name = "runs", per_project = concurrent(2, name = "slots")),
        &acme(),
        1,
    )
    .await;
    tool.published("runs").await;
    for (arguments, message) in [
        ("--policy exprot --mode off --for 1h", "a policy `exprot`: the nearest is `export`"),
        (
            "--policy export --limit project:sliding:1m=5 --for 1h",
            "the nearest is `project:sliding:5m`",
        ),
        ("--policy export --mode off", "--for"),
        ("--policy export --mode off --for 2w", "is not a duration"),
        ("--policy export --for 1h", "this changes nothing"),
        ("--mode block --for 1h", "every policy for everyone"),
        ("--user  --mode block --for 1h", "`user` is empty"),
        ("--ip 203.0.113.0/33 --mode block --for 1h", "203.0.113.0/33"),
        ("--policy export --limit project:sliding:5m --for 1h", "give a limit and its number"),
        ("--policy export --limit project:sliding:5m=1k --for 1h", "is not a number"),
        ("--policy runs --limit slots=5000 --for 1h", "use 0 to 1000"),
        (
            &format!("--user ada --mode off --for 1h --reason {}", "x".repeat(5000)),
            "shorten its reason",
        ),
    ] {
        tool.run(&format!("set {arguments}")).assert(2, &[message]);
    }
    assert_eq!(tool.json("overrides")["changes"], json!([]));
    tool.run("set --policy next --mode off --for 1h --force")
        .assert(0, &["warning: no process has published"]);
    tool.run("set --field orgg=7 --mode off --for 1h")
        .assert(0, &["no limit is counted by `orgg`", "export", "runs"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[[exempt]]\nnetworks = ['203.0.0.0/16']").unwrap();
    let tool = tool.with("RATE_LIMIT_OVERRIDES", file.path().to_str().unwrap());
    tool.run("set --ip 203.0.113.0/24 --mode block --for 1h")
        .assert(0, &["outranked by line 2: the exemption"]);
    let id = tool.set("--policy export --namespace acme --limit project:sliding:5m=7 --for 1h");
    tool.run("set --policy export --limit project:sliding:5m=70 --for 1h")
        .assert(0, &[&format!("outranked by shared override {id}")]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn malformed_entries_are_skipped_and_the_others_apply() {
    let (redis, logs) = (Redis::start(), Logs::capture());
    let (tool, service) = started(&redis).await;
    let junk = "junk\nbad1 99999999999999 policy=export&mode=sideways\nbad2 99999999999999 policy=export&mode=off&unless.user=ada\n\
                good 99999999999999 policy=export&number.project:sliding:5m=77&note.later=1\nx 99999999999999999999999 ";
    redis.query::<()>(&["MSET", OVERRIDES, junk, "rl:1:{@fleet}:version", "by hand"]);
    until_number_is(&service, 77).await;
    assert!(logs.with("shared override bad1")[0].contains("skipped=3"));
    tool.run("overrides").assert(0, &["the services skip shared override bad2", "2 of the lines"]);
    tool.run("unset bad1").assert(0, &[]);

    for list in ["version", "overrides", "changes", "policies"] {
        let key = format!("rl:1:{{@fleet}}:{list}");
        redis.query::<()>(&["DEL", &key]);
        redis.query::<()>(&["LPUSH", &key, "another type"]);
    }
    tool.set("--policy export --limit project:sliding:5m=88 --for 1h --force");
    until_number_is(&service, 88).await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn ten_thousand_entries_are_read_once_and_twenty_thousand_are_the_most() {
    let redis = Redis::start();
    let (tool, service) = started(&redis).await;
    let entries = |count| {
        let line = |at| {
            format!(
                "e{at} 99999999999999 policy=export&when.project=p{at}&number.project:sliding:5m=1"
            )
        };
        (0..count).map(line).collect::<Vec<_>>().join("\n")
    };
    redis.query::<()>(&["SET", OVERRIDES, &entries(10_000)]);
    tool.set("--policy export --project site --limit project:sliding:5m=5 --for 1h");
    until_number_is(&service, 5).await;

    let seeded = service.peek(&EXPORT, &acme().project("p9999")).await.unwrap();
    assert_eq!(seeded.limits()[0].number(), 1);

    // A new process reads the whole list, on a connection that its calls do not use.
    let relay = Proxy::to(&redis).await;
    relay.record();
    let service = Tool::on(&relay.url()).service();
    until_number_is(&service, 5).await;
    assert_eq!(relay.traffic().connections.len(), 2);

    // From now on it is sent only the edits.
    let fleet = Deployment::locate(tool.builder()).await.unwrap().fleet().await.unwrap();
    let five = fleet.overrides().last().unwrap();
    let mut settings = five.settings().unwrap();
    settings.numbers[0].1 = "6".into();
    let six = Entry::new(&settings, five.until(), &[]).unwrap();
    fleet.add(&six, &[]).await.unwrap();
    until_number_is(&service, 6).await;
    for entry in [six, five] {
        assert!(fleet.remove(&entry, &[]).await.unwrap());
    }
    until_number_is(&service, 10).await;
    assert_eq!(relay.traffic().connections.len(), 2);

    redis.query::<()>(&["SET", OVERRIDES, &entries(20_000)]);
    tool.run("set --user ada --mode off --for 1h").assert(2, &["20,000 shared overrides already"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn check_looks_the_files_names_up() {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    let check = |policy: &str, limit: &str| {
        std::fs::write(
            &file,
            format!("[[override]]\npolicy = '{policy}'\nlimits = {{ '{limit}' = 5 }}"),
        )
        .unwrap();
        Tool::on(&redis.url())
            .with("RATE_LIMIT_OVERRIDES", file.path().to_str().unwrap())
            .run("check")
    };
    check("exprot", "project:sliding:5m").assert(0, &["its names were not checked"]);
    let _service = started(&redis).await;
    check("export", "project:sliding:5m")
        .assert(0, &["names only policies and limits that are published"]);
    check("exprot", "project:sliding:5m").assert(
        1,
        &["line 3: no process has published a policy `exprot`: the nearest is `export`"],
    );
    check("export", "project:sliding:1m")
        .assert(1, &["in policy `export`: the nearest is `project:sliding:5m`"]);
    check("next_release", "project:sliding:5m").assert(0, &["a policy `next_release`"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_change_gets_through_a_proxy_that_ignores_hash_tags() {
    let proxy = Twemproxy::start(false);
    let tool = Tool::on(&proxy.url());
    let service = tool.service();
    assert_eq!(number(&service).await, 10);
    tool.published("export").await;
    tool.set("--policy export --limit project:sliding:5m=99 --for 1h");
    until_number_is(&service, 99).await;
    tool.set("--user ada --mode off --for 1h");
    assert_eq!(tool.json("overrides")["overrides"].as_array().unwrap().len(), 2);
}
