//! The settlements of one hash tag, which Redis applies in order and once each.
//!
//! A lost reply leaves it unknown whether a settlement was applied. So each has a number, and the lane
//! has a *marker*: a key beside its counters, which holds the number last applied. The script skips a
//! settlement that is not above that, so sending one again is safe. It also turns one away that has
//! overtaken the one before it, so one marker serves however many are on their way.

use std::collections::VecDeque;
use std::sync::Arc;

use super::format::Tag;
use super::owed::Owed;
use super::script::{Body, NamedChange, Operation};
use crate::time::{Micros, SECOND};

/// How long a settlement that may have run is tried for. The script keeps a marker for twice as long.
pub(super) const RETRY_FOR: Micros = 600 * SECOND;

pub(super) struct Lane {
    pub(super) tag: Tag,
    marker: String,
    /// The settlements that have been sent and not confirmed, in order of number.
    pub(super) unconfirmed: VecDeque<Sent>,
    pub(super) owed: Owed,
    /// Whether it is in the queue of lanes that have something to send.
    pub(super) is_due: bool,
}

pub(super) struct Sent {
    pub(super) number: u64,
    /// The number of the oldest settlement that was summed into it.
    pub(super) since: u64,
    pub(super) changes: Arc<[NamedChange]>,
    /// Whether it was sent only to empty the lane, and nobody is waiting for it.
    pub(super) is_trickle: bool,
    /// Its latest try, and when that began.
    attempt: Option<(Arc<Operation>, Micros)>,
    pub(super) has_failed: bool,
    /// When the first try began that may have run.
    doubted_since: Option<Micros>,
}

/// What is to be done with a settlement whose try has failed.
pub(super) enum Fate {
    /// It has certainly not run, so it can wait for as long as need be.
    Owed,
    Retried,
    /// It may have run, and its marker may be gone.
    Lost,
}

impl Lane {
    /// `owner` keeps our marker apart from that of every other limiter.
    pub(super) fn new(tag: Tag, owner: u64) -> Self {
        let (marker, (unconfirmed, owed, is_due)) =
            (tag.key(format_args!("m:{owner:016x}.1")), Default::default());
        Self { tag, marker, unconfirmed, owed, is_due }
    }

    pub(super) fn has_failure(&self) -> bool {
        self.is_due && self.unconfirmed.iter().any(|sent| sent.has_failed)
    }

    /// Returns the number of the last settlement that may have run, or 0.
    pub(super) fn last_in_doubt(&self) -> u64 {
        let may_have_run = |sent: &&Sent| {
            sent.doubted_since.is_some()
                || sent.attempt.as_ref().is_some_and(|(it, _)| it.may_have_run())
        };
        self.unconfirmed.iter().rfind(may_have_run).map_or(0, |sent| sent.number)
    }

    pub(super) fn position(&self, number: u64) -> Option<usize> {
        self.unconfirmed.binary_search_by_key(&number, |sent| sent.number).ok()
    }

    /// Returns a new try of the unconfirmed settlement at this position.
    pub(super) fn attempt(&mut self, at: usize, now: Micros) -> Arc<Operation> {
        let previous =
            self.unconfirmed.range(..at).rfind(|sent| sent.needs_marker()).map(|sent| sent.number);
        let sent = &mut self.unconfirmed[at];
        let body = Body::Settle {
            marker: sent.needs_marker().then(|| self.marker.clone()),
            number: sent.number,
            previous: previous.filter(|_| sent.needs_marker()).unwrap_or(0),
            changes: Arc::clone(&sent.changes),
        };
        let operation = Operation::tagged(body, &self.tag);
        (sent.attempt, sent.has_failed) = (Some((Arc::clone(&operation), now)), false);
        operation
    }
}

impl Sent {
    pub(super) fn new(
        number: u64,
        since: u64,
        changes: Arc<[NamedChange]>,
        is_trickle: bool,
    ) -> Self {
        Self {
            number,
            since,
            changes,
            is_trickle,
            attempt: None,
            has_failed: false,
            doubted_since: None,
        }
    }

    /// Releasing slots is safe to repeat. A settlement with no changes only shows that those before it have run.
    fn needs_marker(&self) -> bool {
        self.changes.is_empty()
            || !self.changes.iter().all(|named| named.change.item.charge.kind.has_slots())
    }

    /// It keeps its place before the `last_in_doubt`, which may be a refund of its charge.
    pub(super) fn fate(&mut self, last_in_doubt: u64, now: Micros) -> Fate {
        // Whoever else holds the try may yet send it.
        if let Some((attempt, began)) = self.attempt.take()
            && (Arc::strong_count(&attempt) > 1 || attempt.may_have_run())
            && self.needs_marker()
            && !self.changes.is_empty()
        {
            self.doubted_since.get_or_insert(began);
        }
        match self.doubted_since {
            None if self.number < last_in_doubt => Fate::Retried,
            None => Fate::Owed,
            Some(since) if now < since + RETRY_FOR => Fate::Retried,
            Some(_) => Fate::Lost,
        }
    }
}
