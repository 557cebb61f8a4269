//! Forward auth: the gateway names the policies in the path, and admits the request on a 200.

use std::pin::pin;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header::ACCEPT;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use percent_encoding::percent_decode_str;
use ratelimit_core::{Policy, RateContext};
use sha2::{Digest, Sha256};

use crate::fields::Fields;
use crate::files::{Policies, Right, TOKEN_HEADER, without_bearer};
use crate::problem::{Cause, Problem, Protocol};
use crate::service::Service;

const MAX_POLICIES: usize = 16;
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const TRUE_STATUS: HeaderName = HeaderName::from_static("x-ratelimit-status");

pub(super) async fn answer(
    State(service): State<Arc<Service>>,
    Path(names): Path<String>,
    request: Parts,
) -> Response {
    decide(&service, &names, &request)
        .await
        .unwrap_or_else(|problem| problem.refuse(Protocol::Auth))
}

/// nginx takes only a 403 for a refusal, and turns a 429 into a 500.
pub(super) async fn answer_nginx(
    service: State<Arc<Service>>,
    names: Path<String>,
    request: Parts,
) -> Response {
    let mut response = answer(service, names, request).await;
    if response.status() != StatusCode::OK {
        let status = std::mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
        response.headers_mut().insert(TRUE_STATUS, status.as_u16().into());
    }
    response
}

async fn decide(service: &Service, names: &str, request: &Parts) -> Result<Response, Problem> {
    let (headers, query) = (&request.headers, request.uri.query().unwrap_or_default());
    // A `+` in the query stays one, since tokens have those and no spaces.
    let in_query = query.split('&').filter_map(|pair| pair.strip_prefix("token="));
    let tokens = lines(headers, &TOKEN_HEADER)
        .map(|token| without_bearer(token).into())
        .chain(in_query.take(1).map(|token| percent_decode_str(token).into()));
    service.authorize::<std::borrow::Cow<'_, [u8]>>(
        tokens,
        Right::Call,
        "in `X-RateLimit-Token`, or as `?token=`",
    )?;

    let file = service.policies.get();
    if names.split(',').count() > MAX_POLICIES {
        return Err(Problem::new(
            Cause::Size,
            format!("a path names over {MAX_POLICIES} policies: name fewer"),
        ));
    }
    let mut policies = Vec::<&Policy>::new();
    for name in names.split(',').map(str::trim) {
        if policies.iter().all(|earlier| earlier.name() != name) {
            policies.push(&file.for_gateway(name)?.policy);
        }
    }
    let context = context(service, &file, headers)?;
    let calls = async {
        for policy in &policies {
            service.limiter.check(policy, &context).await?;
        }
        Ok(())
    };
    Ok(service.decide(headers.get(ACCEPT), pin!(calls)).await?.response)
}

fn context(
    service: &Service,
    file: &Policies,
    headers: &HeaderMap,
) -> Result<RateContext, Problem> {
    let mut fields = Fields::default();
    for header in &file.headers {
        for value in lines(headers, &header.name) {
            if !header.is_secret {
                fields.add_bytes((&header.field).into(), value)?;
            } else if let secret @ [_, ..] = without_bearer(value) {
                fields.add(
                    (&header.field).into(),
                    Some(hex::encode(Sha256::digest(secret)).into()),
                )?;
            }
        }
    }
    let base = file.optional.clone();
    Ok(fields.over(match service.layer.forwarded_client(lines(headers, &X_FORWARDED_FOR)) {
        Some(client) => base.ip(client),
        None => base,
    }))
}

fn lines<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
}
