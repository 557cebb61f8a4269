//! When Redis was not answering one limiter in time, as its relay recorded it.
//!
//! Nothing here comes from the schedule of faults, so a busy machine counts as what it caused.

use std::ops::Range;
use std::time::{Duration, Instant};

use ratelimit_tests::{Connection, Traffic};

use crate::history::{Call, History, Moment};
use crate::world::TIMEOUT;

/// How much earlier or later than the relay the limiter may see something.
const MARGIN: Duration = Duration::from_millis(100);
/// How long a limiter whose thread is kept waiting may take to notice that Redis is back.
const RECOVERY: Duration = Duration::from_secs(1);
/// The limiter's wait starts before the relay's, so a shorter silence than its timeout counts.
const SILENCE: Duration = TIMEOUT.saturating_sub(Duration::from_millis(50));

/// Times are real, and counted from the start of the run.
#[derive(Debug)]
pub(crate) struct Trouble {
    /// Each runs from a silence or a cut connection to the next answer. They are in order.
    pub(crate) spans: Vec<Range<Duration>>,
    /// When each command was sent whose reply the limiter may never have read.
    lost: Vec<Duration>,
    /// When a connection was being cut, so that the limiter may have sent what the relay never read.
    cuts: Vec<Range<Duration>>,
}

impl Trouble {
    /// `admitted` has the start and the decision of the limiter's admitted calls, in order.
    pub(crate) fn new(traffic: &Traffic, admitted: &[[Moment; 2]], history: &History) -> Self {
        let (began, end) = (history.began, history.began + history.ended.real);
        let mut failures = traffic.pauses.clone();
        failures.retain(|pause| pause.end - pause.start >= SILENCE);
        let (mut lost, mut cuts) = (Vec::new(), Vec::new());
        for (index, connection) in traffic.connections.iter().enumerate() {
            for silence in silences(connection, traffic, end) {
                // A connection that is replaced may stay open and silent, and holds no new call up.
                let later = answers(&traffic.connections[index + 1..]);
                let ended = later.filter(|at| *at >= silence.start).fold(silence.end, Instant::min);
                failures.push(silence.start..ended);
            }
            let doubtful = connection.closed.map_or(end, |closed| {
                let doubtful = before_pause(traffic, closed).checked_sub(MARGIN).unwrap();
                // A limiter that gives up a sound connection has no excuse in that.
                failures.extend(connection.was_cut.then_some(doubtful..closed));
                let noticed = after_pause(traffic, closed + MARGIN);
                cuts.extend(connection.was_cut.then_some(doubtful - began..noticed - began));
                doubtful
            });
            let exchanges = connection.exchanges.iter();
            let unread = exchanges.filter(|sent| sent.answered.is_none_or(|at| at > doubtful));
            lost.extend(unread.map(|sent| sent.asked - began));
        }
        failures.sort_by_key(|failure| failure.start);

        let mut spans: Vec<Range<Duration>> = Vec::new();
        for failure in failures {
            let answer =
                answers(&traffic.connections).filter(|at| *at >= failure.end).min().unwrap_or(end);
            // The next call that Redis admits shows that the limiter has seen the answer too.
            let next = admitted.iter().find(|[started, _]| began + started.real >= answer);
            let seen =
                next.map_or(answer, |[_, decided]| (began + decided.real).min(answer + RECOVERY));
            let span =
                failure.start - began..after_pause(traffic, answer + MARGIN).max(seen) - began;
            match spans.last_mut() {
                Some(open) if span.start <= open.end => open.end = open.end.max(span.end),
                _ => spans.push(span),
            }
        }
        Self { spans, lost, cuts }
    }

    /// Returns the length of the longest trouble between two times, if there was any.
    pub(crate) fn longest(&self, from: Duration, to: Duration) -> Option<Duration> {
        self.spans
            .iter()
            .filter_map(|span| span.end.min(to).checked_sub(span.start.max(from)))
            .max()
    }

    /// Whether there was none between the call's start and its decision.
    pub(crate) fn spares(&self, call: &Call) -> bool {
        self.longest(call.started.real, call.decided.real).is_none()
    }

    /// Whether the call may have been in a command whose reply was lost for good.
    pub(crate) fn may_have_lost(&self, call: &Call) -> bool {
        let sending = call.started.real..call.decided.real + TIMEOUT;
        self.lost.iter().any(|asked| sending.contains(asked))
            || self.cuts.iter().any(|cut| cut.start < call.decided.real && sending.start < cut.end)
    }
}

/// Returns when each script's reply was delivered.
fn answers(connections: &[Connection]) -> impl Iterator<Item = Instant> {
    let exchanges = connections.iter().flat_map(|connection| &connection.exchanges);
    exchanges.filter(|sent| sent.has_data).filter_map(|sent| sent.answered)
}

/// Returns the spans in which a reply was owed and none had come for too long.
fn silences(connection: &Connection, traffic: &Traffic, end: Instant) -> Vec<Range<Instant>> {
    let (mut silences, mut last_reply) = (Vec::new(), None);
    for exchange in &connection.exchanges {
        let asked = before_pause(traffic, exchange.asked);
        let since = last_reply.map_or(asked, |reply| asked.max(reply));
        let until = exchange.answered.or(connection.closed).unwrap_or(end);
        if until - since >= SILENCE {
            silences.push(since + SILENCE..until);
        }
        last_reply = Some(until);
    }
    silences
}

/// Returns the earliest that something can have happened which the relay saw at `seen`.
fn before_pause(traffic: &Traffic, seen: Instant) -> Instant {
    let catching_up = Duration::from_millis(5);
    let pause =
        traffic.pauses.iter().find(|pause| (pause.start..pause.end + catching_up).contains(&seen));
    pause.map_or(seen, |pause| pause.start)
}

/// Moves a deadline that falls in a pause to a margin after it.
fn after_pause(traffic: &Traffic, deadline: Instant) -> Instant {
    let pause = traffic.pauses.iter().find(|pause| pause.contains(&deadline));
    pause.map_or(deadline, |pause| pause.end + MARGIN)
}
