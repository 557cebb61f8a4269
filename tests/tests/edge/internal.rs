//! Limits that are the service's own or a vendor's, and not the client's.

use std::sync::LazyLock;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use ratelimit_core::{Error, HeaderStyle, Policy, RateLimitLayer, policy};
use ratelimit_tests::{Fetch, Site};
use serde_json::json;
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::support::{BROWSER, CatchAll, layer, limiter, serve, spend, unavailable_limiter};

static VENDOR: Policy = policy!(name = "vendor", global = sliding(1, "30s"), internal);
static TOO_HEAVY: LazyLock<Policy> = LazyLock::new(|| VENDOR.with_cost(2));
static CUSTOMER: Policy = policy!(name = "plan", per_ip = sliding(50, "1m"));

const WAYS: [&str; 4] = ["/returned", "/hidden", "/route", "/text"];

fn routes(policy: &'static Policy) -> Router {
    let text = move || async { spend(policy).await.map_err(<(StatusCode, String)>::from) };
    Router::new()
        .route("/returned", get(move || spend(policy)))
        .route("/hidden", get(move || async { spend(policy).await.map_err(CatchAll::from) }))
        .route("/route", get(async || ()).layer(RateLimitLayer::new(policy)))
        .route("/text", get(text))
}

#[tokio::test]
async fn a_denial_is_a_503_that_shows_only_the_clients_own_limits() {
    for (style, header) in [
        (HeaderStyle::Ietf, "ratelimit"),
        (HeaderStyle::GitHub, "x-ratelimit-resource"),
        (HeaderStyle::GitLab, "ratelimit-name"),
    ] {
        let routes = routes(&VENDOR).layer(RateLimitLayer::new(&CUSTOMER));
        let site = Site::serve(routes.layer(layer().header_style(style))).await;
        let mut replies = vec![site.get("/route").fetch().await];
        assert_eq!(replies[0].status, 200);
        for way in WAYS {
            for accept in ["*/*", BROWSER] {
                let reply = site.get(way).header("accept", accept).fetch().await;
                assert_eq!((reply.status, reply.header("retry-after")), (503, Some("30")), "{way}");
                replies.push(reply);
            }
        }
        for reply in replies {
            assert!(reply.header(header).unwrap().contains("plan/ip:sliding:1m"), "{reply:?}");
            let text = format!("{reply:?}");
            assert!(!text.contains("vendor") && !text.contains("global"), "{text}");
        }
        let problem = json!({
            "type": "about:blank",
            "title": "Service Unavailable",
            "status": 503,
            "detail": "the service is unavailable: retry later",
        });
        assert_eq!(site.get("/returned").fetch().await.json(), problem);
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn with_no_known_wait_the_client_is_told_one_second() {
    let (limiter, _redis) = unavailable_limiter();
    let failing = Site::serve(routes(&VENDOR).layer(layer().limiter(limiter))).await;
    for site in [serve(routes(&TOO_HEAVY)).await, failing] {
        for way in WAYS {
            let reply = site.get(way).fetch().await;
            assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")), "{way}");
        }
    }
}

#[tokio::test]
async fn a_missing_field_is_still_a_500() {
    static LOST: Policy = policy!(name = "lost", per(tenant) = sliding(1, "1m"), internal);
    let reply = serve(routes(&LOST)).await.get("/returned").fetch().await;
    assert_eq!((reply.status, reply.header("retry-after")), (500, None));
}

#[tokio::test]
async fn grpc_is_unavailable_with_a_wait_and_no_violations() {
    let limiter = limiter();
    limiter.scope(spend(&VENDOR)).await.unwrap();
    for (policy, seconds) in [(&VENDOR, 30), (&*TOO_HEAVY, 1)] {
        let status = Status::from(limiter.scope(spend(policy)).await.unwrap_err());
        assert_eq!(status.code(), Code::Unavailable);
        let delay = status.get_details_retry_info().unwrap().retry_delay;
        assert_eq!(delay, Some(std::time::Duration::from_secs(seconds)));
        assert!(status.get_details_quota_failure().is_none());
        let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap();
        assert_eq!(pushback, &*(seconds * 1000).to_string());
    }
}

#[tokio::test]
async fn graphql_is_unavailable_with_a_wait() {
    use async_graphql::{EmptyMutation, EmptySubscription, Object, Schema};

    struct Query;

    #[Object]
    impl Query {
        async fn ask(&self) -> Result<bool, Error> {
            spend(&VENDOR).await.map(|()| true)
        }
    }

    let schema = Schema::build(Query, EmptyMutation, EmptySubscription);
    let schema = schema.extension(ratelimit_core::RateLimitExtension).finish();
    let response = limiter().scope(schema.execute("{ a: ask b: ask }")).await;
    let error = serde_json::to_value(&response.errors[0]).unwrap();
    assert_eq!(error["message"], "the service is unavailable: retry later");
    assert_eq!(error["extensions"], json!({ "code": "SERVICE_UNAVAILABLE", "retryAfter": 30 }));
}
