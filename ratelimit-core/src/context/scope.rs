//! Keeps contexts in task-locals while their futures are polled.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::RateContext;

tokio::task_local! {
    /// The outermost context, which `attach` adds to.
    static OUTERMOST: RefCell<RateContext>;
    /// All the contexts inside that one, merged. Apart from it, so that they see what is attached later.
    static INNER: RateContext;
}

impl RateContext {
    /// Runs `future` with these fields laid over the enclosing ones.
    ///
    /// Only that future sees them, not others in the same task. They do not cross
    /// `tokio::spawn`: use [`spawn`](crate::spawn).
    #[inline]
    pub fn scope<F: IntoFuture>(self, future: F) -> Scoped<F::IntoFuture> {
        Scoped { context: self, future: future.into_future() }
    }

    /// The fields in scope here, or an empty context outside any scope.
    pub fn current() -> Self {
        Self::with_current(Self::clone)
    }

    /// Adds these fields to the outermost context in scope, for the rest of the request.
    ///
    /// This is for code that cannot wrap a future, such as an extractor that authenticates.
    /// Outside any scope it logs a warning, and limits that need the fields fail as missing.
    ///
    /// ```
    /// # use ratelimit_core::RateContext;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// RateContext::new().scope(async {
    ///     RateContext::new().user("ada").attach();
    ///     assert_eq!(RateContext::current().get("user").as_deref(), Some("ada"));
    /// }).await;
    /// # }
    /// ```
    pub fn attach(self) {
        let attached =
            OUTERMOST.try_with(|outermost| outermost.replace_with(|old| old.under(&self)));
        if attached.is_err() {
            crate::telemetry::attached_to_nothing();
        }
    }

    /// Shows `read` the fields in scope. It must not enter a scope or attach to one.
    #[inline]
    pub(crate) fn with_current<T>(mut read: impl FnMut(&Self) -> T) -> T {
        let seen = OUTERMOST.try_with(|outermost| {
            let outermost = outermost.borrow();
            match INNER.try_with(|inner| outermost.under(inner)) {
                Ok(merged) => read(&merged),
                Err(_) => read(&outermost),
            }
        });
        seen.unwrap_or_else(|_| read(&Self::new()))
    }

    /// Runs `work` with this context alone in scope, and keeps what is attached meanwhile.
    pub(crate) fn enter_alone<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let work = || self.enter_outermost(work);
        if INNER.try_with(|_| ()).is_ok() { INNER.sync_scope(Self::new(), work) } else { work() }
    }

    #[inline]
    fn enter_outermost<T>(&mut self, work: impl FnOnce() -> T) -> T {
        OUTERMOST.sync_scope(RefCell::new(std::mem::take(self)), || {
            let output = work();
            *self = OUTERMOST.with(RefCell::take);
            output
        })
    }
}

pin_project! {
    /// The future of [`RateContext::scope`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Scoped<F> {
        context: RateContext,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let poll = || this.future.poll(cx);
        if OUTERMOST.try_with(|_| ()).is_err() {
            return this.context.enter_outermost(poll);
        }
        let merged = INNER.try_with(|inner| inner.under(this.context));
        INNER.sync_scope(merged.unwrap_or_else(|_| this.context.clone()), poll)
    }
}
