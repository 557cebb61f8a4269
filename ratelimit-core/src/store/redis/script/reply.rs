//! Reads the script's reply to a batch.

use super::batch::Group;
use super::operation::{Body, Reply};
use super::source::{Status, WIDE};
use crate::algorithm::{Balance, CHARGED_MODULUS, Issuer, Receipt, Stamp};
use crate::store::request::{Decision, Request, Wants};
use crate::store::settlement::{Effect, Settled};
use crate::time::Micros;

/// The numbers in the script's `BALANCE`.
const BALANCE: usize = 6;
const PROBED_BYTES: usize = 7;

/// What the script has answered with.
pub(super) struct Answers {
    bytes: Vec<u8>,
    /// The bytes read as doubles, which the notes at their end are not.
    numbers: Vec<i64>,
}

/// The answer to one group.
#[derive(Clone, Copy)]
pub(super) struct Part<'a> {
    numbers: &'a [i64],
    note: &'a [u8],
}

/// When a batch ran, by Redis's clock and by ours.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) theirs: Micros,
    pub(super) ours: Micros,
}

impl Answers {
    #[expect(clippy::cast_possible_truncation, reason = "Lua's numbers here are whole")]
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        let numbers =
            bytes.as_chunks().0.iter().map(|double| f64::from_le_bytes(*double) as i64).collect();
        Self { bytes, numbers }
    }

    /// Returns Redis's time and the answer to each group, or `None` if they do not fit the groups.
    pub(super) fn split(&self, groups: &[Group<'_>]) -> Option<(Micros, Vec<Part<'_>>)> {
        let (now, mut rest) = self.numbers.split_first()?;
        let mut take = |group: &Group<'_>| {
            Some(Part { numbers: rest.split_off(..length(group, *rest.first()?))?, note: &[] })
        };
        let mut parts: Vec<_> = groups.iter().map(&mut take).collect::<Option<_>>()?;
        let mut notes = &self.bytes[8 * (self.numbers.len() - rest.len())..];
        for (part, group) in parts.iter_mut().zip(groups) {
            if let (Body::SettleIf { .. }, [_, size]) = (&group.operation.body, part.numbers) {
                part.note = notes.split_off(..usize::try_from(*size).ok()?)?;
            }
        }
        notes.is_empty().then_some((now.cast_unsigned(), parts))
    }
}

/// Returns how many numbers answer a group, given the first of them.
fn length(group: &Group<'_>, first: i64) -> usize {
    match &group.operation.body {
        Body::Decide(request, mark) => {
            let request = request.borrow();
            match request.check() {
                Some(check)
                    if check.wants == Wants::Verdict
                        && mark.is_none()
                        && first == i64::from(group.callers) =>
                {
                    1 + request.items.len()
                }
                check => usize::from(check.is_some()) + BALANCE * request.items.len(),
            }
        }
        Body::Settle { changes, .. } if first == Status::Applied as i64 => {
            1 + BALANCE * changes.len()
        }
        Body::SettleIf { changes, .. } if first == Status::Applied as i64 => {
            1 + BALANCE * changes.len()
        }
        Body::SettleIf { .. } => 2,
        Body::Settle { .. } | Body::Recall(_) => 1,
        Body::Renew { members, .. } => BALANCE + members.len(),
        Body::Probe(_) => PROBED_BYTES,
    }
}

/// Returns the reply to an operation that has `rank` ahead of it in its group.
///
/// It is `None` only for a probe that shows the server's arithmetic to be wrong.
pub(super) fn read(
    body: &Body,
    Part { numbers, note }: Part<'_>,
    rank: u8,
    times: Times,
) -> Option<Reply> {
    Some(match body {
        Body::Decide(request, _) => {
            Reply::Decided(decision(&request.borrow(), numbers, rank, times))
        }
        Body::Recall(_) => Reply::Recalled(
            u64::try_from(numbers[0]).ok().map(|age| times.ours.saturating_sub(age)),
        ),
        Body::SettleIf { .. } if numbers[0] == Status::Found as i64 => {
            Reply::Settled(Settled::Found(note.into()))
        }
        Body::SettleIf { .. } => Reply::Settled(Settled::Applied(Vec::new())),
        Body::Settle { changes, .. } if numbers[0] == Status::Applied as i64 => {
            let balances = numbers[1..].chunks_exact(BALANCE).zip(changes.iter());
            let charges =
                balances.filter(|(_, named)| matches!(named.change.effect, Effect::Charge(_)));
            Reply::Settled(Settled::Applied(
                charges.map(|(balance, _)| receipt(balance, 0)).collect(),
            ))
        }
        Body::Settle { .. } if numbers[0] == Status::Repeated as i64 => {
            Reply::Settled(Settled::Repeated)
        }
        Body::Settle { .. } => Reply::Settled(Settled::Failed),
        Body::Renew { .. } => {
            let held = numbers[BALANCE..].iter().map(|flag| *flag == 1).collect();
            Reply::Renewed { used: numbers[0].cast_unsigned(), held }
        }
        Body::Probe(_) => {
            let expected = (WIDE + 1).to_be_bytes().map(i64::from);
            return (*numbers == expected[8 - PROBED_BYTES..])
                .then_some(Reply::Settled(Settled::Repeated));
        }
    })
}

fn decision(request: &Request<'_>, mut numbers: &[i64], rank: u8, times: Times) -> Decision {
    let admitted = request.check().and_then(|_| numbers.split_off_first().copied()).unwrap_or(0);
    // The script reads a counter once it has charged the whole group.
    let admitted_after = u64::try_from(admitted - i64::from(rank) - 1).ok();
    let wants_receipts = request.check().is_some_and(|check| check.wants == Wants::Receipts);
    let (mut decision, at) = (Decision::admitted(times.ours), times.theirs);
    for (item, numbers) in
        request.items.iter().zip(numbers.chunks_exact(numbers.len() / request.items.len()))
    {
        let [used, wait, refill] =
            [0, 1, 2].map(|at| numbers.get(at).map_or(0, |number| number.cast_unsigned()));
        let Some(later) = admitted_after.map(|callers| callers * item.charge.cost) else {
            decision.is_admitted &= wait == 0;
            decision.balances.push(Balance { used, wait, refill, at });
            continue;
        };
        decision.balances.push(Balance { used: used.saturating_sub(later), wait: 0, refill, at });
        if wants_receipts {
            decision.receipts.push(receipt(numbers, later).filter(|_| item.charge.cost > 0));
        }
    }
    decision
}

/// Returns the receipt in a `BALANCE`, for the charge that was followed by `later` more.
fn receipt(balance: &[i64], later: u64) -> Option<Receipt> {
    let [.., generation, at, charged] = *balance else { return None };
    let charged = charged.cast_unsigned().wrapping_sub(later) % CHARGED_MODULUS;
    let stamp = Stamp { issuer: Issuer::Redis, generation: generation.try_into().ok()?, charged };
    Some(Receipt { at: at.cast_unsigned(), stamp: Some(stamp) })
}
