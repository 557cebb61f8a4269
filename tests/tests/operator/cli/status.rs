//! `status` gives the service's own answer.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use ratelimit_core::{Limit, ManualClock, Period, Policy, RateContext, policy};
use ratelimit_tests::{Redis, eventually};

use super::{Tool, charge};

fn ada() -> RateContext {
    RateContext::new().user("ada").project("site")
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn it_follows_the_code_the_cost_and_the_overrides() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let (service, status) = (tool.service(), || tool.run("status --user ada --project site"));
    charge(
        &service,
        &policy!(name = "export", per_user = sliding(2, "5m"), per_project = sliding(3, "1h")),
        &ada(),
        2,
    )
    .await;
    tool.published("export").await;
    status().assert(1, &["user:sliding:5m of policy export is used up"]);
    tool.run("status --user ada --project site --cost 2")
        .assert(1, &["project:sliding:1h of policy export has too little left"]);
    tool.run("status --user bob --cost 3")
        .assert(1, &["Blocked for good: user:sliding:5m of policy export is less than the cost"]);

    for (change, code, texts) in [
        (
            "--user ada --limit user:sliding:5m=9",
            0,
            &["Not blocked", "2/9", "the number of `user:sliding:5m`"][..],
        ),
        ("--mode shadow", 0, &["over the limit, but in shadow mode"]),
        ("--mode off", 0, &["no: the limit does not apply"]),
        ("--limit project:sliding:1h=0", 1, &["project:sliding:1h of policy export is 0"]),
        ("--user ada --mode block", 1, &["an override blocks the caller from export"]),
    ] {
        let id = tool.set(&format!("--policy export {change} --for 1d"));
        status().assert(code, texts);
        tool.run(&format!("unset {id}")).assert(0, &[]);
    }

    let deployed = tool.service();
    deployed
        .peek(
            &policy!(name = "export", per_user = sliding(5, "5m"), per_project = sliding(3, "1h")),
            &ada(),
        )
        .await
        .unwrap();
    eventually("the new number is published", async || status().stdout.contains("2/5")).await;
    status().assert(0, &["Not blocked"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_computed_number_is_the_last_one_applied_and_takes_the_cost() {
    let redis = Redis::start();
    let (tool, most, estimate) = (Tool::on(&redis.url()), 100, 60);
    let chat = policy!(
        name = "chat",
        per_user = sliding(3, "1m"),
        per_user = sliding(most, "1m", name = "tokens", cost = estimate)
    );
    charge(&tool.service(), &chat, &ada(), 1).await;
    charge(&tool.service(), &policy!(name = "vendor", global = sliding(9, "1m")), &ada(), 1).await;
    tool.published("chat").await;
    tool.published("vendor").await;
    tool.run("status --global --cost 40").assert(1, &["of policy vendor is less than the cost"]);
    tool.run("status --user ada --cost 40").assert(0, &["60/100  no (by the number last applied)"]);
    tool.run("status --user ada --cost 41")
        .assert(1, &["tokens of policy chat has too little left"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_limit_that_a_deploy_has_dropped_blocks_nobody() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let tool = Tool::on(&redis.url());
    clock.set(SystemTime::now() - Duration::from_mins(10));
    let old = tool.builder().clock(&clock).client_time(true).build().unwrap();
    charge(&old, &policy!(name = "p", per_user = sliding(1, "1h")), &ada(), 1).await;
    tool.published("p").await;
    tool.run("status --user ada").assert(1, &["is used up"]);

    let new = tool.service();
    charge(&new, &policy!(name = "p", per_user = sliding(5, "2h")), &ada(), 1).await;
    eventually("it is published", async || tool.run("policies").stdout.contains("sliding:2h"))
        .await;
    tool.run("status --user ada").assert(0, &["no: the policy no longer has this limit"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn it_says_when_it_lacks_the_services_own_overrides() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let raised = "[[override]]\npolicy = 'p'\nlimits = { 'user:sliding:1m' = 9 }".parse().unwrap();
    let service = tool.builder().overrides(raised).build().unwrap();
    charge(&service, &policy!(name = "p", per_user = sliding(1, "1m")), &ada(), 3).await;
    tool.published("p").await;
    tool.run("status --user ada").assert(0, &["3/9", "set RATE_LIMIT_OVERRIDES"]);
}

/// Returns a policy whose windows outlast the test.
fn random_policy(rng: &mut Rng, name: &str) -> Policy {
    let hours = |hours: u64| Duration::from_hours(1_000 * hours);
    let mut number = || rng.u64(0..7);
    let mut limits = vec![
        ("user", Limit::sliding(number() + 1, hours(1))),
        ("project", Limit::fixed(number(), hours(8)).name("total")),
        ("user", Limit::bucket(number() + 1, hours(2)).burst(number() + 1)),
        ("project", Limit::calendar(number() + 2, Period::Year).cost(2)),
        ("user", Limit::distinct("project", 1, hours(3))),
        ("user", Limit::ban([hours(4)])),
    ];
    rng.shuffle(&mut limits);
    limits.truncate(rng.usize(1..=4));
    let builder = limits
        .into_iter()
        .fold(Policy::builder(name), |builder, (field, limit)| builder.per([field], limit));
    if rng.usize(..6) == 0 { builder.shadow() } else { builder }.build().unwrap()
}

/// Returns a setting as the file has it, and as `set` takes it.
fn random_setting(rng: &mut Rng, policy: &Policy) -> (String, String) {
    let id = rng.choice(policy.limit_ids().collect::<Vec<_>>()).unwrap();
    let (mode, number) =
        (rng.choice(["enforce", "shadow", "off", "block"]).unwrap(), rng.u64(0..12));
    if id.ends_with("ban") || rng.usize(..3) == 0 {
        (format!("mode = '{mode}'"), format!("--mode {mode}"))
    } else {
        (format!("limits = {{ '{id}' = {number} }}"), format!("--limit {id}={number}"))
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn it_agrees_with_the_service_on_random_cases() {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    let tool = Tool::on(&redis.url()).with("RATE_LIMIT_OVERRIDES", file.path().to_str().unwrap());
    let mut blocked = 0;
    for seed in 0..80 {
        let (rng, name) = (&mut Rng::with_seed(seed), format!("p{seed}"));
        let policy = random_policy(rng, &name);
        std::fs::write(&file, "").unwrap();
        let service = tool.service();
        for _ in 0..rng.usize(1..6) {
            let project = rng.choice(["site", "site", "wiki"]).unwrap();
            drop(service.check(&policy, &ada().project(project)).await);
        }
        tool.published(&name).await;
        let whom = |rng: &mut Rng| rng.choice([None, Some("ada"), Some("bob")]).unwrap();
        if rng.bool() {
            let when =
                whom(rng).map(|user| format!("when = {{ user = '{user}' }}")).unwrap_or_default();
            std::fs::write(
                &file,
                format!(
                    "[[override]]\npolicy = '{name}'\n{when}\n{}",
                    random_setting(rng, &policy).0
                ),
            )
            .unwrap();
        }
        if rng.bool() {
            let when = whom(rng).map(|user| format!(" --user {user}")).unwrap_or_default();
            tool.set(&format!("--policy {name}{when} {} --for 1d", random_setting(rng, &policy).1));
        }

        let cost = rng.u64(1..4);
        let status =
            tool.json(&format!("status --policy {name} --user ada --project site --cost {cost}"));
        let (service, policy) = (tool.service(), policy.with_cost(cost));
        assert!(service.health().await.is_healthy());
        let usage = service.peek(&policy, &ada()).await.unwrap();
        let is_denied = service.check(&policy, &ada()).await.is_err();
        assert_eq!(status["blocked"], is_denied, "seed {seed}: {status} against {usage:?}");
        blocked += usize::from(is_denied);
        if is_denied && !usage.is_blocked() {
            let blamed =
                usage.limits().iter().find(|limit| status["counters"][0]["limit"] == limit.id());
            assert_eq!(
                blamed.unwrap().wait(),
                usage.wait(),
                "seed {seed}: {status} against {usage:?}"
            );
        }
    }
    assert!((20..60).contains(&blocked), "{blocked} of 80 leave one side barely tested");
}
