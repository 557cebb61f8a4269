//! The checks that were given up and may yet be answered, with the refunds that wait for them.
//!
//! A refund that reached Redis before its charge would take nothing, or another call's charge. So it is
//! held until the check's reply has come, or the check is presumed charged.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::watch;

use super::format::Tag;
use super::script::{Mark, NamedChange};
use crate::algorithm::Receipt;
use crate::store::request::{Item, Key};
use crate::store::settlement::{Change, Effect, MarkId};
use crate::time::Micros;

/// The date of a check's call, or 0 if that did not run, and a number that no other open check has.
pub(super) type Id = (Micros, usize);

#[derive(Default)]
pub(super) struct Unanswered {
    checks: Mutex<BTreeMap<Id, OpenCheck>>,
    /// Each open check holds a receiver.
    open: watch::Sender<()>,
}

pub(super) struct OpenCheck {
    pub(super) hash_slot: u16,
    /// Whether Redis can be asked what became of it.
    pub(super) is_marked: bool,
    /// It has this while it may be left to a ticket.
    mark: Option<Arc<Mark>>,
    /// Its counters and their costs, without the slots.
    costs: SmallVec<[(Key, u64); 2]>,
    /// For how many rounds of upkeep its node has been answering others.
    pub(super) rounds: u32,
    pub(super) refunds: Vec<(Tag, NamedChange)>,
    _open: watch::Receiver<()>,
}

impl Unanswered {
    /// `mark` is given only for a check that has been sent.
    pub(super) fn open(
        &self,
        id: Id,
        hash_slot: u16,
        is_marked: bool,
        mark: Option<Arc<Mark>>,
        items: &[Item],
    ) {
        let charged =
            items.iter().filter(|item| item.charge.cost > 0 && !item.charge.kind.has_slots());
        let check = OpenCheck {
            hash_slot,
            is_marked,
            mark,
            costs: charged.map(|item| (item.key, item.charge.cost)).collect(),
            rounds: 0,
            refunds: Vec::new(),
            _open: self.open.subscribe(),
        };
        self.checks.lock().insert(id, check);
    }

    /// Keeps a change if it is a refund of an open check, and returns whether it has.
    pub(super) fn holds(&self, tag: &Tag, named: &NamedChange) -> bool {
        let Some(at) = date(&named.change) else { return false };
        let (item, mut checks) = (&named.change.item, self.checks.lock());
        let mut of_its_date = checks.range_mut((at, 0)..=(at, usize::MAX));
        let check =
            of_its_date.find(|(_, check)| check.costs.iter().any(|(key, _)| *key == item.key));
        check.map(|(_, check)| check.refunds.push((tag.clone(), named.clone()))).is_some()
    }

    /// Closes each check that some of the refunds take back whole. Those are moved to the result, with its mark.
    pub(super) fn give_away(&self, refunds: &mut Vec<NamedChange>) -> Vec<(MarkId, Change)> {
        let dates: Vec<_> = refunds.iter().filter_map(|named| date(&named.change)).collect();
        let (mut given, mut checks) = (Vec::new(), self.checks.lock());
        for at in dates {
            let found = checks.range((at, 0)..=(at, usize::MAX)).find_map(|(id, check)| {
                let position = |cost: &(Key, u64)| {
                    refunds.iter().position(|NamedChange { change, .. }| {
                        date(change) == Some(at)
                            && (change.item.key, change.item.charge.cost) == *cost
                    })
                };
                let positions: Vec<_> = check.costs.iter().map(position).collect::<Option<_>>()?;
                let is_free = check.refunds.is_empty() && !positions.is_empty();
                Some((*id, check.mark.as_ref().filter(|_| is_free)?.give_away(), positions))
            });
            let Some((id, mark, mut positions)) = found else { continue };
            checks.remove(&id);
            positions.sort_unstable();
            given.extend(positions.into_iter().rev().map(|at| (mark, refunds.remove(at).change)));
        }
        given
    }

    /// Returns whether a check is still this process's to put right. If so, it stays that.
    pub(super) fn keep(&self, id: Id) -> bool {
        self.checks.lock().get_mut(&id).map(|check| check.mark = None).is_some()
    }

    /// Returns the checks that `choose` picks.
    pub(super) fn select(&self, mut choose: impl FnMut(&mut OpenCheck) -> bool) -> Vec<Id> {
        self.checks
            .lock()
            .iter_mut()
            .filter_map(|(id, check)| choose(check).then_some(*id))
            .collect()
    }

    /// Returns how many have marks.
    pub(super) fn marked(&self) -> usize {
        self.checks.lock().values().filter(|check| check.is_marked).count()
    }

    /// Removes a check, unless it has been removed.
    pub(super) fn close(&self, id: Id) -> Option<OpenCheck> {
        self.checks.lock().remove(&id)
    }

    /// Ends when no check is open, and none is still being dealt with.
    pub(super) async fn emptied(&self) {
        self.open.closed().await;
    }
}

/// Returns the date of the charge that a refund is of, if that is all that is known of it.
fn date(change: &Change) -> Option<Micros> {
    let Effect::Refund(Receipt { at, stamp: None }) = change.effect else { return None };
    Some(at)
}
