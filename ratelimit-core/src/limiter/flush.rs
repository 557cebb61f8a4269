//! Waits at shutdown for all that the process still owes: changes to the store, and events to the user.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::engine::Engine;
use crate::background;
use crate::store::{Cause, StoreError};

/// How long the store's flush waits for shadow decisions and tickets, which may give it more to send.
const HEAD_START: Duration = Duration::from_millis(200);
/// After this long, the settlements of tickets get their events without the store.
const TICKETS: Duration = Duration::from_secs(3);
/// This leaves a busy machine time to return within the five seconds that are promised.
const EVENTS: Duration = Duration::from_millis(4_700);

impl Engine {
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        let mut changes = pin!(async {
            within(HEAD_START, self.jobs.idle()).await;
            self.store.flush().await
        });
        let (mut events, mut outcomes) = (pin!(self.flush_events()), [None, None]);
        poll_fn(|cx| {
            let parts: [std::pin::Pin<&mut (dyn Future<Output = _> + Send)>; 2] =
                [changes.as_mut(), events.as_mut()];
            for (part, outcome) in
                parts.into_iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.is_none())
            {
                if let Poll::Ready(result) = part.poll(cx) {
                    *outcome = Some(result);
                }
            }
            if outcomes.iter().all(Option::is_some) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        outcomes.into_iter().flatten().collect()
    }

    async fn flush_events(&self) -> Result<(), StoreError> {
        let started = Instant::now();
        within(TICKETS, self.jobs.idle()).await;
        let tickets = self.jobs.presume();
        let problem = if !within(EVENTS.saturating_sub(started.elapsed()), self.outbox.flush())
            .await
        {
            let remedy = "keep the loop over `Meter::next` running until `flush` has ended";
            format!("{} meter events are not acknowledged: {remedy}", self.outbox.len())
        } else if tickets > 0 {
            format!(
                "the store lacks the changes of {tickets} tickets: flush again, or they are lost at exit"
            )
        } else {
            return Ok(());
        };
        Err(StoreError::new(Cause::Timeout, problem))
    }
}

/// Returns whether the future has ended in time. One that is ready needs no thread.
async fn within(longest: Duration, future: impl Future<Output = ()>) -> bool {
    let mut future = pin!(future);
    if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
        return true;
    }
    let Ok(runtime) = background::runtime() else { return false };
    background::timeout(runtime, longest, future).await.is_ok()
}
