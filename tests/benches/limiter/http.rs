//! The requests a second of whole services, beside the same with the limiter disabled.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::post;
use ratelimit_core::{ContextLayer, Limiter, OnStoreFailure, Policy, RateLimitLayer, policy};
use ratelimit_tests::{GENEROUS, Redis, Service};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::report::Report;
use crate::workload::{PLENTY, race, runtime, time_each};

const CONNECTIONS: usize = 64;
const REQUESTS: usize = 25_600;

/// A route that does nothing, so that all but HTTP itself is the limiter's.
pub(crate) fn route(_: &mut Report) {
    static ASKING: Policy =
        policy!(name = "asking", window = "1m", per_ip = PLENTY, global = PLENTY);
    static PREFETCHING: Policy =
        policy!(name = "prefetching", window = "1m", per_ip = PLENTY, global = PLENTY, prefetch);
    let (redis, servers) = (Redis::start(), Runtime::new().unwrap());
    let builder = Limiter::builder().redis(redis.url()).timeout(GENEROUS);
    let shared = builder.on_store_failure(OnStoreFailure::Deny).build().unwrap();
    let serve = |limiter: &Limiter, policy: &'static Policy| {
        let app = Router::new()
            .route("/{*path}", post(async || "{}").layer(RateLimitLayer::new(policy)))
            .layer(ContextLayer::new().limiter(limiter.clone()))
            .into_make_service_with_connect_info::<SocketAddr>();
        let listener = servers.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        servers.spawn(axum::serve(listener, app).into_future());
        move || rate(address, 0)
    };
    let rates = race([
        &mut serve(&Limiter::disabled(), &PREFETCHING),
        &mut serve(&shared, &PREFETCHING),
        &mut serve(&shared, &ASKING),
    ]);
    rows("A route behind both layers", ["disabled", "on Redis with prefetch", "on Redis"], rates);
}

pub(crate) fn forge(_: &mut Report) {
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
            rate(forge.address(), sent)
        }
    });
    let rates = race([&mut disabled, &mut memory, &mut shared]);
    rows("`forge`", ["disabled", "in memory", "on Redis"], rates);
}

fn rate(address: SocketAddr, first_id: usize) -> f64 {
    1e9 / time_each(REQUESTS, || runtime().block_on(load(address, first_id)))
}

fn rows(service: &str, modes: [&str; 3], rates: [f64; 3]) {
    for (mode, rate) in modes.into_iter().zip(rates) {
        let share = format!("{:.0}% of disabled", 100.0 * rate / rates[0]);
        Report::row(&format!("{service}, {mode}"), &format!("{rate:.0} requests/s"), "", &share);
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
