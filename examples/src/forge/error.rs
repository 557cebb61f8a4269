//! An ordinary catch-all error. It knows nothing of limits: the entry points find a denial in it.

use std::fmt;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

#[derive(Debug)]
pub(super) struct AppError(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for AppError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

/// What clients see. The cause is for the log.
impl fmt::Display for AppError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("something went wrong")
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        tracing::debug!("a request failed: {:#}", self.0);
        (StatusCode::INTERNAL_SERVER_ERROR, self.to_string()).into_response()
    }
}

impl From<AppError> for tonic::Status {
    fn from(error: AppError) -> Self {
        tracing::debug!("a call failed: {:#}", error.0);
        Self::internal(error.to_string())
    }
}
