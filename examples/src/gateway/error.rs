//! The API's errors, in `OpenAI`'s shape.

use std::time::Duration;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{self, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use ratelimit_core::Error;
use serde_json::{Value, json};

const UNAVAILABLE: &str = "the model is unavailable: retry later";
/// `OpenAI`'s Node SDK sleeps for any `Retry-After`, so it is told to give up on a longer one.
const LONGEST_RETRY: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("the API key is missing or wrong: send yours as `Authorization: Bearer KEY`")]
    WrongKey,
    #[error(transparent)]
    Malformed(#[from] JsonRejection),
    #[error("{0}")]
    Invalid(String),
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("the database is unavailable: retry later")]
    Database(#[from] rusqlite::Error),
    #[error("{UNAVAILABLE}")]
    VendorBusy(Duration),
    #[error(transparent)]
    Refused(#[from] Error),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let json = |kind, code| Json(body(kind, code, &self.to_string()));
        let invalid = |code| json("invalid_request_error", code);
        match &self {
            Self::WrongKey => {
                (StatusCode::UNAUTHORIZED, invalid("invalid_api_key")).into_response()
            }
            Self::Malformed(why) => (why.status(), invalid("invalid_body")).into_response(),
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, invalid("invalid_value")).into_response(),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, invalid("not_found")).into_response(),
            Self::Database(why) => {
                tracing::warn!("a request failed for the database: {why}");
                (StatusCode::SERVICE_UNAVAILABLE, json("server_error", "unavailable"))
                    .into_response()
            }
            Self::VendorBusy(pause) => {
                let (retry, body) =
                    ([(RETRY_AFTER, pause.as_secs())], json("server_error", "unavailable"));
                (StatusCode::SERVICE_UNAVAILABLE, retry, body).into_response()
            }
            Self::Refused(error) => error.clone().into_response(),
        }
    }
}

/// Replaces the body of the limiter's 429 or 503. Its `Retry-After` stays, and spent credit is a 402.
pub(super) fn reshape_refusal(error: &Error, response: &mut http::Response<String>) {
    let exceeds = |id| error.exceeded().iter().any(|limit| limit.id() == id);
    let is_spent = exceeds("spend") || exceeds("credits");
    let is_denial = response.status() == StatusCode::TOO_MANY_REQUESTS;
    if is_denial && (is_spent || error.retry_after().is_none_or(|wait| wait > LONGEST_RETRY)) {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    if exceeds("credits") {
        *response.status_mut() = StatusCode::PAYMENT_REQUIRED;
    }
    let body = if !is_denial {
        body("server_error", "unavailable", UNAVAILABLE)
    } else if is_spent {
        body("insufficient_quota", "insufficient_quota", &error.to_string())
    } else {
        body("rate_limit_error", "rate_limit_exceeded", &error.to_string())
    };
    *response.body_mut() = body.to_string();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
}

fn body(kind: &str, code: &str, message: &str) -> Value {
    json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
}
