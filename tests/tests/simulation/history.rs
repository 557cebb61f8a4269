//! What happened in a run. The checker reads nothing else.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use ratelimit_core::{Error, Health, LimitStatus, Permit};
use ratelimit_tests::Traffic;

use crate::rules::{BAN, Request};

#[derive(Debug)]
pub(crate) struct History {
    pub(crate) began: Instant,
    pub(crate) ended: Moment,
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
pub(crate) struct Call {
    pub(crate) limiter: usize,
    pub(crate) request: Request,
    pub(crate) started: Moment,
    pub(crate) decided: Moment,
    pub(crate) outcome: Outcome,
    /// This is read just before the permit is given up.
    pub(crate) released: Option<Moment>,
    pub(crate) true_cost: Option<u64>,
    /// Whether the true cost was given by `record`.
    pub(crate) is_recorded: bool,
    /// It is in the history as a call of its own too.
    pub(crate) extension: Option<Box<Call>>,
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
    /// An extension was granted. Its caller cannot tell whether Redis decided that.
    Extended,
}

/// Each `usize` is the limiter whose relay is at fault, and the worker beside it.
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
    Restart {
        keeps_data: bool,
    },
    /// The worker stops for this long, with its clock and its traffic, and then goes on.
    Pause(usize, Duration),
    /// The worker stops for good, and a new one takes its place.
    Kill(usize),
}

/// What one limiter and its relay said at the end.
#[derive(Debug)]
pub(crate) struct Report {
    /// The first flush reports any loss, so there are two.
    pub(crate) flushes: [Result<(), Error>; 2],
    pub(crate) health: Health,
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
#[derive(Debug)]
pub(crate) struct Kept {
    /// The users whose slot Redis lacked, though nobody else had asked for it.
    pub(crate) missing: Vec<usize>,
    /// How many slots a rival held too.
    pub(crate) doubled: u64,
    /// The users whose slot Redis still had after its release and a flush.
    pub(crate) unreleased: Vec<usize>,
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
        let (released, true_cost, is_recorded, extension) = Default::default();
        Self {
            limiter,
            request,
            started,
            decided,
            outcome,
            released,
            true_cost,
            is_recorded,
            extension,
            ban,
        }
    }
}

impl History {
    pub(crate) fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.outcome == outcome)
    }

    /// Whether Redis lost its data after deciding the ban that `denial` met, and before `call` ended.
    ///
    /// A limiter repeats a denial for up to a second, so the ban may be that much older than `denial`.
    pub(crate) fn may_have_forgotten(&self, denial: &Call, call: &Call) -> bool {
        let asked = denial.started.clock.saturating_sub(Duration::from_secs(1));
        let mut earlier = self.calls.iter().filter(|other| other.decided.clock >= asked);
        call.decided.wipes > 0 && earlier.any(|other| other.started.wipes < call.decided.wipes)
    }

    /// Adds up one of the limiters' totals.
    pub(crate) fn total(&self, count: fn(&Health) -> u64) -> u64 {
        self.limiters.iter().map(|report| count(&report.health)).sum()
    }

    pub(crate) fn summary(&self) -> String {
        let mut outcomes = BTreeMap::<_, usize>::new();
        for call in &self.calls {
            *outcomes.entry(call.outcome).or_default() += 1;
        }
        format!(
            "{:.1?}, {} faults, {outcomes:?}, {} settlements ({} lost), {} lost leases",
            self.ended.real,
            self.faults.len(),
            self.with(Outcome::Admitted).filter(|call| call.true_cost.is_some()).count(),
            self.total(Health::lost_settlements),
            self.total(Health::lost_leases),
        )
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
        write!(f, "started {started}, {outcome:?} {decided}")?;
        if let Some(left) = self.ban {
            write!(f, ", banned for {left:?}")?;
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
