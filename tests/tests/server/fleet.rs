//! Replicas, Rust services and the command line on one Redis, and what holds when one of them fails.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;
use ratelimit_core::{Error, Limiter, RateContext, rate_limited};
use ratelimit_tests::{Fetch, GENEROUS, Redis, Replica, eventually};
use serde_json::{Value, json};

use crate::{CHAT, EXPORT, billed_tokens, export, org, server, used};

#[rate_limited(name = "export", window = "5m", per_project = 10, per_client_id = 5)]
async fn export_project() -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn replicas_rust_and_the_command_line_share_one_budget() {
    let redis = Redis::start();
    let [one, other] = [(); 2].map(|()| server(EXPORT).redis(&redis.url()).start());
    let ratelimit = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ratelimit-under-test"));
        let output = command
            .env_clear()
            .env("RATE_LIMIT_MODE", "redis")
            .env("REDIS_URL", redis.url())
            .args(words.split(' '))
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for replica in [&one, &other, &one, &other] {
        assert_eq!(replica.call("check", export("ada")).await["allowed"], true);
    }
    eventually("the policy is published", async || ratelimit("policies").contains("export")).await;
    let limiter = Limiter::builder().redis(redis.url()).timeout(GENEROUS).build().unwrap();
    let in_rust =
        || limiter.scope(RateContext::new().user("ada").project(7).scope(export_project()));
    assert!(in_rust().await.is_ok() && in_rust().await.is_err());
    assert_eq!(one.call("check", export("ada")).await["allowed"], false);

    let status = ratelimit("status --user ada --project 7");
    assert!(status.contains("client_id:sliding:5m of policy export is used up"), "{status}");
    assert!(ratelimit("top").contains("ada"), "{}", ratelimit("top"));
    let set = ratelimit("set --policy export --limit client_id:sliding:5m=6 --for 1h");
    eventually(&set, async || other.call("check", export("ada")).await["allowed"] == true).await;
    assert_eq!(used(&one, "export", export("ada")["context"].take()).await, [6, 6]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_call_outlives_the_replica_that_admitted_it() {
    let redis = Redis::start();
    let [first, second] =
        [(); 2].map(|()| server(CHAT).redis(&redis.url()).args(&["--meter", "-"]).start());
    let check = || json!({ "policy": "chat", "context": org(), "hold": "1h" });
    let ticket = first.call("check", check()).await["ticket"].take();
    drop(first);
    assert_eq!(second.call("check", check()).await["limits"][0]["id"], "streams");
    assert_eq!(
        second.call("extend", json!({ "ticket": ticket, "costs": { "tokens": 500 } })).await["allowed"],
        true
    );
    second.call("settle", json!({ "ticket": ticket, "costs": { "tokens": 830 } })).await;
    assert_eq!(used(&second, "chat", org()).await, [830, 2, 0]);
}

const LIMIT: u64 = 300;
const CALLERS: u64 = 4;

/// What some callers have been answered.
#[derive(Default)]
struct Load {
    admitted: AtomicU64,
    degraded: AtomicU64,
    unanswered: AtomicU64,
}

impl Load {
    /// Has callers ask each replica until it denies them or dies. `fault` comes once a third of the limit is used.
    async fn run(replicas: &[Replica], fault: impl Fn()) -> [u64; 3] {
        let load = Self::default();
        let caller = async |replica: &Replica| {
            let site = replica.site();
            for _ in 0..2 * LIMIT {
                let answer = async {
                    site.post("/v1/check")
                        .json(&json!({ "policy": "all" }))
                        .send()
                        .await?
                        .json::<Value>()
                        .await
                };
                let Ok(verdict) = answer.await else {
                    load.unanswered.fetch_add(1, SeqCst);
                    return;
                };
                load.degraded.fetch_add(u64::from(verdict["degraded"] == true), SeqCst);
                if verdict["allowed"] != true {
                    return;
                } else if load.admitted.fetch_add(1, SeqCst) == LIMIT / 3 {
                    fault();
                }
            }
        };
        join_all((0..CALLERS).flat_map(|_| replicas.iter().map(&caller))).await;
        [load.admitted, load.degraded, load.unanswered].map(AtomicU64::into_inner)
    }
}

fn replicas(redis: &Redis, timeout: &str, mode: &str) -> [Replica; 2] {
    let file = format!(
        "[[policy]]\nname = 'all'\nlimits = [{{ per = 'global', window = '1h', number = {LIMIT} }}]"
    );
    let builder = || server(&file).redis(&redis.url()).env("RATE_LIMIT_TIMEOUT", timeout);
    [(); 2].map(|()| builder().env("RATE_LIMIT_ON_STORE_FAILURE", mode).start())
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_replica_that_is_killed_under_load_costs_only_its_running_calls() {
    let redis = Redis::start();
    let replicas = replicas(&redis, "10s", "local");
    let [admitted, degraded, unanswered] =
        Load::run(&replicas, || replicas[0].signal("KILL")).await;
    assert_eq!((degraded, unanswered), (0, CALLERS));
    assert!((LIMIT - unanswered..=LIMIT).contains(&admitted), "{admitted}");
    assert_eq!(used(&replicas[1], "all", json!({})).await, [LIMIT]);
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn while_redis_is_frozen_under_load_the_bounds_hold_and_afterwards_all_is_charged() {
    for (mode, bounds) in [("local", LIMIT..=2 * LIMIT), ("deny", LIMIT / 3..=LIMIT)] {
        let redis = Redis::start();
        let replicas = replicas(&redis, "1s", mode);
        let [admitted, degraded, unanswered] = Load::run(&replicas, || redis.freeze()).await;
        assert!(
            bounds.contains(&admitted) && degraded > 0 && unanswered == 0,
            "{mode}: {admitted}"
        );
        let health = replicas[0].site().get("/healthz").fetch().await;
        assert_eq!((health.status, &health.json()["degraded"]), (200, &json!(true)));
        if mode == "deny" {
            let verdict = replicas[0].call("check", json!({ "policy": "all" })).await;
            assert_eq!(
                (&verdict["reason"], &verdict["status"]),
                (&json!("unavailable"), &json!(503))
            );
        }

        redis.thaw();
        eventually("Redis has what ran, once", async || {
            let usage = replicas[0].post("peek", json!({ "policy": "all" })).await.json();
            usage["degraded"] == false && usage["limits"][0]["used"] == admitted
        })
        .await;
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn an_extended_call_is_billed_once_though_redis_loses_its_data() {
    let redis = Redis::start();
    let mut replica = server(CHAT).redis(&redis.url()).args(&["--meter", "-"]).start();
    let mut verdict =
        replica.call("check", json!({ "policy": "chat", "context": org(), "hold": "1h" })).await;
    for _ in 0..2 {
        verdict = replica
            .call("extend", json!({ "ticket": verdict["ticket"], "costs": { "tokens": 100 } }))
            .await;
        redis.run(&["FLUSHALL"]);
    }
    replica
        .call("settle", json!({ "ticket": verdict["ticket"], "costs": { "tokens": 530 } }))
        .await;
    replica.signal("TERM");
    assert!(replica.wait().success());
    assert_eq!(billed_tokens(&replica), 530);
}
