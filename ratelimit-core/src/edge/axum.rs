//! What is particular to axum.

use std::net::SocketAddr;

use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use axum::response::{IntoResponse, Response};
use http::{Extensions, StatusCode};

use super::notice::Notice;
use super::web::refusal::{self, Format};
use crate::Error;

pub(super) fn peer(extensions: &Extensions) -> Option<SocketAddr> {
    let real = extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
    real.or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0))
}

/// A 429, 503 or 500 with an RFC 9457 body. Needs the `axum` feature.
///
/// A [`ContextLayer`](crate::ContextLayer) adds the limits' headers, and gives browsers a page.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        refusal::response(&self, Format::Problem).map(Into::into)
    }
}

/// The same as [`IntoResponse`]. Needs the `axum` feature.
impl From<Error> for Response {
    fn from(error: Error) -> Self {
        error.into_response()
    }
}

/// 429, 503 or 500. Needs the `axum` feature.
///
/// A [`ContextLayer`](crate::ContextLayer) adds `Retry-After` and the limits' headers.
impl From<Error> for StatusCode {
    fn from(error: Error) -> Self {
        refusal::status_of(Notice::issue(&error))
    }
}

/// 429, 503 or 500, with a sentence that is safe to show a client. Needs the `axum` feature.
///
/// A [`ContextLayer`](crate::ContextLayer) adds `Retry-After` and the limits' headers.
impl From<Error> for (StatusCode, String) {
    fn from(error: Error) -> Self {
        let notice = Notice::issue(&error);
        (refusal::status_of(notice), notice.to_string())
    }
}
