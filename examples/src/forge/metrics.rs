//! `/metrics`, for Prometheus.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

const LATENCY_BUCKETS: [f64; 9] =
    [0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.025, 0.1, 0.25];

/// Installs the process's recorder, which the limiter reports to, and gives the route that shows it.
///
/// # Errors
///
/// If a recorder is already installed.
pub fn metrics() -> anyhow::Result<Router> {
    let recorder = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS)?.install_recorder()?;
    // Samples pile up until they are folded into their histograms, whether or not anyone scrapes.
    let upkeep = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Router::new().route("/metrics", get(async move || recorder.render())))
}
