//! What an operator works with: overrides, the command line, metrics and the log.

mod cli;
mod logging;
mod metrics;
#[cfg(feature = "metrics-0-24")]
mod metrics_0_24;
mod overrides;
mod replay;
