//! Changes to counters that are never denied: closing a call, undoing one, giving a slice back, and late charges.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::error::StoreError;
use super::request::Item;
use crate::algorithm::Receipt;
use crate::context::Layers;
use crate::policy::Definition;
use crate::time::Micros;

/// Changes to the counters of one caller, in order. It is plain data, which shares nothing with its call.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory goes by the items' keys"))]
pub(crate) struct Settlement<'a> {
    pub(crate) policy: &'a Definition,
    pub(crate) context: Layers<'a>,
    pub(crate) changes: &'a [Change],
    pub(crate) terms: Terms<'a>,
}

/// How a settlement is to be applied.
#[derive(Clone, Copy)]
pub(crate) enum Terms<'a> {
    /// At once if it can be, and otherwise late.
    Prompt,
    /// The same, but a store that has no room for all of it refuses it.
    Whole,
    /// It tells of a call that the store could not decide, and so need not pass live calls.
    Late,
    /// The same, for refunds. Those of a check that is still [unanswered](Settled::Unanswered) are given back instead.
    Withdrawing,
    /// Only if the guard holds, and in one step with it. It is tried once.
    Guarded(&'a Arc<Guard>),
}

/// Replaces a note that the store keeps beside a policy's counters, if that is as expected.
///
/// This is what lets any number of processes agree on who applies a settlement.
#[derive(Debug)]
pub(crate) struct Guard {
    pub(crate) name: NoteName,
    /// This is empty for a note that is not there.
    pub(crate) expected: Vec<u8>,
    pub(crate) new: Vec<u8>,
    pub(crate) lifetime: Micros,
    /// Refunds that come before the changes, each only if the check with its mark was charged.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory is never in doubt"))]
    pub(crate) undo: Vec<(MarkId, Change)>,
}

/// What any process needs to ask the store whether a check was charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MarkId {
    /// This and `index` name the marker.
    pub(crate) owner: u64,
    pub(crate) index: u64,
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum NoteName {
    /// The books of the call with this id.
    Ticket(u128),
    /// What was charged under the key with this digest.
    Once(u128),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    /// Its cost is the amount.
    pub(crate) item: Item,
    pub(crate) effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Charges the amount whether or not it fits, as if at this date.
    Charge(Micros),
    /// Takes the amount out of one charge. A slot is released so.
    Refund(Receipt),
}

/// What became of a settlement's first try.
#[derive(Debug)]
pub(crate) enum Settled {
    /// It holds the receipt of each charge among the changes, if the store has them.
    Applied(Vec<Option<Receipt>>),
    /// The store had it already.
    Repeated,
    /// The store will be given it later.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory never fails"))]
    Failed,
    /// The store has left these refunds, and their checks, to whoever gives them to a guard as its `undo`.
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "memory is never in doubt"))]
    Unanswered(Vec<(MarkId, Change)>),
    /// Its guard did not hold, since the note is this.
    Found(Vec<u8>),
    /// The store will not try it again. If it has a guard, it may have been applied.
    Refused(StoreError),
}

/// Ends with a settlement's first try. The settlement goes on if this is dropped.
#[derive(Default)]
pub(crate) struct Confirmation {
    now: Option<Settled>,
    later: Option<Pin<Box<dyn Future<Output = Settled> + Send + Sync>>>,
}

impl Confirmation {
    pub(crate) fn now(settled: Settled) -> Self {
        Self { now: Some(settled), later: None }
    }

    /// Returns what became of the settlement, if that is known by now. It says so only once.
    pub(crate) fn ready(&mut self) -> Option<Settled> {
        match Pin::new(self).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(settled) => Some(settled),
            Poll::Pending => None,
        }
    }

    pub(crate) fn later(future: impl Future<Output = Settled> + Send + Sync + 'static) -> Self {
        Self { now: None, later: Some(Box::pin(future)) }
    }
}

/// It may be polled again after its end, and one made by `default` has ended.
impl Future for Confirmation {
    type Output = Settled;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Settled> {
        if let Some(future) = &mut self.later {
            *self = Self::now(ready!(future.as_mut().poll(cx)));
        }
        Poll::Ready(self.now.take().unwrap_or(Settled::Repeated))
    }
}
