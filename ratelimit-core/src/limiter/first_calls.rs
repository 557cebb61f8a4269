//! Holds a new process's first calls until it has the shared overrides, so that a block holds from the start.

use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::engine::Engine;
use super::plan::{Plan, Purpose};
use crate::background;
use crate::context::Layers;
use crate::policy::Call;
use crate::store::{Action, Cause};

impl Engine {
    /// Returns whether the shared overrides may still be on their way.
    #[inline(always)]
    pub(super) fn is_starting(&self) -> bool {
        self.lacks_overrides.load(Acquire) && self.is_reading_overrides()
    }

    #[cold]
    fn is_reading_overrides(&self) -> bool {
        let is_reading = self.fleet.as_ref().is_some_and(|fleet| !fleet.has_tried());
        self.lacks_overrides.fetch_and(is_reading, Release);
        is_reading
    }

    /// Waits for the shared overrides, for up to the timeout. A shadow call does not wait.
    ///
    /// Returns whether Redis was silent all that time, so that the call must not wait for it again.
    pub(super) async fn await_overrides(&self, call: &Call<'_>, context: Layers<'_>) -> bool {
        let plan = &mut Plan::new(call.options);
        self.plan(plan, call, context, Purpose::Peek);
        let (Some(fleet), Ok(runtime), false) =
            (&self.fleet, background::runtime(), plan.options.shadow)
        else {
            return false;
        };
        let (mut read, mut failure) = (pin!(fleet.first_read()), None);
        if background::timeout(runtime, self.shadow_wait, &mut read).await.is_err() {
            // A peek finds out meanwhile whether the server with the call's own counters answers.
            if plan.needs_store() {
                let peek = self.store.decide(&self.request(call, context, plan, Action::Peek));
                failure = peek.outcome().await.map_or_else(|it| Some(it.error), |it| it.degraded);
            }
            if failure.is_none() {
                read.await;
            }
        }
        self.lacks_overrides.store(false, Release);
        failure.is_some_and(|error| error.cause() == Cause::Timeout)
    }
}
