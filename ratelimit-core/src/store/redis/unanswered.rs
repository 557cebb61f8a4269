//! The checks that were given up and may yet be answered, with the refunds that wait for them.
//!
//! A refund that reached Redis before its charge would take nothing, or another call's charge. So it is
//! held until the check's reply has come, or the check is presumed charged.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::watch;

use super::format::Tag;
use super::script::NamedChange;
use crate::algorithm::Receipt;
use crate::store::request::{Item, Key};
use crate::store::settlement::Effect;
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
    keys: SmallVec<[Key; 2]>,
    /// For how many rounds of upkeep its node has been answering others.
    pub(super) rounds: u32,
    pub(super) refunds: Vec<(Tag, NamedChange)>,
    _open: watch::Receiver<()>,
}

impl Unanswered {
    pub(super) fn open(&self, id: Id, hash_slot: u16, is_marked: bool, items: &[Item]) {
        let keys = items.iter().map(|item| item.key).collect();
        let check = OpenCheck {
            hash_slot,
            is_marked,
            keys,
            rounds: 0,
            refunds: Vec::new(),
            _open: self.open.subscribe(),
        };
        self.checks.lock().insert(id, check);
    }

    /// Keeps a change if it is a refund of an open check, and returns whether it has.
    pub(super) fn holds(&self, tag: &Tag, named: &NamedChange) -> bool {
        let Effect::Refund(Receipt { at, stamp: None }) = named.change.effect else { return false };
        let (item, mut checks) = (&named.change.item, self.checks.lock());
        let mut of_its_date = checks.range_mut((at, 0)..=(at, usize::MAX));
        let check = of_its_date
            .find(|(_, check)| !item.charge.kind.has_slots() && check.keys.contains(&item.key));
        check.map(|(_, check)| check.refunds.push((tag.clone(), named.clone()))).is_some()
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
