//! The types that an error and a usage convert to, and what the context layer adds to them.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use ratelimit_core::{Error, Limiter, ManualClock, RateContext, policy, rate_limited};
use ratelimit_tests::Fetch;
use serde_json::json;

use crate::support::{ONCE, limiter, serve, spend, unavailable_limiter};

#[rate_limited(policy = ONCE)]
async fn limited<E: From<Error>>() -> Result<(), E> {
    Ok(())
}

#[rate_limited(policy = ONCE, on_refusal = |_| status)]
async fn answering(status: StatusCode) -> StatusCode {
    StatusCode::OK
}

#[rate_limited(name = "vendor", global = sliding(1, "30s"), internal, on_refusal = |_| status)]
async fn answering_for_vendor(status: StatusCode) -> StatusCode {
    StatusCode::OK
}

#[tokio::test]
async fn the_layer_completes_a_429_of_any_type() {
    let routes = Router::new()
        .route("/status", get(limited::<StatusCode>))
        .route("/text", get(limited::<(StatusCode, String)>))
        .route("/response", get(limited::<Response>))
        .route("/own", get(|| answering(StatusCode::TOO_MANY_REQUESTS)));
    let site = serve(routes).await;
    assert_eq!(site.get("/status").fetch().await.status, 200);
    for way in ["/status", "/text", "/response", "/own"] {
        let reply = site.get(way).fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (429, Some("60")), "{way}");
        assert_eq!(reply.header("cache-control"), Some("no-store"));
        assert_eq!(reply.header("ratelimit"), Some(r#""once/ip:sliding:1m";r=0;t=60"#));
    }
    assert_eq!(site.get("/text").fetch().await.body, "rate limit exceeded: retry in 60s");
    assert_eq!(site.get("/response").fetch().await.json()["status"], 429);
}

#[tokio::test]
async fn after_on_refusal_only_a_429_or_503_is_taken_for_the_refusal() {
    for (status, retry_after) in [(503, Some("30")), (429, Some("30")), (500, None), (200, None)] {
        let route = get(move || answering_for_vendor(StatusCode::from_u16(status).unwrap()));
        let site = serve(Router::new().route("/", route)).await;
        site.get("/").fetch().await;
        let reply = site.get("/").fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (status, retry_after));
        assert_eq!(reply.header("ratelimit"), None);
    }
}

#[tokio::test]
async fn a_429_is_not_about_a_refusal_that_was_handled_by_hand() {
    let route = get(async || {
        spend(&ONCE).await.unwrap();
        spend(&ONCE).await.unwrap_err().handled();
        StatusCode::TOO_MANY_REQUESTS
    });
    let reply = serve(Router::new().route("/", route)).await.get("/").fetch().await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, None));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn each_refusal_has_its_status_its_safe_text_and_its_io_kind() {
    let (memory, (failing, _redis)) = (limiter(), unavailable_limiter());
    let (caller, nobody) = (RateContext::new().ip("192.0.2.1"), RateContext::new());
    memory.check(&ONCE, &caller).await.unwrap();
    for (limiter, context, status, text, kind) in [
        (&memory, &caller, 429, "rate limit exceeded: retry in 60s", io::ErrorKind::QuotaExceeded),
        (
            &failing,
            &caller,
            503,
            "the service is unavailable: retry later",
            io::ErrorKind::ResourceBusy,
        ),
        (&memory, &nobody, 500, "internal server error", io::ErrorKind::Other),
    ] {
        let error = limiter.check(&ONCE, context).await.unwrap_err();
        let status = StatusCode::from_u16(status).unwrap();
        assert_eq!(StatusCode::from(error.clone()), status);
        assert_eq!(Response::from(error.clone()).status(), status);
        assert_eq!(<(StatusCode, String)>::from(error.clone()), (status, text.into()));
        let wrapped = io::Error::from(error.clone());
        assert_eq!(wrapped.kind(), kind);
        assert_eq!(wrapped.downcast::<Error>().unwrap().to_string(), error.to_string());
    }
}

#[tokio::test]
async fn a_usage_is_serialized_in_a_stable_shape() {
    let streams = 0;
    let policy = policy!(
        name = "plan",
        per_user = sliding(10, "1m", name = "tokens", cost = 6),
        per_user = bucket(1, "1s", burst = 5),
        per_user = concurrent(streams),
    );
    let spending = policy!(name = "plan", per_user = sliding(10, "1m", name = "tokens", cost = 6));
    let (clock, ada) = (ManualClock::new(), RateContext::new().user("ada"));
    let limiter = Limiter::builder().clock(&clock).build().unwrap();
    limiter.check(&spending, &ada).await.unwrap();
    clock.advance(Duration::from_micros(1_500));

    let usage = limiter.peek(&policy, &ada).await.unwrap();
    let expected = json!({
        "limits": [
            { "id": "tokens", "number": 10, "capacity": 10, "used": 6, "remaining": 4,
              "window_ms": 60_000, "wait_ms": 59_999, "refill_ms": 59_999, "period": null },
            { "id": "user:bucket:1s", "number": 1, "capacity": 5, "used": 0, "remaining": 5,
              "window_ms": 1_000, "wait_ms": 0, "refill_ms": 0, "period": null },
            { "id": "user:concurrent", "number": 0, "capacity": 0, "used": 0, "remaining": 0,
              "window_ms": null, "wait_ms": null, "refill_ms": 0, "period": null },
        ],
        "degraded": false,
    });
    assert_eq!(serde_json::to_value(&usage).unwrap(), expected);
}
