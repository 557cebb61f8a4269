//! Whether a server is known to be failing. Each change of state is logged once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::store::Failure;
use crate::telemetry;

#[derive(Debug)]
pub(super) struct Breaker {
    node: String,
    is_open: AtomicBool,
    cause: Mutex<Option<Failure>>,
}

impl Breaker {
    pub(super) fn new(node: String) -> Self {
        telemetry::set_breaker(&node, false);
        Self { node, is_open: false.into(), cause: Mutex::default() }
    }

    /// Why calls are to be refused without waiting, if they are.
    pub(super) fn failure(&self) -> Option<Failure> {
        self.is_open.load(Relaxed).then(|| self.cause.lock().clone())?
    }

    /// Words a failure of this node.
    pub(super) fn describe(&self, cause: impl std::fmt::Display) -> Failure {
        format!("Redis at {}: {cause}", self.node).into()
    }

    pub(super) fn open(&self, cause: &str) {
        *self.cause.lock() = Some(self.describe(cause));
        if !self.is_open.swap(true, Relaxed) {
            telemetry::set_breaker(&self.node, true);
            tracing::error!(
                node = self.node,
                cause,
                "Redis is failing, so rate limits are degraded"
            );
        }
    }

    pub(super) fn close(&self) {
        if self.is_open.swap(false, Relaxed) {
            telemetry::set_breaker(&self.node, false);
            tracing::info!(node = self.node, "Redis is back, so rate limits are shared again");
        }
    }
}

/// A node that has left the deployment is no longer failing.
impl Drop for Breaker {
    fn drop(&mut self) {
        if *self.is_open.get_mut() {
            telemetry::set_breaker(&self.node, false);
        }
    }
}
