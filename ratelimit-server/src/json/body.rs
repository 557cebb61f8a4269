//! Takes a request in: its token first, and then its body.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, ORIGIN};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::connections::{MAX_BODY, PATIENCE};
use crate::files::{Right, without_bearer};
use crate::problem::{Cause, Problem};
use crate::service::Service;

/// The body of a caller that may call. It is read as JSON whatever its type, so that `curl -d` works.
pub(super) struct Asked<T>(pub(super) T);

/// Proof that the caller may reset and restore.
pub(super) struct Admin;

impl<T: DeserializeOwned> FromRequest<Arc<Service>> for Asked<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self, Problem> {
        authorize(service, request.headers(), Right::Call)?;
        let too_large = || {
            Problem::new(
                Cause::Size,
                format!(
                    "a body must be whole, and at most {MAX_BODY} bytes: send only what limits use"
                ),
            )
        };
        if hyper::body::Body::size_hint(request.body()).lower() > MAX_BODY as u64 {
            return Err(too_large());
        }
        let bytes = tokio::time::timeout(PATIENCE, to_bytes(request.into_body(), MAX_BODY))
            .await
            .map_err(|_| {
                Problem::new(
                    Cause::Slow,
                    format!("the body took over {PATIENCE:?}: send it at once"),
                )
            })?
            .map_err(|_| too_large())?;
        let invalid = |error: &dyn std::fmt::Display| {
            Problem::new(
                Cause::Invalid,
                format!("the body is not valid: {error}: see /openapi.json"),
            )
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // serde would take a list for a struct's fields in order.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(invalid(&"it is not a JSON object"));
        }
        let json = &mut serde_json::Deserializer::from_slice(bytes);
        let asked =
            serde_path_to_error::deserialize(&mut *json).map_err(|error| invalid(&error))?;
        json.end().map(|()| Self(asked)).map_err(|error| invalid(&error))
    }
}

impl FromRequestParts<Arc<Service>> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(
        request: &mut Parts,
        service: &Arc<Service>,
    ) -> Result<Self, Problem> {
        authorize(service, &request.headers, Right::Admin).map(|()| Self)
    }
}

fn authorize(service: &Service, headers: &HeaderMap, needed: Right) -> Result<(), Problem> {
    // Any page that a developer opens can post to loopback. Browsers send this header, and services do not.
    if service.tokens.is_none() && headers.contains_key(ORIGIN) {
        return Err(Problem::new(
            Cause::Forbidden,
            "a server without tokens takes no request that has an `Origin`: call it from your service",
        ));
    }
    let token = headers.get(AUTHORIZATION).map(|token| without_bearer(token.as_bytes()));
    service.authorize(token, needed, "as `Authorization: Bearer ..`")
}
