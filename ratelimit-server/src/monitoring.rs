//! `/healthz` and `/metrics`. Neither needs a token, and neither names a caller or a server.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::{Value, json};

use crate::service::Service;

const LATENCY_BUCKETS: [f64; 9] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.1, 0.25];
const UPKEEP: Duration = Duration::from_secs(5);
/// A probe of health is commonly given one second.
const PROBE: Duration = Duration::from_millis(500);

/// Installs the process's recorder, which the limiter reports to.
pub(crate) fn record() -> Result<PrometheusHandle, String> {
    let builder = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS);
    let recorder =
        builder.and_then(PrometheusBuilder::install_recorder).map_err(|error| error.to_string())?;
    // Samples pile up until they are folded into their histograms, whether or not anyone scrapes.
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            upkeep.run_upkeep();
        }
    });
    Ok(recorder)
}

pub(crate) fn routes(recorder: PrometheusHandle) -> Router<Arc<Service>> {
    let metrics = async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render());
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}

/// It never fails: the failure mode covers Redis, and a restart would lose what the process owes.
async fn health(State(service): State<Arc<Service>>) -> Json<Value> {
    let health = tokio::time::timeout(PROBE, service.limiter.health()).await;
    let is_stale = service.policies.is_stale()
        || service.tokens.as_ref().is_some_and(|tokens| tokens.is_stale());
    Json(json!({ "degraded": !health.is_ok_and(|health| health.is_healthy()), "stale": is_stale }))
}
