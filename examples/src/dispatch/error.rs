//! The API's errors.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("the password or token is wrong")]
    Unauthorized,
    #[error("only an administrator may do this")]
    Forbidden,
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("the run is not in a state that allows this")]
    Conflict,
    #[error(transparent)]
    Refused(#[from] ratelimit_core::Error),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict => StatusCode::CONFLICT,
            Self::Refused(error) => return error.into_response(),
        };
        (status, Json(json!({ "error": self.to_string() }))).into_response()
    }
}
