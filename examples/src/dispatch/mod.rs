//! The API of a CI service, which hands queued runs to runners.
//!
//! `policies.rs` names every limit, and this file says where each applies.

mod auth;
mod directory;
mod error;
mod policies;
mod queue;
mod runners;
mod users;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post, put};
use ratelimit_core::{ContextLayer, RateLimitLayer};

use self::directory::Directory;
use self::policies::Layers;
use self::queue::Queue;

/// What a database would hold. It is in memory, so only the limits are shared between processes.
#[derive(Debug, Default)]
struct Service {
    directory: Directory,
    queue: Queue,
}

type App = Arc<Service>;

/// Every route.
pub fn app(context: ContextLayer) -> Router {
    let app = App::default();
    Router::new()
        .merge(anonymous())
        .route("/api/login", post(users::login).route_layer(RateLimitLayer::new(&policies::LOGIN)))
        .merge(session(&app))
        .nest("/api/runner-group", runner_group(&app))
        .nest("/api/runner", runner(&app))
        .with_state(app)
        .layer(context)
}

fn anonymous() -> Router<App> {
    Router::new()
        .route("/api/version", get(users::version))
        .route("/api/orgs/{org}/badge", get(users::badge))
        .route_layer(RateLimitLayer::new(&policies::ANONYMOUS))
}

// A request meets the last layer first, so each list of layers below reads from the bottom up.

fn session(app: &App) -> Router<App> {
    Router::new()
        .route("/api/me", get(users::me))
        .route("/api/runs", post(users::enqueue))
        .route("/api/runs/{id}", get(users::run))
        .route("/api/admin/orgs/{org}/rate", put(users::set_rate))
        .route_layer(RateLimitLayer::new(&policies::SESSION))
        .route_layer(from_fn_with_state(Arc::clone(app), auth::user))
}

fn runner_group(app: &App) -> Router<App> {
    let guard = |route: MethodRouter<App>, layers: &Layers| {
        route
            .route_layer(RateLimitLayer::new(&layers.identity))
            .route_layer(from_fn_with_state(Arc::clone(app), auth::runner_group))
            .route_layer(RateLimitLayer::new(&layers.address))
    };
    Router::new()
        .route("/poll", guard(post(runners::poll), &policies::POLL))
        .route("/heartbeat", guard(post(runners::heartbeat), &policies::HEARTBEAT))
}

fn runner(app: &App) -> Router<App> {
    let guard = |route: MethodRouter<App>, layers: &Layers| {
        route
            .route_layer(RateLimitLayer::new(&layers.identity))
            .route_layer(from_fn_with_state(Arc::clone(app), auth::runner))
            .route_layer(RateLimitLayer::new(&layers.address))
    };
    Router::new()
        .route("/ready", guard(post(runners::ready), &policies::READY))
        .route("/accept", guard(post(runners::accept), &policies::ACCEPT))
        .route("/status", guard(post(runners::status), &policies::STATUS))
        .route("/logs", guard(post(runners::logs), &policies::LOGS))
        .route("/done", guard(post(runners::done), &policies::DONE))
        .route("/cancel", guard(post(runners::cancel), &policies::CANCEL))
        .route("/deregister", guard(post(runners::deregister), &policies::DEREGISTER))
}
