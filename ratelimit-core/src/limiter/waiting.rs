//! `wait`: sleeping until a denied call may fit.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio::sync::{Notify, Semaphore};

use super::Engine;
use super::plan::Plan;
use crate::policy::Kind;
use crate::store::{Key, Verdict};
use crate::time::{MILLISECOND, Micros};

/// Another process does not say when it frees a slot, so waiters also ask at these intervals.
const FIRST_POLL: Micros = 50 * MILLISECOND;
const SLOWEST_POLL: Micros = 400 * MILLISECOND;
const BELLS: usize = 256;

#[derive(Debug)]
pub(super) struct WaitingRoom {
    seats: Semaphore,
    /// Rung when this process frees a slot. Counters share them, so a wrong waiter may wake.
    bells: Box<[Notify]>,
    hasher: ahash::RandomState,
}

impl WaitingRoom {
    pub(super) fn new(max_waiters: usize) -> Self {
        Self {
            seats: Semaphore::new(max_waiters.min(Semaphore::MAX_PERMITS)),
            bells: (0..BELLS).map(|_| Notify::new()).collect(),
            hasher: ahash::RandomState::new(),
        }
    }

    pub(super) fn slot_freed(&self, key: &Key) {
        self.bell(key).notify_one();
    }

    fn bell(&self, key: &Key) -> &Notify {
        &self.bells[(self.hasher.hash_one(key) >> 32) as usize % BELLS]
    }
}

impl Engine {
    /// Sleeps and checks again until the call is admitted, or cannot be within its wait.
    pub(super) async fn wait_for_slot(
        &self,
        plan: &mut Plan,
        mut verdict: Verdict,
        deadline: Micros,
    ) -> Verdict {
        let Ok(_seat) = self.waiting_room.seats.try_acquire() else { return verdict };
        let mut poll = FIRST_POLL;
        while plan.may_wait(&verdict) {
            let now = self.clock.now();
            let timed = plan.claim.lines.iter().filter(|line| line.demand.kind != Kind::Concurrent);
            let known_wait = timed.map(|line| line.reading.wait).max().unwrap_or(0);
            if now + known_wait.max(1) > deadline {
                break;
            }
            let full = plan.claim.slots().find(|line| !line.fits()).map(|line| line.key);
            match full.filter(|_| known_wait == 0) {
                None => self.clock.sleep_until(now + known_wait).await,
                Some(key) => {
                    either(
                        self.waiting_room.bell(&key).notified(),
                        self.clock.sleep_until(deadline.min(now + poll)),
                    )
                    .await;
                    poll = SLOWEST_POLL.min(2 * poll);
                }
            }
            plan.start_over();
            verdict = match self.store.check_here(&mut plan.claim, &plan.terms) {
                Some(verdict) => verdict,
                None => self.store.check(&mut plan.claim, &plan.terms).await,
            };
        }
        verdict
    }
}

async fn either(first: impl Future<Output = ()>, second: impl Future<Output = ()>) {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|cx| {
        if first.as_mut().poll(cx).is_ready() { Poll::Ready(()) } else { second.as_mut().poll(cx) }
    })
    .await;
}
