//! The layers as actix-web middleware.

use std::convert::Infallible;
use std::sync::Arc;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorInternalServerError;
use actix_web::http::StatusCode;
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Bytes, ServiceConfig};
use actix_web::{App, HttpResponse, HttpServer};
use futures_util::stream;
use ratelimit_core::{ContextLayer, HeaderStyle, RateContext, RateLimitLayer, policy};
use ratelimit_tests::{Fetch, Fixture, Site, on_both_stores};
use tokio::sync::Semaphore;

use crate::support::{BROWSER, ONCE, field, layer, spend, unavailable_limiter};

on_both_stores!(
    workers_share_one_budget_and_count_errors,
    a_stream_has_the_context_and_holds_its_slot
);

/// Each of the two workers has a runtime of its own.
async fn serve(
    layer: ContextLayer,
    routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static,
) -> Site {
    let (site, listener) = Site::bind().await;
    let app = move || {
        App::new().configure(routes.clone()).wrap(from_fn(authenticate)).wrap(layer.clone())
    };
    let server = HttpServer::new(app).workers(2).disable_signals();
    tokio::spawn(server.listen(listener.into_std().unwrap()).unwrap().run());
    site
}

async fn authenticate(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    RateContext::new().user(request.query_string()).attach();
    if request.path() == "/middleware" {
        spend(&ONCE).await.map_err(ErrorInternalServerError)?;
    }
    next.call(request).await
}

const WAYS: [&str; 4] = ["/returned", "/hidden", "/route", "/middleware"];

fn ways(routes: &mut ServiceConfig) {
    let ok = |()| "ok";
    routes
        .route("/returned", web::get().to(move || async move { spend(&ONCE).await.map(ok) }))
        .route(
            "/hidden",
            web::get().to(move || async move {
                spend(&ONCE).await.map(ok).map_err(ErrorInternalServerError)
            }),
        )
        .service(web::resource("/route").wrap(RateLimitLayer::new(&ONCE)).to(HttpResponse::Ok))
        .route("/middleware", web::get().to(HttpResponse::Ok));
}

#[tokio::test]
async fn a_denial_is_a_429_however_it_reaches_the_layer() {
    let site = serve(layer(), ways).await;
    for (index, way) in WAYS.into_iter().enumerate() {
        let request = || site.get(way).on_behalf_of(&format!("192.0.2.{index}"));
        let (allowed, denied) = (request().fetch().await, request().fetch().await);
        assert_eq!((allowed.status, denied.status), (200, 429), "{way}");
        for reply in [&allowed, &denied] {
            assert_eq!(reply.header("ratelimit"), Some(r#""once/ip:sliding:1m";r=0;t=60"#));
        }
        assert_eq!(denied.header("retry-after"), Some("60"));
        assert_eq!(denied.header("content-type"), Some("application/problem+json"));
        assert_eq!(denied.json()["violated-policies"][0], "once/ip:sliding:1m");

        let page = request().header("accept", BROWSER).fetch().await;
        assert_eq!(
            (page.status, page.header("content-type")),
            (429, Some("text/html; charset=utf-8"))
        );
    }
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn the_settings_of_the_layer_apply() {
    let (limiter, _redis) = unavailable_limiter();
    let unavailable =
        layer().limiter(limiter).on_refusal(|_, response| *response.body_mut() = "mine".into());
    let site = serve(unavailable, ways).await;
    for way in WAYS {
        let reply = site.get(way).fetch().await;
        assert_eq!((reply.status, &*reply.body), (503, "mine"), "{way}");
    }

    let site =
        serve(layer().header_style(HeaderStyle::GitHub).rewrite_internal_errors(false), ways).await;
    assert_eq!(site.get("/hidden").fetch().await.header("x-ratelimit-remaining"), Some("0"));
    assert_eq!(site.get("/hidden").fetch().await.status, 500);
}

#[tokio::test]
async fn forwarding_headers_count_only_from_a_trusted_peer() {
    for (layer, client) in [(layer(), "203.0.113.7"), (ContextLayer::new(), "127.0.0.1")] {
        let site =
            serve(layer, |routes| _ = routes.route("/", web::to(async || field("ip")))).await;
        let request = site.get("/").on_behalf_of("192.0.2.9").on_behalf_of("203.0.113.7:80");
        assert_eq!(request.fetch().await.body, client);
    }
}

#[tokio::test]
async fn a_closure_picks_the_policy_or_none() {
    let site = serve(layer(), |routes| {
        let writes = |request: &ServiceRequest| (!request.method().is_safe()).then_some(&ONCE);
        routes.service(
            web::scope("")
                .wrap(RateLimitLayer::from_fn(writes))
                .route("/", web::to(HttpResponse::Ok)),
        );
    })
    .await;
    assert_eq!(site.post("/").statuses(2).await, [200, 429]);
    assert_eq!(site.get("/").statuses(2).await, [200, 200]);
}

async fn workers_share_one_budget_and_count_errors(fx: Fixture) {
    let site = serve(layer().limiter(fx.limiter.clone()), |routes| {
        let errors =
            RateLimitLayer::new(policy!(name = "p", window = "1m", per_user = 3, count = "errors"));
        let answer = async |status: web::Path<u16>| {
            HttpResponse::new(StatusCode::from_u16(*status).unwrap())
        };
        routes.route("/{status}", web::to(answer).wrap(errors));
    })
    .await;
    // New connections go to each worker in turn.
    let get = |path| site.get(path).header("connection", "close");
    assert_eq!(get("/200?ada").statuses(5).await, [200; 5]);
    assert_eq!(get("/401?ada").statuses(4).await, [401, 401, 401, 429]);
    assert_eq!(get("/401?grace").statuses(1).await, [401]);
}

async fn a_stream_has_the_context_and_holds_its_slot(fx: Fixture) {
    let finish = Arc::new(Semaphore::new(0));
    let data = web::Data::from(Arc::clone(&finish));
    let site = serve(layer().limiter(fx.limiter.clone()), move |routes| {
        let download = async |finish: web::Data<Semaphore>| {
            HttpResponse::Ok().streaming(stream::once(async move {
                finish.acquire().await.unwrap().forget();
                Ok::<_, Infallible>(Bytes::from(field("user")))
            }))
        };
        let one = RateLimitLayer::new(policy!(name = "p", per_user = concurrent(1)));
        routes.app_data(data.clone()).route("/", web::to(download).wrap(one));
    })
    .await;

    let running = site.get("/?ada").send().await.unwrap();
    assert_eq!(site.get("/?ada").fetch().await.status, 429);
    finish.add_permits(2);
    assert_eq!(running.text().await.unwrap(), "ada");
    assert_eq!(site.get("/?ada").fetch().await.body, "ada");
}
