//! What happened in a run. The checker reads nothing else.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use ratelimit_core::{Error, LimitStatus, Permit};
use ratelimit_tests::Traffic;

use crate::rules::{BAN, RULE, Request};

/// How long a settlement is retried, by the limiters' clock.
const RETRIES: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub(crate) struct History {
    pub(crate) began: Instant,
    pub(crate) ended: Moment,
    /// The limiters' clock ran at most this many times as fast as real time, leaps aside.
    pub(crate) speed: u32,
    pub(crate) calls: Vec<Call>,
    pub(crate) faults: Vec<(Moment, Fault)>,
    pub(crate) limiters: Vec<Report>,
    /// What Redis held at the end for each account, by its id.
    pub(crate) accounts: BTreeMap<usize, Reading>,
    pub(crate) kept: Kept,
    /// Every process that prefetched, those that were killed included.
    pub(crate) workers: Vec<WorkerReport>,
}

/// A point in a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    /// The real time since the run began.
    pub(crate) real: Duration,
    /// The limiters' time since the Unix epoch.
    pub(crate) clock: Duration,
    /// How often Redis has lost its data.
    pub(crate) wipes: usize,
    /// How often the clock has leapt.
    pub(crate) leaps: usize,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct Call {
    pub(crate) limiter: usize,
    pub(crate) request: Request,
    pub(crate) started: Moment,
    pub(crate) decided: Moment,
    pub(crate) outcome: Outcome,
    /// This is read just before the permit is given up. A call that did not run has none.
    pub(crate) released: Option<Moment>,
    pub(crate) true_cost: Option<u64>,
    /// Whether the true cost was given by `record`.
    pub(crate) is_recorded: bool,
    /// What had been recorded when it asked for its extension.
    pub(crate) early_record: Option<u64>,
    pub(crate) extension: Option<Box<Call>>,
    pub(crate) is_extension: bool,
    /// Whether it went through the attribute.
    pub(crate) is_annotated: bool,
    /// Whether its error named a limit that only keeps an account.
    pub(crate) is_denied_by_account: bool,
    /// What its error said was left of a ban.
    pub(crate) ban: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Admitted,
    Denied,
    /// The failure mode admitted or refused it.
    Degraded,
    Shed,
    Cancelled,
    /// An extension or an annotated body went ahead. Its caller cannot tell whether Redis decided that.
    Granted,
}

/// Each `usize` is the limiter whose relay is at fault, and the worker and the billing process beside it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Delay(usize, Duration),
    Stall(usize, Duration),
    SlowReply(usize, Duration),
    BlackHole(usize, Duration),
    CutRequest(usize),
    CutReply(usize),
    /// A flood of calls meets a Redis that leaves this long between its replies.
    Backlog(usize, Duration),
    /// The clock leaps this far while the limiter is cut off. For over a minute, all of them are.
    LongOutage(usize, Duration),
    Freeze(Duration),
    /// The clock leaps this far while Redis is frozen with calls in flight.
    LongFreeze(Duration),
    /// Redis refuses connections for this long, and keeps its data.
    Stop(Duration),
    Restart {
        keeps_data: bool,
    },
    /// The worker stops for this long, with its clock and its traffic, and then goes on.
    Pause(usize, Duration),
    /// The worker and the billing process stop for good, and new ones take their places.
    Kill(usize),
}

/// What one limiter and its relay said at the end.
#[derive(Debug)]
pub(crate) struct Report {
    /// Whether it admits calls by itself while Redis fails.
    pub(crate) falls_back: bool,
    /// The first flush reports any loss, so there are two.
    pub(crate) flushes: [Result<(), String>; 2],
    pub(crate) degraded_calls: u64,
    pub(crate) shed_calls: u64,
    pub(crate) lost_settlements: u64,
    pub(crate) unanswered_checks: u64,
    pub(crate) lost_leases: u64,
    pub(crate) traffic: Traffic,
}

/// What one prefetching process did.
#[derive(Debug)]
pub(crate) struct WorkerReport {
    /// They were made in rounds, one after another. Many share an account, which is then a *shift's*.
    pub(crate) calls: Vec<Call>,
    /// How many of them were admitted with no wait for Redis.
    pub(crate) served_at_once: usize,
    pub(crate) was_killed: bool,
    pub(crate) lost_settlements: u64,
    pub(crate) traffic: Traffic,
    /// What Redis held at the end for each of its accounts, by id.
    pub(crate) accounts: BTreeMap<usize, u64>,
}

/// What is used of the counters that keep one call's account.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) team: u64,
    pub(crate) own: Vec<u64>,
}

/// The slots that were held for the whole run, once the faults were over.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    /// The users whose slot Redis lacked, though nobody else had asked for it.
    pub(crate) missing: Vec<usize>,
    /// How many slots a rival held too.
    pub(crate) doubled: u64,
    /// The users whose slot Redis still had after its release and a flush.
    pub(crate) unreleased: Vec<usize>,
}

impl Fault {
    /// Whether the clock leaps past the end of a settlement's retries.
    pub(crate) fn outlasts_retries(self) -> bool {
        matches!(self, Self::LongOutage(_, leap) if leap > RETRIES)
    }
}

impl Outcome {
    pub(crate) fn of(decision: &Result<Permit, Error>) -> Self {
        match decision {
            Ok(permit) if permit.is_degraded() => Self::Degraded,
            Ok(_) => Self::Admitted,
            Err(error) => Self::of_refusal(error),
        }
    }

    pub(crate) fn of_refusal(error: &Error) -> Self {
        match error {
            _ if error.is_unavailable() && error.retry_after().is_some() => Self::Shed,
            _ if error.is_degraded() => Self::Degraded,
            _ if error.is_limited() => Self::Denied,
            _ => panic!("the call is invalid: {error}"),
        }
    }
}

impl Call {
    pub(crate) fn new(
        limiter: usize,
        request: Request,
        [started, decided]: [Moment; 2],
        outcome: Outcome,
        error: Option<&Error>,
    ) -> Self {
        let exceeded = error.map_or(&[][..], Error::exceeded);
        let ban = exceeded.iter().find(|limit| limit.id() == BAN).and_then(LimitStatus::wait);
        Self {
            limiter,
            request,
            started,
            decided,
            outcome,
            released: None,
            true_cost: None,
            is_recorded: false,
            early_record: None,
            extension: None,
            is_extension: false,
            is_annotated: false,
            is_denied_by_account: exceeded.iter().any(|limit| ![RULE, BAN].contains(&limit.id())),
            ban,
        }
    }

    pub(crate) fn is_decided_by_redis(&self) -> bool {
        matches!(self.outcome, Outcome::Admitted | Outcome::Denied)
    }

    /// Returns what its extension had to settle first.
    pub(crate) fn overspend(&self) -> u64 {
        self.early_record.map_or(0, |record| record.saturating_sub(self.request.cost))
    }

    /// Returns what it was granted by extension.
    pub(crate) fn extended(&self) -> u64 {
        let is_granted =
            |check: &&Self| matches!(check.outcome, Outcome::Admitted | Outcome::Granted);
        self.extension.as_deref().filter(is_granted).map_or(0, |check| check.request.cost)
    }

    /// Returns the least that its check was ever charged.
    pub(crate) fn least_cost(&self) -> u64 {
        self.request.cost.min(self.true_cost.unwrap_or(u64::MAX))
    }

    /// Returns the most that it can have been charged, with an extension that was refused.
    pub(crate) fn peak(&self) -> u64 {
        let asked = self.extension.as_deref().map_or(0, |check| check.request.cost);
        self.final_cost().max(self.request.cost + self.overspend()) + asked
    }

    /// Returns what it should cost in the end, if it ran.
    pub(crate) fn final_cost(&self) -> u64 {
        self.true_cost.unwrap_or(self.request.cost + self.extended())
    }
}

impl History {
    /// Adds up one of the limiters' totals.
    pub(crate) fn total(&self, count: fn(&Report) -> u64) -> u64 {
        self.limiters.iter().map(count).sum()
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_the_day = self.clock.as_secs_f64() % 86_400.0;
        write!(f, "{:.3}s (clock {of_the_day:.1}s)", self.real.as_secs_f64())
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limiter, request, started, decided, outcome, .. } = self;
        let Request { rule, user, project, cost, .. } = request;
        write!(f, "limiter {limiter}, {rule:?}, user {user}, project {project}, cost {cost}: ")?;
        if self.is_extension {
            write!(f, "an extension, ")?;
        } else if self.is_annotated {
            write!(f, "annotated, ")?;
        }
        write!(f, "started {started}, {outcome:?} {decided}")?;
        if let Some(left) = self.ban {
            write!(f, ", banned for {left:?}")?;
        }
        if let Some(record) = self.early_record {
            write!(f, ", recorded {record}")?;
        }
        if let Some(Self { request, outcome, decided, .. }) = self.extension.as_deref() {
            write!(f, ", {} more {outcome:?} {decided}", request.cost)?;
        }
        match (self.released, self.true_cost) {
            (Some(at), Some(cost)) if self.is_recorded => write!(f, ", recorded {cost} {at}"),
            (Some(at), Some(cost)) => write!(f, ", settled to {cost} {at}"),
            (Some(at), None) => write!(f, ", dropped {at}"),
            (None, _) => Ok(()),
        }
    }
}
