//! The slots of `concurrent` limits, which in Redis are leases: renewed while the body runs, so
//! that those of a killed process run out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::keys::Keys;
use super::round::Route;
use super::router::Router;
use super::wire::{Operation, Request};
use crate::algorithm::{Member, Stamp};
use crate::store::{Line, Lines};
use crate::time::{Micros, SECOND};

/// How long a slot outlives its last renewal.
pub(crate) const LEASE: Micros = 25 * SECOND;
const RENEW_EVERY: Micros = 5 * SECOND;
const TICK: Duration = Duration::from_millis(250);
/// Beyond this many, a slot that could not be released is left to run out.
const MAX_UNRELEASED: usize = 10_000;

/// The requests that this process still owes Redis: renewals, and releases that failed.
#[derive(Debug, Default)]
pub(super) struct Leases(Mutex<HashMap<Member, Duty>>);

#[derive(Debug)]
struct Duty {
    request: Arc<Request>,
    due_at: Micros,
    /// For a release, when the lease will have run out anyway.
    until: Micros,
}

/// Slots that Redis holds, or may hold. Dropping this releases them.
#[derive(Debug)]
pub(super) struct Lease {
    router: Arc<Router>,
    leases: Arc<Leases>,
    keys: Arc<Keys>,
    /// Empty once released.
    lines: Lines,
}

impl Lease {
    /// Made before the reply is awaited, so that a caller who is cancelled meanwhile leaves no slot taken.
    pub(super) fn new(
        router: &Arc<Router>,
        leases: &Arc<Leases>,
        keys: &Arc<Keys>,
        lines: Lines,
    ) -> Self {
        Self {
            router: Arc::clone(router),
            leases: Arc::clone(leases),
            keys: Arc::clone(keys),
            lines,
        }
    }

    /// Redis has granted the slots, so they are to be renewed.
    pub(super) fn granted(&self) {
        let request = Request::new(Operation::Renew, &self.keys, self.lines.iter().copied());
        let duty = Duty {
            request,
            due_at: self.router.settings.clock.now() + RENEW_EVERY,
            until: Micros::MAX,
        };
        self.leases.0.lock().insert(self.lines[0].demand.member, duty);
    }

    /// Redis has taken no slot, so there is nothing to release.
    pub(super) fn refused(mut self) {
        self.lines.clear();
    }

    pub(super) fn release(&mut self) -> Option<JoinHandle<()>> {
        let member = self.lines.first()?.demand.member;
        self.leases.0.lock().remove(&member);
        // A lease is known by its member alone, so any stamp will do, and a repeat is harmless.
        let stamp = Some(Stamp { generation: 0, at: 0, charged: 0 });
        let request = Request::new(
            Operation::Adjust,
            &self.keys,
            self.lines.drain(..).map(|line| Line { stamp, ..line }),
        );
        let sending = self.router.send(Arc::clone(&request), Route::Batched);
        let (leases, now) = (Arc::clone(&self.leases), self.router.settings.clock.now());
        Some(self.router.runtime.spawn(async move {
            if sending.await.is_err() {
                let mut duties = leases.0.lock();
                if duties.len() < MAX_UNRELEASED {
                    duties.insert(member, Duty { request, due_at: now, until: now + LEASE });
                }
            }
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

/// Sends what is due, for as long as the router lives.
pub(super) async fn run(router: Weak<Router>, leases: Arc<Leases>) {
    loop {
        tokio::time::sleep(TICK).await;
        let Some(router) = router.upgrade() else { return };
        let now = router.settings.clock.now();
        let sending: Vec<_> = {
            let mut duties = leases.0.lock();
            duties.retain(|_, duty| now < duty.until);
            let due = duties.iter().filter(|(_, duty)| duty.due_at <= now);
            due.map(|(member, duty)| {
                let (member, request) = (*member, Arc::clone(&duty.request));
                let sending = router.send(Arc::clone(&request), Route::Batched);
                async move { sending.await.ok().map(|_| (member, request)) }
            })
            .collect()
        };
        for (member, request) in join_all(sending).await.into_iter().flatten() {
            let mut duties = leases.0.lock();
            if request.operation == Operation::Adjust {
                duties.remove(&member);
            } else if let Some(duty) =
                duties.get_mut(&member).filter(|duty| Arc::ptr_eq(&duty.request, &request))
            {
                duty.due_at = now + RENEW_EVERY;
            }
        }
    }
}
