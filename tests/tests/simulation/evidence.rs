//! A history, with what follows from it about who decided each call and when Redis had its settlement.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::history::{Call, History, Moment, Outcome};
use crate::rules::{Request, Rule};
use crate::trouble::Trouble;

/// How long a settlement that failed, or that waits for another, may take to be sent. It is real time.
const RESENDING: Duration = Duration::from_millis(250);

pub(crate) struct Evidence<'a> {
    pub(crate) history: &'a History,
    /// The history's calls, and each extension as a call of its own.
    ///
    /// What was granted is `Admitted` here if only Redis can have granted it.
    pub(crate) calls: Vec<Call>,
    pub(crate) troubles: Vec<Trouble>,
    /// When each limiter's admitted calls started and were decided, in the order of their starts.
    round_trips: Vec<Vec<[Moment; 2]>>,
}

impl<'a> Evidence<'a> {
    pub(crate) fn of(history: &'a History) -> Self {
        let mut round_trips = vec![Vec::new(); history.limiters.len()];
        for call in history.calls.iter().filter(|call| call.outcome == Outcome::Admitted) {
            round_trips[call.limiter].push([call.started, call.decided]);
        }
        for own in &mut round_trips {
            own.sort_by_key(|[started, _]| started.real);
        }
        let troubles: Vec<_> = (history.limiters.iter().zip(&round_trips))
            .map(|(report, own)| Trouble::new(&report.traffic, own, history))
            .collect();
        let resolve = |call: &mut Call| {
            let is_sure =
                !history.limiters[call.limiter].falls_back || troubles[call.limiter].spares(call);
            if call.outcome == Outcome::Granted && is_sure {
                call.outcome = Outcome::Admitted;
            }
        };
        let mut calls = Vec::new();
        for mut call in history.calls.iter().cloned() {
            resolve(&mut call);
            // A refund takes the newest charge first, so the extension keeps only what exceeds the rest.
            let earlier = call.request.cost + call.overspend();
            let kept = call.final_cost().saturating_sub(earlier);
            if let Some(extension) = call.extension.as_deref_mut() {
                resolve(extension);
                let true_cost = Some(kept.min(extension.request.cost));
                calls.push(Call { true_cost, ..extension.clone() });
            }
            calls.push(call);
        }
        Self { history, calls, troubles, round_trips }
    }

    pub(crate) fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.outcome == outcome)
    }

    pub(crate) fn summary(&self) -> String {
        let mut outcomes = BTreeMap::<_, usize>::new();
        for call in &self.calls {
            *outcomes.entry(call.outcome).or_default() += 1;
        }
        format!(
            "{:.1?}, {} faults, {outcomes:?}, {} lost settlements, {} unanswered checks, {} lost leases",
            self.history.ended.real,
            self.history.faults.len(),
            self.history.total(|report| report.lost_settlements),
            self.history.total(|report| report.unanswered_checks),
            self.history.total(|report| report.lost_leases),
        )
    }

    pub(crate) fn is_calm(&self, call: &Call) -> bool {
        self.troubles[call.limiter].spares(call)
    }

    /// Whether Redis may have charged the check, and its limiter never heard.
    pub(crate) fn may_be_unheard(&self, call: &Call) -> bool {
        !call.is_decided_by_redis() && self.troubles[call.limiter].may_have_lost(call)
    }

    /// Returns how much of its check and its extension the call took back though Redis may never have had it.
    pub(crate) fn stray_refund(&self, call: &Call) -> u64 {
        let refund = |check: &Call, kept: u64| {
            let is_stray = call.released.is_some() && self.may_be_unheard(check);
            if is_stray { check.request.cost.saturating_sub(kept) } else { 0 }
        };
        let (last, earlier) = (call.final_cost(), call.request.cost + call.overspend());
        let extension = call.extension.as_deref().filter(|_| call.extended() > 0);
        refund(call, last)
            + extension.map_or(0, |check| refund(check, last.saturating_sub(earlier)))
    }

    /// Returns the most that refunds of charges that Redis lacked can have taken from the counter of `next`.
    pub(crate) fn stray_refunds(&self, next: &Call) -> u64 {
        let Request { rule, user, .. } = next.request;
        let earlier = self.calls.iter().filter(|call| {
            (call.request.rule, call.request.user) == (rule, user)
                && call.started.real < next.decided.real
                && call.started.clock + 2 * rule.reach() >= next.started.clock
        });
        let stray = |call: &Call| {
            let is_gone = call.started.wipes < next.decided.wipes || self.may_have_lost(call);
            let is_unstamped = call.released.is_some() && self.may_be_summed(call);
            if is_gone && is_unstamped {
                call.peak() - call.final_cost()
            } else {
                self.stray_refund(call)
            }
        };
        earlier.map(stray).sum()
    }

    /// Whether the call's changes may have waited, and so been summed with others.
    pub(crate) fn may_be_summed(&self, call: &Call) -> bool {
        let (from, to) =
            (call.started.real.saturating_sub(RESENDING), call.released.unwrap_or(call.decided));
        self.troubles[call.limiter].longest(from, to.real).is_some()
    }

    /// Whether one of the losses that its limiter counts may be the call's.
    pub(crate) fn may_have_lost(&self, call: &Call) -> bool {
        self.history.limiters[call.limiter].lost_settlements > 0 && self.may_have_expired(call)
    }

    /// Returns the latest that Redis can have dated the call's check.
    pub(crate) fn dated_by(&self, call: &Call) -> Moment {
        if call.outcome == Outcome::Admitted { call.decided } else { self.settled_by(call) }
    }

    /// Returns a moment by which Redis had all that the call will ever send it.
    ///
    /// Settlements go ahead of calls, so they have arrived once two later calls in a row have been
    /// answered without trouble. That holds however slow the machine is.
    pub(crate) fn settled_by(&self, call: &Call) -> Moment {
        let (trips, spans) = (&self.round_trips[call.limiter], &self.troubles[call.limiter].spans);
        let first_from = |from| trips.get(trips.partition_point(|trip| trip[0].real < from));
        let ended = call.released.unwrap_or(call.decided).real;
        // The refund of an overspend waits for that overspend's reply.
        let mut from = if call.overspend() > 0 { ended + RESENDING } else { ended };
        while let Some([started, decided]) = first_from(from)
            && let Some([_, last]) = first_from(decided.real)
        {
            let mut since = spans.iter().filter(|span| span.end + RESENDING >= call.started.real);
            match since.find(|span| span.start <= last.real && span.end + RESENDING > started.real)
            {
                Some(span) => from = span.end + RESENDING,
                None => return *last,
            }
        }
        self.history.ended
    }

    /// Returns when the fault began in which the clock leapt past the end of a settlement's retries.
    pub(crate) fn long_leap(&self) -> Option<Moment> {
        let mut faults = self.history.faults.iter();
        faults.find(|(_, fault)| fault.outlasts_retries()).map(|(at, _)| *at)
    }

    /// Whether the call started before the long leap was over.
    pub(crate) fn is_before_long_leap(&self, call: &Call) -> bool {
        self.long_leap().is_some_and(|at| call.started.leaps <= at.leaps + 1)
    }

    /// Whether a settlement of the call can have been waiting at the long leap, and so be lost.
    pub(crate) fn may_have_expired(&self, call: &Call) -> bool {
        self.is_before_long_leap(call)
            && self.long_leap().is_some_and(|at| self.settled_by(call).leaps > at.leaps)
    }
}

/// Groups calls by the counter of their rule, each group in the order of its decisions.
pub(crate) fn by_counter<'a>(
    calls: impl IntoIterator<Item = &'a Call>,
) -> BTreeMap<(Rule, usize), Vec<&'a Call>> {
    let mut counters = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        // An extension leaves a rule that counts members alone.
        if !call.is_extension || call.request.rule.counts_cost() {
            counters.entry((call.request.rule, call.request.user)).or_default().push(call);
        }
    }
    for calls in counters.values_mut() {
        calls.sort_by_key(|call| (call.decided.clock, call.decided.real));
    }
    counters
}
