//! Small histories that are written by hand, to test the checker with.
//!
//! Times are milliseconds from the start, and the clock runs at real speed until any long leap.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ratelimit_tests::{Connection, Exchange, Traffic};

use crate::history::{Call, Fault, History, Kept, Moment, Outcome, Reading, Report, WorkerReport};
use crate::rules::{Account, Request, Rule};

/// The clock's time at the start, which is a midnight.
const START: Duration = Duration::from_hours(24);
const LONG_LEAP: Duration = Duration::from_mins(11);

pub(crate) fn at(millis: u64) -> Moment {
    let real = Duration::from_millis(millis);
    Moment { real, clock: START + real, wipes: 0, leaps: 0 }
}

/// Returns a call of the one limiter and user, which is decided 1 ms after its start.
///
/// If it is admitted, granted or degraded, it runs for another millisecond.
pub(crate) fn call(rule: Rule, start: u64, cost: u64, outcome: Outcome) -> Call {
    let request = Request { cost, ..Request::plain(rule, 0) };
    let has_run = matches!(outcome, Outcome::Admitted | Outcome::Granted | Outcome::Degraded);
    let call = Call::new(0, request, [at(start), at(start + 1)], outcome, None);
    Call { released: has_run.then(|| at(start + 2)), ..call }
}

impl Call {
    pub(crate) fn settled(self, cost: u64) -> Self {
        Self { true_cost: Some(cost), ..self }
    }

    pub(crate) fn recorded(self, cost: u64) -> Self {
        Self { is_recorded: true, ..self.settled(cost) }
    }

    pub(crate) fn held_until(self, end: u64) -> Self {
        Self { released: Some(at(end)), ..self }
    }

    pub(crate) fn of_project(self, project: u8) -> Self {
        Self { request: Request { project, ..self.request }, ..self }
    }

    pub(crate) fn banned_for(self, millis: u64) -> Self {
        Self { ban: Some(Duration::from_millis(millis)), ..self }
    }

    pub(crate) fn with_extension(self, start: u64, cost: u64, outcome: Outcome) -> Self {
        let extension = call(self.request.rule, start, cost, outcome);
        let extension = Self { is_extension: true, released: None, ..extension };
        Self { extension: Some(extension.into()), ..self.held_until(start + 2) }
    }
}

/// Returns a history of one limiter, which has met no trouble and has counted what it should.
pub(crate) fn history(calls: impl IntoIterator<Item = Call>) -> History {
    let calls = Vec::from_iter(calls);
    let count = |outcome| calls.iter().filter(|call| call.outcome == outcome).count() as u64;
    let report = Report {
        falls_back: true,
        flushes: [Ok(()), Ok(())],
        degraded_calls: count(Outcome::Degraded),
        shed_calls: count(Outcome::Shed),
        lost_settlements: 0,
        unanswered_checks: 0,
        lost_leases: 0,
        traffic: Traffic::default(),
    };
    History {
        began: Instant::now(),
        ended: at(100_000),
        speed: 1,
        calls,
        faults: Vec::new(),
        limiters: vec![report],
        accounts: BTreeMap::new(),
        kept: Kept::default(),
        workers: Vec::new(),
    }
}

impl History {
    /// Gives the first calls an account each, which holds this much in the end.
    pub(crate) fn holding(mut self, balances: &[u64]) -> Self {
        for (id, (call, used)) in self.calls.iter_mut().zip(balances).enumerate() {
            call.request.account = Some(Account { id, wipes: 0 });
            self.accounts.insert(id, Reading { team: *used, own: vec![*used; 5] });
        }
        self
    }

    /// Has the limiter send a command, whose reply comes at `answered` or never.
    pub(crate) fn asking(mut self, asked: u64, answered: Option<u64>) -> Self {
        let connection = self.connection(asked, answered);
        self.limiters[0].traffic.connections.push(connection);
        self
    }

    /// Has the limiter send a command that is never answered, and count so many checks as unanswered.
    pub(crate) fn unheard(mut self, asked: u64, counted: u64) -> Self {
        self.limiters[0].unanswered_checks = counted;
        self.asking(asked, None)
    }

    /// Has the clock leap past every settlement's retries, after which so many are counted as lost.
    pub(crate) fn leaping(mut self, start: u64, lost: u64) -> Self {
        self.faults.push((at(start), Fault::LongOutage(0, LONG_LEAP)));
        let calls = self.calls.iter_mut().flat_map(|call| {
            [&mut call.started, &mut call.decided].into_iter().chain(&mut call.released)
        });
        for moment in calls.chain([&mut self.ended]).filter(|moment| moment.real > at(start).real) {
            (moment.clock, moment.leaps) = (moment.clock + LONG_LEAP, 2);
        }
        self.losing(lost)
    }

    pub(crate) fn losing(mut self, lost: u64) -> Self {
        self.limiters[0].lost_settlements = lost;
        self.limiters[0].flushes[0] = if lost > 0 { Err("lost".to_owned()) } else { Ok(()) };
        self.workers.iter_mut().for_each(|worker| worker.lost_settlements = lost);
        self
    }

    /// Adds a worker that asks Redis once, at the start, and makes these calls in one shift.
    pub(crate) fn with_shift(mut self, calls: impl IntoIterator<Item = Call>, used: u64) -> Self {
        let account = Some(Account { id: 0, wipes: 0 });
        let in_shift = |call: Call| Call { request: Request { account, ..call.request }, ..call };
        self.workers.push(WorkerReport {
            calls: calls.into_iter().map(in_shift).collect(),
            served_at_once: 1,
            was_killed: false,
            lost_settlements: 0,
            traffic: Traffic { connections: vec![self.connection(0, Some(1))], pauses: Vec::new() },
            accounts: [(0, used)].into(),
        });
        self
    }

    fn connection(&self, asked: u64, answered: Option<u64>) -> Connection {
        let instant = |millis| self.began + at(millis).real;
        let (mut connection, has_data) = (Connection::default(), answered.is_some());
        let (asked, answered) = (instant(asked), answered.map(instant));
        connection.exchanges.push(Exchange { asked, answered, has_data });
        connection
    }
}
