//! Keeps contexts in scope while their futures are polled.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::layers::Layers;
use super::rate_context::RateContext;
use crate::sampler::Sampler;

thread_local! {
    static STACK: RefCell<Stack> = const { RefCell::new(Stack { contexts: Vec::new(), base: 0 }) };
}

/// The contexts of the futures that this thread is polling, outermost first.
struct Stack {
    contexts: Vec<RateContext>,
    /// The first one in scope, which `attach` adds to. Those before it belong to another request.
    base: usize,
}

/// Gives a context back to its owner when its scope is left, by a panic too.
struct Entered<'a> {
    owner: &'a mut RateContext,
    outer_base: usize,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        STACK.with_borrow_mut(|stack| {
            *self.owner = stack.contexts.pop().unwrap_or_default();
            stack.base = self.outer_base;
        });
    }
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
        #[expect(clippy::redundant_closure_for_method_calls, reason = "it must take any lifetime")]
        Self::with_current(None, |layers| layers.merged())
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
        static SAMPLER: Sampler = Sampler::new();
        let attach = |stack: &RefCell<Stack>| {
            let Stack { contexts, base } = &mut *stack.borrow_mut();
            contexts.get_mut(*base).map(|outermost| outermost.cover_with(&self))
        };
        if STACK.try_with(attach).ok().flatten().is_none()
            && let Some(suppressed) = SAMPLER.sample()
        {
            crate::log::warning!(
                suppressed,
                "`RateContext::attach` was called outside any scope, so its fields are lost: \
                 add a `ContextLayer` outside this code, or use `scope`"
            );
        }
    }

    /// Shows `read` the fields in scope, under `top`. It must not enter a scope or attach to one.
    #[inline(always)]
    pub(crate) fn with_current<T>(top: Option<&Self>, read: impl Fn(Layers<'_>) -> T) -> T {
        let in_scope = STACK.try_with(|stack| {
            let stack = stack.borrow();
            read(Layers::new(top, &stack.contexts[stack.base..]))
        });
        in_scope.unwrap_or_else(|_| read(Layers::new(top, &[])))
    }

    /// Runs `work` with this context alone in scope, and keeps what is attached meanwhile.
    pub(crate) fn enter_alone<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _entered = self.enter(true);
        work()
    }

    #[inline(always)]
    fn enter(&mut self, is_alone: bool) -> Entered<'_> {
        let outer_base = STACK.with_borrow_mut(|stack| {
            let base = if is_alone { stack.contexts.len() } else { stack.base };
            stack.contexts.push(std::mem::take(self));
            std::mem::replace(&mut stack.base, base)
        });
        Entered { owner: self, outer_base }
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
        let _entered = this.context.enter(false);
        this.future.poll(cx)
    }
}
