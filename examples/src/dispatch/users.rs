//! The handlers for people. None of them mentions a limit.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::App;
use super::directory::User;
use super::error::ApiError;
use super::queue::Run;

pub(super) async fn version() -> Json<Value> {
    Json(json!({ "version": env!("CARGO_PKG_VERSION") }))
}

pub(super) async fn badge(State(app): State<App>, Path(org): Path<String>) -> Json<Value> {
    Json(json!({ "queued": app.queue.queued(&org) }))
}

#[derive(Deserialize)]
pub(super) struct Credentials {
    account: String,
    password: String,
}

pub(super) async fn login(
    State(app): State<App>,
    Json(credentials): Json<Credentials>,
) -> Result<Json<Value>, ApiError> {
    let token = app.directory.log_in(&credentials.account, &credentials.password).await?;
    Ok(Json(json!({ "token": token })))
}

pub(super) async fn me(Extension(user): Extension<User>) -> Json<User> {
    Json(user)
}

pub(super) async fn enqueue(
    State(app): State<App>,
    Extension(user): Extension<User>,
) -> (StatusCode, Json<Run>) {
    (StatusCode::CREATED, Json(app.queue.enqueue(user.org)))
}

pub(super) async fn run(
    State(app): State<App>,
    Extension(user): Extension<User>,
    Path(id): Path<usize>,
) -> Result<Json<Run>, ApiError> {
    app.queue.run(id).filter(|run| run.org == user.org).map(Json).ok_or(ApiError::NotFound("run"))
}

#[derive(Deserialize, Serialize)]
pub(super) struct Rate {
    runs_per_hour: u32,
}

/// The next poll computes its policy from the new rate, so there is nothing to reset or reload.
pub(super) async fn set_rate(
    State(app): State<App>,
    Extension(user): Extension<User>,
    Path(org): Path<String>,
    rate: Json<Rate>,
) -> Result<Json<Rate>, ApiError> {
    if !user.is_admin {
        return Err(ApiError::Forbidden);
    }
    app.directory.set_runs_per_hour(&org, rate.runs_per_hour)?;
    Ok(rate)
}
