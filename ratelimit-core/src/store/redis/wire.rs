//! What is asked of the script, and what it answers. `script/prelude.lua` describes the format.

use std::sync::Arc;

use super::keys::Keys;
use crate::algorithm::{CHARGED_MODULUS, Reading, Stamp};
use crate::policy::Kind;
use crate::store::{Line, Lines};

pub(super) const READING_SIZE: usize = 49;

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
}

impl Request {
    pub(super) fn new(
        operation: Operation,
        keys: &Arc<Keys>,
        lines: impl IntoIterator<Item = Line>,
    ) -> Arc<Self> {
        Arc::new(Self { operation, keys: Arc::clone(keys), lines: lines.into_iter().collect() })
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

/// One request's part of a batch's reply.
#[derive(Debug)]
pub(super) struct Reply {
    pub(super) batch: Arc<Vec<u8>>,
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
    /// The answer to each of the request's lines.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the script sends whole numbers"
    )]
    pub(super) fn answers(&self, request: &Request) -> impl Iterator<Item = (Reading, Stamp)> {
        let answers = &self.batch.as_chunks::<READING_SIZE>().0[self.seat.first_line..];
        answers.iter().zip(&request.lines).map(|([admitted, numbers @ ..], line)| {
            let number = |index: usize| f64::from_le_bytes(numbers.as_chunks().0[index]) as u64;
            let [mut used, mut wait, refill, generation, at, mut charged] =
                std::array::from_fn(number);
            // The script reads the counter after the last that it admitted.
            if let Some(behind) = admitted.checked_sub(self.seat.rank + 1) {
                let later = u64::from(behind) * line.demand.cost;
                (used, wait) = (used.saturating_sub(later), 0);
                charged = charged.wrapping_sub(later) % CHARGED_MODULUS;
            }
            (Reading { used, wait, refill }, Stamp { generation: generation as u32, at, charged })
        })
    }
}
