//! A paid, OpenAI-style API in front of a model's vendor.
//!
//! There is no model: `played_vendor.rs` plays the vendor, and echoes the prompt. `accounts.rs` has
//! the customers' limits, `meter.rs` charges a reply as it is sent, and `vendor.rs` keeps to the
//! vendor's limit.

mod accounts;
mod chat;
mod error;
mod meter;
mod played_vendor;
mod vendor;

use axum::routing::{get, post};
use axum::{Json, Router};
use ratelimit_core::{ContextLayer, Limiter, RateContext, Usage};

use self::accounts::Account;
use self::error::ApiError;

/// Every route.
pub fn app(context: ContextLayer) -> Router {
    Router::new()
        .route("/v1/chat/completions", post(chat::completions))
        .route("/v1/usage", get(usage))
        .layer(context.on_refusal(error::reshape_refusal))
}

async fn usage(account: Account) -> Result<Json<Usage>, ApiError> {
    let limiter = Limiter::current().map_err(ratelimit_core::Error::from)?;
    Ok(Json(limiter.peek(&account.quota(0), &RateContext::current()).await?))
}
