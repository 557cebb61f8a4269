//! What every service does as a process: log, listen, stop gracefully, and say why it could not.

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use futures_util::FutureExt;
use ratelimit_core::Limiter;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// How long the requests in progress have to end, once the process is asked to stop.
const GRACE: Duration = Duration::from_secs(10);

/// Serves the router that `start` makes on `LISTEN`, or prints one line that says why it cannot.
pub async fn run(name: &str, start: impl FnOnce() -> anyhow::Result<Router>) -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(stderr)
        .with_ansi(stderr().is_terminal())
        .init();

    match async { serve(start()?).await }.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(app: Router) -> anyhow::Result<()> {
    let address = std::env::var_os("LISTEN").unwrap_or_else(|| "127.0.0.1:3000".into());
    let address = address.to_string_lossy();
    let listener = TcpListener::bind(address.trim()).await.with_context(|| {
        format!("LISTEN: cannot listen on {address:?} (give a free host:port, or port 0 for any)")
    })?;
    let stop = stop_signal()?.shared();
    println!("listening on http://{}", listener.local_addr()?);

    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    // Without `connect_info`, axum does not tell the context layer who the peer is.
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| sleep(GRACE)) => tracing::warn!("some requests did not end in time"),
    }
    // Settlements that Redis does not have yet would be lost with the process.
    Ok(Limiter::current()?.flush().await?)
}

/// Returns a future that ends on Ctrl-C, or when a supervisor asks the process to stop.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}
