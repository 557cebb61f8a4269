//! The bytes that go to the script and come back. `script/prelude.lua` describes the format.

use std::sync::{Arc, LazyLock};

use super::keys::Keys;
use super::leases::LEASE;
use crate::algorithm::{Reading, Stamp};
use crate::policy::Kind;
use crate::store::{Key, Line, Lines};
use crate::time::Micros;

const SOURCE: &str = concat!(
    include_str!("script/prelude.lua"),
    include_str!("script/sliding.lua"),
    include_str!("script/fixed.lua"),
    include_str!("script/bucket.lua"),
    include_str!("script/roster.lua"),
    include_str!("script/batch.lua"),
);

static HASH: LazyLock<String> = LazyLock::new(|| redis::Script::new(SOURCE).get_hash().into());

const READING_SIZE: usize = 48;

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

    pub(super) fn reply_size(&self) -> usize {
        self.lines.len() * READING_SIZE
    }
}

/// The script's arguments for some requests of one slot.
pub(super) struct Batch<'a> {
    keys: Vec<&'a str>,
    payload: Vec<u8>,
}

impl<'a> Batch<'a> {
    /// `now` is `None` for Redis's own clock.
    pub(super) fn new(
        requests: impl ExactSizeIterator<Item = &'a Request>,
        now: Option<Micros>,
    ) -> Self {
        let hasher = ahash::RandomState::new();
        let expected_lines = requests.len() * 3;
        let mut batch = Self {
            keys: Vec::with_capacity(expected_lines),
            payload: Vec::with_capacity(expected_lines * 40),
        };
        batch.put_number(now);
        batch.payload.extend(&hasher.hash_one(()).to_le_bytes()[..3]);

        let mut positions =
            hashbrown::HashMap::<Key, u16, _>::with_capacity_and_hasher(expected_lines, hasher);
        for request in requests {
            let lines = u8::try_from(request.lines.len()).expect("a policy has at most 16 limits");
            batch.payload.extend([request.operation as u8, lines]);
            if request.operation == Operation::Probe {
                batch.keys.push(request.keys.name(0));
            }
            for line in &request.lines {
                let position = *positions.entry(line.key).or_insert_with(|| {
                    batch.keys.push(request.keys.name(line.index));
                    u16::try_from(batch.keys.len()).expect("batches are bounded")
                });
                batch.put_line(position, line, request.operation);
            }
        }
        batch
    }

    /// The command that runs the script by its hash, or for a server that lacks it, by its source.
    pub(super) fn command(&self, with_source: bool) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(
            self.keys.len() + 4,
            self.keys.len() * 48 + self.payload.len() + 64,
        );
        if with_source {
            command.arg("EVAL").arg(SOURCE)
        } else {
            command.arg("EVALSHA").arg(&*HASH)
        };
        command.arg(self.keys.len()).arg(&self.keys).arg(&self.payload);
        command
    }

    fn put_line(&mut self, position: u16, line: &Line, operation: Operation) {
        let demand = &line.demand;
        let window = if demand.kind == Kind::Concurrent { LEASE } else { demand.window };
        self.payload.extend(position.to_le_bytes());
        self.payload.push(kind_byte(demand.kind));
        for number in [window, demand.rate, demand.capacity, demand.cost] {
            self.put_number(Some(number));
        }
        if demand.kind.has_members() {
            self.payload.extend(demand.member);
        }
        if operation == Operation::Adjust {
            self.put_number(line.stamp.map(|stamp| stamp.generation.into()));
            self.put_number(line.stamp.map(|stamp| stamp.at));
            self.put_number(line.stamp.map(|stamp| stamp.charged));
        }
    }

    #[expect(clippy::cast_precision_loss, reason = "every number sent is below 2^53")]
    fn put_number(&mut self, number: Option<u64>) {
        self.payload.extend(number.map_or(-1.0, |number| number as f64).to_le_bytes());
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
    pub(super) offset: usize,
}

impl Reply {
    /// An answer for each line of the request, followed by those of other requests.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the script sends whole numbers"
    )]
    pub(super) fn answers(&self) -> impl Iterator<Item = (Reading, Stamp)> {
        self.batch[self.offset..].as_chunks::<READING_SIZE>().0.iter().map(|answer| {
            let number = |index: usize| f64::from_le_bytes(answer.as_chunks().0[index]) as u64;
            let [used, wait, refill, generation, at, charged] = std::array::from_fn(number);
            (Reading { used, wait, refill }, Stamp { generation: generation as u32, at, charged })
        })
    }
}
