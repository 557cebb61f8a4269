//! A handed call's charges and whether it is settled, in a bounded size. This is a stored format.

use super::wire::{Reader, Writer};
use crate::algorithm::{Issuer, MAX_USED, Receipt, Stamp};
use crate::grammar::MAX_LIMITS;
use crate::permit::ledger::{Entry, Line};
use crate::store::Item;

/// A limit's charges beyond this many are summed.
const MAX_CHARGES: usize = 16;
/// A process learns that its change was applied, though the reply was lost, unless this many others came since.
const MAX_CHANGES: usize = 32;

#[derive(Clone, Default)]
pub(in crate::permit) struct Books {
    pub(super) is_settled: bool,
    /// A random number for each of the latest changes.
    changes: Vec<u64>,
    /// Each limit's are in order of date.
    pub(super) charges: Vec<Line>,
}

impl Books {
    /// Sums charges that a counter would not tell apart, and others only if it must.
    pub(in crate::permit) fn new(
        mut charges: Vec<Line>,
        counters: &[Option<(Item, bool)>],
    ) -> Self {
        charges.retain(|line| line.entry.amount > 0);
        charges.sort_by_key(|line| (line.limit, line.entry.date));
        let fewer = charges.chunk_by(|one, other| one.limit == other.limit).flat_map(|lines| {
            let item = counters[lines[0].limit].map(|(item, _)| item);
            let can_join = |old: &Entry, new: &Entry| {
                item.is_none_or(|item| item.charge.join(old.date, new.date).is_some())
            };
            sum(&sum(lines, can_join), |_, _| true)
        });
        Self { charges: fewer.collect(), ..Self::default() }
    }

    /// Makes these the books that follow from the `earlier` ones by this change.
    pub(super) fn after(self, earlier: &Self, change: u64) -> Self {
        let kept = earlier.changes.len().saturating_sub(MAX_CHANGES - 1);
        Self { changes: [&earlier.changes[kept..], &[change]].concat(), ..self }
    }

    pub(super) fn settled() -> Self {
        Self { is_settled: true, ..Self::default() }
    }

    pub(super) fn total(&self) -> u64 {
        self.charges.iter().map(|line| line.entry.amount).sum()
    }

    /// Returns whether they have never been in a store.
    pub(super) fn are_new(&self) -> bool {
        self.changes.is_empty()
    }

    pub(super) fn has_had(&self, change: u64) -> bool {
        self.changes.contains(&change)
    }

    pub(super) fn write<'a>(&self, writer: &'a mut Writer) -> &'a mut Writer {
        writer
            .flags([self.is_settled])
            .list(&self.changes, |writer, change| writer.raw(&change.to_be_bytes()));
        writer.list(&self.charges, |writer, Line { limit, entry, .. }| {
            writer
                .number(*limit as u64)
                .number(entry.amount)
                .number(entry.date)
                .flags([entry.is_pending]);
            writer.list(entry.receipt, |writer, Receipt { at, stamp }| {
                writer.number(at).list(stamp, |writer, Stamp { issuer, generation, charged }| {
                    writer
                        .flags([issuer == Issuer::Redis])
                        .number(generation.into())
                        .number(charged)
                })
            })
        })
    }

    /// Reads the books of a policy with this many limits.
    pub(super) fn read(reader: &mut Reader<'_>, limits: usize) -> Option<Self> {
        let stamp = |reader: &mut Reader<'_>| {
            let issuer = reader.one_of(&[Issuer::Memory, Issuer::Redis])?;
            Some(Stamp {
                issuer,
                generation: reader.up_to(u64::MAX)?.try_into().ok()?,
                charged: reader.up_to(u64::MAX)?,
            })
        };
        let charge = |reader: &mut Reader<'_>| {
            let limit = reader.index(limits)?;
            let (amount, date, [is_pending]) =
                (reader.up_to(MAX_USED)?, reader.time()?, reader.flags()?);
            let receipt = reader.option(|reader| {
                Some(Receipt { at: reader.time()?, stamp: reader.option(stamp)? })
            })?;
            Some(Line::charge(limit, Entry { amount, date, receipt, is_pending }))
        };
        let ([is_settled], changes) = (
            reader.flags()?,
            reader.list(MAX_CHANGES, |reader| reader.raw().map(u64::from_be_bytes))?,
        );
        Some(Self { is_settled, changes, charges: reader.list(MAX_LIMITS * MAX_CHARGES, charge)? })
    }
}

/// Adds the oldest of one limit's charges to the ones before them, where it `may`, until they are few enough.
fn sum(lines: &[Line], may: impl Fn(&Entry, &Entry) -> bool) -> Vec<Line> {
    let (mut kept, mut excess) = (Vec::<Line>::new(), lines.len().saturating_sub(MAX_CHARGES));
    let class = |line: &Line| (line.entry.is_pending, line.entry.receipt.is_some());
    for line in lines {
        match kept.iter_mut().rfind(|old| class(old) == class(line)) {
            Some(Line { entry, .. }) if excess > 0 && may(entry, &line.entry) => {
                entry.amount = MAX_USED.min(entry.amount + line.entry.amount);
                entry.receipt = entry.receipt.map(|receipt| Receipt::dated(receipt.at));
                excess -= 1;
            }
            _ => kept.push(*line),
        }
    }
    kept
}
