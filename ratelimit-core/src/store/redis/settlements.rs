//! Gets each settlement to Redis once, late if need be.
//!
//! A settlement is sent at once if it can be, in its `lane`. Otherwise its changes are `owed`. Those go
//! ahead of the next call on their counter, and otherwise in a trickle that leaves room for live calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ahash::RandomState;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::client::Client;
use super::format::Tag;
use super::lane::{Fate, Lane, Sent};
use super::script::{NamedChange, Reply, Script};
use super::tally::{Parcel, Tally};
use crate::clock::Clock;
use crate::random::random;
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Loss, Report};
use crate::store::request::Key;
use crate::store::settlement::{Confirmation, Settled};
use crate::time::Micros;

/// The most changes in one operation.
const MAX_CHANGES: usize = 64;
/// With this many changes unconfirmed, new ones are owed, and so summed.
const MAX_UNCONFIRMED: usize = 2_048;
/// The most changes that a trickle has on their way.
const TRICKLE: usize = 128;
/// The most lanes that are looked at in one turn, which bounds how long the lock is held.
const LANES_PER_TURN: usize = 1_024;

pub(super) struct Settlements {
    client: Arc<Client<Script>>,
    clock: Clock,
    owner: u64,
    state: Mutex<State>,
    /// Whether any lane is due. While none is, calls take no lock.
    is_behind: AtomicBool,
    /// This is notified whenever a settlement ends.
    progress: Notify,
}

struct State {
    lanes: HashMap<Arc<str>, Lane, RandomState>,
    tally: Tally,
    /// Until when, by the steady clock of the system, a flush is waiting.
    hurry_until: Micros,
}

impl Settlements {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        let (lanes, hurry_until, is_behind, progress) = Default::default();
        let state = State { lanes, tally: Tally::new(clock.clone(), report), hurry_until }.into();
        Self { client, clock, owner: random(), state, is_behind, progress }
    }

    /// Sends changes now or later. Only the first try is awaited.
    pub(super) fn submit(
        self: &Arc<Self>,
        tag: Tag,
        changes: &[NamedChange],
        is_late: bool,
    ) -> Confirmation {
        let is_failing = self.client.is_failing(tag.hash_slot);
        if is_failing {
            let State { lanes, tally, .. } = &mut *self.state.lock();
            tally.sweep_if_full(lanes.values_mut());
        }
        self.in_lane(&tag.clone(), |lane, tally| {
            tally.last_number += 1;
            let keys = changes.iter().map(|named| named.change.item.key);
            let must_wait =
                is_late || is_failing || tally.unconfirmed >= MAX_UNCONFIRMED || lane.has_failure();
            if !must_wait && !keys.clone().any(|key| lane.owed.has(&key)) {
                return self.send(lane, tally, changes, tally.last_number, false);
            }
            tally.owe(lane, changes, tally.last_number, !is_failing);
            // Whoever awaits it has it sent at once. Its receipts are lost in the sums.
            let (settlements, keys) = (Arc::clone(self), keys.collect::<Vec<_>>());
            Confirmation::later(async move {
                match settlements.send_ahead(&tag, &keys, true).await {
                    Settled::Failed => Settled::Failed,
                    _ => Settled::Applied(Vec::new()),
                }
            })
        })
    }

    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.is_behind.load(SeqCst)
    }

    /// Sends what is owed on these counters. If it `must_confirm`, it sends a settlement even of nothing.
    pub(super) fn send_ahead(
        self: &Arc<Self>,
        tag: &Tag,
        keys: &[Key],
        must_confirm: bool,
    ) -> Confirmation {
        if self.client.is_failing(tag.hash_slot) {
            return Confirmation::now(Settled::Failed);
        }
        self.in_lane(tag, |lane, tally| {
            self.retry(lane, tally, true);
            let mut parcel = Parcel { changes: Vec::new(), since: tally.last_number };
            for key in keys {
                tally.take(lane, key, usize::MAX, &mut parcel);
            }
            if !must_confirm && parcel.changes.is_empty() {
                return Confirmation::default();
            }
            self.send(lane, tally, &parcel.changes, parcel.since, false)
        })
    }

    /// Sends again what has failed, and some of what is owed, where Redis is not known to be failing.
    pub(super) fn catch_up(self: &Arc<Self>) {
        let State { lanes, tally, hurry_until } = &mut *self.state.lock();
        let is_pressed = tally.is_full() || Clock::System.now() < *hurry_until;
        let most = if is_pressed { MAX_UNCONFIRMED } else { TRICKLE };
        for _ in 0..tally.due.len().min(LANES_PER_TURN) {
            let Some(tag) = tally.due.pop_front() else { break };
            let Some(lane) = lanes.get_mut(&tag) else { continue };
            let is_up = !self.client.is_failing(lane.tag.hash_slot);
            self.retry(lane, tally, is_up);
            while is_up && tally.trickling < most && lane.owed.len() > 0 {
                let mut parcel = Parcel { changes: Vec::new(), since: u64::MAX };
                while let Some(key) =
                    lane.owed.first().filter(|_| parcel.changes.len() < MAX_CHANGES)
                {
                    tally.take(lane, &key, MAX_CHANGES, &mut parcel);
                }
                if !parcel.changes.is_empty() {
                    drop(self.send(lane, tally, &parcel.changes, parcel.since, true));
                }
            }
            lane.is_due = lane.owed.len() > 0 || lane.has_failure();
            if lane.is_due {
                tally.due.push_back(tag);
            } else if lane.unconfirmed.is_empty() {
                lanes.remove(&tag);
            }
            if tally.trickling >= most {
                break;
            }
        }
        self.is_behind.store(!tally.due.is_empty(), SeqCst);
        self.progress.notify_waiters();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().lanes.is_empty()
    }

    /// Returns how many changes Redis has not confirmed.
    pub(super) fn pending(&self) -> usize {
        let tally = &self.state.lock().tally;
        tally.unconfirmed + tally.owed
    }

    /// Waits until every settlement so far has ended. It fails if one has been lost since last time.
    pub(super) async fn flush(self: &Arc<Self>, longest: Duration) -> Result<(), StoreError> {
        let newest = {
            let State { tally, hurry_until, .. } = &mut *self.state.lock();
            *hurry_until = Clock::System.now() + crate::time::micros(longest);
            tally.last_number
        };
        let is_old = |lane: &Lane| {
            lane.owed.dates_from(newest) || lane.unconfirmed.iter().any(|sent| sent.since <= newest)
        };
        self.catch_up();
        let drained = async {
            loop {
                let progress = self.progress.notified();
                if !self.state.lock().lanes.values().any(is_old) {
                    return;
                }
                progress.await;
            }
        };
        let is_drained =
            crate::background::timeout(self.client.runtime, longest, drained).await.is_ok();
        let (left, State { tally, hurry_until, .. }) = (self.pending(), &mut *self.state.lock());
        *hurry_until = 0;
        let problem = if is_drained {
            match std::mem::take(&mut tally.lost_since_flush) {
                0 => return Ok(()),
                lost => format!(
                    "Redis failed for too long, so {lost} of them were lost, and some counters may be wrong"
                ),
            }
        } else {
            let why =
                tally.last_error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
            format!(
                "Redis has not confirmed {left} changes to counters{why}: flush again, or they are lost at exit"
            )
        };
        Err(StoreError::new(Cause::Timeout, problem))
    }

    /// Does some work in a tag's lane, and then keeps that for as long as it has anything in it.
    fn in_lane<T>(&self, tag: &Tag, work: impl FnOnce(&mut Lane, &mut Tally) -> T) -> T {
        let State { lanes, tally, .. } = &mut *self.state.lock();
        let lane = lanes
            .entry(Arc::clone(&tag.text))
            .or_insert_with(|| Lane::new(tag.clone(), self.owner));
        let output = work(lane, tally);
        if !lane.is_due && lane.unconfirmed.is_empty() {
            lanes.remove(&tag.text);
        }
        self.is_behind.store(!tally.due.is_empty(), SeqCst);
        output
    }

    /// Deals with a lane's failed settlements, and sends again those that may have run if Redis `is_up`.
    fn retry(self: &Arc<Self>, lane: &mut Lane, tally: &mut Tally, is_up: bool) {
        let (mut at, last_in_doubt) = (0, lane.last_in_doubt());
        while let Some(sent) = lane.unconfirmed.get_mut(at).filter(|_| lane.is_due) {
            match sent.has_failed.then(|| sent.fate(last_in_doubt, self.clock.now())) {
                Some(Fate::Retried) if is_up => drop(self.try_once(lane, tally, at)),
                None | Some(Fate::Retried) => {}
                Some(fate) => {
                    let Sent { changes, since, .. } = tally.remove(lane, at);
                    match fate {
                        Fate::Lost => tally.lose(Loss::Expired),
                        _ => tally.owe(lane, &changes, since, true),
                    }
                    continue;
                }
            }
            at += 1;
        }
    }

    /// Sends changes as one settlement, or several if there are many, and returns the last one's confirmation.
    fn send(
        self: &Arc<Self>,
        lane: &mut Lane,
        tally: &mut Tally,
        mut changes: &[NamedChange],
        since: u64,
        is_trickle: bool,
    ) -> Confirmation {
        loop {
            let part;
            (part, changes) = changes.split_at(changes.len().min(MAX_CHANGES));
            tally.push(lane, part, since, is_trickle);
            let confirmation = self.try_once(lane, tally, lane.unconfirmed.len() - 1);
            if changes.is_empty() {
                return confirmation;
            }
        }
    }

    fn try_once(self: &Arc<Self>, lane: &mut Lane, tally: &mut Tally, at: usize) -> Confirmation {
        let operation = lane.attempt(at, self.clock.now());
        let sending = match self.client.send(Arc::clone(&operation)) {
            Ok(sending) => sending,
            Err(error) => {
                tally.fail(lane, at, Some(error));
                return Confirmation::now(Settled::Failed);
            }
        };
        let (settlements, tag, number) =
            (Arc::clone(self), lane.tag.clone(), lane.unconfirmed[at].number);
        let task = self.client.runtime.spawn(async move {
            let error = sending.await.err();
            let settled = match operation.take_reply() {
                Some(Reply::Settled(settled)) => settled,
                _ => Settled::Failed,
            };
            drop(operation);
            settlements.tried(&tag, number, &settled, error);
            settled
        });
        Confirmation::later(async { task.await.unwrap_or(Settled::Failed) })
    }

    fn tried(
        self: &Arc<Self>,
        tag: &Tag,
        number: u64,
        settled: &Settled,
        error: Option<StoreError>,
    ) {
        let was_trickle = self.in_lane(tag, |lane, tally| match (lane.position(number), settled) {
            (None, _) => false,
            (Some(at), Settled::Failed) => {
                tally.fail(lane, at, error);
                false
            }
            (Some(at), _) => tally.remove(lane, at).is_trickle,
        });
        self.progress.notify_waiters();
        if was_trickle {
            self.catch_up();
        }
    }
}
