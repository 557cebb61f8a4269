//! What is particular to tonic.

use std::net::SocketAddr;

use http::Extensions;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tonic::{Code, Request, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::notice::Notice;
use super::tower::grpc;
use super::web::{ContextService, RateLimitService, label};
use crate::Error;
use crate::time::{MILLISECOND, micros};

/// gRPC's built-in retries wait for as long as this says, and give up if it is negative.
const PUSHBACK: &str = "grpc-retry-pushback-ms";

/// Only tonic can name its connection's type where TLS is on, so it is lent the extensions.
pub(super) fn peer(extensions: &mut Extensions) -> Option<SocketAddr> {
    let request = Request::from_parts(MetadataMap::new(), std::mem::take(extensions), ());
    let peer = request.remote_addr();
    (_, *extensions, ()) = request.into_parts();
    peer
}

/// `RESOURCE_EXHAUSTED` with `RetryInfo` and `QuotaFailure`, or else `UNAVAILABLE` or `INTERNAL`.
/// Needs the `tonic` feature.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let notice = Notice::issue(&error);
        let (code, message) = (Code::from_i32(grpc::code(notice).into()), notice.to_string());
        if !notice.is_denial() && notice.retry_after().is_none() {
            return Self::new(code, message);
        }
        let mut details = ErrorDetails::new();
        if notice.is_denial() {
            for limit in error.exceeded() {
                details.add_quota_failure_violation(label(limit), "rate limit exceeded");
            }
        }
        let mut pushback = (-1).into();
        if let Some(wait) = Notice::wait(&error) {
            details.set_retry_info(Some(wait));
            pushback = micros(wait).div_ceil(MILLISECOND).into();
        }
        let mut status = Self::with_error_details(code, message, details);
        status.metadata_mut().insert(PUSHBACK, pushback);
        status
    }
}

impl<S: NamedService> NamedService for ContextService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: NamedService, P> NamedService for RateLimitService<S, P> {
    const NAME: &'static str = S::NAME;
}
