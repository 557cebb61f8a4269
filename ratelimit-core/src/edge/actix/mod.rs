//! The layers for actix-web.

mod context;
mod limit;

use std::pin::Pin;

use actix_web::body::{BoxBody, MessageBody};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use actix_web::{HttpResponse, ResponseError};
use http::{HeaderName, HeaderValue};

use super::web::Headers;
use super::web::refusal::{self, Format, Refused};
use crate::Error;

type LocalFuture<T> = Pin<Box<dyn Future<Output = Result<T, actix_web::Error>>>>;

/// A 429, 503 or 500 with an RFC 9457 body. Needs the `actix` feature.
///
/// A [`ContextLayer`](crate::ContextLayer) adds the limits' headers, and gives browsers a page.
impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        to_actix(refusal::status(self))
    }

    fn error_response(&self) -> HttpResponse {
        refuse(self, Format::Problem)
    }
}

fn refuse(error: &Error, format: Format) -> HttpResponse {
    let (refusal, mut response) =
        (refusal::response(error, format), HttpResponse::new(error.status_code()));
    refusal::adopt(&refusal, response.headers_mut());
    response.extensions_mut().insert(Refused(error.clone()));
    response.set_body(refusal.into_body()).map_into_boxed_body()
}

/// The body if some of it is still to be produced, and otherwise the same body as an `Err`.
fn streaming(body: BoxBody) -> Result<BoxBody, BoxBody> {
    if body.size().is_eof() {
        return Err(body);
    }
    body.try_into_bytes().map_or_else(Ok, |bytes| Err(bytes.boxed()))
}

// actix-web has the types of an older `http`. The two accept the same statuses, names and values.

fn to_actix(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn from_actix(status: StatusCode) -> http::StatusCode {
    http::StatusCode::from_u16(status.as_u16()).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR)
}

impl Headers for HeaderMap {
    fn lines(&self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(name.as_str()).map(header::HeaderValue::as_bytes)
    }

    fn add(&mut self, name: HeaderName, value: HeaderValue) {
        if let (Ok(name), Ok(value)) = (name.as_str().try_into(), value.as_bytes().try_into()) {
            self.append(name, value);
        }
    }

    fn unset(&mut self, name: &HeaderName) {
        self.remove(name.as_str());
    }
}
