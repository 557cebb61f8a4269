//! The HTTP response to a refusal.

use std::sync::LazyLock;

use headers_accept::Accept;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde_json::json;

use super::Headers;
use super::quota::label;
use crate::Error;
use crate::edge::notice::Notice;

const PROBLEM: &str = "application/problem+json";
const HTML: &str = "text/html; charset=utf-8";
const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";

/// These describe a body, and are dropped with it.
const CONTENT_HEADERS: [&str; 14] = [
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-length",
    "content-location",
    "content-range",
    "content-type",
    "etag",
    "expires",
    "last-modified",
    "repr-digest",
    "trailer",
    "transfer-encoding",
];

/// In the extensions of a response that was made from an [`Error`], for the context layer to find.
#[derive(Clone, Debug)]
pub(in crate::edge) struct Refused(pub(in crate::edge) Error);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::edge) enum Format {
    Problem,
    Html,
}

impl Format {
    /// The format that an `Accept` header prefers. A page is sent only to those who ask for one.
    pub(in crate::edge) fn negotiate(accept: Option<&[u8]>) -> Self {
        static OFFER: LazyLock<Option<Accept>> = LazyLock::new(|| {
            format!("{PROBLEM};charset=utf-8, application/json;charset=utf-8, {HTML}").parse().ok()
        });
        let prefers_html = || {
            let accept: Accept = str::from_utf8(accept?).ok()?.parse().ok()?;
            let offer: Vec<_> = OFFER.as_ref()?.media_types().map(|kind| kind.to_ref()).collect();
            Some(accept.negotiate(&offer)?.subty == "html")
        };
        if prefers_html() == Some(true) { Self::Html } else { Self::Problem }
    }
}

pub(in crate::edge) fn status(error: &Error) -> StatusCode {
    status_of(Notice::of(error))
}

pub(in crate::edge) fn status_of(notice: Notice) -> StatusCode {
    match notice {
        Notice::Limited(_) | Notice::Closed | Notice::Spent | Notice::Blocked(_) => {
            StatusCode::TOO_MANY_REQUESTS
        }
        Notice::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        Notice::Fault => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

pub(in crate::edge) fn response(error: &Error, format: Format) -> Response<String> {
    let (status, notice) = (status(error), Notice::issue(error));
    let title = status.canonical_reason().unwrap_or_default();
    let (content_type, body) = match format {
        Format::Problem => (PROBLEM, problem(error, title, notice)),
        Format::Html => (HTML, page(title, notice)),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    advise(error, response.headers_mut());
    response.extensions_mut().insert(Refused(error.clone()));
    response
}

/// Lets the application edit a refusal. If it changes the status, a body that states the old one follows.
pub(super) fn edit(
    error: &Error,
    response: &mut Response<String>,
    edit: impl FnOnce(&mut Response<String>),
) {
    let old = response.status();
    edit(response);
    let new = response.status();
    if new == old {
        return;
    }
    let [old_title, title] =
        [old, new].map(|status| status.canonical_reason().unwrap_or("Refused"));
    let is_problem = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM);
    let (body, notice) = (response.body_mut(), Notice::of(error));
    if *body == page(old_title, notice) {
        *body = page(title, notice);
    } else if is_problem
        && let Ok(mut problem) = body.parse::<serde_json::Value>()
        && problem["status"] == old.as_u16()
    {
        problem["status"] = new.as_u16().into();
        if problem["title"] == old_title {
            problem["title"] = title.into();
        }
        *body = problem.to_string();
    }
}

/// Says when to retry and forbids caching, unless the application has said otherwise.
pub(super) fn advise(error: &Error, headers: &mut impl Headers) {
    if let Some(seconds) = Notice::of(error).retry_after()
        && !headers.has(&RETRY_AFTER)
    {
        headers.add(RETRY_AFTER, seconds.into());
    }
    if !headers.has(&CACHE_CONTROL) {
        headers.add(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    }
}

/// Makes `headers` those of `refusal`, and keeps the others, such as cookies and CORS headers.
pub(in crate::edge) fn adopt<B>(refusal: &Response<B>, headers: &mut impl Headers) {
    let content = CONTENT_HEADERS.into_iter().map(HeaderName::from_static);
    content.chain(refusal.headers().keys().cloned()).for_each(|name| headers.unset(&name));
    for (name, value) in refusal.headers() {
        headers.add(name.clone(), value.clone());
    }
}

/// The body that RFC 9457 defines.
fn problem(error: &Error, title: &str, notice: Notice) -> String {
    let mut problem = json!({
        "type": "about:blank",
        "title": title,
        "status": status(error).as_u16(),
        "detail": notice.to_string(),
    });
    if notice.is_denial() {
        problem["type"] = QUOTA_EXCEEDED.into();
        problem["violated-policies"] = error.exceeded().iter().map(label).collect();
    }
    problem.to_string()
}

/// It holds nothing from the request, so there is nothing to escape.
fn page(title: &str, notice: Notice) -> String {
    let advice = match notice {
        Notice::Limited(Some(seconds)) => {
            format!("You have reached a rate limit. Please try again in {}.", in_words(seconds))
        }
        Notice::Limited(None) => "This request is more than a rate limit allows.".into(),
        Notice::Closed => "A rate limit is 0, so it allows no requests.".into(),
        Notice::Spent => "Too little of your allowance is left, and it does not refill.".into(),
        Notice::Blocked(Some(seconds)) => {
            format!("Your requests are blocked. Please try again in {}.", in_words(seconds))
        }
        Notice::Blocked(None) => "Your requests are blocked.".into(),
        Notice::Unavailable(_) => "Please try again in a little while.".into(),
        Notice::Fault => "Something went wrong on our side.".into(),
    };
    format!(include_str!("refusal.html"), title = title, advice = advice)
}

/// A wait in the largest unit that it holds twice, rounded up.
fn in_words(seconds: u64) -> String {
    let units = [(86_400, "days"), (3_600, "hours"), (60, "minutes"), (1, "seconds")];
    match units.into_iter().find(|(length, _)| seconds >= 2 * length) {
        Some((length, unit)) => format!("{} {unit}", seconds.div_ceil(length)),
        None => "a second".into(),
    }
}
