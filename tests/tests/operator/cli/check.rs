//! `check`.

use ratelimit_tests::Redis;

use super::Tool;

/// The messages of one level.
fn findings(tool: &Tool, level: &str) -> Vec<String> {
    let json = tool.json("check");
    let found = json["findings"].as_array().unwrap().iter().filter(|found| found["level"] == level);
    found.map(|found| found["message"].as_str().unwrap().into()).collect()
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn every_problem_is_reported_and_redis_is_still_tried() {
    let redis = Redis::start_with("maxmemory-policy allkeys-lru");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[[override]]\npolicy = 'p'\nmode = 'of'\n[[exempt]]\nnetworks = ['x']")
        .unwrap();
    let tool = Tool::on(&redis.url())
        .with("RATE_LIMIT_MODE", "reddis")
        .with("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "10.0.0.0/8, proxy.internal")
        .with("RATE_LIMIT_ON_STORE_FAILURE", "open")
        .with("RATE_LIMIT_OVERRIDES", file.path().to_str().unwrap())
        .with("RATE_LIMIT_PREFIX", "a b")
        .with("RATE_LIMIT_TIMEOUT", "250")
        .with("RATE_LIMIT_TIMOUT", "1s");

    let problems = findings(&tool, "problem");
    let variables: Vec<_> =
        problems.iter().map(|problem| problem.split(':').next().unwrap()).collect();
    let expected = [
        "MODE",
        "TRUSTED_PROXY_CIDRS",
        "ON_STORE_FAILURE",
        "OVERRIDES",
        "OVERRIDES",
        "PREFIX",
        "TIMEOUT",
    ];
    assert_eq!(variables, expected.map(|name| format!("RATE_LIMIT_{name}")));
    let warnings = ["RATE_LIMIT_TIMOUT is not a variable", "its eviction policy is `allkeys-lru`"];
    tool.run("check").assert(1, &["line 3", "line 5", "7 problems", warnings[0], warnings[1]]);
    assert_eq!(tool.json("check")["ok"], false);
    assert_eq!(redis.keys(), [""; 0]);
}

#[test]
fn only_the_variables_of_the_mode_are_required() {
    Tool(Vec::new()).run("check").assert(1, &["RATE_LIMIT_MODE: it is not set", "1 problem,"]);
    Tool::in_mode("redis")
        .run("check")
        .assert(1, &["REDIS_URL: it is not set", "Redis was not tried"]);
    Tool::in_mode(" Memory ")
        .with("REDIS_URL", "x")
        .run("check")
        .assert(0, &["0 problems, 0 warnings"]);
    let trusting = Tool::in_mode("memory").with("RATE_LIMIT_TRUSTED_PROXY_CIDRS", "::1 0.0.0.0/0");
    trusting.run("check").assert(0, &["trusts every address"]);
    let disabled = Tool::in_mode("disabled").with("RATE_LIMIT_OVERRIDES", "/missing");
    disabled.run("check").assert(0, &["nothing is limited"]);
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn all_that_an_acl_lacks_is_named_and_the_manuals_acl_suffices() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url().replace("//", "//app:secret@"));
    let grant = |rules: &str| {
        let command = format!("ACL SETUSER app on >secret {rules}");
        redis.run(&command.split(' ').collect::<Vec<_>>());
    };
    grant("~rl:* +evalsha +mget +set");
    tool.run("check")
        .assert(1, &["grant it `+eval +del +time` on the keys `~rl:*`", "lacks `+scan`"]);
    tool.run("top").assert(3, &["NOPERM"]);

    grant("+eval +del +time +scan");
    tool.run("check").assert(0, &["neither INFO nor CONFIG gives its eviction policy"]);
    tool.run("reset --user ada").assert(0, &[]);
    tool.clone().with("RATE_LIMIT_PREFIX", "other").run("check").assert(1, &["`~other:*`"]);

    grant("+config");
    tool.run("check").assert(0, &["its eviction policy is `noeviction`"]);
}

#[test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
fn a_full_redis_is_a_problem() {
    let redis = Redis::start_with("maxmemory 1");
    let problems = findings(&Tool::on(&redis.url()), "problem");
    assert!(matches!(&problems[..], [only] if only.contains("OOM")), "{problems:?}");
}
