//! Three services that use `ratelimit-core` as yours would. `docs/examples.md` lists their routes.

pub mod dispatch;
pub mod forge;
pub mod gateway;
pub mod process;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

/// What follows `Bearer` in the `Authorization` header.
fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let credentials = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, token) = credentials.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
