//! Gives gateways and other languages the budgets of `ratelimit-core`. `docs/server.md` is its manual.
//!
//! It reads its `files` into a `service`, and serves that on its `connections`. A request in `json` or
//! from a `gateway` becomes `fields` and a call to the limiter, or else a `problem`.

#![allow(clippy::duration_suboptimal_units, reason = "Rust 1.88 lacks the larger ones")]

mod arguments;
mod connections;
mod fields;
mod files;
mod gateway;
mod json;
mod meter;
mod monitoring;
mod problem;
mod service;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use axum::Router;
use clap::Parser;
use ratelimit_core::Limiter;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use crate::arguments::Arguments;
use crate::meter::Destination;
use crate::problem::{Cause, Problem};
use crate::service::Service;

/// Each takes up to five seconds. With the drain, that stays within the 30 s that Kubernetes allows.
const FLUSHES: usize = 3;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .finish()
        // Below this level, the libraries log URLs and headers, which hold secrets.
        .with(LevelFilter::INFO)
        .init();
    match run(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            eprintln!("error: {problem}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<(), String> {
    let metrics = monitoring::record()?;
    let service = Arc::new(Service::new(&arguments)?);
    let destination = arguments.meter.as_deref().map(Destination::new).transpose()?;
    if arguments.check {
        println!("{} is valid", arguments.policies.display());
        return Ok(());
    }
    let (limiter, listen) = (service.limiter.clone(), arguments.listen);
    if let Some(destination) = destination {
        destination.start(limiter.meter())?;
    }
    let listener = TcpListener::bind(listen).await.map_err(|error| {
        format!("cannot listen on {listen}: {error}: choose another with --listen")
    })?;
    let stop = stop_signal().map_err(|error| format!("cannot watch for signals: {error}"))?;
    // This waits for the shared overrides, which spares the first calls that wait.
    limiter.health().await;
    let app = Router::new()
        .merge(json::routes())
        .merge(gateway::routes())
        .merge(monitoring::routes(metrics))
        .fallback(problem::no_such_path)
        .method_not_allowed_fallback(async || {
            Problem::new(Cause::Method, "this path takes another method: see `Allow`")
        })
        .with_state(service);
    connections::serve(listener, app, arguments.max_connections.get(), stop).await;
    flush(&limiter).await
}

/// Waits until Redis has every settlement, and the meter's destination every event.
async fn flush(limiter: &Limiter) -> Result<(), String> {
    for _ in 1..FLUSHES {
        let Err(error) = limiter.flush().await else { return Ok(()) };
        tracing::warn!("{error}");
    }
    limiter.flush().await.map_err(|error| format!("what is still owed is lost: {error}"))
}

#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut term, mut int) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        loop {
            tokio::select! {
                _ = term.recv() => break,
                _ = int.recv() => break,
                _ = hangup.recv() => tracing::info!("SIGHUP does nothing, since the files reload when they change"),
            }
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
