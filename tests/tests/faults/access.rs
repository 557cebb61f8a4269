//! The ways of reaching one server.

use ratelimit_core::policy;
use ratelimit_tests::Redis;

use crate::{THREE, admitted, problem, strict, user};

/// What `docs/operations.md` tells operators to grant.
fn documented_acl() -> Vec<&'static str> {
    let page = include_str!("../../../docs/operations.md");
    page.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().split(' ').collect()
}

async fn enforces(url: &str) {
    assert_eq!(admitted(&strict(url).build().unwrap(), &THREE, &user(url), 5).await, 3);
}

#[tokio::test]
async fn tcp_a_unix_socket_and_another_database() {
    let redis = Redis::start();
    enforces(&format!("{}/3", redis.url())).await;
    assert_eq!(redis.keys().len(), 0);
    enforces(&redis.url()).await;
    enforces(&format!("unix://{}", redis.socket().display())).await;
    enforces(&format!("{}?protocol=resp3", redis.url())).await;
    assert_eq!(redis.keys().len(), 3);
}

#[tokio::test]
async fn a_password_with_reserved_characters() {
    let redis = Redis::start_with("requirepass p@ss/w:rd");
    enforces(&redis.url().replace("//", "//:p%40ss%2Fw%3Ard@")).await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_for_everything() {
    let redis = Redis::start();
    redis.run(&documented_acl());
    let url = redis.url().replace("//", "//ratelimit:PASSWORD@");
    enforces(&url).await;

    let (limiter, ada) = (strict(&url).build().unwrap(), user("ada"));
    let policy = policy!(name = "p", per_user = concurrent(1), per_user = bucket(5, "1h"));
    limiter.check(&policy, &ada).await.unwrap().settle(0).await;
    limiter.reset(&policy, &ada).await.unwrap();
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn a_server_that_refuses_time_needs_the_clients_clock() {
    let redis = Redis::start();
    redis.run(&[documented_acl(), vec!["-time"]].concat());
    let builder = strict(&redis.url().replace("//", "//ratelimit:PASSWORD@"));
    assert!(problem(&builder.clone().build().unwrap()).await.contains("command"));
    let limiter = builder.client_time(true).build().unwrap();
    assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
}

#[tokio::test]
async fn prefixes_keep_services_apart() {
    let redis = Redis::start();
    for prefix in ["shop", "blog"] {
        let limiter = strict(&redis.url()).prefix(prefix).build().unwrap();
        assert_eq!(admitted(&limiter, &THREE, &user("ada"), 5).await, 3);
    }
    assert_eq!(redis.keys(), ["blog:1:{three}:s1h:user=ada", "shop:1:{three}:s1h:user=ada"]);
}

#[test]
fn a_limiter_needs_no_runtime_to_be_made_and_outlives_each_one() {
    let redis = Redis::start();
    let limiter = strict(&redis.url()).build().unwrap();
    for expected in [2, 1, 0] {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(admitted(&limiter, &THREE, &user("ada"), 2)), expected);
    }
}

#[tokio::test]
async fn a_dropped_limiter_closes_its_connection() {
    let redis = Redis::start();
    enforces(&redis.url()).await;
    ratelimit_tests::eventually("only we are connected", async || {
        redis.info("connected_clients") == "1"
    })
    .await;
}
