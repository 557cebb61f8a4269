//! Gets each settlement to Redis once, late if need be.
//!
//! A lost reply leaves it unknown whether a settlement was applied. So each has a number, and a
//! *marker*: a key beside its counters, which holds the number last applied under it. The script
//! skips a settlement whose number is not above that, so sending one again is safe. A marker serves one
//! settlement at a time and is then used again, so there are only as many as were ever pending at once.
//!
//! A marker also keeps the settlement's reply, so that a second try learns the receipts of the first.
//! The refund of an overspend that is still pending waits here for its receipt.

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
use crate::store::adjustment::LateReceipts;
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
    wanted: Wanted,
    /// The receipt that this refund cannot be sent without.
    awaited: Option<LateReceipts>,
}

/// Where to leave the receipts of some of a request's items, each given by its position.
type Wanted = Vec<(usize, LateReceipts)>;

impl Settlements {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        let (state, progress) = Default::default();
        Self { client, clock, report, owner: random(), state, progress }
    }

    /// Sends a request to adjust counters, now and until Redis has it. Only the first try is awaited.
    pub(super) fn submit(self: &Arc<Self>, request: Request) -> Confirmation {
        self.submit_for(request, Wanted::new())
    }

    /// The same, and fills in the `wanted` receipts once Redis has it.
    pub(super) fn submit_for(self: &Arc<Self>, request: Request, wanted: Wanted) -> Confirmation {
        let entered = self.enter(request, wanted, None);
        entered.map(|(number, request)| self.send(number, request)).unwrap_or_default()
    }

    /// Queues a request to refund one charge, which is sent once that charge has its receipt.
    pub(super) fn refund_later(&self, request: Request, receipts: &LateReceipts) {
        self.enter(request, Wanted::new(), Some(Arc::clone(receipts)));
    }

    /// Queues a request if there is room, and returns it with its number if it is to be sent now.
    fn enter(
        &self,
        mut request: Request,
        wanted: Wanted,
        awaited: Option<LateReceipts>,
    ) -> Option<(u64, Arc<Request>)> {
        if request.items.is_empty() {
            return None;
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
            return None;
        }
        state.last_number += 1;
        let (number, marker) = (state.last_number, needs_marker.then(|| state.take_marker()));
        if let Some(marker) = marker {
            request.keys.push_marker(self.owner, marker);
            request.operation = Operation::Settle { number };
        }
        let expires_at = self.clock.now() + if needs_marker { RETRY_FOR } else { LEASE };
        let (request, is_in_flight) = (Arc::new(request), awaited.is_none());
        let to_send = is_in_flight.then(|| (number, Arc::clone(&request)));
        let pending = Pending { request, marker, expires_at, is_in_flight, wanted, awaited };
        state.pending.insert(number, pending);
        to_send
    }

    /// Sends again the settlements that failed, unless their node is known to be failing still.
    pub(super) fn retry(self: &Arc<Self>) {
        let (now, mut due, mut expired) = (self.clock.now(), Vec::new(), Vec::new());
        for (number, pending) in &mut self.state.lock().pending {
            if pending.is_in_flight {
                continue;
            }
            if now >= pending.expires_at || pending.is_orphaned() {
                pending.is_in_flight = true;
                expired.push(*number);
            } else if !self.client.is_failing(pending.request.keys.hash_slot)
                && pending.take_receipt()
            {
                pending.is_in_flight = true;
                due.push((*number, Arc::clone(&pending.request)));
            }
        }
        for number in expired {
            self.end(number, None);
        }
        for (number, request) in due {
            self.send(number, request);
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

    fn send(self: &Arc<Self>, number: u64, request: Arc<Request>) -> Confirmation {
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
                Ok(reply) => settlements.end(number, Some(&reply)),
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

    /// Takes a settlement out of the queue. Without a reply it is lost.
    fn end(&self, number: u64, reply: Option<&Reply>) {
        let mut state = self.state.lock();
        let Some(Pending { marker, wanted, .. }) = state.pending.remove(&number) else { return };
        for (position, late) in wanted {
            late.lock().redis = reply.map(|reply| reply.items[position].1);
        }
        state.free_markers.extend(marker.map(Reverse));
        let is_lost = reply.is_none() && marker.is_some();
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

impl Pending {
    /// Whether it awaits the receipt of a charge that was lost, so that nobody is left to give one.
    fn is_orphaned(&self) -> bool {
        let awaited = self.awaited.as_ref();
        awaited.is_some_and(|late| Arc::strong_count(late) == 1 && late.lock().redis.is_none())
    }

    /// Puts an awaited receipt in the request if it has come. Returns whether it can be sent.
    fn take_receipt(&mut self) -> bool {
        let receipt = self.awaited.as_ref().and_then(|late| late.lock().redis);
        // It has never been sent, so the request is not shared.
        if let (Some(receipt), Some(request)) = (receipt, Arc::get_mut(&mut self.request)) {
            (request.items[0].receipt, self.awaited) = (Some(receipt), None);
        }
        self.awaited.is_none()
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
