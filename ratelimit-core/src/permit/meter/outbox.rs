//! The events that the user has not acknowledged, in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::event::Record;
use crate::Health;
use crate::clock::Clock;
use crate::error::Reason;
use crate::housekeeping::{self, Chore};
use crate::metrics::set_gauge;
use crate::sampler::Sampler;
use crate::store::{Cause, StoreError};
use crate::time::{Micros, SECOND};

/// With this many events unacknowledged, no new metered call runs.
const MAX_EVENTS: usize = 100_000;
const BATCH_EVENTS: usize = 500;
const BATCH_BYTES: usize = 512_000;
const FULL: &str = "100,000 meter events are waiting, so no new metered call runs: see that the \
    loop over `Meter::next` is running, can write, and calls `ack`";

pub(crate) struct Outbox {
    clock: Clock,
    has_meter: AtomicBool,
    /// How many events are unacknowledged.
    count: AtomicUsize,
    queue: Mutex<Queue>,
    pub(super) arrived: Notify,
    acknowledged: Notify,
    refusals: Sampler,
}

/// Events are numbered in order of arrival. A batch is known by its first number.
#[derive(Default)]
struct Queue {
    /// Those that no batch has had. The last has the number before `next`.
    fresh: VecDeque<Record>,
    next: u64,
    /// Each unacknowledged batch, with its events unless the user has them.
    batches: BTreeMap<u64, Option<Vec<Record>>>,
    /// Each has a value of `next`, and when it was first seen. They tell the events' ages.
    seen: VecDeque<(u64, Micros)>,
}

impl Queue {
    fn oldest(&self) -> u64 {
        self.batches.keys().next().copied().unwrap_or(self.next - self.fresh.len() as u64)
    }
}

impl Outbox {
    pub(crate) fn new(clock: Clock) -> Arc<Self> {
        let (has_meter, count, queue, arrived, acknowledged) = Default::default();
        Arc::new(Self {
            clock,
            has_meter,
            count,
            queue,
            arrived,
            acknowledged,
            refusals: Sampler::new(),
        })
    }

    pub(super) fn open(self: &Arc<Self>) {
        if !self.has_meter.swap(true, Relaxed) {
            housekeeping::schedule(self);
        }
    }

    /// Returns why a call that has been admitted cannot be billed here, if it cannot.
    pub(crate) fn check_meter(&self) -> Result<(), Reason> {
        let problem =
            "it is metered, and nothing reads its events: call `Limiter::meter` at start-up";
        if self.has_meter.load(Relaxed) { Ok(()) } else { Err(Reason::Invalid(problem.into())) }
    }

    /// The same for a new call.
    #[inline]
    pub(crate) fn check_room(&self) -> Result<(), Reason> {
        if self.count.load(Relaxed) < MAX_EVENTS {
            return self.check_meter();
        }
        if let Some(suppressed) = self.refusals.sample() {
            crate::log::error!(suppressed, "{FULL}");
        }
        Err(Reason::Unavailable(StoreError::new(Cause::Overload, FULL)))
    }

    pub(in crate::permit) fn push(&self, record: Record) {
        let mut queue = self.queue.lock();
        queue.fresh.push_back(record);
        queue.next += 1;
        self.count.fetch_add(1, Relaxed);
        if queue.fresh.len() == 1 {
            drop(queue);
            self.arrived.notify_waiters();
        }
    }

    /// Returns the oldest batch that has come back, or else a new one.
    pub(super) fn lend(&self) -> Option<(u64, Vec<Record>)> {
        let Queue { fresh, next, batches, .. } = &mut *self.queue.lock();
        if let Some(again) =
            batches.iter_mut().find_map(|(first, records)| Some((*first, records.take()?)))
        {
            return Some(again);
        }
        let (first, mut bytes) = (*next - fresh.len() as u64, fresh.front()?.json_size());
        let fits = |record: &&Record| {
            bytes += record.json_size();
            bytes <= BATCH_BYTES
        };
        let count = 1 + fresh.iter().take(BATCH_EVENTS).skip(1).take_while(fits).count();
        let records = fresh.drain(..count).collect();
        if fresh.is_empty() {
            fresh.shrink_to(4 * BATCH_EVENTS);
        }
        batches.insert(first, None);
        Some((first, records))
    }

    pub(super) fn take_back(&self, first: u64, records: Vec<Record>) {
        self.queue.lock().batches.insert(first, Some(records));
        self.arrived.notify_waiters();
    }

    pub(super) fn acknowledge(&self, first: u64, events: usize) {
        self.count.fetch_sub(events, Relaxed);
        self.queue.lock().batches.remove(&first);
        self.acknowledged.notify_waiters();
    }

    /// Ends when every event so far is acknowledged.
    pub(crate) async fn flush(&self) {
        let end = self.queue.lock().next;
        loop {
            let acknowledged = self.acknowledged.notified();
            if self.queue.lock().oldest() >= end {
                return;
            }
            acknowledged.await;
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(crate) fn report_health(&self, health: &mut Health) {
        health.waiting_events = self.len();
        health.problems.extend((health.waiting_events >= MAX_EVENTS).then(|| FULL.into()));
    }
}

/// Sets the gauges.
impl Chore for Outbox {
    fn run(&self) {
        let (now, mut queue) = (self.clock.now(), self.queue.lock());
        let (oldest, next) = (queue.oldest(), queue.next);
        if queue.seen.back().is_none_or(|(last, _)| *last < next) {
            queue.seen.push_back((next, now));
        }
        queue.seen.retain(|(end, _)| *end > oldest);
        let age = queue.seen.front().map_or(0, |(_, since)| now.saturating_sub(*since) / SECOND);
        drop(queue);
        set_gauge("ratelimit_meter_events_waiting", &[], self.len().try_into().unwrap_or(u32::MAX));
        set_gauge("ratelimit_meter_oldest_event_seconds", &[], age.try_into().unwrap_or(u32::MAX));
    }
}
