//! The example service's requests a second, with each store.

use std::net::SocketAddr;

use ratelimit_tests::{Redis, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::report::Report;
use crate::workload::{race, runtime, time_each};

const CONNECTIONS: usize = 64;
const REQUESTS: usize = 25_600;

pub(crate) fn requests(_: &mut Report) {
    let redis = Redis::start();
    let [mut disabled, mut memory, mut shared] = ["disabled", "memory", "redis"].map(|mode| {
        let variables = [
            ("RATE_LIMIT_MODE", mode),
            ("REDIS_URL", &redis.url()),
            ("RATE_LIMIT_TIMEOUT", "30s"),
            ("RATE_LIMIT_ON_STORE_FAILURE", "deny"),
        ];
        let (forge, mut sent) =
            (Service::start(env!("CARGO_BIN_EXE_forge-under-test"), &variables), 0);
        move || {
            sent += REQUESTS;
            1e9 / time_each(REQUESTS, || runtime().block_on(load(forge.address(), sent)))
        }
    });
    let rates = race([&mut disabled, &mut memory, &mut shared]);
    for (mode, rate) in ["disabled", "in memory", "on Redis"].into_iter().zip(rates) {
        let share = format!("{:.0}% of disabled", 100.0 * rate / rates[0]);
        Report::row(&format!("`forge`, {mode}"), &format!("{rate:.0} requests/s"), "", &share);
    }
}

/// Each request has a new user, project and namespace, so that it is allowed.
async fn load(address: SocketAddr, first_id: usize) {
    let mut connections = JoinSet::new();
    for connection in 0..CONNECTIONS {
        connections.spawn(async move {
            let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), Vec::new());
            for id in (first_id + connection..first_id + REQUESTS).step_by(CONNECTIONS) {
                let request = format!(
                    "POST /api/projects/{id}/site/export HTTP/1.1\r\nHost: forge\r\nAuthorization: Bearer {id}\r\n\r\n"
                );
                stream.write_all(request.as_bytes()).await.unwrap();
                answer.clear();
                while !answer.ends_with(b"}") {
                    assert!(stream.read_buf(&mut answer).await.unwrap() > 0);
                }
                assert!(answer.starts_with(b"HTTP/1.1 2"), "{}", String::from_utf8_lossy(&answer));
            }
        });
    }
    connections.join_all().await;
}
