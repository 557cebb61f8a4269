//! What is asked of the script, and what it answers. `script/prelude.lua` describes the format.

use std::sync::Arc;

use super::keys::Keys;
use crate::algorithm::{CHARGED_MODULUS, Reading, Stamp};
use crate::policy::Kind;
use crate::store::{Line, Lines};

/// The bytes of each line's answer: a reading, and perhaps a stamp.
pub(super) const fn answer_size(has_stamp: bool) -> usize {
    if has_stamp { 21 + 16 } else { 21 }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Check = 1,
    Peek,
    Adjust,
    Renew,
    Reset,
    /// Tries every command that the script needs, on the one key of a request with no lines.
    Probe,
}

/// One call to the script. All its keys are in one cluster slot.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) operation: Operation,
    pub(super) keys: Arc<Keys>,
    pub(super) lines: Lines,
    /// Whether it is a check that may be settled.
    pub(super) wants_stamps: bool,
}

impl Request {
    pub(super) fn new(
        operation: Operation,
        keys: &Arc<Keys>,
        lines: impl IntoIterator<Item = Line>,
    ) -> Arc<Self> {
        Arc::new(Self {
            operation,
            keys: Arc::clone(keys),
            lines: lines.into_iter().collect(),
            wants_stamps: false,
        })
    }

    pub(super) fn check(keys: &Arc<Keys>, lines: &[Line], wants_stamps: bool) -> Arc<Self> {
        Arc::new(Self {
            operation: Operation::Check,
            keys: Arc::clone(keys),
            lines: Lines::from_slice(lines),
            wants_stamps,
        })
    }

    pub(super) fn probe(keys: &Arc<Keys>) -> Arc<Self> {
        Self::new(Operation::Probe, keys, [])
    }
}

/// The letter that stands for an algorithm in keys and values.
pub(super) const fn kind_byte(kind: Kind) -> u8 {
    match kind {
        Kind::Sliding => b's',
        Kind::Fixed => b'f',
        Kind::Bucket => b'b',
        Kind::Concurrent => b'c',
        Kind::Distinct => b'd',
    }
}

/// The reply to a batch.
#[derive(Debug)]
pub(super) struct Answers {
    pub(super) bytes: Vec<u8>,
    pub(super) has_stamps: bool,
}

/// One request's part of a batch's reply.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) batch: Arc<Answers>,
    pub(super) seat: Seat,
}

/// Where a request's answer is in the reply to its batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    pub(super) first_line: usize,
    /// How many equal requests are ahead of it in the same call.
    pub(super) rank: u8,
}

impl Reply {
    pub(super) fn readings(&self, request: &Request) -> impl Iterator<Item = Reading> {
        self.answers(request).map(|(mut answer, spent_after)| {
            let (used, wait, refill) =
                (take::<6>(&mut answer), take::<7>(&mut answer), take::<7>(&mut answer));
            match spent_after {
                Some(spent) => Reading { used: used.saturating_sub(spent), wait: 0, refill },
                None => Reading { used, wait, refill },
            }
        })
    }

    /// None, unless the request wanted them.
    pub(super) fn stamps(&self, request: &Request) -> impl Iterator<Item = Stamp> {
        self.answers(request).filter(|_| request.wants_stamps).map(|(answer, spent_after)| {
            let stamp = &mut &answer[answer_size(false) - 1..];
            let (generation, at, charged) = (take::<3>(stamp), take::<7>(stamp), take::<6>(stamp));
            Stamp {
                generation: u32::try_from(generation).expect("it has three bytes"),
                at,
                charged: charged.wrapping_sub(spent_after.unwrap_or(0)) % CHARGED_MODULUS,
            }
        })
    }

    /// Each line's answer and, if the request was admitted, what its equals spent after it: the
    /// script reads a counter once it has charged them all.
    fn answers(&self, request: &Request) -> impl Iterator<Item = (&[u8], Option<u64>)> {
        let answers = self.batch.bytes.chunks_exact(answer_size(self.batch.has_stamps));
        answers.skip(self.seat.first_line).zip(&request.lines).map(|(answer, line)| {
            let behind = answer[0].checked_sub(self.seat.rank + 1);
            (&answer[1..], behind.map(|behind| u64::from(behind) * line.demand.cost))
        })
    }
}

/// Takes a little-endian number of `SIZE` bytes off the front.
fn take<const SIZE: usize>(bytes: &mut &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..SIZE].copy_from_slice(&bytes[..SIZE]);
    *bytes = &bytes[SIZE..];
    u64::from_le_bytes(word)
}
