//! One request's way through a context layer.

use std::net::IpAddr;

use http::header::ORIGIN;
use http::{Response, StatusCode};
use smallvec::SmallVec;

use super::quota::Shown;
use super::refusal::{self, Format};
use super::{ContextLayer, HeaderStyle, Headers, cors};
use crate::edge::notice::Notice;
use crate::limiter::{DecisionLog, TaskLocals};
use crate::{Error, RateContext};

#[derive(Debug)]
pub(in crate::edge) struct RequestScope {
    layer: ContextLayer,
    locals: TaskLocals,
    log: DecisionLog,
    /// Whether the request may be from a page on another origin.
    has_origin: bool,
}

impl RequestScope {
    /// Without a peer `ip` stays unset, so that a limit on it fails instead of pooling everyone.
    pub(in crate::edge) fn new(
        layer: &ContextLayer,
        peer: Option<IpAddr>,
        headers: &impl Headers,
    ) -> Self {
        let (settings, outer) = (&layer.settings, DecisionLog::current());
        let log = if settings.style.gives_dates() {
            DecisionLog::dated_inside(outer)
        } else {
            DecisionLog::inside(outer)
        };
        let context = match peer {
            Some(peer) => RateContext::new().ip(settings.resolver.resolve(peer, headers)),
            None => RateContext::new(),
        };
        let locals =
            TaskLocals { context, limiter: settings.limiter.clone(), log: Some(log.clone()) };
        Self { layer: layer.clone(), locals, log, has_origin: headers.has(&ORIGIN) }
    }

    /// Runs `work` in the request's scope.
    pub(in crate::edge) fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.locals.enter(work)
    }

    /// Completes the headers of the application's response, and gives any other status and body
    /// that it is to have. `made_from` is the error that converted itself to the response.
    pub(in crate::edge) fn answer(
        &self,
        status: StatusCode,
        made_from: Option<Error>,
        accept: Option<&[u8]>,
        headers: &mut impl Headers,
    ) -> Option<Response<String>> {
        let answers = |error: &Error| refusal::status(error) == status;
        let mut replacement = None;
        let error = if let Some(error) = made_from.filter(answers) {
            let format = Format::negotiate(accept);
            if format != Format::Problem || self.layer.settings.on_refusal.is_some() {
                replacement = Some(self.render(&error, format));
            }
            Some(error)
        } else if status == StatusCode::INTERNAL_SERVER_ERROR {
            let error = self.hidden_refusal();
            replacement = error.as_ref().map(|error| self.render(error, Format::negotiate(accept)));
            error
        } else if [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&status)
        {
            self.refusal_with(status).inspect(|error| refusal::advise(error, headers))
        } else {
            None
        };
        if let Some(replacement) = &replacement {
            refusal::adopt(replacement, headers);
        }
        self.report(error.as_ref(), headers);
        replacement
    }

    /// Whether the limiter has decided anything that the response might tell of.
    #[cfg(feature = "actix")]
    pub(in crate::edge) fn has_decisions(&self) -> bool {
        self.log.refusal_where(|_| true).is_some()
            || self.log.with_limits(|limits| !limits.is_empty())
    }

    /// The request's refusal that this status would answer, if it has one.
    ///
    /// Failing one that escaped, it is one that `on_refusal` had, or an internal denial that the
    /// application chose to answer with a 429.
    pub(in crate::edge) fn refusal_with(&self, status: StatusCode) -> Option<Error> {
        let answers = |error: &Error| refusal::status(error) == status;
        let is_denial =
            |error: &Error| status == StatusCode::TOO_MANY_REQUESTS && error.is_limited();
        let log = &self.log;
        log.refusal_where(|error| answers(error) && !error.is_handled())
            .or_else(|| log.refusal_where(|error| answers(error) && !error.is_dismissed()))
            .or_else(|| log.refusal_where(|error| is_denial(error) && !error.is_dismissed()))
    }

    /// Notes that the response's stream has sent a message.
    #[cfg(feature = "tower")]
    pub(in crate::edge) fn message_sent(&self) {
        self.log.message_sent();
    }

    /// The refusal to answer with, now that the application has answered with an internal error.
    pub(in crate::edge) fn hidden_refusal(&self) -> Option<Error> {
        let settings = &self.layer.settings;
        let error = self.log.refusal().filter(|_| settings.rewrites)?;
        if let Some(suppressed) = settings.rewritten.sample() {
            tracing::info!(
                policy = error.policy(),
                suppressed,
                "an internal error followed a refusal, so the client gets the refusal"
            );
        }
        Some(error)
    }

    /// Writes where the caller stands, and lets a browser read it.
    pub(in crate::edge) fn report(&self, refusal: Option<&Error>, headers: &mut impl Headers) {
        self.write_limits(refusal, headers);
        if self.has_origin {
            cors::expose(self.layer.settings.style, headers);
        }
    }

    /// Writes the limits that the client exceeded, or else all.
    fn write_limits(&self, refusal: Option<&Error>, headers: &mut impl Headers) {
        let style = self.layer.settings.style;
        if style == HeaderStyle::None {
            return;
        }
        let refusal = refusal.filter(|error| !error.is_internal());
        self.log.with_limits(|logged| {
            let shown = logged.iter().filter(|logged| !logged.is_secret);
            let mut limits: SmallVec<[Shown<'_>; 8]> = match refusal.map(Error::exceeded) {
                None | Some([]) => {
                    shown.map(|logged| (&logged.status, logged.decided_at)).collect()
                }
                Some(exceeded) => shown
                    .filter_map(|logged| {
                        Some((exceeded.iter().find(|limit| logged.is(limit))?, logged.decided_at))
                    })
                    .collect(),
            };
            style.write(&mut limits, headers);
        });
    }

    fn render(&self, error: &Error, format: Format) -> Response<String> {
        let mut response = refusal::response(error, format);
        if let Some(edit) = &self.layer.settings.on_refusal
            && !matches!(Notice::of(error), Notice::Fault)
        {
            refusal::edit(error, &mut response, |response| edit(error, response));
        }
        response
    }
}
