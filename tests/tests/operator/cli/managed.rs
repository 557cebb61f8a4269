//! `check` on what managed services and proxies do differently.

use ratelimit_core::{RateContext, policy};
use ratelimit_tests::{Cluster, EnvoyProxy, Logs, Redis, Tap, Twemproxy, one_shard_cluster};

use super::{Tool, charge};

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn persistence_is_reported_and_its_absence_is_a_warning() {
    for (configuration, texts) in [
        ("", ["long windows and calendars, set appendonly", "0 problems, 1 warning"]),
        ("appendonly yes", ["an append-only file", "0 problems, 0 warnings"]),
        ("save 60 1", ["its persistence is snapshots", "0 problems, 0 warnings"]),
        ("rename-command CONFIG \"\"", ["shows any persistence", "0 problems, 1 warning"]),
    ] {
        let redis = Redis::start_with(configuration);
        // A busy machine must not add the warning for a slow reply.
        Tool::on(&redis.url()).with("RATE_LIMIT_TIMEOUT", "10s").run("check").assert(0, &texts);
    }
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn a_cluster_behind_single_passes_only_with_one_shard() {
    let node = one_shard_cluster();
    Tool::on(&node.url()).run("check").assert(0, &["each hash tag gets script calls of its own"]);
    Tool::on(&node.url()).run("top").assert(0, &[]);

    // This user cannot ask for the layout.
    for node in &Cluster::start().nodes {
        node.run(&["ACL", "SETUSER", "app", "on", ">secret", "~rl:*", "+@all", "-cluster"]);
        let tool = Tool::on(&node.url().replace("//", "//app:secret@"));
        tool.run("check").assert(1, &["set RATE_LIMIT_REDIS_TOPOLOGY to `cluster`"]);
    }
}

#[test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
fn twemproxy_passes_and_a_missing_hash_tag_is_named() {
    for has_hash_tag in [true, false] {
        let proxy = Twemproxy::start(has_hash_tag);
        let answer = Tool::on(&proxy.url()).run("check");
        answer.assert(0, &["it ran the service's script", "it hides the settings of its servers"]);
        assert_eq!(answer.stdout.contains("set `hash_tag: \"{}\"`"), !has_hash_tag, "{answer:?}");
        Tool::on(&proxy.url()).run("top").assert(3, &["REDIS_URL to each server behind it"]);
        assert!(proxy.shards.iter().all(|shard| shard.keys().is_empty()));
    }
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn an_acl_without_time_gets_both_remedies() {
    let redis = Redis::start_with("user default on nopass ~* +@all -time");
    let tool = Tool::on(&redis.url());
    tool.run("check").assert(1, &["grant it `+time`", "RATE_LIMIT_REDIS_CLOCK set to `client`"]);
    tool.with("RATE_LIMIT_REDIS_CLOCK", "client").run("check").assert(0, &[]);
}

#[test]
fn a_server_that_hangs_up_on_everything_is_not_taken_for_a_proxy() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let tool = Tool::on(&format!("redis://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    tool.run("check").assert(1, &["start the URL with `rediss://`"]);
    tool.run("top").assert(3, &["start the URL with `rediss://`"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn envoy_gives_right_answers_or_a_refusal_with_its_cause() {
    let (policy, ada) =
        (policy!(name = "p", window = "1h", per_user = 2), RateContext::new().user("ada"));
    let servers = [Redis::start(), Redis::start_with("maxmemory-policy allkeys-lru")];

    let one = EnvoyProxy::start(&servers[1..]);
    let tool = Tool::on(&one.url());
    charge(&tool.service(), &policy, &ada, 2).await;
    tool.run("top").assert(0, &["1 counter in use, 1 used up"]);
    tool.run("status --user ada").assert(1, &["2/2"]);
    tool.run("reset --user ada").assert(0, &["Cleared 1 counter"]);
    tool.run("check").assert(0, &["its eviction policy is `allkeys-lru`"]);

    let two = EnvoyProxy::start(&servers);
    let tool = Tool::on(&two.url());
    charge(&tool.service(), &policy, &ada, 2).await;
    for command in ["top", "status --user ada", "reset --user ada"] {
        tool.run(command).assert(3, &["merges the replies", "each server behind it in turn"]);
    }
    assert!(tool.service().check(&policy, &ada).await.unwrap_err().is_limited());
    let answer = tool.run("check");
    answer.assert(0, &["it hides the settings of its servers"]);
    assert!(!answer.stdout.contains("noeviction"), "{answer:?}");
    tool.published("p").await;
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_server_with_wrong_arithmetic_is_refused_loudly() {
    const CAUSE: &str = "its Lua does not keep whole numbers of 53 bits";
    let (redis, logs) = (Redis::start(), Logs::capture());
    let tap = Tap::with_wrong_arithmetic(&redis);
    let tool = Tool::on(&tap.url());
    tool.run("check").assert(1, &[CAUSE]);

    let (service, policy) = (tool.service(), policy!(name = "p", window = "1h", global = 2));
    let error = service.check(&policy, &RateContext::new()).await.unwrap_err();
    assert!(error.is_unavailable(), "{error}");
    assert!(service.health().await.problems().concat().contains(CAUSE));
    assert!(logs.with(tap.url().trim_start_matches("redis://")).concat().contains(CAUSE));
    assert_eq!(redis.keys(), [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_32_bit_server_passes_and_keeps_the_fleets_lists() {
    let redis = Redis::start_32_bit();
    let (tool, ada) = (Tool::on(&redis.url()), RateContext::new().user("ada"));
    let (service, policy) = (tool.service(), policy!(name = "p", window = "1h", per_user = 2));
    tool.run("check").assert(0, &["it ran the service's script"]);
    charge(&service, &policy, &ada, 2).await;
    tool.published("p").await;
    tool.run("status --user ada").assert(1, &["2/2"]);

    let is_blocked = async || service.peek(&policy, &ada).await.unwrap().is_blocked();
    let id = tool.set("--user ada --mode block --for 366d");
    ratelimit_tests::eventually("the block arrives", is_blocked).await;
    assert!(redis.query::<i64>(&["TTL", "rl:1:{@fleet}:overrides"]) > 365 * 86_400);
    tool.run(&format!("unset {id}")).assert(0, &[]);
    ratelimit_tests::eventually("the block ends", async || !is_blocked().await).await;
}
