//! Why a request got no decision.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use ratelimit_core::Error;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";
/// Each protocol logs each cause at most once in this time.
const QUIET: Duration = Duration::from_secs(1);
/// No more of a caller's text than this is quoted.
const MOST_QUOTED: usize = 64;

pub(crate) struct Problem {
    cause: Cause,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    Token,
    Forbidden,
    Path,
    Method,
    /// The file has no such policy.
    Policy,
    Field,
    Invalid,
    Size,
    Slow,
    Settled,
    Expired,
    /// The store has failed, which is no mistake of the caller's.
    Unavailable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protocol {
    Json,
    Envoy,
    Auth,
}

/// When a kind of mistake was last logged, and how many have not been since.
#[derive(Default)]
struct Logged {
    last: Option<Instant>,
    unlogged: u64,
}

/// A problem document, as RFC 9457 defines it.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub(crate) struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// The cause and the remedy.
    detail: String,
}

impl Cause {
    fn status(self) -> StatusCode {
        match self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::Path | Self::Policy => StatusCode::NOT_FOUND,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::Field | Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Size => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::Settled => StatusCode::CONFLICT,
            Self::Expired => StatusCode::GONE,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Problem {
    pub(crate) fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into() }
    }

    /// Returns what a gateway is to tell its client, who is a stranger. The detail goes to the log instead.
    pub(crate) fn refuse(self, protocol: Protocol) -> Response {
        report(protocol, self.cause, &self.detail);
        let status = match self.cause {
            Cause::Token => StatusCode::UNAUTHORIZED,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        response(status, "the rate limiter could not take this request: its log says why".into())
    }
}

/// Counts and logs a mistake.
pub(crate) fn report(protocol: Protocol, cause: Cause, message: &str) {
    static LOGGED: Mutex<BTreeMap<(Protocol, Cause), Logged>> = Mutex::new(BTreeMap::new());
    let label = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();
    let kind = (protocol, cause);
    let (protocol, cause) = (label(&protocol), label(&cause));
    let labels = [("protocol", protocol.clone()), ("cause", cause.clone())];
    metrics::counter!("ratelimit_server_mistakes_total", &labels).increment(1);
    let mut logged = LOGGED.lock();
    let Logged { last, unlogged } = logged.entry(kind).or_default();
    if last.is_some_and(|last| last.elapsed() < QUIET) {
        *unlogged += 1;
        return;
    }
    *last = Some(Instant::now());
    let suppressed = std::mem::take(unlogged);
    drop(logged);
    tracing::error!(protocol, cause, suppressed, "{message}");
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        if let Some(field) = error.missing_field() {
            let policy = error.policy().unwrap_or_default();
            let remedy = match field {
                "client_id" => "send it, or `user`, or for a caller with neither `ip`",
                _ => {
                    "send it, and if a caller may have none, send null or \
                     have a gateway's file list it in `optional`"
                }
            };
            return Self::new(
                Cause::Field,
                format!("the policy `{policy}` needs the field `{field}`: {remedy}"),
            );
        }
        let cause = match () {
            () if error.is_unavailable() => Cause::Unavailable,
            () if error.is_settled() => Cause::Settled,
            () if error.is_expired() => Cause::Expired,
            () => Cause::Invalid,
        };
        Self::new(cause, error.to_string())
    }
}

/// The answer to a caller of the JSON API. Its detail may quote the request, so it stays out of the log.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        if self.cause != Cause::Unavailable {
            report(Protocol::Json, self.cause, "a request was a mistake, and its answer says why");
        }
        response(self.cause.status(), self.detail)
    }
}

fn response(status: StatusCode, detail: String) -> Response {
    let title = status.canonical_reason().unwrap_or_default();
    let document = Document { r#type: "about:blank", title, status: status.as_u16(), detail };
    let mut response =
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(document)).into_response();
    let advice = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
        StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
        _ => None,
    };
    response
        .headers_mut()
        .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Returns the start of a caller's text, in quotes and with its control characters escaped.
///
/// It ends at any `=`, since a slip in a gateway's URL can put `token=` in a name or a path.
pub(crate) fn quoted(text: &str) -> String {
    format!(
        "{:?}",
        text.chars().take_while(|letter| *letter != '=').take(MOST_QUOTED).collect::<String>()
    )
}

/// Answers a path that nothing serves. A gateway drops the answer, so the log names the path.
pub(crate) async fn no_such_path(uri: Uri) -> Response {
    let is_auth = ["/v1/auth", "/v1/nginx"].iter().any(|start| uri.path().starts_with(start));
    let detail = format!(
        "there is nothing at the path {}: see /openapi.json, or in forward auth use /v1/auth/POLICY",
        quoted(uri.path())
    );
    report(if is_auth { Protocol::Auth } else { Protocol::Json }, Cause::Path, &detail);
    response(Cause::Path.status(), detail)
}
