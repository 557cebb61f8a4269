//! What a client is told of soft limits, and of those that never refill.

use async_graphql::{EmptyMutation, EmptySubscription, Object, Schema};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_core::{
    Error, HeaderStyle, Policy, RateContext, RateLimitExtension, RateLimitLayer, policy,
};
use ratelimit_tests::{Fetch, Site};
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::support::{BROWSER, layer, limiter, spend};

static PLAN: Policy = policy!(
    name = "plan",
    global = fixed(1, "forever", name = "credits"),
    global = sliding(0, "1m", name = "overage", soft),
);
const SPENT: &str = "rate limit exceeded: too little is left, and it never refills";

async fn site(style: HeaderStyle) -> Site {
    let routes = Router::new().route("/", get(async || StatusCode::OK));
    Site::serve(routes.layer(RateLimitLayer::new(&PLAN)).layer(layer().header_style(style))).await
}

#[tokio::test]
async fn headers_show_no_soft_limit_and_no_time_for_one_that_never_refills() {
    let (ietf, github) = (site(HeaderStyle::Ietf).await, site(HeaderStyle::GitHub).await);
    for status in [200, 429] {
        let reply = ietf.get("/").fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (status, None));
        assert_eq!(reply.header("ratelimit-policy"), Some(r#""plan/credits";q=1"#));
        assert_eq!(reply.header("ratelimit"), Some(r#""plan/credits";r=0"#));

        let reply = github.get("/").fetch().await;
        assert_eq!(reply.header("x-ratelimit-resource"), Some("plan/credits"));
        assert_eq!(reply.header("x-ratelimit-reset"), None);
    }
    assert_eq!(ietf.get("/").fetch().await.json()["detail"], SPENT);
    let page = ietf.get("/").header("accept", BROWSER).fetch().await.body;
    assert!(page.contains("it does not refill"), "{page}");
}

#[tokio::test]
async fn grpc_tells_a_client_with_no_credit_not_to_retry() {
    let (limiter, context) = (limiter(), RateContext::new());
    drop(limiter.check(&PLAN, &context).await.unwrap());
    let status = Status::from(limiter.check(&PLAN, &context).await.unwrap_err());
    assert_eq!((status.code(), status.message()), (Code::ResourceExhausted, SPENT));
    assert!(status.get_details_retry_info().is_none());
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
}

struct Query;

#[Object]
impl Query {
    async fn work(&self) -> Result<bool, Error> {
        spend(&PLAN).await.map(|()| true)
    }
}

#[tokio::test]
async fn graphql_gives_a_client_with_no_credit_no_wait() {
    let schema = Schema::build(Query, EmptyMutation, EmptySubscription);
    let (schema, limiter) = (schema.extension(RateLimitExtension).finish(), limiter());
    assert!(limiter.scope(schema.execute("{ work }")).await.is_ok());
    let error = json!(limiter.scope(schema.execute("{ work }")).await.errors[0]);
    assert_eq!(error["message"], SPENT);
    assert_eq!(error["extensions"], json!({ "code": "RATE_LIMITED" }));
}
