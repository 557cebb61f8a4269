//! Accepts connections in HTTP/1 and HTTP/2, holds them to their limits, and drains them at the end.
//!
//! The benchmark builds its peers on this file, so it uses no other.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

/// The most bytes in a request's body.
pub(crate) const MAX_BODY: usize = 64 << 10;
/// How long a client may take over its first request's head, or over any body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEAD: u32 = 64 << 10;
const MAX_STREAMS: u32 = 256;
/// This is longer than nginx, Caddy and Traefik keep a connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(150);
/// How long the requests that are running get at the end.
const DRAIN: Duration = Duration::from_secs(10);
/// These file descriptors are kept for Redis, the files and the meter.
const RESERVED_FILES: u64 = 128;

/// Serves until `stop` ends, and then until the requests that are running have.
pub(crate) async fn serve(
    listener: TcpListener,
    app: Router,
    most: usize,
    stop: impl Future<Output = ()>,
) {
    let (most, mut stop, mut warned) = (allowed_by_system(most), pin!(stop), None::<Instant>);
    let mut warn = |problem: std::fmt::Arguments<'_>| {
        metrics::counter!("ratelimit_server_refused_connections_total").increment(1);
        if warned.is_none_or(|warned| warned.elapsed() > PATIENCE) {
            warned = Some(Instant::now());
            tracing::error!("a connection was refused: {problem}");
        }
    };
    // Each connection holds a receiver.
    let stopping = watch::Sender::new(());
    if let Ok(address) = listener.local_addr() {
        tracing::info!("listening on http://{address}");
    }
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted {
            Ok((stream, _)) if stopping.receiver_count() < most => {
                tokio::spawn(serve_one(stream, app.clone(), stopping.subscribe()));
            }
            Ok(_) => {
                warn(format_args!("{most} are open: raise --max-connections, or add replicas"));
            }
            Err(error) => {
                warn(format_args!("{error}"));
                sleep(Duration::from_millis(10)).await;
            }
        }
    }
    drop(listener);
    tracing::info!("stopping");
    stopping.send_replace(());
    if timeout(DRAIN, stopping.closed()).await.is_err() {
        tracing::warn!("{} connections had not ended after {DRAIN:?}", stopping.receiver_count());
    }
}

fn allowed_by_system(wanted: usize) -> usize {
    let files = rlimit::increase_nofile_limit((wanted as u64).saturating_add(RESERVED_FILES))
        .unwrap_or(u64::MAX);
    let most =
        usize::try_from(files.saturating_sub(RESERVED_FILES)).unwrap_or(wanted).clamp(1, wanted);
    if most < wanted {
        tracing::warn!("the system allows only {most} connections: raise its limit on open files");
    }
    most
}

async fn serve_one(stream: TcpStream, app: Router, mut stopping: watch::Receiver<()>) {
    _ = stream.set_nodelay(true);
    // The number of requests so far. Each that is running holds a clone.
    let requests = Arc::new(AtomicU64::new(0));
    let service = service_fn(|request| {
        requests.fetch_add(1, Relaxed);
        let (running, response) = (Arc::clone(&requests), app.clone().oneshot(request));
        async { (response.await, drop(running)).0 }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    // Its own timeout for a head would also end a connection that is merely idle.
    builder.http1().header_read_timeout(None).max_buf_size(MAX_HEAD as usize);
    builder.http2().max_header_list_size(MAX_HEAD).max_concurrent_streams(MAX_STREAMS);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stopping.changed() => {}
        () = idle(&requests) => if requests.load(Relaxed) == 0 { return },
    }
    connection.as_mut().graceful_shutdown();
    _ = timeout(DRAIN, connection).await;
}

/// Ends once a connection has had no request for too long.
async fn idle(requests: &Arc<AtomicU64>) {
    let (mut seen, mut quiet) = (0, Duration::ZERO);
    while quiet < if seen == 0 { PATIENCE } else { IDLE } {
        sleep(PATIENCE).await;
        let is_busy = std::mem::replace(&mut seen, requests.load(Relaxed)) != seen
            || Arc::strong_count(requests) > 1;
        quiet = if is_busy { Duration::ZERO } else { quiet + PATIENCE };
    }
}
