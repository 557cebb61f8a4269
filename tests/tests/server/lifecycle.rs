//! The meter's destination, and what a replica still does once it is told to stop.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{any, post};
use axum::{Json, Router};
use ratelimit_tests::{Redis, Replica, Site, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{CHAT, EXPORT, billed_tokens, export, org, server, used};

/// Takes meter events while its status is a 2xx.
struct Billing {
    site: Site,
    status: Arc<AtomicU16>,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Billing {
    async fn answering(status: u16) -> Self {
        let (status, events) = (Arc::new(AtomicU16::new(status)), Arc::new(Mutex::new(Vec::new())));
        let (now, taken) = (Arc::clone(&status), Arc::clone(&events));
        let take = async move |headers: HeaderMap, Json(batch): Json<Vec<Value>>| {
            assert_eq!(headers["authorization"], "Basic YWRhOmh1bnRlcjI=");
            let status = StatusCode::from_u16(now.load(SeqCst)).unwrap();
            taken.lock().unwrap().extend(batch.into_iter().filter(|_| status.is_success()));
            (status, [("location", "/login")])
        };
        let app =
            Router::new().route("/events", post(take)).route("/login", any(async || "log in"));
        Self { site: Site::serve(app).await, status, events }
    }

    fn url(&self) -> String {
        format!("http://ada:hunter2@{}/events?key=hunter2", self.site.address())
    }

    fn tokens(&self) -> i64 {
        self.events
            .lock()
            .unwrap()
            .iter()
            .filter_map(|event| event["costs"]["tokens"].as_i64())
            .sum()
    }
}

async fn spend(replica: &Replica, tokens: u64) {
    replica
        .call(
            "charge",
            json!({ "policy": "chat", "context": org(), "costs": { "tokens": tokens } }),
        )
        .await;
}

async fn stop(replica: &Replica) {
    replica.signal("TERM");
    eventually("it is stopping", async || replica.log().contains("stopping")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn events_are_posted_until_they_get_a_2xx_also_after_sigterm() {
    let billing = Billing::answering(302).await;
    let mut replica =
        server(CHAT).env("RUST_LOG", "trace").args(&["--meter", &billing.url()]).start();
    spend(&replica, 40).await;
    for (status, next) in [("302", 500), ("500", 500)] {
        eventually(status, async || {
            replica.log().contains(&format!("127.0.0.1 answered {status}"))
        })
        .await;
        billing.status.store(next, SeqCst);
    }
    spend(&replica, 2).await;
    stop(&replica).await;
    billing.status.store(202, SeqCst);
    assert!(replica.wait().success(), "{}", replica.log());
    assert_eq!(billing.tokens(), 42);
    assert!(!replica.log().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn it_exits_with_an_error_if_events_are_left() {
    let billing = Billing::answering(503).await;
    let mut replica = server(CHAT).args(&["--meter", &billing.url()]).start();
    spend(&replica, 40).await;
    replica.signal("INT");
    assert_eq!(replica.wait().code(), Some(1));
    assert!(replica.log().contains("is lost: cannot flush"), "{}", replica.log());
}

#[tokio::test]
async fn a_request_that_is_running_is_answered_and_no_new_one_is_taken() {
    let (mut replica, body) = (server(EXPORT).start(), export("ada").to_string());
    let mut stream = TcpStream::connect(replica.address()).await.unwrap();
    let head = format!(
        "POST /v1/check HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream.read_u8().await.unwrap();
    stop(&replica).await;
    assert!(TcpStream::connect(replica.address()).await.is_err());

    let mut answer = String::new();
    stream.write_all(body.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.contains("\"allowed\":true"), "{answer}");
    assert!(replica.wait().success());
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn what_it_owes_redis_is_delivered_before_it_exits() {
    let mut redis = Redis::start();
    let start = |url: &str| server(CHAT).redis(url).args(&["--meter", "-"]).start();
    let mut replica = start(&redis.url());
    let verdict =
        replica.call("check", json!({ "policy": "chat", "context": org(), "hold": "1h" })).await;
    redis.run(&["SAVE"]);
    redis.kill();
    eventually("Redis is missed", async || replica.site().get("/healthz").send().await.unwrap().json::<Value>().await.unwrap()["degraded"] == true).await;
    replica
        .call("settle", json!({ "ticket": verdict["ticket"], "costs": { "tokens": 150 } }))
        .await;
    spend(&replica, 7).await;
    let keyed =
        json!({ "policy": "chat", "context": org(), "costs": { "tokens": 1 }, "key": "usage-1" });
    assert_eq!(replica.post("charge", keyed).await.status, 503);

    stop(&replica).await;
    redis.restart();
    assert!(replica.wait().success(), "{}", replica.log());
    assert_eq!(used(&start(&redis.url()), "chat", org()).await, [157, 2, 0]);
    assert_eq!(billed_tokens(&replica), 157);
}
