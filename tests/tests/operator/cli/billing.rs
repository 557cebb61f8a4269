//! Soft limits, limits that never refill, and the keys of tickets, in each command.

use std::time::Duration;

use ratelimit_core::{Limiter, Policy, RateContext, policy};
use ratelimit_tests::{Redis, eventually};
use serde_json::{Value, json};

use super::{Tool, charge};

static CREDIT: Policy =
    policy!(name = "credit", per_user = fixed(2, "forever"), per_user = sliding(9, "1h"));

fn ada() -> RateContext {
    RateContext::new().user("ada")
}

async fn is_admitted(service: &Limiter, policy: &Policy) -> bool {
    service.check(policy, &ada()).await.is_ok()
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn spent_credit_has_no_end_and_is_cleared_only_by_name() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let service = tool.service();
    let permit = service.check(&CREDIT, &ada()).await.unwrap();
    let ticket = permit.hand_over(Duration::from_mins(1)).await.unwrap();
    service.settle(&ticket, 1).await.unwrap();
    service.charge_once("a", &CREDIT, &ada(), [("user:fixed:forever", 1)]).await.unwrap();
    tool.published("credit").await;

    let blame =
        "Blocked until its number is raised: user:fixed:forever of policy credit is used up.";
    tool.run("status --user ada").assert(1, &[blame]);
    for command in ["status --user ada", "top"] {
        let row = &tool.json(command)["counters"][0];
        let found = json!([row["blocked"], row["wait_ms"], row["until"], row["key"]]);
        assert_eq!(found, json!([true, null, null, "rl:1:{credit}:fforever:user=ada"]));
    }
    tool.run("top --limit other").assert(0, &["of 2 scanned"]);

    let texts = ["Cleared 1 counter", "Passed over user:fixed:forever of policy credit"];
    tool.run("reset --user ada").assert(0, &texts);
    assert_eq!(tool.limits("top"), ["user:fixed:forever"]);
    assert_eq!(tool.json("reset --user bob")["passed_over"], json!([]));

    tool.set("--policy credit --user ada --limit user:fixed:Forever=3 --for 1h");
    eventually("the number is raised", async || is_admitted(&service, &CREDIT).await).await;
    tool.run("reset --user ada --limit user:fixed:forever")
        .assert(0, &["Cleared 1 counter", "3/3"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_soft_limit_blocks_nobody_and_one_that_may_be_soft_says_so() {
    let redis = Redis::start();
    let (tool, allows_overage) = (Tool::on(&redis.url()), true);
    let policy = policy!(
        name = "plan",
        per_user = sliding(0, "1h", name = "all", soft),
        per_user = calendar(1, "year", name = "spend", soft = allows_overage),
    );
    let service = tool.service();
    charge(&service, &policy, &ada(), 3).await;
    tool.published("plan").await;

    let limits = &tool.json("policies")["policies"][0]["limits"];
    assert_eq!(json!([limits[0]["soft"], limits[1]["soft"]]), json!([true, "computed"]));
    tool.run("policies").assert(0, &["0, soft (", "1, soft computed ("]);
    for command in ["status --user ada", "top"] {
        tool.run(&format!("{command} --limit all")).assert(0, &["3/0", "no: it is soft"]);
        assert_eq!(tool.column(command, "soft"), [Value::from("computed"), true.into()]);
    }
    tool.run("status --user ada").assert(1, &["3/1", "unless it is soft for this caller"]);
    tool.run("top").assert(0, &["2 counters in use, 1 used up"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_metered_budget_that_is_turned_off_is_shown_as_soft() {
    let redis = Redis::start();
    let tool = Tool::on(&redis.url());
    let (service, policy) =
        (tool.service(), policy!(name = "plan", metered, per_user = fixed(1, "forever")));
    let _meter = service.meter();
    charge(&service, &policy, &ada(), 1).await;
    tool.published("plan").await;

    tool.set("--policy plan --mode off --for 1h");
    eventually("the policy is off", async || is_admitted(&service, &policy).await).await;
    tool.run("status --user ada").assert(0, &["2/1", "no: it is soft"]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn check_fails_a_server_that_would_evict_credit() {
    for (eviction, code) in [("allkeys-lru", 1), ("volatile-lru", 0)] {
        let redis = Redis::start_with(&format!("maxmemory-policy {eviction}"));
        let tool = Tool::on(&redis.url());
        tool.run("check").assert(0, &[eviction]);

        let service = tool.service();
        charge(&service, &CREDIT, &ada(), 1).await;
        tool.published("credit").await;
        tool.run("check")
            .assert(code, &["policy credit has a `forever` limit, so a restart gives"]);
    }
}
