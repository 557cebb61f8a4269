//! What an operator works with: overrides, the command line, metrics and the log.

mod cli;
mod logging;
mod metrics;
mod overrides;
