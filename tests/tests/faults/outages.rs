//! One server that fails in every way, under load.

use ratelimit_core::{Limiter, policy};
use ratelimit_tests::{Logs, Proxy, Redis};

use crate::drill::Drill;
use crate::{THREE, admitted, problem, remaining, strict, until_healthy, user};

fn limiter(url: &str) -> Limiter {
    Limiter::redis(url).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn down_at_start_up() {
    let mut redis = Redis::stopped_with("");
    let drill = Drill::start(&limiter(&redis.url())).await;
    drill.until_degraded().await;
    redis.restart();
    drill.recovers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_and_restarted() {
    let mut redis = Redis::start();
    let drill = Drill::start_healthy(&limiter(&redis.url())).await;
    redis.kill();
    drill.until_degraded().await;
    redis.restart();
    drill.recovers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen() {
    let redis = Redis::start();
    let drill = Drill::start_healthy(&limiter(&redis.url())).await;
    redis.freeze();
    drill.until_degraded().await;
    assert!(problem(&drill.limiter).await.ends_with("no answer within 250ms"));
    redis.thaw();
    let (admitted, charged) = drill.recovers().await;
    assert!(charged >= admitted);
}

#[tokio::test(flavor = "multi_thread")]
async fn accepting_connections_and_never_answering() {
    let redis = Redis::start();
    redis.freeze();
    let drill = Drill::start(&limiter(&redis.url())).await;
    drill.until_degraded().await;
    redis.thaw();
    drill.recovers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn out_of_memory() {
    let redis = Redis::start();
    let drill = Drill::start_healthy(&limiter(&redis.url())).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    drill.until_degraded().await;
    assert!(problem(&drill.limiter).await.contains("OOM"));
    redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    drill.recovers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_that_becomes_right() {
    let (logs, redis) = (Logs::capture(), Redis::start_with("requirepass old-secret"));
    let drill = Drill::start(&limiter(&redis.url().replace("//", "//:new-secret@"))).await;
    drill.until_degraded().await;
    let told = format!("{} {:?}", problem(&drill.limiter).await, drill.limiter);
    assert!(told.to_lowercase().contains("password") && !told.contains("secret"), "{told}");
    redis.run(&["CONFIG", "SET", "requirepass", "new-secret"]);
    drill.recovers().await;
    assert_eq!(logs.with("secret"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_demoted_primary() {
    let (redis, absent) = (Redis::start(), Redis::stopped_with(""));
    let drill = Drill::start_healthy(&limiter(&redis.url())).await;
    redis.run(&["REPLICAOF", "127.0.0.1", &absent.port().to_string()]);
    drill.until_degraded().await;
    assert!(problem(&drill.limiter).await.contains("READONLY"));
    redis.run(&["REPLICAOF", "NO", "ONE"]);
    drill.recovers().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_that_are_cut_or_forgotten() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let drill = Drill::start_healthy(&limiter(&proxy.url())).await;
    for _ in 0..3 {
        proxy.cut_next_reply();
        drill.until_shared().await;
    }
    proxy.forget_connections();
    let (admitted, charged) = drill.recovers().await;
    assert!(charged >= admitted);
}

#[tokio::test(flavor = "multi_thread")]
async fn flushed_scripts_cost_no_call() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    let drill = Drill::start_healthy(&limiter).await;
    for left in [2, 1, 0] {
        redis.run(&["SCRIPT", "FLUSH"]);
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 1).await, 1);
        assert_eq!(remaining(&limiter, &THREE, &user("ada")).await, [left]);
        drill.until_shared().await;
    }
    let (admitted, charged) = drill.recovers().await;
    assert_eq!(admitted, charged);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_reply_is_neither_charged_nor_refunded_twice() {
    let redis = Redis::start();
    let proxy = Proxy::to(&redis).await;
    let (limiter, ada) = (strict(&proxy.url()).build().unwrap(), user("ada"));
    let policy =
        policy!(name = "p", window = "1h", per_user = 100, global = bucket(100, "366d"), cost = 10);
    let permit = limiter.check(&policy, &ada).await.unwrap();

    proxy.cut_next_reply();
    assert!(limiter.check(&policy, &ada).await.unwrap_err().is_unavailable());
    until_healthy(&limiter).await;
    assert_eq!(remaining(&limiter, &policy, &ada).await, [80, 80]);

    proxy.cut_next_reply();
    permit.settle(7).await;
    until_healthy(&limiter).await;
    assert_eq!(remaining(&limiter, &policy, &ada).await, [83, 83]);
}

#[tokio::test]
async fn a_closed_idle_connection_costs_no_call() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    admitted(&limiter, &THREE, &user("ada"), 1).await;
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    ratelimit_tests::eventually("it has connected again", async || {
        redis.info("connected_clients") == "2"
    })
    .await;
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 2);
}
