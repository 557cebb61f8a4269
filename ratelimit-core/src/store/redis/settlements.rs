//! Gets each settlement to Redis once, late if need be.
//!
//! A lost reply leaves it unknown whether a settlement was applied. So each has a number, and a
//! *marker*: a key beside its counters, which holds the number last applied under it. The script
//! skips a settlement whose number is not above that, so sending one again is safe. A marker serves one
//! settlement at a time and is then used again, so there are only as many as were ever pending at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Client;
use super::script::{Operation, Reply, Request, Script};
use crate::algorithm::LEASE;
use crate::clock::Clock;
use crate::random::random;
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Event, Loss, Report};
use crate::store::interface::{Confirmation, Outcome};
use crate::time::{Micros, SECOND};

/// How long a settlement is tried for. The script keeps a marker for twice as long.
const RETRY_FOR: Micros = 600 * SECOND;
const MAX_PENDING: usize = 65_536;
/// This leaves a busy machine time to return within the five seconds that are promised.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(4_500);

pub(super) struct Settlements {
    client: Arc<Client<Script>>,
    clock: Clock,
    report: Report,
    /// This keeps our markers apart from those of every other limiter.
    owner: u64,
    state: Mutex<State>,
    /// This is notified whenever the oldest pending settlement ends.
    progress: Notify,
}

#[derive(Default)]
struct State {
    /// The settlements that Redis has not confirmed, by number.
    pending: BTreeMap<u64, Pending>,
    last_number: u64,
    /// How many markers there are, and those of them that are free, lowest first.
    markers: u32,
    free_markers: BinaryHeap<Reverse<u32>>,
    lost_since_flush: u64,
    last_error: Option<StoreError>,
}

struct Pending {
    request: Arc<Request>,
    /// A request that only releases slots has none, since it is safe to repeat.
    marker: Option<u32>,
    expires_at: Micros,
    is_in_flight: bool,
}

impl Settlements {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        let (state, progress) = Default::default();
        Self { client, clock, report, owner: random(), state, progress }
    }

    /// Sends a request to adjust counters, now and until Redis has it. Only the first try is awaited.
    pub(super) fn submit(self: &Arc<Self>, request: Request) -> Confirmation {
        self.submit_and_read(request, drop)
    }

    /// The same, and gives `read` the reply to the first try. A later one may not be the adjustment's.
    pub(super) fn submit_and_read(
        self: &Arc<Self>,
        mut request: Request,
        read: impl FnOnce(Reply) + Send + 'static,
    ) -> Confirmation {
        if request.items.is_empty() {
            return Confirmation::default();
        }
        let needs_marker = request.items.iter().any(|item| !item.is_slot());
        let mut state = self.state.lock();
        // A release may not take the last of the room, since its lease runs out anyway.
        if state.pending.len() >= if needs_marker { MAX_PENDING } else { MAX_PENDING / 2 } {
            state.lost_since_flush += u64::from(needs_marker);
            drop(state);
            if needs_marker {
                (self.report)(Event::SettlementLost(Loss::Overflow));
            }
            return Confirmation::default();
        }
        state.last_number += 1;
        let (number, marker) = (state.last_number, needs_marker.then(|| state.take_marker()));
        if let Some(marker) = marker {
            request.keys.push_marker(self.owner, marker);
            request.operation = Operation::Settle { number };
        }
        let expires_at = self.clock.now() + if needs_marker { RETRY_FOR } else { LEASE };
        let request = Arc::new(request);
        let pending =
            Pending { request: Arc::clone(&request), marker, expires_at, is_in_flight: true };
        state.pending.insert(number, pending);
        drop(state);
        self.send(number, request, read)
    }

    /// Sends again the settlements that failed, unless their node is known to be failing still.
    pub(super) fn retry(self: &Arc<Self>) {
        let (now, mut due, mut expired) = (self.clock.now(), Vec::new(), Vec::new());
        for (number, pending) in &mut self.state.lock().pending {
            if pending.is_in_flight {
                continue;
            }
            if now >= pending.expires_at {
                pending.is_in_flight = true;
                expired.push(*number);
            } else if !self.client.is_failing(pending.request.keys.hash_slot) {
                pending.is_in_flight = true;
                due.push((*number, Arc::clone(&pending.request)));
            }
        }
        for number in expired {
            self.end(number, false);
        }
        for (number, request) in due {
            self.send(number, request, drop);
        }
    }

    pub(super) fn pending(&self) -> usize {
        self.state.lock().pending.len()
    }

    /// Waits until every settlement so far has ended. It fails if one has been lost since last time.
    pub(super) async fn flush(self: &Arc<Self>) -> Outcome {
        let newest = self.state.lock().last_number;
        let left = || self.state.lock().pending.range(..=newest).count();
        self.retry();
        let drained = async {
            loop {
                let progress = self.progress.notified();
                if self.state.lock().pending.range(..=newest).next().is_none() {
                    return;
                }
                progress.await;
            }
        };
        if crate::background::timeout(self.client.runtime, FLUSH_TIMEOUT, drained).await.is_err() {
            let why = self.state.lock().last_error.as_ref().map(|error| format!(" ({error})"));
            let problem = format!(
                "Redis has not confirmed {} of them{}: flush again, or they are lost at exit",
                left(),
                why.unwrap_or_default()
            );
            return Err(StoreError::new(Cause::Timeout, problem));
        }
        match std::mem::take(&mut self.state.lock().lost_since_flush) {
            0 => Ok(()),
            lost => Err(StoreError::new(
                Cause::Timeout,
                format!(
                    "Redis failed for too long, so {lost} of them were lost, and their first charges stand"
                ),
            )),
        }
    }

    fn send(
        self: &Arc<Self>,
        number: u64,
        request: Arc<Request>,
        read: impl FnOnce(Reply) + Send + 'static,
    ) -> Confirmation {
        let sending = match self.client.send(request) {
            Ok(sending) => sending,
            Err(error) => {
                self.failed(number, error);
                return Confirmation::default();
            }
        };
        let settlements = Arc::clone(self);
        let task = self.client.runtime.spawn(async move {
            match sending.await {
                Ok(reply) => {
                    read(reply);
                    settlements.end(number, true);
                }
                Err(error) => settlements.failed(number, error),
            }
        });
        Confirmation::after(async { drop(task.await) })
    }

    fn failed(&self, number: u64, error: StoreError) {
        let mut state = self.state.lock();
        state.pending.entry(number).and_modify(|pending| pending.is_in_flight = false);
        state.last_error = Some(error);
    }

    fn end(&self, number: u64, is_applied: bool) {
        let mut state = self.state.lock();
        let marker = state.pending.remove(&number).and_then(|pending| pending.marker);
        state.free_markers.extend(marker.map(Reverse));
        let is_lost = !is_applied && marker.is_some();
        state.lost_since_flush += u64::from(is_lost);
        let was_oldest = state.pending.range(..number).next().is_none();
        drop(state);
        if is_lost {
            (self.report)(Event::SettlementLost(Loss::Expired));
        }
        if was_oldest {
            self.progress.notify_waiters();
        }
    }
}

impl State {
    fn take_marker(&mut self) -> u32 {
        self.free_markers.pop().map_or_else(
            || {
                self.markers += 1;
                self.markers
            },
            |free| free.0,
        )
    }
}
