//! The scope that the context layer gives a request.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::routing::get;
use futures_util::{StreamExt, future, stream};
use ratelimit_core::{Error, Limiter, RateContext, RateLimitLayer, rate_limited};
use ratelimit_tests::{Fetch, Site};
use tower::ServiceExt;
use tower::util::MapRequestLayer;

use crate::support::{ONCE, field, layer, serve, spend};

/// An extractor that authenticates.
struct User;

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        RateContext::new().user(parts.uri.query()).attach();
        tokio::task::yield_now().await;
        Ok(Self)
    }
}

#[rate_limited(window = "1m", per_client_id = 1)]
async fn search() -> Result<(), Error> {
    Ok(())
}

#[tokio::test]
async fn users_set_by_an_extractor_have_their_own_budgets_on_one_address() {
    let site = serve(Router::new().route("/", get(async |_: User| search().await))).await;
    for path in ["/?ada", "/?grace", "/"] {
        assert_eq!(site.get(path).statuses(2).await, [200, 429], "{path}");
    }
}

#[tokio::test]
async fn requests_never_see_each_others_fields() {
    let routes = Router::new().route("/", get(async |_: User| field("user")));
    let site = serve(routes.route("/plain", get(async || field("user")))).await;

    let users: Vec<_> = (0..50).map(|user| user.to_string()).collect();
    let replies = future::join_all(users.iter().map(|user| site.get(&format!("/?{user}")).fetch()));
    assert!(replies.await.iter().map(|reply| &reply.body).eq(&users));
    assert_eq!(site.get("/plain").fetch().await.body, "unset");
}

#[tokio::test]
async fn a_request_does_not_inherit_the_scope_that_its_server_runs_in() {
    let app = Router::new().route("/", get(async || field("user"))).layer(layer());
    let response = RateContext::new().user("root").scope(app.oneshot(Request::new(Body::empty())));
    let body = response.await.unwrap().into_body();
    assert_eq!(axum::body::to_bytes(body, 99).await.unwrap(), "unset");
}

#[tokio::test]
async fn middleware_that_works_in_call_can_attach() {
    let authenticate = MapRequestLayer::new(|request: Request| {
        RateContext::new().user("ada").attach();
        request
    });
    let echo = Router::new().route("/", get(async || field("user")));
    let service = tower::ServiceBuilder::new().layer(layer()).layer(authenticate).service(echo);
    let site = Site::serve(Router::new().fallback_service(service)).await;
    assert_eq!(site.get("/").fetch().await.body, "ada");
}

#[tokio::test]
async fn a_streaming_body_is_produced_in_the_context_and_with_the_limiter() {
    let line = async |_| {
        tokio::task::yield_now().await;
        let outcome = search().await.map_err(|error| error.is_limited());
        Ok::<_, Infallible>(format!("{} {outcome:?};", field("user")))
    };
    let handler = move |_: User| async move { Body::from_stream(stream::iter(0..2).then(line)) };
    let site = serve(Router::new().route("/", get(handler))).await;
    assert_eq!(site.get("/?ada").fetch().await.body, "ada Ok(());ada Err(true);");
}

#[tokio::test]
async fn a_task_is_limited_only_if_it_is_given_the_context() {
    let handler = async |Path(spawner): Path<String>| {
        let (limiter, work) = (Limiter::current().unwrap(), spend(&ONCE));
        let task = match &*spawner {
            "ours" => ratelimit_core::spawn(work),
            _ => tokio::spawn(limiter.scope(work)),
        };
        task.await.unwrap()
    };
    let site = serve(Router::new().route("/{spawner}", get(handler))).await;
    assert_eq!(site.get("/ours").statuses(2).await, [200, 429]);
    assert_eq!(site.get("/tokio").fetch().await.status, 500);
}

#[tokio::test]
async fn a_disabled_limiter_lets_everything_through_without_headers() {
    let routes = Router::new().route("/", get(search)).layer(RateLimitLayer::new(&ONCE));
    let site = Site::serve(routes.layer(layer().limiter(Limiter::disabled()))).await;
    assert_eq!(site.get("/").statuses(3).await, [200; 3]);
    assert_eq!(site.get("/").fetch().await.header("ratelimit"), None);
}
