//! Policies on routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::{Response, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::routing::{any, get};
use futures_util::{future, stream};
use ratelimit_core::{Policy, RateContext, RateLimitLayer, policy};
use ratelimit_tests::{Fetch, Fixture, Site, eventually, on_both_stores};
use tokio::sync::Semaphore;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::support::{ONCE, layer, limiter, serve};

on_both_stores!(
    a_count_of_errors_takes_statuses_from_400,
    a_count_of_successes_refunds_the_others,
    a_slot_is_held_until_the_body_ends,
    a_slot_is_freed_when_the_client_goes_away,
    a_slot_is_free_before_the_response_has_arrived,
);

async fn guarded(fx: &Fixture, policy: Policy, routes: Router) -> Site {
    let routes = routes.route_layer(RateLimitLayer::new(policy));
    Site::serve(routes.layer(layer().limiter(fx.limiter.clone()))).await
}

fn any_status() -> Router {
    Router::new()
        .route("/{status}", get(async |Path(status)| StatusCode::from_u16(status).unwrap()))
}

/// A body that ends once it is given a permit.
fn download(finish: &Arc<Semaphore>) -> Router {
    let finish = Arc::clone(finish);
    let end = async move || finish.acquire().await.map(|permit| (permit.forget(), "end").1);
    Router::new()
        .route("/", get(async move || Body::from_stream(stream::once(async move { end().await }))))
}

#[tokio::test]
async fn routes_that_name_one_policy_share_its_budget_and_a_denied_handler_does_not_run() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let route = || get(async || _ = CALLS.fetch_add(1, Relaxed)).layer(RateLimitLayer::new(&ONCE));
    let site = serve(
        Router::new().route("/a", route()).route("/b", route()).route("/free", get(async || ())),
    )
    .await;
    for (path, status) in [("/a", 200), ("/b", 429), ("/a", 429), ("/free", 200)] {
        assert_eq!(site.get(path).fetch().await.status, status, "{path}");
    }
    assert_eq!(CALLS.load(Relaxed), 1);
}

#[tokio::test]
async fn layers_stack_around_authentication() {
    let authenticate = async |request: Request, next: Next| {
        let user = RateContext::new().user(request.uri().query().ok_or(StatusCode::UNAUTHORIZED)?);
        Ok::<_, StatusCode>(user.scope(next.run(request)).await)
    };
    let routes = Router::new()
        .route("/", get(async || ()))
        .layer(RateLimitLayer::new(policy!(name = "user", window = "1m", per_user = 1)))
        .layer(from_fn(authenticate))
        .layer(RateLimitLayer::new(policy!(name = "address", window = "1m", per_ip = 4)));
    let site = serve(routes).await;

    assert_eq!(site.get("/?ada").statuses(2).await, [200, 429]);
    assert_eq!(site.get("/?grace").fetch().await.status, 200);
    assert_eq!(site.get("/").statuses(2).await, [401, 429]);
    assert_eq!(site.get("/?alan").on_behalf_of("192.0.2.1").fetch().await.status, 200);
}

#[tokio::test]
async fn a_closure_picks_the_policy_or_none() {
    let by_plan = RateLimitLayer::from_fn(|request: &Request| {
        let number = if request.uri().query() == Some("paid") { 3 } else { 1 };
        (!request.method().is_safe())
            .then(|| policy!(name = "writes", window = "1m", per_ip = number))
    });
    let site = serve(Router::new().route("/", any(async || ())).layer(by_plan)).await;
    assert_eq!(site.post("/").statuses(2).await, [200, 429]);
    assert_eq!(site.post("/?paid").statuses(3).await, [200, 200, 429]);
    assert_eq!(site.get("/").statuses(2).await, [200, 200]);
}

async fn a_count_of_errors_takes_statuses_from_400(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_ip = 3, count = "errors");
    let site = guarded(&fx, policy, any_status()).await;
    assert_eq!(site.get("/400").fetch().await.status, 400);
    assert_eq!(site.get("/200").statuses(4).await, [200; 4]);
    assert_eq!(site.get("/399").statuses(4).await, [399; 4]);
    // Claiming to be gRPC does not make a failure look like a success.
    assert_eq!(
        site.get("/401").header("content-type", "application/grpc").fetch().await.status,
        401
    );
    assert_eq!(site.get("/503").statuses(2).await, [503, 429]);
}

async fn a_count_of_successes_refunds_the_others(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_ip = 1, count = "successes");
    let site = guarded(&fx, policy, any_status()).await;
    assert_eq!(site.get("/404").statuses(3).await, [404; 3]);
    assert_eq!(site.get("/200").statuses(2).await, [200, 429]);
}

async fn a_slot_is_held_until_the_body_ends(fx: Fixture) {
    let finish = Arc::new(Semaphore::new(0));
    let site = guarded(&fx, policy!(name = "p", per_ip = concurrent(1)), download(&finish)).await;
    let running = site.get("/").send().await.unwrap();
    let denied = site.get("/").fetch().await;
    assert_eq!((denied.status, denied.header("retry-after")), (429, Some("1")));

    finish.add_permits(2);
    assert_eq!(running.text().await.unwrap(), "end");
    assert_eq!(site.get("/").fetch().await.body, "end");
}

async fn a_slot_is_freed_when_the_client_goes_away(fx: Fixture) {
    let never = Arc::new(Semaphore::new(0));
    let site = guarded(&fx, policy!(name = "p", per_ip = concurrent(1)), download(&never)).await;
    assert_eq!(site.get("/").send().await.unwrap().status(), 200);
    eventually("the slot is free", async || site.get("/").send().await.unwrap().status() == 200)
        .await;
}

async fn a_slot_is_free_before_the_response_has_arrived(fx: Fixture) {
    let routes = any_status().route("/text", get(async || "text"));
    let site = guarded(&fx, policy!(name = "p", per_ip = concurrent(1)), routes).await;
    for _ in 0..20 {
        assert_eq!(site.get("/text").fetch().await.body, "text");
        assert_eq!(site.get("/204").fetch().await.status, 204);
    }
}

/// Like a service with a bounded queue, it may be called only after it has said that it is ready.
#[derive(Default)]
struct Reserving {
    is_ready: bool,
}

impl Clone for Reserving {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Service<Request> for Reserving {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = future::Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called without being polled ready");
        future::ok(Response::default())
    }
}

#[tokio::test]
async fn the_service_that_was_polled_ready_is_called_in_the_scope_around_the_future() {
    let (limiter, mut service) =
        (limiter(), RateLimitLayer::new(&ONCE).layer(Reserving::default()));
    for (client, status) in [("192.0.2.1", 200), ("192.0.2.1", 429), ("192.0.2.2", 200)] {
        let future = service.ready().await.unwrap().call(Request::default());
        let response = limiter.scope(RateContext::new().ip(client).scope(future)).await.unwrap();
        assert_eq!(response.status(), status);
    }
}

#[tokio::test]
async fn an_error_of_the_inner_service_passes_through_and_counts() {
    let (limiter, policy) =
        (limiter(), policy!(name = "p", window = "1m", global = 1, count = "errors"));
    let broken = service_fn(|_: Request| future::err::<Response<Body>, _>("broken"));
    let service = RateLimitLayer::new(policy).layer(broken);
    let call = || limiter.scope(service.clone().oneshot(Request::default()));
    assert_eq!(call().await.unwrap_err(), "broken");
    assert_eq!(call().await.unwrap().status(), 429);
}
