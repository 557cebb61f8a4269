//! Changes to counters that are never denied: closing a call, undoing one, giving a slice back, and late charges.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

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
    /// Whether it tells of a call that the store could not decide, and so need not pass live calls.
    pub(crate) is_late: bool,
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

    #[cfg(feature = "redis")]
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
