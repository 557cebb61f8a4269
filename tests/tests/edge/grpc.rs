//! The layers on a tonic server.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use ratelimit_core::{ContextLayer, Policy, RateContext, RateLimitLayer, policy};
use ratelimit_examples::forge::proto::exports_client::ExportsClient;
use ratelimit_examples::forge::proto::exports_server::{Exports, ExportsServer};
use ratelimit_examples::forge::proto::{Export, ExportProjectRequest, ExportProjectsRequest};
use ratelimit_tests::{Fixture, Site, eventually, on_both_stores};
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_types::StatusExt;
use tower::Layer;

use crate::support::{CatchAll, ONCE, field, layer, spend, unavailable_limiter};

on_both_stores!(a_count_of_errors_takes_any_status_but_ok, a_slot_is_held_for_the_life_of_a_stream);

/// It takes each path for an instruction.
pub(crate) struct Obedient;

async fn obey(path: String) -> Result<Export, Status> {
    match &*path {
        "returned" => spend(&ONCE).await?,
        "internal" => spend(&ONCE).await.map_err(|error| Status::internal(error.to_string()))?,
        "unknown" => spend(&ONCE).await.map_err(|error| Status::from_error(error.into()))?,
        "aborted" => spend(&ONCE).await.map_err(|_| Status::aborted("mine"))?,
        "skipped" => drop(spend(&ONCE.with_cost(2)).await),
        "heavy" => spend(&ONCE.with_cost(2)).await?,
        "lost" => spend(&policy!(name = "lost", window = "1m", per(tenant) = 1)).await?,
        "fail" => return Err(Status::internal("mine")),
        "hang" => std::future::pending().await,
        _ => tokio::task::yield_now().await,
    }
    Ok(Export { id: 0, project: format!("{} at {}", field("user"), field("ip")) })
}

#[tonic::async_trait]
impl Exports for Obedient {
    type ExportProjectsStream = BoxStream<'static, Result<Export, Status>>;

    async fn export_project(
        &self,
        request: Request<ExportProjectRequest>,
    ) -> Result<Response<Export>, Status> {
        obey(request.into_inner().path).await.map(Response::new)
    }

    async fn export_projects(
        &self,
        request: Request<ExportProjectsRequest>,
    ) -> Result<Response<Self::ExportProjectsStream>, Status> {
        Ok(Response::new(stream::iter(request.into_inner().paths).then(obey).boxed()))
    }
}

struct Client(ExportsClient<Channel>);

impl Client {
    fn of(site: &Site) -> Self {
        Self(ExportsClient::new(Channel::from_shared(site.url("")).unwrap().connect_lazy()))
    }

    /// A client of a tonic server whose interceptor authenticates, with any policy on the service.
    async fn serve(layer: ContextLayer, policy: Option<Policy>) -> Self {
        let (site, listener) = Site::bind().await;
        let limit = RateLimitLayer::from_fn(move |_: &axum::http::Request<tonic::body::Body>| {
            policy.clone()
        });
        let authenticate = InterceptorLayer::new(|request: Request<()>| {
            assert!(request.remote_addr().is_some());
            RateContext::new().user("ada").attach();
            Ok(request)
        });
        let server = Server::builder()
            .layer(layer)
            .layer(authenticate)
            .add_service(limit.layer(ExportsServer::new(Obedient)));
        tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        Self::of(&site)
    }

    async fn unary(&self, path: &str) -> Result<Response<Export>, Status> {
        self.0.clone().export_project(ExportProjectRequest { path: path.into() }).await
    }

    async fn open(&self, paths: &[&str]) -> Result<Streaming<Export>, Status> {
        let paths = paths.iter().map(ToString::to_string).collect();
        Ok(self.0.clone().export_projects(ExportProjectsRequest { paths }).await?.into_inner())
    }

    /// How many messages came, and the error that ended them.
    async fn stream(&self, paths: &[&str]) -> (usize, Option<Status>) {
        let mut items: Vec<_> = self.open(paths).await.unwrap().collect().await;
        let error = items.pop_if(|last| last.is_err()).and_then(Result::err);
        (items.len(), error)
    }
}

#[track_caller]
fn assert_denial(status: &Status) {
    assert_eq!(
        (status.code(), status.message()),
        (Code::ResourceExhausted, "rate limit exceeded: retry in 60s")
    );
    assert_eq!(status.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_mins(1)));
    assert_eq!(
        status.get_details_quota_failure().unwrap().violations[0].subject,
        "once/ip:sliding:1m"
    );
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "60000");
}

#[tokio::test]
async fn a_denied_call_is_resource_exhausted_with_retry_info() {
    for (policy, path) in
        [(None, "returned"), (None, "internal"), (None, "unknown"), (Some(ONCE.clone()), "")]
    {
        let client = Client::serve(layer(), policy).await;
        let allowed = client.unary(path).await.unwrap();
        let denied = client.unary(path).await.unwrap_err();
        assert_denial(&denied);
        for metadata in [allowed.metadata(), denied.metadata()] {
            assert_eq!(metadata.get("ratelimit").unwrap(), r#""once/ip:sliding:1m";r=0;t=60"#);
        }
    }
}

#[tokio::test]
async fn a_denial_in_the_middle_of_a_stream_ends_it_in_the_same_way() {
    for path in ["returned", "internal", "unknown"] {
        let (messages, error) =
            Client::serve(layer(), None).await.stream(&[path, "", path, ""]).await;
        assert_eq!(messages, 2);
        assert_denial(&error.unwrap());
    }
}

#[tokio::test]
async fn a_stream_sees_the_peer_and_what_an_interceptor_attached() {
    let client = Client::serve(ContextLayer::new(), None).await;
    let export = client.open(&[""]).await.unwrap().message().await.unwrap().unwrap();
    assert_eq!(export.project, "ada at 127.0.0.1");
}

#[tokio::test]
async fn other_failures_are_left_alone() {
    let client = Client::serve(layer(), None).await;
    client.unary("returned").await.unwrap();
    for (path, code) in [("fail", Code::Internal), ("aborted", Code::Aborted)] {
        for status in
            [client.unary(path).await.unwrap_err(), client.stream(&["", path]).await.1.unwrap()]
        {
            assert_eq!((status.code(), status.message()), (code, "mine"));
        }
    }
}

#[tokio::test]
async fn a_stream_that_went_on_after_a_denial_keeps_its_own_failure() {
    let client = Client::serve(layer(), None).await;
    // The empty path yields, which has the first message sent.
    let status = client.stream(&["skipped", "", "returned", "fail"]).await.1.unwrap();
    assert_eq!((status.code(), status.message()), (Code::Internal, "mine"));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn other_refusals_have_codes_of_their_own_and_no_retry_info() {
    let (limiter, _redis) = unavailable_limiter();
    let client = Client::serve(layer().limiter(limiter), None).await;
    for (path, code, message) in [
        ("internal", Code::Unavailable, "the service is unavailable: retry later"),
        ("lost", Code::Internal, "internal server error"),
        (
            "heavy",
            Code::ResourceExhausted,
            "rate limit exceeded: the request costs more than the limit allows",
        ),
    ] {
        let status = client.unary(path).await.unwrap_err();
        assert_eq!((status.code(), status.message()), (code, message));
        assert!(status.get_details_retry_info().is_none());
    }
}

#[tokio::test]
async fn a_denial_in_http_middleware_reaches_a_grpc_client_as_grpc() {
    use axum::extract::Request;
    use axum::middleware::map_request;

    let routes = || axum::Router::new().fallback_service(ExportsServer::new(Obedient));
    let returned = map_request(async |request: Request| spend(&ONCE).await.map(|()| request));
    let hidden =
        map_request(async |request: Request| Ok::<_, CatchAll>((spend(&ONCE).await?, request).1));
    let own = map_request(async |request: Request| {
        spend(&ONCE).await.map(|()| request).map_err(|_| axum::http::StatusCode::TOO_MANY_REQUESTS)
    });
    for app in [routes().layer(returned), routes().layer(hidden), routes().layer(own)] {
        let client = Client::of(&Site::serve(app.layer(layer())).await);
        client.unary("").await.unwrap();
        assert_denial(&client.unary("").await.unwrap_err());
    }
}

async fn a_count_of_errors_takes_any_status_but_ok(fx: Fixture) {
    let policy = policy!(name = "p", window = "1m", per_user = 2, count = "errors");
    let client = Client::serve(layer().limiter(fx.limiter.clone()), Some(policy)).await;
    for _ in 0..3 {
        client.unary("").await.unwrap();
        assert!(matches!(client.stream(&["", ""]).await, (2, None)));
    }
    assert_eq!(client.unary("fail").await.unwrap_err().code(), Code::Internal);
    assert!(matches!(client.stream(&["", "fail"]).await, (1, Some(_))));
    assert_eq!(client.unary("").await.unwrap_err().code(), Code::ResourceExhausted);
}

async fn a_slot_is_held_for_the_life_of_a_stream(fx: Fixture) {
    let policy = policy!(name = "p", per_user = concurrent(1));
    let client = Client::serve(layer().limiter(fx.limiter.clone()), Some(policy)).await;
    let mut running = client.open(&["", "hang"]).await.unwrap();
    running.message().await.unwrap().unwrap();
    assert_eq!(client.unary("").await.unwrap_err().code(), Code::ResourceExhausted);

    drop(running);
    eventually("the slot is free", async || client.unary("").await.is_ok()).await;
}
