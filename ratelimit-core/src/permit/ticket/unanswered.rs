//! The part of a ticket that keeps a call from being charged twice after a lost reply. This is a stored format.

use super::wire::{Reader, Writer};
use crate::algorithm::Receipt;
use crate::grammar::MAX_NUMBER;
use crate::store::{Change, Effect, Item, MarkId};
use crate::time::Micros;

/// A charge that is yet to be made by the books, and that a check with no reply may have made already.
#[derive(Clone, Copy)]
pub(in crate::permit) struct Unanswered {
    mark: MarkId,
    limit: usize,
    amount: u64,
    date: Micros,
}

impl Unanswered {
    pub(in crate::permit) fn of((mark, Change { item, effect }): (MarkId, Change)) -> Self {
        let (Effect::Charge(date) | Effect::Refund(Receipt { at: date, .. })) = effect;
        Self { mark, limit: item.limit, amount: item.charge.cost, date }
    }

    /// Returns the refund that takes it back, given the call's counters.
    pub(super) fn undo(&self, counters: &[Option<(Item, bool)>]) -> Option<(MarkId, Change)> {
        let (item, effect) = (counters[self.limit]?.0, Effect::Refund(Receipt::dated(self.date)));
        Some((self.mark, Change { item: item.costing(self.amount), effect }))
    }

    pub(super) fn write(self, writer: &mut Writer) -> &mut Writer {
        let Self { mark: MarkId { owner, index, number }, limit, amount, date } = self;
        [owner, index, number, limit as u64, amount, date].into_iter().fold(writer, Writer::number)
    }

    pub(super) fn read(reader: &mut Reader<'_>, limits: usize) -> Option<Self> {
        let (owner, index) = (reader.up_to(u64::MAX)?, reader.up_to(u64::MAX)?);
        let mark = MarkId { owner, index, number: reader.time()? };
        let limit = reader.index(limits)?;
        Some(Self { mark, limit, amount: reader.up_to(MAX_NUMBER)?, date: reader.time()? })
    }
}
