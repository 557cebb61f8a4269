//! Packs requests into one call of the script, and unpacks its reply. `prelude.lua` has the format.
//!
//! Redis's processor is the bottleneck, so it is told nothing twice: no key, no charge, no check.

use std::borrow::Cow;

use ahash::RandomState;
use hashbrown::HashMap;

use super::charge::{Charges, double};
use super::request::{Operation, Reply, Request, RequestItem};
use crate::algorithm::{Balance, CHARGED_MODULUS, Receipt, Stored};
use crate::store::plan::Key;
use crate::store::redis::format::side_key;
use crate::time::Micros;

/// The bytes of the script's `BALANCE`.
const BALANCE_SIZE: usize = 1 + 6 * 8;

/// The script's arguments for some requests of one hash slot.
pub(super) struct Batch<'a> {
    pub(super) keys: Vec<Cow<'a, str>>,
    /// Each key's index from 1, and the latest group that has it.
    known_keys: HashMap<Key, (usize, usize), RandomState>,
    charges: Charges<'a>,
    groups: Vec<Group<'a>>,
    /// A check may not join a group before this one, or it would overtake another operation.
    first_open: usize,
    /// The index of each item's key and of its charge.
    items: Vec<[usize; 2]>,
    /// What only some operations have: markers, and the members of renewals.
    details: Vec<u8>,
    pub(super) reply_size: usize,
}

/// Equal requests, which the script decides together.
struct Group<'a> {
    request: &'a Request,
    callers: u8,
    first_item: usize,
    /// Where its answers start in the reply.
    offset: usize,
}

/// Where a request's answers are in the reply to its batch.
pub(super) struct Position {
    offset: usize,
    /// How many requests are ahead of it in its group.
    rank: u8,
}

impl<'a> Batch<'a> {
    pub(super) fn with_capacity(requests: usize) -> Self {
        Self {
            keys: Vec::with_capacity(3 * requests),
            known_keys: HashMap::with_capacity_and_hasher(3 * requests, RandomState::new()),
            charges: Charges::default(),
            groups: Vec::with_capacity(requests),
            first_open: 0,
            details: Vec::new(),
            reply_size: 0,
            items: Vec::with_capacity(3 * requests),
        }
    }

    pub(super) fn add(&mut self, request: &'a Request) -> Position {
        if let Some(group) = self.equal_check(request) {
            group.callers += 1;
            return Position { offset: group.offset, rank: group.callers - 1 };
        }
        let (group, first_item, offset) = (self.groups.len(), self.items.len(), self.reply_size);
        self.reply_size += request.items.len() * BALANCE_SIZE + request.operation.members().len();
        self.groups.push(Group { request, callers: 1, first_item, offset });
        if request.operation != Operation::Check {
            self.first_open = self.groups.len();
        }
        for (at, (item, name)) in request.items.iter().zip(request.keys.names()).enumerate() {
            let (key, latest_group) = self.known_keys.entry(item.key).or_insert_with(|| {
                self.keys.push(name.into());
                let index = self.keys.len();
                let side = Stored::of(item.charge.kind).side_key;
                self.keys.extend(side.map(|side| side_key(name, side).into()));
                (index, group)
            });
            *latest_group = group;
            let ban = request.bans.iter().find(|ban| ban.at == at);
            self.items.push([*key, self.charges.index(item, ban)]);
        }
        self.keys.extend(request.keys.names().skip(request.items.len()).map(Into::into));
        match &request.operation {
            Operation::Settle { number } => {
                self.details.extend(word(self.keys.len()));
                self.details.extend(double(Some(*number)));
            }
            Operation::Renew { members, .. } => {
                self.details.extend(word(members.len()));
                self.details.extend(members.as_flattened());
            }
            Operation::Probe => self.details.extend(word(self.keys.len())),
            _ => {}
        }
        Position { offset, rank: 0 }
    }

    /// Returns an earlier group that asks the same of the same counters, if `request` may join it.
    fn equal_check(&mut self, request: &Request) -> Option<&mut Group<'a>> {
        let counts_members = request.items.iter().any(|item| item.charge.kind.has_members());
        if request.operation != Operation::Check || counts_members {
            return None;
        }
        // The key with the fewest callers is the least likely to have been in another group since.
        let mut earliest = usize::MAX;
        for item in &request.items {
            earliest = earliest.min(self.known_keys.get(&item.key)?.1);
        }
        let group = self.groups.get_mut(earliest).filter(|_| earliest >= self.first_open)?;
        let asked = |item: &RequestItem| (item.key, item.charge);
        let is_equal = group.request.items.iter().map(asked).eq(request.items.iter().map(asked));
        (is_equal && group.request.bans == request.bans && group.callers < u8::MAX).then_some(group)
    }

    /// `now` is `None` for Redis's own clock, which is then `expected` to show about that time.
    pub(super) fn arguments(&self, now: Option<Micros>, expected: Micros) -> Vec<Vec<u8>> {
        let (encoded, covered) = self.charges.encode(now.unwrap_or(expected));
        let mut charges = [now, Some(covered.start), Some(covered.end)].map(double).concat();
        // The hasher is keyed at random, so this is a random generation.
        charges.extend(&self.known_keys.hasher().hash_one(()).to_le_bytes()[..3]);
        charges.extend(encoded);
        let mut words = Vec::with_capacity(6 * self.groups.len() + 4 * self.items.len());
        for Group { request, callers, first_item, .. } in &self.groups {
            let items = &self.items[*first_item..][..request.items.len()];
            let head = [request.operation.code(), (*callers).into(), items.len()];
            words.extend(head.iter().chain(items.as_flattened()).flat_map(|number| word(*number)));
        }
        vec![charges, words, self.details.clone()]
    }
}

impl Position {
    pub(super) fn reply(&self, request: &Request, answers: &[u8]) -> Reply {
        let (answers, held) = answers[self.offset..].split_at(request.items.len() * BALANCE_SIZE);
        let read = |(answer, item): (&[u8], &RequestItem)| {
            let (admitted, doubles) = (answer[0], answer[1..].as_chunks().0);
            let [used, wait, refill, generation, at, charged] =
                std::array::from_fn(|at| integer(doubles[at]));
            let mut balance = Balance { used, wait, refill };
            let mut receipt = Receipt { generation, at, charged };
            // The script reads a counter once it has charged the whole group.
            if let Some(admitted_after) = admitted.checked_sub(self.rank + 1) {
                let later = u64::from(admitted_after) * item.charge.cost;
                (balance.used, balance.wait) = (balance.used.saturating_sub(later), 0);
                receipt.charged = receipt.charged.wrapping_sub(later) % CHARGED_MODULUS;
            }
            (balance, receipt)
        };
        Reply {
            items: answers.chunks_exact(BALANCE_SIZE).zip(&request.items).map(read).collect(),
            held: held[..request.operation.members().len()]
                .iter()
                .map(|flag| *flag == b'1')
                .collect(),
        }
    }
}

fn word(number: usize) -> [u8; 2] {
    u16::try_from(number).expect("batches are bounded").to_le_bytes()
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "Lua's numbers here are whole"
)]
fn integer(double: [u8; 8]) -> u64 {
    f64::from_le_bytes(double) as u64
}
