//! Gets each settlement to Redis once, late if need be.
//!
//! A settlement is sent at once if it can be, in its `lane`. Otherwise its changes are `owed`. Those go
//! ahead of the next call on their counter, and otherwise in a trickle that leaves room for live calls.

use std::collections::VecDeque;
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
use crate::clock::Clock;
use crate::random::random;
use crate::store::error::{Cause, StoreError};
use crate::store::event::{Event, Loss, Report};
use crate::store::request::Key;
use crate::store::settlement::{Confirmation, Settled};
use crate::time::{Micros, SECOND};

/// The most changes in one operation.
const MAX_CHANGES: usize = 64;
/// With this many changes unconfirmed, new ones are owed, and so summed.
const MAX_UNCONFIRMED: usize = 2_048;
/// The most changes that a trickle has on their way.
const TRICKLE: usize = 128;
/// The most sums that are kept while Redis fails. While it answers there may be more, and they go ahead of calls.
const MAX_OWED: usize = 262_144;
/// The most lanes that are looked at in one turn, which bounds how long the lock is held.
const LANES_PER_TURN: usize = 1_024;
/// This leaves a busy machine time to return within the five seconds that are promised.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(4_500);

pub(super) struct Settlements {
    client: Arc<Client<Script>>,
    clock: Clock,
    report: Report,
    owner: u64,
    state: Mutex<State>,
    /// Whether any lane is due. While none is, calls take no lock.
    is_behind: AtomicBool,
    /// This is notified whenever a settlement ends.
    progress: Notify,
}

#[derive(Default)]
struct State {
    lanes: HashMap<Arc<str>, Lane, RandomState>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    /// The tags of the lanes that owe something, or have a failed settlement.
    due: VecDeque<Arc<str>>,
    last_number: u64,
    /// How many changes are unconfirmed, how many of those are a trickle's, and how many sums are owed.
    unconfirmed: usize,
    trickling: usize,
    owed: usize,
    /// Until when, by the steady clock of the system, a flush is waiting.
    hurry_until: Micros,
    next_sweep: Micros,
    lost_since_flush: u64,
    last_error: Option<StoreError>,
}

impl Settlements {
    pub(super) fn new(client: Arc<Client<Script>>, clock: Clock, report: Report) -> Self {
        let (state, is_behind, progress) = Default::default();
        Self { client, clock, report, owner: random(), state, is_behind, progress }
    }

    /// Sends changes now or later. Only the first try is awaited.
    pub(super) fn submit(
        self: &Arc<Self>,
        tag: Tag,
        changes: Vec<NamedChange>,
        is_late: bool,
    ) -> Confirmation {
        let is_failing = self.client.is_failing(tag.hash_slot);
        self.sweep_if_full();
        self.in_lane(&tag.clone(), |lane, totals| {
            totals.last_number += 1;
            let keys = changes.iter().map(|named| named.change.item.key);
            let must_wait = is_late
                || is_failing
                || totals.unconfirmed >= MAX_UNCONFIRMED
                || lane.has_failure();
            if !must_wait && !keys.clone().any(|key| lane.owed.has(&key)) {
                return self.send(lane, totals, &changes, totals.last_number, false);
            }
            self.owe(lane, totals, &changes, totals.last_number, !is_failing);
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
        self.in_lane(tag, |lane, totals| {
            self.retry(lane, totals, true);
            let (mut changes, mut since) = (Vec::new(), totals.last_number);
            for key in keys {
                self.take(lane, totals, key, &mut changes, &mut since);
            }
            let is_needed = must_confirm || !changes.is_empty();
            is_needed.then(|| self.send(lane, totals, &changes, since, false)).unwrap_or_default()
        })
    }

    /// Sends again what has failed, and some of what is owed, where Redis is not known to be failing.
    pub(super) fn catch_up(self: &Arc<Self>) {
        let State { lanes, totals } = &mut *self.state.lock();
        let is_pressed = totals.owed >= MAX_OWED || Clock::System.now() < totals.hurry_until;
        let most = if is_pressed { MAX_UNCONFIRMED } else { TRICKLE };
        for _ in 0..totals.due.len().min(LANES_PER_TURN) {
            let Some(tag) = totals.due.pop_front() else { break };
            let Some(lane) = lanes.get_mut(&tag) else { continue };
            let is_up = !self.client.is_failing(lane.tag.hash_slot);
            self.retry(lane, totals, is_up);
            while is_up && totals.trickling < most && lane.owed.len() > 0 {
                let (mut changes, mut since) = (Vec::new(), u64::MAX);
                while let Some(key) = lane.owed.first().filter(|_| changes.len() < MAX_CHANGES) {
                    self.take(lane, totals, &key, &mut changes, &mut since);
                }
                if !changes.is_empty() {
                    drop(self.send(lane, totals, &changes, since, true));
                }
            }
            lane.is_due = lane.owed.len() > 0 || lane.has_failure();
            if lane.is_due {
                totals.due.push_back(tag);
            } else if lane.unconfirmed.is_empty() {
                lanes.remove(&tag);
            }
            if totals.trickling >= most {
                break;
            }
        }
        self.is_behind.store(!totals.due.is_empty(), SeqCst);
        self.progress.notify_waiters();
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().lanes.is_empty()
    }

    /// Returns how many changes Redis has not confirmed.
    pub(super) fn pending(&self) -> usize {
        let totals = &self.state.lock().totals;
        totals.unconfirmed + totals.owed
    }

    /// Waits until every settlement so far has ended. It fails if one has been lost since last time.
    pub(super) async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        let newest = {
            let totals = &mut self.state.lock().totals;
            totals.hurry_until = Clock::System.now() + crate::time::micros(FLUSH_TIMEOUT);
            totals.last_number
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
            crate::background::timeout(self.client.runtime, FLUSH_TIMEOUT, drained).await.is_ok();
        let (left, totals) = (self.pending(), &mut self.state.lock().totals);
        totals.hurry_until = 0;
        let problem = if is_drained {
            match std::mem::take(&mut totals.lost_since_flush) {
                0 => return Ok(()),
                lost => format!(
                    "Redis failed for too long, so {lost} of them were lost, and their first charges stand"
                ),
            }
        } else {
            let why =
                totals.last_error.as_ref().map(|error| format!(" ({error})")).unwrap_or_default();
            format!(
                "Redis has not confirmed {left} changes to counters{why}: flush again, or they are lost at exit"
            )
        };
        Err(StoreError::new(Cause::Timeout, problem))
    }

    /// Does some work in a tag's lane, and then keeps that for as long as it has anything in it.
    fn in_lane<T>(&self, tag: &Tag, work: impl FnOnce(&mut Lane, &mut Totals) -> T) -> T {
        let State { lanes, totals } = &mut *self.state.lock();
        let lane = lanes
            .entry(Arc::clone(&tag.text))
            .or_insert_with(|| Lane::new(tag.clone(), self.owner));
        let output = work(lane, totals);
        if !lane.is_due && lane.unconfirmed.is_empty() {
            lanes.remove(&tag.text);
        }
        output
    }

    fn make_due(&self, lane: &mut Lane, totals: &mut Totals) {
        if !std::mem::replace(&mut lane.is_due, true) {
            totals.due.push_back(Arc::clone(&lane.tag.text));
            self.is_behind.store(true, SeqCst);
        }
    }

    /// Adds changes to what a lane owes. Unless they `must_be_kept`, those that find no room are lost.
    fn owe(
        &self,
        lane: &mut Lane,
        totals: &mut Totals,
        changes: &[NamedChange],
        since: u64,
        must_be_kept: bool,
    ) {
        let (now, before, mut is_lost) = (self.clock.wall(), lane.owed.len(), false);
        for named in changes {
            let is_kept = lane.owed.add(named, since, must_be_kept || totals.owed < MAX_OWED, now);
            // A slot's lease runs out anyway.
            is_lost |= !is_kept && !named.change.item.charge.kind.has_slots();
        }
        totals.owed = totals.owed + lane.owed.len() - before;
        if lane.owed.len() > 0 {
            self.make_due(lane, totals);
        }
        if is_lost {
            self.lose(totals, Loss::Overflow);
        }
    }

    /// Moves what is owed on one counter to `changes`.
    fn take(
        &self,
        lane: &mut Lane,
        totals: &mut Totals,
        key: &Key,
        changes: &mut Vec<NamedChange>,
        since: &mut u64,
    ) {
        let before = lane.owed.len();
        if let Some((taken, oldest)) = lane.owed.take(key, self.clock.wall()) {
            changes.extend(taken);
            (*since, totals.owed) = (oldest.min(*since), totals.owed + lane.owed.len() - before);
        }
    }

    /// Makes room by forgetting what has run out, at most once a second.
    fn sweep_if_full(&self) {
        let State { lanes, totals } = &mut *self.state.lock();
        if totals.owed >= MAX_OWED && self.clock.now() >= totals.next_sweep {
            let now = self.clock.wall();
            lanes.values_mut().for_each(|lane| lane.owed.sweep(now));
            totals.owed = lanes.values().map(|lane| lane.owed.len()).sum();
            totals.next_sweep = self.clock.now() + SECOND;
        }
    }

    fn lose(&self, totals: &mut Totals, loss: Loss) {
        totals.lost_since_flush += 1;
        (self.report)(Event::SettlementLost(loss));
    }

    /// Deals with a lane's failed settlements, and sends again those that may have run if Redis `is_up`.
    fn retry(self: &Arc<Self>, lane: &mut Lane, totals: &mut Totals, is_up: bool) {
        let mut at = 0;
        while let Some(sent) = lane.unconfirmed.get_mut(at).filter(|_| lane.is_due) {
            match sent.has_failed.then(|| sent.fate(self.clock.now())) {
                Some(Fate::Retried) if is_up => drop(self.try_once(lane, totals, at)),
                None | Some(Fate::Retried) => {}
                Some(fate) => {
                    let Sent { changes, since, .. } = totals.remove(lane, at);
                    match fate {
                        Fate::Lost => self.lose(totals, Loss::Expired),
                        _ => self.owe(lane, totals, &changes, since, true),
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
        totals: &mut Totals,
        mut changes: &[NamedChange],
        since: u64,
        is_trickle: bool,
    ) -> Confirmation {
        loop {
            let part;
            (part, changes) = changes.split_at(changes.len().min(MAX_CHANGES));
            totals.last_number += 1;
            totals.unconfirmed += part.len();
            totals.trickling += if is_trickle { part.len() } else { 0 };
            lane.unconfirmed.push_back(Sent::new(
                totals.last_number,
                since,
                part.into(),
                is_trickle,
            ));
            let confirmation = self.try_once(lane, totals, lane.unconfirmed.len() - 1);
            if changes.is_empty() {
                return confirmation;
            }
        }
    }

    fn try_once(self: &Arc<Self>, lane: &mut Lane, totals: &mut Totals, at: usize) -> Confirmation {
        let operation = lane.attempt(at, self.clock.now());
        let sending = match self.client.send(Arc::clone(&operation)) {
            Ok(sending) => sending,
            Err(error) => {
                self.fail(lane, totals, at, Some(error));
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
        let was_trickle =
            self.in_lane(tag, |lane, totals| match (lane.position(number), settled) {
                (None, _) => false,
                (Some(at), Settled::Failed) => {
                    self.fail(lane, totals, at, error);
                    false
                }
                (Some(at), _) => totals.remove(lane, at).is_trickle,
            });
        self.progress.notify_waiters();
        if was_trickle {
            self.catch_up();
        }
    }

    fn fail(&self, lane: &mut Lane, totals: &mut Totals, at: usize, error: Option<StoreError>) {
        let sent = &mut lane.unconfirmed[at];
        totals.trickling -=
            if std::mem::take(&mut sent.is_trickle) { sent.changes.len() } else { 0 };
        (sent.has_failed, totals.last_error) = (true, error.or(totals.last_error.take()));
        self.make_due(lane, totals);
    }
}

impl Totals {
    fn remove(&mut self, lane: &mut Lane, at: usize) -> Sent {
        let sent = lane.unconfirmed.remove(at).expect("the position is the lane's");
        self.unconfirmed -= sent.changes.len();
        self.trickling -= if sent.is_trickle { sent.changes.len() } else { 0 };
        sent
    }
}
