//! A paid, OpenAI-style API in front of a model's vendor.
//!
//! There is no model: `played_vendor.rs` plays the vendor, and echoes the prompt. `accounts.rs` has
//! the customers' limits, `meter.rs` charges a reply as it is sent, and `vendor.rs` keeps to the
//! vendor's limit. `batches.rs` queues jobs for `worker.rs`, and `books.rs` makes the invoices.

mod accounts;
mod admin;
mod batches;
mod books;
mod chat;
mod database;
mod error;
mod meter;
mod played_vendor;
mod vendor;
mod worker;

use axum::routing::{get, post};
use axum::{Json, Router};
use ratelimit_core::{ContextLayer, Error, Limiter, RateContext, Usage};

use self::accounts::Account;
pub use self::books::keep_books;
pub use self::database::Database;
use self::error::ApiError;
pub use self::worker::work;

/// Every route.
pub fn app(context: ContextLayer, database: Database) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat::completions))
        .route("/v1/batches", post(batches::create))
        .route("/v1/batches/{id}", get(batches::show))
        .route("/v1/usage", get(usage))
        .route("/v1/invoice", get(books::invoice))
        .route("/admin/top-ups", post(admin::top_up))
        .route("/admin/restore", post(admin::restore))
        .route("/admin/pending", get(admin::pending))
        .layer(context.on_refusal(error::reshape_refusal))
        .with_state(database)
}

/// The one route of a worker's process.
pub fn worker_app(context: ContextLayer) -> Router {
    Router::new().route("/admin/pending", get(admin::pending)).layer(context)
}

async fn usage(account: Account) -> Result<Json<Usage>, ApiError> {
    Ok(Json(limiter()?.peek(&account.quota(0), &RateContext::current()).await?))
}

fn limiter() -> Result<Limiter, Error> {
    Ok(Limiter::current()?)
}
