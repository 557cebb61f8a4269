//! The totals over all lanes, and each change to a lane that moves them. Nothing here sends anything.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lane::{Lane, Sent};
use super::script::NamedChange;
use crate::clock::Clock;
use crate::store::error::StoreError;
use crate::store::event::{Event, Loss, Report};
use crate::store::request::Key;
use crate::time::{Micros, SECOND};

/// The most sums that are kept while Redis fails. While it answers there may be more, and they go ahead of calls.
const MAX_OWED: usize = 262_144;

pub(super) struct Tally {
    clock: Clock,
    report: Report,
    /// The tags of the lanes that owe something, or have a failed settlement.
    pub(super) due: VecDeque<Arc<str>>,
    pub(super) last_number: u64,
    /// How many changes are unconfirmed, how many of those are a trickle's, and how many sums are owed.
    pub(super) unconfirmed: usize,
    pub(super) trickling: usize,
    pub(super) owed: usize,
    next_sweep: Micros,
    pub(super) lost_since_flush: u64,
    pub(super) last_error: Option<StoreError>,
}

/// Changes that are about to be sent.
pub(super) struct Parcel {
    pub(super) changes: Vec<NamedChange>,
    /// The number of the oldest settlement among them.
    pub(super) since: u64,
}

impl Tally {
    pub(super) fn new(clock: Clock, report: Report) -> Self {
        let (
            due,
            last_number,
            unconfirmed,
            trickling,
            owed,
            next_sweep,
            lost_since_flush,
            last_error,
        ) = Default::default();
        Self {
            clock,
            report,
            due,
            last_number,
            unconfirmed,
            trickling,
            owed,
            next_sweep,
            lost_since_flush,
            last_error,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.owed >= MAX_OWED
    }

    /// Makes room by forgetting what has run out, at most once a second.
    pub(super) fn sweep_if_full<'a>(&mut self, lanes: impl Iterator<Item = &'a mut Lane>) {
        if self.is_full() && self.clock.now() >= self.next_sweep {
            (self.owed, self.next_sweep) = (0, self.clock.now() + SECOND);
            for lane in lanes {
                lane.owed.sweep(self.clock.wall());
                self.owed += lane.owed.len();
            }
        }
    }

    /// Adds changes to what a lane owes. Unless they `must_be_kept`, those that find no room are lost.
    pub(super) fn owe(
        &mut self,
        lane: &mut Lane,
        changes: &[NamedChange],
        since: u64,
        must_be_kept: bool,
    ) {
        let (now, before, mut is_lost) = (self.clock.wall(), lane.owed.len(), false);
        for named in changes {
            let is_kept = lane.owed.add(named, since, must_be_kept || !self.is_full(), now);
            // A slot's lease runs out anyway.
            is_lost |= !is_kept && !named.change.item.charge.kind.has_slots();
        }
        self.owed = self.owed + lane.owed.len() - before;
        if lane.owed.len() > 0 {
            self.make_due(lane);
        }
        if is_lost {
            self.lose(Loss::Overflow);
        }
    }

    /// Moves what is owed on one counter to the parcel, or `enough` of it.
    pub(super) fn take(&mut self, lane: &mut Lane, key: &Key, enough: usize, parcel: &mut Parcel) {
        let before = lane.owed.len();
        if let Some((changes, since)) = lane.owed.take(key, enough, self.clock.wall()) {
            parcel.changes.extend(changes);
            parcel.since = parcel.since.min(since);
            self.owed -= before - lane.owed.len();
        }
    }

    /// Gives changes a number, and puts them last among a lane's unconfirmed settlements.
    pub(super) fn push(
        &mut self,
        lane: &mut Lane,
        changes: &[NamedChange],
        since: u64,
        is_trickle: bool,
    ) {
        self.last_number += 1;
        self.unconfirmed += changes.len();
        self.trickling += if is_trickle { changes.len() } else { 0 };
        lane.unconfirmed.push_back(Sent::new(self.last_number, since, changes.into(), is_trickle));
    }

    pub(super) fn fail(&mut self, lane: &mut Lane, at: usize, error: Option<StoreError>) {
        let sent = &mut lane.unconfirmed[at];
        self.trickling -= if std::mem::take(&mut sent.is_trickle) { sent.changes.len() } else { 0 };
        (sent.has_failed, self.last_error) = (true, error.or(self.last_error.take()));
        self.make_due(lane);
    }

    pub(super) fn remove(&mut self, lane: &mut Lane, at: usize) -> Sent {
        let sent = lane.unconfirmed.remove(at).expect("the position is the lane's");
        self.unconfirmed -= sent.changes.len();
        self.trickling -= if sent.is_trickle { sent.changes.len() } else { 0 };
        sent
    }

    pub(super) fn lose(&mut self, loss: Loss) {
        self.lost_since_flush += 1;
        (self.report)(Event::SettlementLost(loss));
    }

    fn make_due(&mut self, lane: &mut Lane) {
        if !std::mem::replace(&mut lane.is_due, true) {
            self.due.push_back(Arc::clone(&lane.tag.text));
        }
    }
}
