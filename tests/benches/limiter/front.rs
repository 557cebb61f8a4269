//! The server's own gRPC front, around another handler. `empty-front` and Limitador's peer are built on it.

#[path = "../../../ratelimit-server/src/gateway/grpc.rs"]
mod grpc;
#[path = "../../../ratelimit-server/src/gateway/messages.rs"]
pub(crate) mod messages;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use tokio::net::TcpListener;

use self::messages::{PATH, RateLimitRequest, RateLimitResponse};

/// Answers each request by whether it `is_admitted`, until the process is killed.
pub(crate) async fn serve<F: Future<Output = bool> + Send>(
    port: u16,
    is_admitted: impl Fn(RateLimitRequest) -> F + Clone + Send + Sync + 'static,
) {
    let answer = move |body: Body| async move {
        let request: RateLimitRequest = grpc::read(body).await.unwrap();
        let descriptors = request.descriptors.len();
        grpc::answer(RateLimitResponse::new(is_admitted(request).await, descriptors))
    };
    let (listener, app) = (
        TcpListener::bind(("127.0.0.1", port)).await.unwrap(),
        Router::new().route(PATH, post(answer)),
    );
    crate::connections::serve(listener, app, 100, std::future::pending()).await;
}
