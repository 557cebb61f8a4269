//! Packs operations into one call of the script. `prelude.lua` has the format.
//!
//! Redis's processor is the bottleneck, so it is told nothing twice: no key, no charge, no check.

use std::sync::Arc;

use ahash::RandomState;
use hashbrown::HashMap;

use super::charge::{Charges, Usage, double};
use super::mark::Mark;
use super::operation::{Body, NamedChange, Operation};
use super::source::Code;
use crate::algorithm::{Charge, Issuer, Receipt, Stored};
use crate::store::redis::format::{KeyFormat, side_key};
use crate::store::request::{Action, Item, Key, Request, Wants};
use crate::store::settlement::Effect;
use crate::time::Micros;

/// The script's arguments for some operations of one hash slot.
pub(super) struct Batch<'a> {
    format: &'a KeyFormat,
    /// The names of the keys, one after another, and where each ends.
    names: String,
    ends: Vec<usize>,
    /// Each counter's index from 1, and the latest group that has it.
    counters: HashMap<Key, (i64, usize), RandomState>,
    markers: HashMap<&'a str, i64, RandomState>,
    charges: Charges<'a>,
    sides: Vec<i64>,
    words: Vec<i64>,
    /// The positions of the words that are dates by our clock, and must be moved to Redis's.
    dates: Vec<usize>,
    /// The two notes of each guard.
    notes: Vec<&'a [u8]>,
    pub(super) groups: Vec<Group<'a>>,
    /// A check may not join a group before this one, or it would overtake another operation.
    first_open: usize,
}

/// Equal operations, which the script decides together.
pub(super) struct Group<'a> {
    pub(super) operation: &'a Operation,
    pub(super) callers: u8,
    first_word: usize,
}

impl<'a> Batch<'a> {
    /// A `routing_key` becomes the first key, and is not used.
    pub(super) fn new(format: &'a KeyFormat, routing_key: Option<&str>, operations: usize) -> Self {
        let (markers, charges, sides, dates, notes) = Default::default();
        let mut batch = Self {
            format,
            names: String::with_capacity(128 * operations),
            ends: Vec::with_capacity(3 * operations),
            counters: HashMap::with_capacity_and_hasher(3 * operations, RandomState::new()),
            words: Vec::with_capacity(9 * operations),
            groups: Vec::with_capacity(operations),
            first_open: 0,
            markers,
            charges,
            sides,
            dates,
            notes,
        };
        if let Some(key) = routing_key {
            batch.add_key(key);
        }
        batch
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.ends
            .iter()
            .scan(0, |start, end| Some(&self.names[std::mem::replace(start, *end)..*end]))
    }

    /// Returns the operation's group, and how many are ahead of it there.
    pub(super) fn add(&mut self, operation: &'a Operation) -> (usize, u8) {
        if let Some(at) = self.equal_check(operation) {
            let group = &mut self.groups[at];
            group.callers += 1;
            self.words[group.first_word + 1] = group.callers.into();
            return (at, group.callers - 1);
        }
        self.groups.push(Group { operation, callers: 1, first_word: self.words.len() });
        match &operation.body {
            Body::Decide(request, mark) => self.add_request(&request.borrow(), mark.as_deref()),
            Body::Recall(mark) => self.add_mark(Code::Recall, mark),
            Body::SettleIf { key, guard, changes } => {
                let (note, argument) = (self.add_marker(key), count(3 + self.notes.len()));
                self.notes.extend([&guard.expected[..], &guard.new]);
                let lifetime = guard.lifetime.cast_signed();
                self.words.extend([
                    Code::SettleIf as i64,
                    note,
                    argument,
                    lifetime,
                    count(changes.len()),
                ]);
                self.add_changes(changes);
            }
            Body::Settle { marker, number, previous, changes } => {
                let marker = marker.as_deref().map_or(0, |marker| self.add_marker(marker));
                let [number, previous] = [*number, *previous].map(u64::cast_signed);
                self.words.extend([
                    Code::Settle as i64,
                    marker,
                    number,
                    previous,
                    count(changes.len()),
                ]);
                self.add_changes(changes);
            }
            Body::Renew { key, item, members, .. } => {
                self.words.extend([Code::Renew as i64, 1]);
                self.add_item(item, Usage::Renewing(members), |names| names.push_str(key));
            }
            Body::Probe(key) => {
                let key = self.add_key(key);
                self.words.extend([Code::Probe as i64, key]);
            }
        }
        if as_check(operation).is_none() {
            self.first_open = self.groups.len();
        }
        (self.groups.len() - 1, 0)
    }

    fn add_mark(&mut self, code: Code, mark: &'a Mark) {
        let marker = self.add_marker(&mark.marker);
        self.words.extend([code as i64, marker, mark.id.number.cast_signed()]);
    }

    fn add_request(&mut self, request: &Request<'a>, mark: Option<&'a Mark>) {
        let (Request { policy, context, items, action, .. }, format) = (*request, self.format);
        let (head, may_ban, length): (&[_], _, _) = match action {
            Action::Check(check) => {
                let code =
                    if check.wants == Wants::Verdict { Code::BriefCheck } else { Code::Check };
                (&[code as i64, 1], check.starts_bans, None)
            }
            Action::Peek => (&[Code::Peek as i64], false, None),
            Action::Reset => (&[Code::Reset as i64], false, None),
            Action::Restore => (&[Code::Restore as i64], false, None),
            Action::Ban(length) => (&[Code::Impose as i64], true, length),
        };
        match mark {
            Some(mark) => self.add_mark(Code::MarkedCheck, mark),
            None => self.words.extend(head),
        }
        self.words.push(count(items.len()));
        for item in items {
            let usage = if may_ban && item.charge.kind.has_steps() {
                Usage::Banning {
                    causes: request.causes(item),
                    length,
                    steps: &policy.limits[item.limit].steps,
                }
            } else {
                Usage::Plain
            };
            self.add_item(item, usage, |names| {
                format.put_counter(names, policy, item.limit, context);
            });
        }
    }

    fn add_changes(&mut self, changes: &[NamedChange]) {
        for change in changes {
            self.add_change(change);
        }
    }

    fn add_change(&mut self, NamedChange { key, change }: &NamedChange) {
        let Charge { cost, kind, .. } = change.item.charge;
        self.add_item(&change.item.costing(0), Usage::Settling, |names| names.push_str(key));
        let (amount, Receipt { at, stamp }) = match change.effect {
            Effect::Charge(date) => (cost.cast_signed(), Receipt::dated(date)),
            Effect::Refund(receipt) => (-cost.cast_signed(), receipt.for_store(Issuer::Redis)),
        };
        // A slot is known by its member alone.
        let stamp = stamp.filter(|_| !kind.has_slots());
        if stamp.is_none() {
            self.dates.push(self.words.len() + 1);
        }
        let [generation, charged] =
            stamp.map_or([-1, 0], |stamp| [stamp.generation.into(), stamp.charged.cast_signed()]);
        self.words.extend([amount, at.cast_signed(), generation, charged]);
    }

    /// Adds an item's two words. Its key is spelt only if the batch lacks it.
    fn add_item(&mut self, item: &Item, usage: Usage<'a>, spell: impl FnOnce(&mut String)) {
        let (index, latest_group) = self.counters.entry(item.key).or_insert_with(|| {
            let start = self.names.len();
            spell(&mut self.names);
            self.ends.push(self.names.len());
            let (index, stored) = (count(self.ends.len()), Stored::of(item.charge.kind));
            if let Some(side) = stored.side_key {
                self.names.push_str(&side_key(&self.names[start..], side));
                self.ends.push(self.names.len());
                self.sides.extend([index + 1, index, stored.letter.into()]);
            }
            (index, 0)
        });
        *latest_group = self.groups.len() - 1;
        self.words.extend([*index, count(self.charges.index(&item.charge, usage))]);
    }

    fn add_marker(&mut self, marker: &'a str) -> i64 {
        let index = self.markers.get(marker).copied().unwrap_or_else(|| self.add_key(marker));
        self.markers.insert(marker, index);
        index
    }

    fn add_key(&mut self, key: &str) -> i64 {
        self.names.push_str(key);
        self.ends.push(self.names.len());
        count(self.ends.len())
    }

    /// Returns an earlier group that asks the same of the same counters, if the operation may join it.
    fn equal_check(&self, operation: &Operation) -> Option<usize> {
        let request = as_check(operation)?;
        // The key with the fewest callers is the least likely to have been in another group since.
        let mut earliest = usize::MAX;
        for item in request.items {
            earliest = earliest
                .min(self.counters.get(&item.key).filter(|_| !item.charge.kind.has_members())?.1);
        }
        let group = self.groups.get(earliest).filter(|_| earliest >= self.first_open)?;
        let other = as_check(group.operation)?;
        let has_same_bans =
            !request.policy.starts_bans || Arc::ptr_eq(request.policy, other.policy);
        let is_equal =
            request.items == other.items && request.action == other.action && has_same_bans;
        (is_equal && group.callers < u8::MAX).then_some(earliest)
    }

    /// Redis's clock is `lead` ahead of `now`, and the script reads it unless it `is_told` the time.
    pub(super) fn arguments(&self, now: Micros, lead: i64, is_told: bool) -> Vec<Vec<u8>> {
        let (encoded, covered) = self.charges.encode(now.saturating_add_signed(lead));
        let told = if is_told { now.cast_signed() } else { -1 };
        let mut head =
            [told, covered.start.cast_signed(), covered.end.cast_signed()].map(double).concat();
        // The hasher is keyed at random, so this is a random generation.
        head.extend(&self.counters.hasher().hash_one(()).to_le_bytes()[..3]);
        head.push((self.first_open > 0).into());
        head.extend(encoded);
        let mut words = vec![double(count(self.sides.len() / 3))];
        words.extend(self.sides.iter().chain(&self.words).copied().map(double));
        for at in &self.dates {
            words[1 + self.sides.len() + at] = double((self.words[*at] + lead).max(0));
        }
        [head, words.into_flattened()]
            .into_iter()
            .chain(self.notes.iter().map(|note| note.to_vec()))
            .collect()
    }
}

/// A check with a mark is decided alone.
fn as_check(operation: &Operation) -> Option<Request<'_>> {
    let Body::Decide(request, None) = &operation.body else { return None };
    Some(request.borrow()).filter(|request| request.check().is_some())
}

fn count(count: usize) -> i64 {
    count.try_into().expect("batches are bounded")
}
