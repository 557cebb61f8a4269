//! The limits on what a caller sends.

use ratelimit_tests::{Fetch, GENEROUS, Replica, eventually};
use serde_json::{Map, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{EXPORT, export, server};

/// Sends these bytes, and returns all that comes before the server closes the connection.
async fn exchange(replica: &Replica, bytes: &str) -> String {
    let (mut stream, mut answer) =
        (TcpStream::connect(replica.address()).await.unwrap(), Vec::new());
    _ = stream.write_all(bytes.as_bytes()).await;
    _ = tokio::time::timeout(GENEROUS, stream.read_to_end(&mut answer))
        .await
        .expect("it stayed open");
    String::from_utf8_lossy(&answer).into()
}

fn post(headers: &str) -> String {
    format!("POST /v1/check HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n\r\n")
}

#[tokio::test]
async fn what_is_too_large_is_refused_before_it_has_all_come() {
    let replica = server(EXPORT).start();
    assert!(
        exchange(&replica, &post("Content-Length: 1000000000")).await.starts_with("HTTP/1.1 413")
    );
    let chunks = post("Transfer-Encoding: chunked") + "10001\r\n" + &" ".repeat(0x10001);
    assert!(exchange(&replica, &chunks).await.starts_with("HTTP/1.1 413"));
    let head = post(&["A: b"; 101].join("\r\n"));
    assert!(exchange(&replica, &head).await.starts_with("HTTP/1.1 431"));
    assert!(
        !exchange(&replica, &format!("GET /healthz?{}", "a".repeat(200_000)))
            .await
            .contains("200 OK")
    );
}

#[tokio::test]
async fn the_largest_context_has_a_ticket_that_can_be_settled() {
    let replica = server(EXPORT).start();
    let check = async |fields: usize, bytes: usize| {
        let mut context: Map<_, _> =
            (2..fields).map(|at| (format!("{at:02}"), json!(null))).collect();
        let rest = bytes - 2 * context.len() - "userproject7".len();
        context.extend([("user".into(), json!("x".repeat(rest))), ("project".into(), json!(7))]);
        replica.post("check", json!({ "policy": "export", "context": context, "hold": "1m" })).await
    };
    assert_eq!([check(65, 1_000).await.status, check(2, 16_385).await.status], [413, 413]);
    replica.call("settle", json!({ "ticket": check(64, 16_384).await.json()["ticket"] })).await;
}

#[tokio::test]
async fn a_slow_client_is_cut_off_and_holds_nobody_up() {
    let replica = server(EXPORT).start();
    let body = post("Content-Length: 50") + "{";
    let (silent, head, _http_2, body, other) = tokio::join!(
        exchange(&replica, ""),
        exchange(&replica, "POST /v1/check HTTP/1.1\r\nHo"),
        exchange(&replica, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        exchange(&replica, &body),
        replica.call("check", export("ada")),
    );
    assert_eq!([silent, head], ["", ""]);
    assert!(body.starts_with("HTTP/1.1 408"), "{body}");
    assert_eq!(other["allowed"], true);
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_and_counted() {
    let replica = server(EXPORT).args(&["--max-connections", "1"]).start();
    let mut first = TcpStream::connect(replica.address()).await.unwrap();
    first.write_all(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n").await.unwrap();
    assert_eq!(first.read_u8().await.unwrap(), b'H');
    assert_eq!(exchange(&replica, &post("Content-Length: 0")).await, "");
    drop(first);

    let site = replica.site();
    eventually("there is room", async || site.get("/healthz").send().await.is_ok()).await;
    assert!(
        site.get("/metrics")
            .fetch()
            .await
            .body
            .contains("\nratelimit_server_refused_connections_total ")
    );
    assert!(replica.log().contains("raise --max-connections"));
}
