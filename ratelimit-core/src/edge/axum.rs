//! What is particular to axum.

use std::net::SocketAddr;

use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use axum::response::{IntoResponse, Response};
use http::Extensions;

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
