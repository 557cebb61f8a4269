//! A paid, OpenAI-style API in front of a vendor that the example itself plays.

use std::process::ExitCode;

use ratelimit_core::{ContextLayer, Limiter};
use ratelimit_examples::{gateway, process};

#[tokio::main]
async fn main() -> ExitCode {
    process::run("gateway", || {
        Limiter::from_env()?.install()?;
        Ok(gateway::app(ContextLayer::from_env()?))
    })
    .await
}
