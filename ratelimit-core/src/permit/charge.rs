//! Charges that have no permit, for a cost that is learnt afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::costs::Amounts;
use super::ledger::{Changes, Entry, Line, Lines, Moment};
use super::meter::Part;
use super::posting::{Backend, Posting, new_id};
use super::ticket::{Reader, Writer};
use crate::context::{Field, PackedValue, RateContext};
use crate::error::Reason;
use crate::policy::Definition;
use crate::store::{Guard, Item, NoteName, Settled, Terms};
use crate::time::{DAY, Micros};

/// How long a key of `charge_once` is kept.
const KEY_LIFETIME: Micros = 7 * DAY;

pub(crate) struct Charging<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) policy: &'a Arc<Definition>,
    pub(crate) context: &'a RateContext,
    pub(crate) amounts: &'a Amounts,
    /// The counters of those limits that apply.
    pub(crate) items: &'a [Item],
}

impl Charging<'_> {
    pub(crate) async fn charge(self) -> Result<(), Reason> {
        let now = self.backend.moment();
        let (posting, (lines, changes)) = (self.posting(new_id()), self.lines(now));
        let mut confirmation = posting.settle(&changes, Terms::Whole);
        if let Some(Settled::Refused(error)) = confirmation.ready() {
            return Err(Reason::Unavailable(error));
        }
        posting.tell(Part::Step(0), now.date(), lines);
        confirmation.await;
        Ok(())
    }

    /// Returns whether the key is new. Its note holds the date, and then each limit's id with its amount.
    pub(crate) async fn charge_once(self, key: &str, ipv6_prefix: u8) -> Result<bool, Reason> {
        let (now, digest, amounts) =
            (self.backend.moment(), self.digest(key, ipv6_prefix), self.spelt_amounts());
        let (lines, changes) = self.lines(now);
        let mut note = Writer::default();
        note.number(now.date()).raw(&amounts);
        let guard = Guard {
            name: NoteName::Once(digest),
            expected: Vec::new(),
            new: note.0,
            lifetime: KEY_LIFETIME,
            undo: Vec::new(),
        };
        let (date, is_new) =
            match self.posting(0).settle(&changes, Terms::Guarded(&Arc::new(guard))).await {
                Settled::Refused(error) => return Err(Reason::Unavailable(error)),
                Settled::Found(note) => {
                    let mut note = Reader(&note);
                    let first = note.time().filter(|_| note.0 == amounts).ok_or_else(|| {
                        let remedy =
                            "repeat the first amounts, or give each charge a key of its own";
                        Reason::Invalid(format!(
                            "`charge_once` has had this key with other amounts: {remedy}"
                        ))
                    })?;
                    (first, false)
                }
                _ => (now.date(), true),
            };
        // A key that is free again is in another week. A repeat after the store has lost the note seldom is.
        let call = short_digest([
            &digest.to_be_bytes()[..],
            &(date / KEY_LIFETIME).to_be_bytes(),
            &amounts,
        ]);
        self.posting(call).tell(Part::Step(0), date, lines);
        Ok(is_new)
    }

    fn posting(&self, call: u128) -> Posting<'_> {
        Posting { backend: self.backend, policy: self.policy, context: self.context, call }
    }

    fn lines(&self, now: Moment) -> (Lines, Changes) {
        let line = |(limit, amount)| Line::charge(limit, Entry::unasked(amount, true, now));
        let lines: Lines = self.amounts.iter().map(line).collect();
        let item = |line: &Line| self.items.iter().find(|item| item.limit == line.limit).copied();
        let changes = lines.iter().filter_map(|line| line.change(item(line))).collect();
        (lines, changes)
    }

    /// Returns what tells this key from the same text of another policy or caller. It is part of the stored format.
    fn digest(&self, key: &str, ipv6_prefix: u8) -> u128 {
        let fields = self.amounts.iter().flat_map(|(limit, _)| &self.policy.limits[limit].fields);
        let mut text = Writer::default();
        text.text(&self.policy.name).text(key);
        for name in fields.map(Field::name).collect::<BTreeSet<_>>() {
            let value = crate::context::Layers::from(self.context).packed(&Field::new(name));
            text.text(name).raw(&value.grouped(ipv6_prefix).member());
        }
        short_digest([text.0])
    }

    fn spelt_amounts(&self) -> Vec<u8> {
        let amounts =
            self.amounts.iter().map(|(limit, amount)| (&self.policy.limits[limit].id, amount));
        let mut text = Writer::default();
        for (id, amount) in amounts.collect::<BTreeSet<_>>() {
            text.text(id).number(amount);
        }
        text.0
    }
}

fn short_digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> u128 {
    u128::from_be_bytes(PackedValue::digest(parts).as_ref().as_chunks().0[0])
}
