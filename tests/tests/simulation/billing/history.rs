//! What was sold in a run, what was billed, and what Redis counted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The ids of the policy's limits: a soft calendar, a sale's own credit, and credit that a team shares.
pub(super) const LIMITS: [&str; 3] = ["spend", "credits", "pool"];
/// So many sales in a row are one team's.
pub(super) const TEAM: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(super) sales: Vec<Sale>,
    /// Every event that a meter wrote, in order, with those that came again.
    pub(super) rows: Vec<Row>,
    /// What Redis had used of each limit at the end, by the sale's id.
    pub(super) counters: BTreeMap<usize, [u64; 3]>,
    /// When the calendar turned, since the Unix epoch.
    pub(super) turn: Duration,
    /// How far a process may be wrong about the store's time.
    pub(super) skew: Duration,
    pub(super) killed: BTreeSet<usize>,
    pub(super) wipes: usize,
    /// The count of leaps once the clock had leapt past the end of a settlement's retries, if it did.
    pub(super) long_leap: Option<usize>,
    pub(super) counts: Counts,
    pub(super) dropped_batches: usize,
}

/// The totals in the processes' `health`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) presumed: u64,
    /// Lost settlements and unanswered checks.
    pub(super) lost: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Stream,
    Charge,
    ChargeOnce,
    Job,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sale {
    pub(super) id: usize,
    pub(super) kind: Kind,
    /// How often Redis had lost its data when it began.
    pub(super) wipes: usize,
    /// How often the clock had leapt when it began.
    pub(super) leaps: usize,
    pub(super) processes: BTreeSet<usize>,
    /// Its true cost, which is 0 if it did not run. A job has one for each delivery that settled it.
    pub(super) served: Vec<u64>,
    /// The most that the process which admitted it held or asked for.
    pub(super) reserved: u64,
    /// What a job's workers asked for on top of that.
    pub(super) reserved_by_workers: u64,
    /// How often `charge_once` said that its key was new.
    pub(super) times_new: usize,
    pub(super) is_degraded: bool,
    /// What was done, for a failure to print.
    pub(super) steps: Vec<String>,
}

/// An event in the user's database.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) id: String,
    pub(super) sale: usize,
    /// This is since the Unix epoch.
    pub(super) time: Duration,
    pub(super) costs: [i64; 3],
}

impl Sale {
    /// Whether its workers disagree, so that only the ticket's key can say what it costs.
    pub(super) fn is_contested(&self) -> bool {
        self.reserved_by_workers > 0 || self.served.iter().any(|cost| *cost != self.served[0])
    }
}
