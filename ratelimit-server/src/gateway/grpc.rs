//! One gRPC request and its answer. The benchmark builds its peers on this file too.
//!
//! tonic's own server would answer a bad message with an error, on which Envoy admits the request.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prost::Message;
use tonic::codec::{BufferSettings, EncodeBody, SingleMessageCompressionOverride};
use tonic::{Status, Streaming};
use tonic_prost::{ProstDecoder, ProstEncoder};

use crate::connections::{MAX_BODY, PATIENCE};

fn buffers() -> BufferSettings {
    BufferSettings::new(512, MAX_BODY)
}

pub(crate) async fn read<M: Message + Default + 'static>(body: Body) -> Result<M, Status> {
    let mut stream =
        Streaming::new_request(ProstDecoder::new(buffers()), body, None, Some(MAX_BODY));
    let only_message = async {
        match (stream.message().await?, stream.message().await?) {
            (Some(message), None) => Ok(message),
            _ => Err(Status::invalid_argument("it is not one message")),
        }
    };
    let read = tokio::time::timeout(PATIENCE, only_message).await;
    read.unwrap_or_else(|_| Err(Status::deadline_exceeded("it came too slowly")))
}

pub(crate) fn answer<M: Message + 'static>(message: M) -> Response {
    let (encoder, messages) =
        (ProstEncoder::new(buffers()), futures_util::stream::iter([Ok(message)]));
    let body = EncodeBody::new_server(
        encoder,
        messages,
        None,
        SingleMessageCompressionOverride::Inherit,
        None,
    );
    ([(CONTENT_TYPE, axum::http::HeaderValue::from_static("application/grpc"))], Body::new(body))
        .into_response()
}
