//! The extension for async-graphql.

use std::any::TypeId;
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_graphql::extensions::{
    Extension, ExtensionContext, ExtensionFactory, NextExecute, NextParseQuery, NextRequest,
    NextResolve, NextSubscribe, ResolveInfo,
};
use async_graphql::parser::types::ExecutableDocument;
use async_graphql::{PathSegment, Response, ServerError, ServerResult, Value, Variables};
use futures_util::stream::{BoxStream, Stream, StreamExt};
use parking_lot::Mutex;

use super::notice::Notice;
use crate::limiter::{DecisionLog, TaskLocals};
use crate::{Error, InCurrentContext, RateContext};

/// Reports a refusal as an error on its GraphQL field, whatever type wrapped it. Needs the
/// `graphql` feature.
///
/// A denial has `extensions.code = "RATE_LIMITED"`, and `extensions.retryAfter` in whole seconds.
/// A [`RateContext`] in the data of the connection or the request is laid over the one in scope.
///
/// ```
/// use async_graphql::{EmptyMutation, EmptySubscription, Object, Result, Schema, value};
/// use ratelimit_core::{Limiter, RateLimitExtension, rate_limited};
///
/// struct Query;
///
/// #[Object]
/// impl Query {
///     #[rate_limited(window = "1m", global = 1)]
///     async fn report(&self) -> Result<u32> {
///         Ok(42)
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let schema = Schema::build(Query, EmptyMutation, EmptySubscription).extension(RateLimitExtension).finish();
///
/// let response = Limiter::memory().scope(schema.execute("{ a: report b: report }")).await;
/// assert_eq!(response.data, value!({ "a": 42 }));
/// assert_eq!(response.errors[0].message, "rate limit exceeded: retry in 60s");
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimitExtension;

impl ExtensionFactory for RateLimitExtension {
    fn create(&self) -> Arc<dyn Extension> {
        Arc::new(Operation { request: DecisionLog::current(), refused: Mutex::default() })
    }
}

/// One query, mutation or subscription.
struct Operation {
    request: Option<DecisionLog>,
    /// The refusal that a field's resolver met, by the field's path.
    refused: Mutex<HashMap<String, Error>>,
}

#[async_trait::async_trait]
impl Extension for Operation {
    /// Gives each operation of a batch an outermost context of its own.
    async fn request(&self, ctx: &ExtensionContext<'_>, next: NextRequest<'_>) -> Response {
        next.run(ctx).in_current_context().await
    }

    /// Runs in place of `request` for subscriptions, and for anything sent in multipart.
    fn subscribe<'s>(
        &self,
        ctx: &ExtensionContext<'_>,
        stream: BoxStream<'s, Response>,
        next: NextSubscribe<'_>,
    ) -> BoxStream<'s, Response> {
        let log = DecisionLog::inside(self.request.clone());
        let locals = TaskLocals { log: Some(log.clone()), ..TaskLocals::capture() };
        Responses { stream: next.run(ctx, stream), locals, log, has_started: false }.boxed()
    }

    /// The first hook that sees the request's data, on either path.
    async fn parse_query(
        &self,
        ctx: &ExtensionContext<'_>,
        query: &str,
        variables: &Variables,
        next: NextParseQuery<'_>,
    ) -> ServerResult<ExecutableDocument> {
        [Some(ctx.session_data), ctx.query_data]
            .into_iter()
            .filter_map(|data| data?.get(&TypeId::of::<RateContext>())?.downcast_ref().cloned())
            .for_each(RateContext::attach);
        next.run(ctx, query, variables).await
    }

    async fn execute(
        &self,
        ctx: &ExtensionContext<'_>,
        operation_name: Option<&str>,
        next: NextExecute<'_>,
    ) -> Response {
        let mut response = next.run(ctx, operation_name).await;
        let refused = std::mem::take(&mut *self.refused.lock());
        // A `DataLoader` is refused once, under one field, and hands its error to all that wait.
        let by_text: HashMap<_, _> =
            refused.values().map(|error| (error.to_string(), error)).collect();
        for error in &mut response.errors {
            let quoted = || by_text.iter().find(|(text, _)| error.message.contains(*text));
            let refusal = source(error)
                .or_else(|| refused.get(&field_path(error)))
                .or_else(|| Some(quoted()?.1));
            if let Some(refusal) = refusal.cloned() {
                report(error, &refusal);
            }
        }
        response
    }

    /// Gives each field a log of its own, since aliases run side by side in one task.
    async fn resolve(
        &self,
        ctx: &ExtensionContext<'_>,
        info: ResolveInfo<'_>,
        next: NextResolve<'_>,
    ) -> ServerResult<Option<Value>> {
        let (path, log) = (info.path_node, DecisionLog::inside(self.request.clone()));
        let mut result = log.scope(next.run(ctx, info)).await;
        if let Some(refusal) = log.refusal() {
            match &mut result {
                Err(error) if error.path.is_empty() => report(error, &refusal),
                // An error may also have been recorded, and the field have resolved to null.
                _ => drop(self.refused.lock().insert(path.to_string(), refusal)),
            }
        }
        result
    }
}

/// The responses to a subscription. Its resolver and its stream run here, outside `resolve`.
struct Responses<'s> {
    stream: BoxStream<'s, Response>,
    locals: TaskLocals,
    log: DecisionLog,
    has_started: bool,
}

impl Stream for Responses<'_> {
    type Item = Response;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Response>> {
        let Self { stream, locals, log, has_started } = self.get_mut();
        // The stream may have been made in one scope, to be polled in another.
        if !std::mem::replace(has_started, true) {
            locals.context.cover_with(&RateContext::current());
        }
        let mut response = ready!(locals.enter(|| stream.poll_next_unpin(cx)));
        let refusal = log.take_refusal();
        for error in response.iter_mut().flat_map(|response| &mut response.errors) {
            if let Some(refusal) = source(error).or(refusal.as_ref()).cloned()
                && error.path.len() <= 1
            {
                report(error, &refusal);
            }
        }
        Poll::Ready(response)
    }
}

/// The refusal in an error that does not hide its type.
fn source(error: &ServerError) -> Option<&Error> {
    error.source::<Error>().or_else(|| Some(error.source::<Arc<Error>>()?))
}

/// The path of the field whose resolver made an error, which may be about an item of its list.
fn field_path(error: &ServerError) -> String {
    let is_field = |segment: &PathSegment| matches!(segment, PathSegment::Field(_));
    let length = error.path.iter().rposition(is_field).map_or(0, |last| last + 1);
    let segments = error.path[..length].iter().map(|segment| match segment {
        PathSegment::Field(name) => name.clone(),
        PathSegment::Index(index) => index.to_string(),
    });
    segments.collect::<Vec<_>>().join(".")
}

fn report(error: &mut ServerError, refusal: &Error) {
    let notice = Notice::issue(refusal);
    error.message = notice.to_string();
    let extensions = error.extensions.get_or_insert_default();
    extensions.set(
        "code",
        match notice {
            Notice::Limited(_) | Notice::Closed | Notice::Spent | Notice::Blocked(_) => {
                "RATE_LIMITED"
            }
            Notice::Unavailable(_) => "SERVICE_UNAVAILABLE",
            Notice::Fault => "INTERNAL_SERVER_ERROR",
        },
    );
    if let Some(seconds) = notice.retry_after() {
        extensions.set("retryAfter", seconds);
    }
}
