//! Remembers counters that Redis has just found exhausted, so that a flood stays in this process.
//!
//! It can only deny. Use of a counter falls only with time, a refund or a reset, so what it says
//! is wrong only if another process did one of the last two within the past second.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ahash::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;

use crate::algorithm::{Demand, Reading};
use crate::store::{Key, Line};
use crate::time::{Micros, SECOND};

const TRUSTED_FOR: Micros = SECOND;
const SHARDS: usize = 16;
const MAX_PER_SHARD: usize = 4096;
const VERSIONS: usize = 64;

#[derive(Debug)]
pub(super) struct Denials {
    shards: [Mutex<HashTable<Denial>>; SHARDS],
    hasher: RandomState,
    /// A denial holds only while its limit's version is what it was when the call was sent.
    versions: [AtomicU64; VERSIONS],
    /// No denial is trusted after this, so a service that is denying nobody takes no lock.
    trusted_until: AtomicU64,
}

#[derive(Debug)]
struct Denial {
    key: Key,
    numbers: [u64; 3],
    version: u64,
    reading: Reading,
    sent_at: Micros,
    received_at: Micros,
}

impl Denial {
    /// Counted from before the call was sent, so that it never outlasts the true wait.
    fn trusted_until(&self) -> Micros {
        self.sent_at + self.reading.wait.min(TRUSTED_FOR)
    }
}

fn numbers(demand: &Demand) -> [u64; 3] {
    [demand.rate, demand.capacity, demand.cost]
}

impl Denials {
    pub(super) fn new() -> Self {
        Self {
            shards: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
            versions: std::array::from_fn(|_| 0.into()),
            trusted_until: 0.into(),
        }
    }

    /// Fills in the lines that are known not to fit, and gives whether there are any.
    pub(super) fn recall(&self, lines: &mut [Line], now: Micros) -> bool {
        if now >= self.trusted_until.load(SeqCst) {
            return false;
        }
        let mut any = false;
        for line in lines {
            let (hash, shard) = self.locate(&line.key);
            if let Some(denial) = shard.lock().find(hash, |denial| denial.key == line.key)
                && (denial.sent_at..denial.trusted_until()).contains(&now)
                && denial.numbers == numbers(&line.demand)
                && denial.version == self.version(line)
            {
                // Counted from after the reply came, so that a retry is never early.
                let age = now.saturating_sub(denial.received_at);
                let Reading { used, wait, refill } = denial.reading;
                line.reading =
                    Reading { used, wait: wait - age, refill: refill.saturating_sub(age) };
                any = true;
            }
        }
        any
    }

    pub(super) fn version(&self, line: &Line) -> u64 {
        self.version_of(line).load(SeqCst)
    }

    /// Notes a line that did not fit, given its limit's version from before it was sent.
    pub(super) fn remember(&self, line: &Line, version: u64, sent_at: Micros, received_at: Micros) {
        // A slot can come free at any moment, and whether a value is new depends on the value.
        if line.demand.kind.has_members() {
            return;
        }
        let denial = Denial {
            key: line.key,
            numbers: numbers(&line.demand),
            version,
            reading: line.reading,
            sent_at,
            received_at: received_at.max(sent_at),
        };
        self.trusted_until.fetch_max(denial.trusted_until(), SeqCst);
        let (hash, shard) = self.locate(&line.key);
        let mut shard = shard.lock();
        if shard.len() >= MAX_PER_SHARD {
            shard.clear();
        }
        shard
            .entry(hash, |other| other.key == line.key, |other| self.hasher.hash_one(other.key))
            .insert(denial);
    }

    /// Forgets what is known of the lines' limits, and what the replies now in flight will say.
    pub(super) fn forget<'a>(&self, lines: impl IntoIterator<Item = &'a Line>) {
        for line in lines {
            self.version_of(line).fetch_add(1, SeqCst);
        }
    }

    /// Forgets a denial made under other numbers or another cost, which this line is about to outdate.
    pub(super) fn forget_if_changed(&self, line: &Line, now: Micros) {
        if now < self.trusted_until.load(SeqCst) {
            let (hash, shard) = self.locate(&line.key);
            let differs =
                |denial: &Denial| denial.key == line.key && denial.numbers != numbers(&line.demand);
            if let Ok(entry) = shard.lock().find_entry(hash, differs) {
                entry.remove();
            }
        }
    }

    fn version_of(&self, line: &Line) -> &AtomicU64 {
        &self.versions[(line.key.limit >> 32) as usize % VERSIONS]
    }

    fn locate(&self, key: &Key) -> (u64, &Mutex<HashTable<Denial>>) {
        let hash = self.hasher.hash_one(key);
        (hash, &self.shards[(hash >> 32) as usize % SHARDS])
    }
}
