//! `check` on what managed services and proxies do differently.

use ratelimit_tests::{Cluster, Redis, Twemproxy, one_shard_cluster};

use super::Tool;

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
