//! The JSON API.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::error::AppError;
use super::exports::{Export, Exports, Project};

pub(super) fn routes() -> Router<Arc<Exports>> {
    Router::new()
        .route("/api/projects/{namespace}/{project}/export", post(export))
        .route("/api/exports", get(count))
}

async fn export(
    State(exports): State<Arc<Exports>>,
    Path(project): Path<Project>,
) -> Result<Json<Export>, AppError> {
    Ok(Json(exports.export_project(&project).await?))
}

async fn count(State(exports): State<Arc<Exports>>) -> Json<Value> {
    Json(json!({ "completed": exports.completed() }))
}
