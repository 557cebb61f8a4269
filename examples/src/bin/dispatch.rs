//! The API of a CI service. As a production service would, it refuses to start without a mode.

use std::process::ExitCode;

use ratelimit_core::{ContextLayer, Limiter};
use ratelimit_examples::{dispatch, process};

#[tokio::main]
async fn main() -> ExitCode {
    process::run("dispatch", || {
        Limiter::from_env()?.install()?;
        Ok(dispatch::app(ContextLayer::from_env()?))
    })
    .await
}
