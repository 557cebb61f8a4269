//! A paid, OpenAI-style API in front of a vendor that the example itself plays.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use ratelimit_core::{ContextLayer, Limiter};
use ratelimit_examples::gateway::{self, Database};
use ratelimit_examples::process;

#[tokio::main]
async fn main() -> ExitCode {
    process::run("gateway", || {
        Limiter::from_env()?.install()?;
        let (limiter, context) = (Limiter::current()?, ContextLayer::from_env()?);
        let file = env::var_os("DATABASE").filter(|file| !file.is_empty()).map(PathBuf::from);
        let is_worker = match env::var("ROLE").unwrap_or_default().trim() {
            "" | "api" => false,
            "worker" if file.is_some() => true,
            "worker" => bail!("DATABASE: it is not set: give a worker the file that the API has"),
            role => bail!("ROLE: {role:?} is not `api` or `worker`"),
        };
        let database = Database::open(file.as_deref())
            .context("DATABASE: cannot open it (give a file that SQLite may write)")?;

        tokio::spawn(gateway::keep_books(limiter.meter(), database.clone()));
        // No other process can reach a queue in memory.
        if is_worker || file.is_none() {
            tokio::spawn(gateway::work(limiter, database.clone()));
        }
        Ok(if is_worker { gateway::worker_app(context) } else { gateway::app(context, database) })
    })
    .await
}
