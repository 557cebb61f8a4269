//! The protocols of gateways. Each refuses a request that it cannot make sense of.

mod descriptors;
mod envoy;
mod forward_auth;
mod grpc;
mod messages;

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, post};

use crate::service::Service;

pub(crate) fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route(messages::PATH, post(envoy::answer))
        .route("/v1/auth/{policies}", any(forward_auth::answer))
        .route("/v1/nginx/{policies}", any(forward_auth::answer_nginx))
}
