//! Reports what happens to one limiter's store, and keeps the totals for its health.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::Health;
use crate::clock::Clock;
use crate::metrics::{Series, set_gauge};
use crate::policy::Definition;
use crate::sampler::Sampler;
use crate::store::{Cause, Event, Loss, Report, StoreError};
use crate::time::{Micros, SECOND};

/// How long trouble that passes by itself stays among the health's problems.
const PASSING: Micros = 5 * SECOND;
/// How long a loss does.
const LASTING: Micros = 60 * SECOND;

pub(crate) struct Monitor {
    clock: Clock,
    /// The series and the incidents of each [`Cause`], in order.
    degraded: [(Series, Incidents); Cause::ALL.len()],
    evictions: Sampler,
    memory_full: Incidents,
    lost_leases: Incidents,
    lost_settlements: Incidents,
    invalid_settlements: Incidents,
    presumed_settlements: Incidents,
    unanswered_checks: Incidents,
    /// Whether memory is only the local fallback, where evictions are routine.
    is_memory_fallback: bool,
}

/// One kind of trouble.
struct Incidents {
    total: AtomicU64,
    latest: AtomicU64,
    sampler: Sampler,
}

impl Monitor {
    pub(crate) fn new(clock: Clock, is_memory_fallback: bool) -> Arc<Self> {
        register_counters();
        let of_cause = |cause| (degraded_calls(cause), Incidents::new());
        Arc::new(Self {
            clock,
            degraded: Cause::ALL.map(of_cause),
            evictions: Sampler::new(),
            memory_full: Incidents::new(),
            lost_leases: Incidents::new(),
            lost_settlements: Incidents::new(),
            invalid_settlements: Incidents::new(),
            presumed_settlements: Incidents::new(),
            unanswered_checks: Incidents::new(),
            is_memory_fallback,
        })
    }

    /// Returns the function for the limiter's stores to report with.
    pub(crate) fn report(self: &Arc<Self>) -> Report {
        let monitor = Arc::clone(self);
        Arc::new(move |event| monitor.event(event))
    }

    /// Reports a call that was decided without the store, or shed.
    pub(crate) fn degraded(&self, policy: &str, error: &StoreError) {
        let (series, incidents) = &self.degraded[error.cause() as usize];
        series.count(1);
        if error.cause() == Cause::Overload {
            self.event(Event::Failed(Cause::Overload));
        }
        if let Some(suppressed) = incidents.add(1, &self.clock) {
            let (cause, detail) = (label(error.cause()), error.detail());
            let what = if error.cause() == Cause::Overload { "shed" } else { "degraded" };
            let remedy = remedy(error.cause());
            crate::log::warning!(
                policy,
                cause,
                detail,
                suppressed,
                "a rate-limited call was {what}: {remedy}"
            );
        }
    }

    /// Reports a mistake in a settlement, which has no caller to give an error to.
    pub(crate) fn invalid_settlement(&self, policy: &Definition, problem: &str) {
        invalid_settlements().count(1);
        if let Some(suppressed) = self.invalid_settlements.add(1, &self.clock) {
            crate::log::error!(
                policy = &*policy.name,
                suppressed,
                "{problem}, so the charge stands"
            );
        }
    }

    /// Reports a ticket's settlement that got its events though it may not have been the first.
    pub(crate) fn presumed_settlement(&self, policy: &Definition) {
        presumed_settlements().count(1);
        if let Some(suppressed) = self.presumed_settlements.add(1, &self.clock) {
            crate::log::warning!(
                policy = &*policy.name,
                suppressed,
                "the store has not said whether a ticket's settlement came first, so its meter events \
                 may share their ids with another's: keep the first event of each id"
            );
        }
    }

    pub(crate) fn report_health(&self, health: &mut Health) {
        let shed = &self.degraded[Cause::Overload as usize].1;
        let all: u64 = self.degraded.iter().map(|(_, incidents)| incidents.total()).sum();
        (health.shed_calls, health.degraded_calls) =
            (shed.total(), all.saturating_sub(shed.total()));
        health.lost_leases = self.lost_leases.total();
        health.lost_settlements = self.lost_settlements.total();
        health.invalid_settlements = self.invalid_settlements.total();
        health.presumed_settlements = self.presumed_settlements.total();
        health.unanswered_checks = self.unanswered_checks.total();
        let shedding = format!("calls are being shed: {}", remedy(Cause::Overload));
        let resharding = format!("calls are degraded: {}", remedy(Cause::Resharding));
        for (incidents, lasts, problem) in [
            (&self.memory_full, PASSING, self.memory_full_message()),
            (shed, PASSING, &shedding),
            (&self.degraded[Cause::Resharding as usize].1, PASSING, &resharding),
            (&self.lost_leases, LASTING, LEASES_LOST),
            (&self.lost_settlements, LASTING, SETTLEMENTS_LOST),
        ] {
            if incidents.total() > 0 && self.clock.now() < incidents.latest.load(Relaxed) + lasts {
                health.problems.push(problem.into());
            }
        }
    }

    pub(crate) fn event(&self, event: Event<'_>) {
        let set_breaker =
            |node, value| set_gauge("ratelimit_breaker_open", &[("node", node)], value);
        match event {
            Event::Evicted { counters } => {
                evictions().count(counters as u64);
                if !self.is_memory_fallback
                    && let Some(suppressed) = self.evictions.sample()
                {
                    crate::log::warning!(
                        counters,
                        suppressed,
                        "the rate limiter's memory is full, so it evicted its least used counters: \
                         raise `max_counters` if this traffic is legitimate"
                    );
                }
            }
            Event::MemoryFull => {
                if let Some(suppressed) = self.memory_full.add(1, &self.clock) {
                    crate::log::warning!(suppressed, "{}", self.memory_full_message());
                }
            }
            Event::Answered(time) => {
                Series::new("ratelimit_store_latency_seconds", &[]).record(time);
            }
            Event::Failed(cause) => {
                store_errors(cause).count(1);
            }
            Event::NodeChanged { node } => set_breaker(node, 0),
            Event::BreakerOpened { node, cause } => {
                set_breaker(node, 1);
                crate::log::error!(node, cause, "Redis is failing, so rate limits are degraded");
            }
            Event::BreakerClosed { node } => {
                set_breaker(node, 0);
                tracing::info!(node, "Redis is back, so rate limits are shared again");
            }
            Event::Advice { node, advice } => {
                crate::log::warning!(node, "Redis needs a setting changed: {advice}");
            }
            Event::LeasesLost { leases } => {
                lost_leases().count(leases as u64);
                if let Some(suppressed) = self.lost_leases.add(leases as u64, &self.clock) {
                    crate::log::error!(leases, suppressed, "{LEASES_LOST}");
                }
            }
            Event::Unanswered => {
                unanswered_checks().count(1);
                if let Some(suppressed) = self.unanswered_checks.add(1, &self.clock) {
                    crate::log::warning!(
                        suppressed,
                        "a connection to Redis ended before it answered a check, which is presumed \
                         charged: if this goes on, find what closes the connections"
                    );
                }
            }
            Event::SettlementLost(loss) => {
                let cause = loss_label(loss);
                lost_settlements(loss).count(1);
                if let Some(suppressed) = self.lost_settlements.add(1, &self.clock) {
                    crate::log::error!(cause, suppressed, "{SETTLEMENTS_LOST}");
                }
            }
        }
    }

    fn memory_full_message(&self) -> &'static str {
        if self.is_memory_fallback {
            "the local fallback is full of counters in use, so an outage would forget some: raise `max_counters`"
        } else {
            "the memory store is full of counters in use: raise `max_counters`"
        }
    }
}

const LEASES_LOST: &str = "running calls have lost their leases, so a `concurrent` limit may be \
    exceeded until they end: check whether Redis restarted or was out of reach";
const SETTLEMENTS_LOST: &str = "settlements were lost because Redis failed for too long, so some \
    counters lack a charge or a refund: bring Redis back, and correct those budgets if they matter";

impl Incidents {
    const fn new() -> Self {
        Self { total: AtomicU64::new(0), latest: AtomicU64::new(0), sampler: Sampler::new() }
    }

    /// Counts some. If they are to be logged, it returns how many lines were left out before.
    fn add(&self, count: u64, clock: &Clock) -> Option<u64> {
        self.latest.store(clock.now(), Relaxed);
        self.total.fetch_add(count, Relaxed);
        self.sampler.sample()
    }

    fn total(&self) -> u64 {
        self.total.load(Relaxed)
    }
}

/// Makes each of the limiter's own series exist, so that an alert sees its first increase.
pub(super) fn register_counters() {
    for cause in Cause::ALL {
        degraded_calls(cause).register();
        // Full memory is no error of Redis.
        if cause != Cause::MemoryFull {
            store_errors(cause).register();
        }
    }
    for loss in [Loss::Overflow, Loss::Expired] {
        lost_settlements(loss).register();
    }
    lost_leases().register();
    invalid_settlements().register();
    presumed_settlements().register();
    unanswered_checks().register();
    evictions().register();
    for name in ["ratelimit_meter_events_waiting", "ratelimit_meter_oldest_event_seconds"] {
        Series::new(name, &[]).register_gauge();
    }
}

fn degraded_calls(cause: Cause) -> Series {
    Series::new("ratelimit_degraded_total", &[("cause", label(cause))])
}

fn store_errors(cause: Cause) -> Series {
    Series::new("ratelimit_store_errors_total", &[("kind", label(cause))])
}

fn lost_settlements(loss: Loss) -> Series {
    Series::new("ratelimit_settlements_lost_total", &[("cause", loss_label(loss))])
}

fn lost_leases() -> Series {
    Series::new("ratelimit_leases_lost_total", &[])
}

fn invalid_settlements() -> Series {
    Series::new("ratelimit_settlements_invalid_total", &[])
}

fn presumed_settlements() -> Series {
    Series::new("ratelimit_settlements_presumed_total", &[])
}

fn unanswered_checks() -> Series {
    Series::new("ratelimit_checks_unanswered_total", &[])
}

fn evictions() -> Series {
    Series::new("ratelimit_evictions_total", &[])
}

fn loss_label(loss: Loss) -> &'static str {
    match loss {
        Loss::Overflow => "overflow",
        Loss::Expired => "expired",
    }
}

fn label(cause: Cause) -> &'static str {
    match cause {
        Cause::Timeout => "timeout",
        Cause::Connection => "connection",
        Cause::Refused => "refused",
        Cause::Resharding => "resharding",
        Cause::Overload => "overload",
        Cause::MemoryFull => "memory_full",
    }
}

fn remedy(cause: Cause) -> &'static str {
    match cause {
        Cause::Timeout => {
            "Redis was silent, so check it and its network, or raise RATE_LIMIT_TIMEOUT"
        }
        Cause::Connection | Cause::Refused => "Redis did not serve it, so run `ratelimit check`",
        Cause::Resharding => "a hash slot is being moved, so finish the resharding",
        Cause::Overload => {
            "more calls arrive than Redis can decide, so lower the load or add shards"
        }
        Cause::MemoryFull => "its counter found no room, so raise `max_counters`",
    }
}
