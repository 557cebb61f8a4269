//! The part of `envoy.service.ratelimit.v3` that is used. The benchmark builds its peers on this file too.
//!
//! What Envoy sends as a string is read as bytes. It copies a client's headers there unchecked, and admits
//! the request if they do not decode.

use axum::body::Bytes;
use prost::Message;

pub(crate) const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const OK: i32 = 1;
const OVER_LIMIT: i32 = 2;

#[derive(Message)]
pub(crate) struct RateLimitRequest {
    #[prost(bytes = "bytes", tag = "1")]
    pub(crate) domain: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub(crate) descriptors: Vec<Descriptor>,
    /// This is 0 if it is not given.
    #[prost(uint32, tag = "3")]
    pub(crate) hits_addend: u32,
}

#[derive(Message)]
pub(crate) struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    pub(crate) entries: Vec<Entry>,
    #[prost(message, optional, tag = "2")]
    pub(crate) limit: Option<()>,
    #[prost(message, optional, tag = "3")]
    pub(crate) hits_addend: Option<u64>,
    #[prost(bool, tag = "4")]
    pub(crate) is_negative_hits: bool,
}

/// An entry of a descriptor, or a header. Envoy drops a header's `raw_value`, so that is not used.
#[derive(Message)]
pub(crate) struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub(crate) key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) value: Bytes,
}

#[derive(Message)]
pub(crate) struct RateLimitResponse {
    #[prost(int32, tag = "1")]
    overall_code: i32,
    /// There is one for each descriptor.
    #[prost(message, repeated, tag = "2")]
    statuses: Vec<Status>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) response_headers_to_add: Vec<Entry>,
    #[prost(bytes = "bytes", tag = "5")]
    pub(crate) raw_body: Bytes,
}

#[derive(Clone, Message)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
}

impl RateLimitResponse {
    pub(crate) fn new(is_admitted: bool, descriptors: usize) -> Self {
        let code = if is_admitted { OK } else { OVER_LIMIT };
        Self { overall_code: code, statuses: vec![Status { code }; descriptors], ..Self::default() }
    }
}
