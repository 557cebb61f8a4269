//! Packs requests into one call of the script. `script/prelude.lua` describes the format.
//!
//! Redis's processor is the bottleneck, so it is told nothing twice: no key, no demand, no check.

use std::sync::LazyLock;

use ahash::RandomState;
use hashbrown::HashMap;

use super::leases::LEASE;
use super::wire::{Operation, Request, Seat, answer_size, kind_byte};
use crate::algorithm::Demand;
use crate::policy::Kind;
use crate::store::{Key, Line};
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

/// How many of the latest demands a new one is compared with.
const RECENT_DEMANDS: usize = 16;

/// The script's arguments for some requests of one slot.
pub(super) struct Batch<'a> {
    keys: Vec<&'a str>,
    /// Each key's index from 1, and the latest call that has it.
    known_keys: HashMap<Key, (usize, usize), RandomState>,
    /// The first line to make each demand.
    demands: Vec<&'a Line>,
    calls: Vec<Call<'a>>,
    /// The calls before this one are not to be overtaken by a check that joins them.
    first_open: usize,
    /// The words that follow each call's first three.
    lines: Vec<[usize; 2]>,
    /// Whether any request may be settled.
    pub(super) wants_stamps: bool,
}

struct Call<'a> {
    request: &'a Request,
    callers: u8,
    first_line: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn with_capacity(requests: usize) -> Self {
        Self {
            keys: Vec::with_capacity(3 * requests),
            known_keys: HashMap::with_capacity_and_hasher(3 * requests, RandomState::new()),
            demands: Vec::new(),
            calls: Vec::with_capacity(requests),
            first_open: 0,
            wants_stamps: false,
            lines: Vec::with_capacity(3 * requests),
        }
    }

    pub(super) fn add(&mut self, request: &'a Request) -> Seat {
        self.wants_stamps |= request.wants_stamps;
        if let Some(call) = self.equal_check(request) {
            call.callers += 1;
            return Seat { first_line: call.first_line, rank: call.callers - 1 };
        }
        let (call, first_line) = (self.calls.len(), self.lines.len());
        self.calls.push(Call { request, callers: 1, first_line });
        if request.operation != Operation::Check {
            self.first_open = self.calls.len();
        }
        if request.operation == Operation::Probe {
            self.keys.push(request.keys.name(0));
        }
        for line in &request.lines {
            let (key, latest_call) = self.known_keys.entry(line.key).or_insert_with(|| {
                self.keys.push(request.keys.name(line.index));
                (self.keys.len(), call)
            });
            *latest_call = call;
            let key = *key;
            let demand = self.demand_of(line);
            self.lines.push([key, demand]);
        }
        Seat { first_line, rank: 0 }
    }

    pub(super) fn reply_size(&self) -> usize {
        self.lines.len() * answer_size(self.wants_stamps)
    }

    /// The command that runs the script by its hash, or for a server that lacks it, by its source.
    ///
    /// `now` is `None` for Redis's own clock.
    pub(super) fn command(&self, with_source: bool, now: Option<Micros>) -> redis::Cmd {
        let mut demands = Vec::from(double(now));
        demands.extend(&self.known_keys.hasher().hash_one(()).to_le_bytes()[..3]);
        demands.push(self.wants_stamps.into());
        for line in &self.demands {
            put_demand(&mut demands, line);
        }
        let mut words = Vec::with_capacity(6 * self.calls.len() + 4 * self.lines.len());
        for Call { request, callers, first_line } in &self.calls {
            let lines = &self.lines[*first_line..][..request.lines.len()];
            for word in [request.operation as usize, (*callers).into(), lines.len()]
                .iter()
                .chain(lines.as_flattened())
            {
                words.extend(u16::try_from(*word).expect("batches are bounded").to_le_bytes());
            }
        }
        let size = 48 * self.keys.len() + demands.len() + words.len() + 64;
        let mut command = redis::Cmd::with_capacity(self.keys.len() + 5, size);
        command.arg(&if with_source { ["EVAL", SOURCE] } else { ["EVALSHA", &*HASH] });
        command.arg(self.keys.len()).arg(&self.keys).arg(demands).arg(words);
        command
    }

    /// An earlier call that asks the same of the same counters, and that `request` may join.
    fn equal_check(&mut self, request: &Request) -> Option<&mut Call<'a>> {
        let counts_members = request.lines.iter().any(|line| line.demand.kind.has_members());
        if request.operation != Operation::Check || counts_members {
            return None;
        }
        // The key with the fewest callers is the one least likely to have been in another call since.
        let mut earliest = usize::MAX;
        for line in &request.lines {
            earliest = earliest.min(self.known_keys.get(&line.key)?.1);
        }
        let call = self.calls.get_mut(earliest).filter(|_| earliest >= self.first_open)?;
        let (theirs, ours) = (&call.request.lines, &request.lines);
        let is_same = |(a, b): (&Line, &Line)| a.key == b.key && a.demand == b.demand;
        (theirs.len() == ours.len() && theirs.iter().zip(ours).all(is_same)).then_some(call)
    }

    /// The index of the line's demand, from 1.
    fn demand_of(&mut self, line: &'a Line) -> usize {
        let mut recent = self.demands.iter().rev().take(RECENT_DEMANDS);
        let age = recent.position(|other| other.demand == line.demand && other.stamp == line.stamp);
        if age.is_none() {
            self.demands.push(line);
        }
        self.demands.len() - age.unwrap_or(0)
    }
}

fn put_demand(bytes: &mut Vec<u8>, line: &Line) {
    let Line { demand: Demand { kind, window, rate, capacity, cost, member }, stamp, .. } = *line;
    let window = if kind == Kind::Concurrent { LEASE } else { window };
    let stamp = stamp
        .map_or([None; 3], |stamp| [stamp.generation.into(), stamp.at, stamp.charged].map(Some));
    bytes.push(kind_byte(kind));
    bytes.extend([window, rate, capacity, cost].map(Some).map(double).as_flattened());
    bytes.extend(member);
    bytes.extend(stamp.map(double).as_flattened());
}

/// `None` is -1.
#[expect(clippy::cast_precision_loss, reason = "every number sent is below 2^53")]
fn double(number: Option<u64>) -> [u8; 8] {
    number.map_or(-1.0, |number| number as f64).to_le_bytes()
}
