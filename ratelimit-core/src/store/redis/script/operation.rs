//! What is asked of the script, and what it answers.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::mark::Mark;
use crate::algorithm::Member;
use crate::store::redis::client::Work;
use crate::store::redis::format::Tag;
use crate::store::request::{Decision, Item, OwnedRequest};
use crate::store::settlement::{Change, Guard, Settled};
use crate::time::Micros;

/// One atomic operation on some counters of one hash tag. Its reply is left in it.
pub(crate) struct Operation {
    pub(crate) body: Body,
    pub(crate) hash_slot: u16,
    /// A request's is spelt only where the server needs it.
    pub(super) tag: OnceLock<Arc<str>>,
    /// Whether it has left this process, and Redis has not said that it did not run.
    pub(super) is_sent: AtomicBool,
    pub(super) reply: Mutex<Option<Reply>>,
    at_last: Mutex<Option<AtLast>>,
}

type AtLast = Box<dyn FnOnce(&Operation) + Send>;

pub(crate) enum Body {
    Decide(Arc<OwnedRequest>, Option<Arc<Mark>>),
    /// Asks whether the check with this mark was admitted, and sees that it is not from now on.
    Recall(Arc<Mark>),
    /// Applies the changes if the guard holds for the note with this key.
    SettleIf {
        key: String,
        guard: Arc<Guard>,
        changes: Vec<NamedChange>,
    },
    /// Applies the changes, unless the marker has reached `number`, or has not reached `previous`.
    Settle {
        marker: Option<String>,
        number: u64,
        previous: u64,
        changes: Arc<[NamedChange]>,
    },
    /// Renews these leases on one counter, of which `used` slots were last in use.
    Renew {
        key: Arc<str>,
        item: Item,
        members: Box<[Member]>,
        used: u64,
    },
    /// Tries every command that the script needs on this key, and the script's arithmetic.
    Probe(String),
}

/// A change, with the name of its counter's key.
#[derive(Clone)]
pub(crate) struct NamedChange {
    pub(crate) key: Arc<str>,
    pub(crate) change: Change,
}

pub(crate) enum Reply {
    Decided(Decision),
    Settled(Settled),
    /// It has the date of the check, if that was admitted.
    Recalled(Option<Micros>),
    /// It has whether each member has its slot.
    Renewed {
        used: u64,
        held: Vec<bool>,
    },
}

impl Operation {
    pub(crate) fn new(body: Body, hash_slot: u16) -> Arc<Self> {
        let (tag, is_sent, reply, at_last) = Default::default();
        Arc::new(Self { body, hash_slot, tag, is_sent, reply, at_last })
    }

    pub(crate) fn tagged(body: Body, tag: &Tag) -> Arc<Self> {
        let operation = Self::new(body, tag.hash_slot);
        operation.tag.get_or_init(|| Arc::clone(&tag.text));
        operation
    }

    pub(crate) fn may_have_run(&self) -> bool {
        self.is_sent.load(SeqCst)
    }

    pub(crate) fn take_reply(&self) -> Option<Reply> {
        self.reply.lock().take()
    }

    /// Runs `step` once the operation has been let go, when it has its reply or never will.
    pub(crate) fn at_last(&self, step: impl FnOnce(&Self) + Send + 'static) {
        *self.at_last.lock() = Some(Box::new(step));
    }

    /// Returns the most that it may take of Redis's time. A small counter is one unit.
    pub(super) fn work(&self) -> Work {
        // A renewal reads the members one by one. Any other operation only copies and searches them.
        let work = |Item { charge, .. }: &Item| {
            1 + if charge.kind.has_members() { charge.capacity / 24 } else { 0 }
        };
        let of_changes = |changes: &[NamedChange]| {
            changes.iter().map(|named| 1 + work(&named.change.item)).sum::<Work>()
        };
        match &self.body {
            Body::Decide(request, mark) => {
                request.borrow().items.iter().map(work).sum::<Work>() + Work::from(mark.is_some())
            }
            Body::Settle { changes, .. } => of_changes(changes),
            Body::SettleIf { changes, guard, .. } => {
                2 + of_changes(changes) + guard.new.len() as u64 / 256
            }
            Body::Renew { members, used, .. } => 1 + (members.len() as u64).max(*used) / 4,
            Body::Probe(_) | Body::Recall(_) => 1,
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if let Some(step) = self.at_last.get_mut().take() {
            step(self);
        }
    }
}
