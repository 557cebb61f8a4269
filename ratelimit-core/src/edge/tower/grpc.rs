//! gRPC as it looks from HTTP: a 200, with the true status in the headers or the trailers.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use crate::Error;
use crate::edge::notice::Notice;

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");

pub(super) const OK: u8 = 0;
pub(super) const UNKNOWN: u8 = 2;
pub(super) const RESOURCE_EXHAUSTED: u8 = 8;
pub(super) const INTERNAL: u8 = 13;
const UNAVAILABLE: u8 = 14;

/// The content type, if it is that of gRPC or gRPC-Web.
pub(super) fn content_type(headers: &HeaderMap) -> Option<&HeaderValue> {
    headers.get(CONTENT_TYPE).filter(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub(super) fn status(headers: &HeaderMap) -> Option<u8> {
    headers.get(STATUS)?.to_str().ok()?.parse().ok()
}

pub(in crate::edge) fn code(notice: Notice) -> u8 {
    match notice {
        Notice::Limited(_) | Notice::Closed | Notice::Spent | Notice::Blocked(_) => {
            RESOURCE_EXHAUSTED
        }
        Notice::Unavailable(_) => UNAVAILABLE,
        Notice::Fault => INTERNAL,
    }
}

/// A response that is all headers, as gRPC allows for a call that fails at once.
pub(super) fn refusal(error: &Error, content_type: HeaderValue) -> Response<String> {
    let mut response = Response::<String>::default();
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    set_status(error, response.headers_mut());
    response
}

/// Replaces any status in these headers or trailers, and keeps other metadata.
pub(super) fn set_status(error: &Error, headers: &mut HeaderMap) {
    headers.remove(MESSAGE);
    headers.remove(DETAILS);
    #[cfg(feature = "tonic")]
    if tonic::Status::from(error.clone()).add_header(headers).is_ok() {
        return;
    }
    let notice = Notice::issue(error);
    headers.insert(STATUS, u16::from(code(notice)).into());
    // A notice is printable ASCII without `%`, which gRPC sends as it is.
    if let Ok(message) = notice.to_string().try_into() {
        headers.insert(MESSAGE, message);
    }
}
