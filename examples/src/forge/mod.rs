//! A small code-hosting service. One function is limited, in `exports.rs`, and four ways lead to it.

mod error;
mod exports;
mod graphql;
mod grpc;
mod metrics;
mod rest;
mod web;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::map_request;
use ratelimit_core::{ContextLayer, RateContext};

pub use self::grpc::proto;
pub use self::metrics::metrics;
use crate::bearer_token;

/// Every route but `/metrics`.
pub fn app(context: ContextLayer) -> Router {
    let exports = Arc::default();
    Router::new()
        .merge(web::routes())
        .merge(rest::routes())
        .merge(graphql::routes(Arc::clone(&exports)))
        .merge(grpc::routes(Arc::clone(&exports)))
        .with_state(exports)
        .layer(map_request(authenticate))
        .layer(context)
}

/// Stands in for a login: the bearer token is the user's name. `None` marks an anonymous caller.
async fn authenticate(request: Request) -> Request {
    RateContext::new().user(bearer_token(request.headers())).attach();
    request
}
