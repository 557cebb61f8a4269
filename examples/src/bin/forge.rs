//! A code-hosting service whose exports share one budget over web, REST, GraphQL and gRPC.

use std::process::ExitCode;

use ratelimit_core::{ContextLayer, LimiterBuilder};
use ratelimit_examples::{forge, process};

#[tokio::main]
async fn main() -> ExitCode {
    process::run("forge", || {
        let metrics = forge::metrics()?;

        // `Limiter::from_env()`, with a default mode so that the example runs without set-up.
        let default = [("RATE_LIMIT_MODE".into(), "memory".into())];
        let variables = default.into_iter().chain(std::env::vars_os());
        LimiterBuilder::from_vars(variables)?.build()?.install()?;

        Ok(forge::app(ContextLayer::from_env()?).merge(metrics))
    })
    .await
}
