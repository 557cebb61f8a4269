//! What both services do as processes: log, listen, and say why they could not start.

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Context;
use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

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
    println!("listening on http://{}", listener.local_addr()?);

    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    // Without `connect_info`, axum does not tell the context layer who the peer is.
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}
