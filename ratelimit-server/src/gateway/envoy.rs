//! Envoy's rate limit service. Envoy admits on an error or a late answer, so every refusal is a timely `OVER_LIMIT`.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use futures_util::future::{join, join_all};
use ratelimit_core::Error;
use tokio::time::{Instant, timeout_at};
use tonic::Code;

use super::descriptors::{Call, MAX_DESCRIPTORS};
use super::grpc;
use super::messages::{Entry, RateLimitRequest, RateLimitResponse};
use crate::files::{Right, without_bearer};
use crate::problem::{self, Cause, Problem, Protocol};
use crate::service::Service;

/// The least time that is left for the answer's way back, unless that is over half of all.
const WAY_BACK: Duration = Duration::from_millis(5);
/// The limiter's own timeouts end every call long before this.
const NO_TIMEOUT: Duration = Duration::from_secs(3600);
const SHED: &str = "a call reached Envoy's deadline, and was shed unless it had been decided: raise the \
                    `timeout` of Envoy's rate limit filter above RATE_LIMIT_TIMEOUT";

pub(super) async fn answer(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let timeout = timeout(&headers).unwrap_or(NO_TIMEOUT).min(NO_TIMEOUT);
    let deadline =
        Instant::now() + timeout.saturating_sub((timeout / 10).max(WAY_BACK).min(timeout / 2));
    // The message is read whatever the token, since leaving it would reset the stream, which is an error.
    let request = grpc::read::<RateLimitRequest>(body).await;
    let descriptors =
        request.as_ref().map_or(0, |request| request.descriptors.len().min(MAX_DESCRIPTORS));
    let response = decide(&service, &headers, request, deadline).await;
    let (head, body) =
        response.unwrap_or_else(|problem| problem.refuse(Protocol::Envoy)).into_parts();

    let mut answer = RateLimitResponse::new(head.status == StatusCode::OK, descriptors);
    let headers = head.headers.iter().map(|(name, value)| Entry {
        key: Bytes::copy_from_slice(name.as_ref()),
        value: Bytes::copy_from_slice(value.as_bytes()),
    });
    answer.response_headers_to_add = headers.collect();
    if head.status != StatusCode::OK {
        answer.raw_body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    }
    grpc::answer(answer)
}

async fn decide(
    service: &Service,
    headers: &HeaderMap,
    request: Result<RateLimitRequest, tonic::Status>,
    deadline: Instant,
) -> Result<Response, Problem> {
    let token = headers.get(AUTHORIZATION).map(|token| without_bearer(token.as_bytes()));
    service.authorize(
        token,
        Right::Call,
        "as `authorization: Bearer ..`, in Envoy's `initial_metadata`",
    )?;
    let request = request.map_err(|status| {
        let cause = match status.code() {
            Code::OutOfRange => Cause::Size,
            Code::DeadlineExceeded => Cause::Slow,
            _ => Cause::Invalid,
        };
        Problem::new(
            cause,
            format!("cannot read a gRPC request: {}", status.message().escape_debug()),
        )
    })?;
    let file = service.policies.get();
    let calls = Call::all(&request, &file)?;
    // What is reported has been used, so it is charged whatever becomes of the checks.
    let both = pin!(async {
        let reported = report(service, &calls, deadline);
        let (checked, reported) = join(pin!(check(service, &calls, deadline)), reported).await;
        reported.and(checked)
    });
    Ok(service.decide(None, both).await?.response)
}

async fn check(service: &Service, calls: &[Call<'_>], deadline: Instant) -> Result<(), Error> {
    for call in calls {
        if !call.is_check() {
            continue;
        }
        let (costed, left) = (call.costed(), deadline.saturating_duration_since(Instant::now()));
        let policy = costed.as_deref().unwrap_or(&call.served.policy);
        let outcome = service.limiter.check_within(policy, &call.context, left).await;
        if Instant::now() >= deadline {
            problem::report(Protocol::Envoy, Cause::Slow, SHED);
        }
        outcome?;
    }
    Ok(())
}

/// A charge is on its way once it has been polled, so the deadline ends only the wait for it.
async fn report(service: &Service, calls: &[Call<'_>], deadline: Instant) -> Result<(), Error> {
    let mut charges = Vec::new();
    for Call { served, context, reports, .. } in calls {
        if !reports.is_empty() {
            charges.push(timeout_at(
                deadline,
                service.limiter.charge(&served.policy, context, reports.clone()),
            ));
        }
    }
    join_all(charges).await.into_iter().flatten().collect()
}

/// Reads `grpc-timeout`, which is up to eight digits and a unit.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
