//! Carries everything that is task-local to another task, or from a request to its body.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::JoinHandle;

use super::current::SCOPED;
use super::limiter::Limiter;
use crate::RateContext;
use crate::decision_log::DecisionLog;

/// A context, with the limiter and the request's decision log if there are any in scope.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskLocals {
    pub(crate) context: RateContext,
    pub(crate) limiter: Option<Limiter>,
    pub(crate) log: Option<DecisionLog>,
}

impl TaskLocals {
    pub(crate) fn capture() -> Self {
        Self {
            context: RateContext::current(),
            limiter: SCOPED.try_with(Limiter::clone).ok(),
            log: DecisionLog::current(),
        }
    }

    /// Runs `work` with all this in scope. The context is the outermost, and keeps what is attached.
    pub(crate) fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let Self { context, limiter, log } = self;
        let work = || context.enter_alone(work);
        let work = || match log {
            Some(log) => log.enter(work),
            None => work(),
        };
        match limiter {
            Some(limiter) => SCOPED.sync_scope(limiter.clone(), work),
            None => work(),
        }
    }

    pub(crate) fn scope<F>(self, future: F) -> InContext<F> {
        InContext { locals: self, future }
    }
}

/// `tokio::spawn`, with the current context and limiter carried into the new task.
///
/// ```
/// # use ratelimit_core::RateContext;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let ada = RateContext::new().user("ada");
/// let task = ada.clone().scope(async { ratelimit_core::spawn(async { RateContext::current() }).await });
/// assert_eq!(task.await.unwrap(), ada);
/// # }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime, as `tokio::spawn` does.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(future.in_current_context())
}

/// Binds a future to the current context and limiter, for any other way of running it elsewhere.
pub trait InCurrentContext: Future + Sized {
    /// Makes this future see the context and limiter that are in scope now, wherever it is polled.
    fn in_current_context(self) -> InContext<Self> {
        TaskLocals::capture().scope(self)
    }
}

impl<F: Future> InCurrentContext for F {}

pin_project! {
    /// The future of [`InCurrentContext::in_current_context`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct InContext<F> {
        locals: TaskLocals,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for InContext<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.locals.enter(|| this.future.poll(cx))
    }
}
