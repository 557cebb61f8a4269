//! What a refusal becomes over HTTP.

use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::FutureExt;
use ratelimit_core::{ContextLayer, Error, Limiter, Policy, RateContext, RateLimitLayer, policy};
use ratelimit_tests::{Fetch, Fixture, GENEROUS, Logs, Redis, Reply, Site, on_both_stores};
use serde_json::json;
use tokio::task::unconstrained;

use crate::support::{BROWSER, CatchAll, ONCE, layer, serve, spend, unavailable_limiter};

on_both_stores!(a_short_wait_is_rounded_up_and_a_retry_after_it_passes);

/// The ways in which a refusal reaches the context layer.
const WAYS: [&str; 3] = ["/returned", "/hidden", "/route"];

fn routes(policy: &'static Policy) -> Router {
    Router::new()
        .route("/returned", get(move || spend(policy)))
        .route("/hidden", get(move || async { spend(policy).await.map_err(CatchAll::from) }))
        .route("/route", get(async || ()).layer(RateLimitLayer::new(policy)))
}

/// A site on which [`ONCE`] is used up.
async fn exhausted(routes: Router, layer: ContextLayer) -> Site {
    let site = Site::serve(routes.route("/spend", get(|| spend(&ONCE))).layer(layer)).await;
    assert_eq!(site.get("/spend").fetch().await.status, 200);
    site
}

#[track_caller]
fn assert_denial(reply: &Reply, content_type: &str) {
    assert_eq!(reply.status, 429);
    assert_eq!(reply.header("content-type"), Some(content_type));
    assert_eq!(reply.header("content-length"), Some(&*reply.body.len().to_string()));
    assert_eq!(reply.header("retry-after"), Some("60"));
    assert_eq!(reply.header("cache-control"), Some("no-store"));
    assert_eq!(reply.header("ratelimit"), Some(r#""once/ip:sliding:1m";r=0;t=60"#));
}

#[tokio::test]
async fn a_denial_is_a_429_with_a_problem() {
    let site = exhausted(routes(&ONCE), layer()).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_denial(&reply, "application/problem+json");
        let problem = json!({
            "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
            "title": "Too Many Requests",
            "status": 429,
            "detail": "rate limit exceeded: retry in 60s",
            "violated-policies": ["once/ip:sliding:1m"],
        });
        assert_eq!(reply.json(), problem);
    }
}

#[tokio::test]
async fn a_page_goes_only_to_clients_that_prefer_one() {
    let site = exhausted(routes(&ONCE), layer()).await;
    for way in WAYS {
        for accept in
            [BROWSER, "text/*", "TEXT/HTML; charset=utf-8", "application/json;q=0.5, text/html"]
        {
            let reply = site.get(way).header("accept", accept).fetch().await;
            assert_denial(&reply, "text/html; charset=utf-8");
            assert!(reply.body.contains("Please try again in 60 seconds."), "{}", reply.body);
        }
        for accept in
            ["*/*", "application/json, text/html", "text/html;q=0, */*", "image/png", "junk;;", ""]
        {
            let reply = site.get(way).header("accept", accept).fetch().await;
            assert_denial(&reply, "application/problem+json");
        }
    }
}

async fn a_short_wait_is_rounded_up_and_a_retry_after_it_passes(fx: Fixture) {
    static BRIEF: Policy = policy!(name = "brief", window = "200ms", per_ip = 1);
    let site = Site::serve(routes(&BRIEF).layer(layer().limiter(fx.limiter.clone()))).await;
    assert_eq!(site.get("/hidden").fetch().await.status, 200);

    let reply = site.get("/hidden").fetch().await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, Some("1")));
    fx.advance(Duration::from_secs(1));
    assert_eq!(site.get("/hidden").fetch().await.status, 200);
}

#[tokio::test]
async fn a_call_that_can_never_fit_has_no_retry_after() {
    let heavy = RateLimitLayer::new(ONCE.with_cost(2));
    let site = serve(Router::new().route("/", get(async || ()).layer(heavy))).await;
    let reply = site.get("/").fetch().await;
    assert_eq!((reply.status, reply.header("retry-after")), (429, None));
    assert!(!reply.header("ratelimit").unwrap().contains(";t="));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn an_unavailable_store_is_a_503_that_says_nothing_of_the_store() {
    let (limiter, _redis) = unavailable_limiter();
    let site = Site::serve(routes(&ONCE).layer(layer().limiter(limiter))).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (503, None));
        assert_eq!(reply.json()["detail"], "the service is unavailable: retry later");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn a_call_that_is_shed_is_a_503_with_retry_after() {
    let redis = Redis::start();
    let builder = Limiter::builder().redis(redis.url()).timeout(10 * GENEROUS);
    let limiter = builder.build().unwrap();
    let site = Site::serve(routes(&ONCE).layer(layer().limiter(limiter.clone()))).await;

    // The first calls would wait for the shared overrides, and not in the queue.
    assert!(limiter.health().await.is_healthy());
    // Redis is frozen for less than the timeout, so these only fill the queue.
    redis.freeze();
    let (filler, anyone) =
        (policy!(name = "filler", window = "1h", global = 1), RateContext::new());
    let mut calls = Vec::new();
    loop {
        let mut call = Box::pin(limiter.check(&filler, &anyone));
        match unconstrained(&mut call).now_or_never() {
            None if calls.len() > 140_000 => panic!("no call is shed"),
            None => calls.push(call),
            Some(decided) => break assert!(decided.unwrap_err().is_unavailable()),
        }
    }
    // A few batches have left the queue for Redis.
    assert!(calls.len() >= 131_072, "{}", calls.len());
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
    }
}

#[tokio::test]
async fn a_missing_field_is_a_500_with_the_cause_in_the_log_only() {
    static TENANT: Policy = policy!(name = "tenantless", window = "1m", per(tenant) = 1);
    let (logs, site) = (Logs::capture(), serve(routes(&TENANT)).await);
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_eq!(reply.status, 500);
        assert!(!format!("{reply:?}").contains("tenant"), "{reply:?}");
    }
    assert!(logs.with("tenantless")[0].contains("needs the field `tenant`"));
}

#[tokio::test]
async fn a_rewrite_keeps_other_headers_and_is_logged() {
    static LOGGED: Policy = policy!(name = "rewritten", window = "1m", per_ip = 1);
    let (logs, site) = (Logs::capture(), serve(routes(&LOGGED)).await);
    site.get("/hidden").fetch().await;

    let reply = site.get("/hidden").fetch().await;
    assert_eq!((reply.header("x-request-id"), reply.header("etag")), (Some("7"), None));
    assert!(logs.with("rewritten").iter().any(|line| line.contains("the client gets the refusal")));
}

#[tokio::test]
async fn a_500_stands_unless_there_was_an_unhandled_refusal() {
    static SHADOW: Policy = policy!(name = "shadow", window = "1m", per_ip = 1, shadow);
    let fail = || StatusCode::INTERNAL_SERVER_ERROR;
    let routes = Router::new()
        .route("/alone", get(async move || fail()))
        .route(
            "/handled",
            get(async move || (drop(spend(&ONCE).await.unwrap_err().handled()), fail()).1),
        )
        .route(
            "/shadow",
            get(async move || (spend(&SHADOW).await, spend(&SHADOW).await, fail()).2),
        );
    let site = exhausted(routes, layer()).await;
    for path in ["/alone", "/handled", "/shadow"] {
        assert_eq!(site.get(path).fetch().await.status, 500, "{path}");
    }
}

#[tokio::test]
async fn joined_calls_get_one_answer_whichever_ends_first() {
    static ALLOWED: Policy = policy!(name = "allowed", window = "1m", per_ip = 99);
    static HOURLY: Policy = policy!(name = "hourly", window = "1h", per_ip = 1);
    static FAULTY: Policy = policy!(name = "faulty", window = "1m", per(tenant) = 1);
    for (other, is_handled, expected) in [
        (&ALLOWED, false, (429, Some("60"))),
        (&HOURLY, false, (429, Some("3600"))),
        (&HOURLY, true, (429, Some("60"))),
        (&FAULTY, false, (500, None)),
    ] {
        for late in [&ONCE, other] {
            let call = move |policy: &'static Policy| async move {
                if policy.name() == late.name() {
                    tokio::task::yield_now().await;
                }
                if let Err(error) = spend(policy).await
                    && is_handled
                    && policy.name() == other.name()
                {
                    error.handled();
                }
            };
            let joined = move || async move {
                tokio::join!(call(&ONCE), call(other));
                StatusCode::INTERNAL_SERVER_ERROR
            };
            let routes =
                Router::new().route("/", get(joined)).route("/hour", get(|| spend(&HOURLY)));
            let site = exhausted(routes, layer()).await;
            assert_eq!(site.get("/hour").fetch().await.status, 200);
            let reply = site.get("/").fetch().await;
            assert_eq!((reply.status, reply.header("retry-after")), expected, "{other:?} {late:?}");
        }
    }
}

#[tokio::test]
async fn a_limit_of_zero_is_named_as_the_cause() {
    let (limiter, caller) = (Limiter::memory(), RateContext::new().ip("192.0.2.1"));
    let closed = "[[override]]\npolicy = 'once'\nlimits = { 'ip:sliding:1m' = 0 }";
    limiter.set_overrides(closed.parse().unwrap());
    let error =
        async |policy: &Policy| limiter.check(policy, &caller).await.unwrap_err().to_string();
    assert_eq!(
        error(&ONCE).await,
        "rate limit `once` exceeded (ip:sliding:1m): the limit is 0, so it allows no call"
    );
    let burst = std::hint::black_box(0);
    let bucket = policy!(name = "empty", per_ip = bucket(5, "1m", burst = burst));
    assert!(error(&bucket).await.ends_with("the limit's burst is 0, so it allows no call"));

    let site = Site::serve(routes(&ONCE).layer(layer().limiter(limiter))).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_eq!((reply.status, reply.header("retry-after")), (429, None));
        assert_eq!(reply.json()["detail"], "rate limit exceeded: the limit is 0");
        let page = site.get(way).header("accept", BROWSER).fetch().await.body;
        assert!(page.contains("A rate limit is 0"), "{page}");
    }
}

#[tokio::test]
async fn other_statuses_are_left_alone() {
    let answer =
        |status: StatusCode| get(async move || spend(&ONCE).await.map_err(|_| (status, "mine")));
    let routes = Router::new()
        .route("/200", answer(StatusCode::OK))
        .route("/502", answer(StatusCode::BAD_GATEWAY))
        .route("/429", answer(StatusCode::TOO_MANY_REQUESTS))
        .route(
            "/403",
            get(async || spend(&ONCE).await.map_err(|error| (StatusCode::FORBIDDEN, error))),
        );
    let site = exhausted(routes, layer()).await;
    let fetch =
        async |status| site.get(&format!("/{status}")).header("accept", BROWSER).fetch().await;
    for (status, retry_after) in [(200, None), (502, None), (429, Some("60"))] {
        let reply = fetch(status).await;
        assert_eq!(
            (reply.status, &*reply.body, reply.header("retry-after")),
            (status, "mine", retry_after)
        );
    }
    assert_eq!(fetch(403).await.status, 403);
}

#[tokio::test]
async fn rewriting_can_be_turned_off() {
    let site = exhausted(routes(&ONCE), layer().rewrite_internal_errors(false)).await;
    for (way, status) in WAYS.into_iter().zip([429, 500, 429]) {
        assert_eq!(site.get(way).fetch().await.status, status, "{way}");
    }
}

#[tokio::test]
async fn the_application_can_write_its_own_response() {
    let layer = layer().on_refusal(|error: &Error, response| {
        response.headers_mut().insert("content-type", "text/plain".parse().unwrap());
        *response.body_mut() = format!("wait {:?}", error.retry_after().unwrap());
    });
    let site = exhausted(routes(&ONCE), layer).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_denial(&reply, "text/plain");
        assert_eq!(reply.body, "wait 60s");
    }
}

#[tokio::test]
async fn the_body_follows_a_status_that_the_application_sets() {
    let layer = layer().on_refusal(|_, response| {
        *response.status_mut() = axum::http::StatusCode::PAYMENT_REQUIRED;
    });
    let site = exhausted(routes(&ONCE), layer).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        let problem: serde_json::Value = reply.body.parse().unwrap();
        assert_eq!(reply.status, 402);
        assert!(problem["status"] == 402 && problem["title"] == "Payment Required", "{problem}");
        let page = site.get(way).header("accept", "text/html").fetch().await.body;
        assert!(page.contains("Payment Required") && !page.contains("Too Many"), "{page}");
    }
}
