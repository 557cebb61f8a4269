//! What the tests of every framework share.

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ratelimit_core::{
    ContextLayer, Error, Limiter, ManualClock, OnStoreFailure, Policy, RateContext,
};
use ratelimit_core::{for_context, policy};
use ratelimit_tests::{Redis, Site};

pub(crate) static ONCE: Policy = policy!(name = "once", window = "1m", per_ip = 1);

pub(crate) const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,\
    image/avif,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7";

/// A memory limiter whose time stands still, so that waits are exact.
pub(crate) fn limiter() -> Limiter {
    Limiter::builder().clock(&ManualClock::new()).build().unwrap()
}

/// A limiter that refuses everything as unavailable, for as long as the server is kept.
pub(crate) fn unavailable_limiter() -> (Limiter, Redis) {
    let redis = Redis::stopped_with("");
    let builder = Limiter::builder().redis(redis.url()).on_store_failure(OnStoreFailure::Deny);
    (builder.build().unwrap(), redis)
}

/// A layer with a limiter of its own, which trusts the test's client as a proxy.
pub(crate) fn layer() -> ContextLayer {
    ContextLayer::new().limiter(limiter()).trusted_proxies("127.0.0.1").unwrap()
}

pub(crate) async fn serve(routes: Router) -> Site {
    Site::serve(routes.layer(layer())).await
}

pub(crate) async fn spend(policy: &Policy) -> Result<(), Error> {
    for_context(policy, async {}).await
}

/// The value of a field in the current context, or `unset`.
pub(crate) fn field(name: &str) -> String {
    RateContext::current().get(name).unwrap_or_else(|| "unset".into())
}

/// A catch-all error, which answers 500 and gives its cause away.
#[derive(Debug)]
pub(crate) struct CatchAll(pub(crate) anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for CatchAll {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for CatchAll {
    fn into_response(self) -> Response {
        let headers = [("x-request-id", "7"), ("etag", "\"oops\""), ("cache-control", "max-age=9")];
        (StatusCode::INTERNAL_SERVER_ERROR, headers, self.0.to_string()).into_response()
    }
}
