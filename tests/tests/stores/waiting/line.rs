//! Calls that run only when the test says, and only if something has woken them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use ratelimit_core::{Error, Permit, Policy, RateContext, policy};
use ratelimit_tests::Fixture;

use crate::ANYONE;

pub(super) const NOBODY: [&str; 0] = [];

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

pub(super) struct Task<'a> {
    future: LocalBoxFuture<'a, Result<Permit, Error>>,
    woken: Arc<Woken>,
}

impl<'a> Task<'a> {
    pub(super) fn check(fx: &'a Fixture, policy: Policy, context: RateContext) -> Self {
        let future = async move { fx.limiter.check(&policy, &context).await };
        let future = Box::pin(tokio::task::unconstrained(future));
        Self { future, woken: Arc::new(Woken(true.into())) }
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    /// Returns the call's result if it has been woken, and now ends.
    pub(super) fn run(&mut self) -> Option<Result<Permit, Error>> {
        self.woken.0.swap(false, SeqCst).then_some(())?;
        let waker = Waker::from(Arc::clone(&self.woken));
        match self.future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }
}

/// Ends when the store has answered everything that it has been asked, since Redis answers in order.
pub(super) async fn answers(fx: &Fixture) {
    for _ in 0..2 {
        fx.remaining(&policy!(name = "other", global = fixed(1, "1s")), ANYONE).await;
    }
}

pub(super) struct Line<'a> {
    fx: &'a Fixture,
    pub(super) calls: Vec<(&'static str, Task<'a>)>,
    pub(super) permits: Vec<Permit>,
}

impl<'a> Line<'a> {
    pub(super) async fn new(fx: &'a Fixture) -> Self {
        // A first call would wait for the shared overrides.
        fx.limiter.health().await;
        Self { fx, calls: Vec::new(), permits: Vec::new() }
    }

    pub(super) async fn join(
        &mut self,
        name: &'static str,
        policy: Policy,
        context: RateContext,
    ) -> Vec<String> {
        self.calls.push((name, Task::check(self.fx, policy, context)));
        self.run().await
    }

    pub(super) async fn after(&mut self, time: Duration) -> Vec<String> {
        self.fx.advance(time);
        self.run().await
    }

    /// Lets every call go as far as it can, and returns those that ended, in order.
    pub(super) async fn run(&mut self) -> Vec<String> {
        let mut ended = Vec::new();
        while self.calls.iter().any(|(_, call)| call.is_woken()) {
            for (name, mut call) in std::mem::take(&mut self.calls) {
                match call.run() {
                    None => self.calls.push((name, call)),
                    Some(Ok(permit)) => {
                        self.permits.push(permit);
                        ended.push(name.into());
                    }
                    Some(Err(error)) => ended.push(format!("{name}: {error}")),
                }
            }
            answers(self.fx).await;
        }
        ended
    }
}
