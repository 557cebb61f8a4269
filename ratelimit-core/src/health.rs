//! How a limiter is doing.

/// The state of a limiter's store and overrides, from [`Limiter::health`](crate::Limiter::health).
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub(crate) problems: Vec<String>,
    pub(crate) counters: usize,
    pub(crate) evictions: u64,
    pub(crate) degraded_calls: u64,
    pub(crate) shed_calls: u64,
    pub(crate) lost_leases: u64,
    pub(crate) lost_settlements: u64,
    pub(crate) invalid_settlements: u64,
    pub(crate) unanswered_checks: u64,
    pub(crate) presumed_settlements: u64,
    pub(crate) pending_changes: usize,
    pub(crate) waiting_events: usize,
    #[cfg(feature = "overrides")]
    pub(crate) overrides_problem: Option<String>,
    #[cfg(feature = "overrides")]
    pub(crate) unmatched_overrides: Vec<String>,
}

impl Health {
    /// Whether there are no [`problems`](Self::problems).
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// What is wrong, in a line for each Redis node that is failing, for full memory or calls shed in
    /// the last five seconds, and for leases or settlements lost in the last minute.
    #[must_use]
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// The counters in this process's memory. With Redis, those kept for an outage.
    #[must_use]
    pub fn counters(&self) -> usize {
        self.counters
    }

    /// How many counters in use were dropped from memory to stay under the cap.
    #[must_use]
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// How many calls the failure mode has decided, because the store failed or was full.
    #[must_use]
    pub fn degraded_calls(&self) -> u64 {
        self.degraded_calls
    }

    /// How many calls Redis never decided, because too many were waiting for it.
    #[must_use]
    pub fn shed_calls(&self) -> u64 {
        self.shed_calls
    }

    /// How many running calls have lost a `concurrent` slot that could not be taken again.
    #[must_use]
    pub fn lost_leases(&self) -> u64 {
        self.lost_leases
    }

    /// How many settlements never reached Redis.
    #[must_use]
    pub fn lost_settlements(&self) -> u64 {
        self.lost_settlements
    }

    /// How many records and settlements were mistakes, such as an unknown id or an expired ticket, and so changed nothing.
    #[must_use]
    pub fn invalid_settlements(&self) -> u64 {
        self.invalid_settlements
    }

    /// How many checks Redis was sent and never answered. Each is presumed charged.
    #[must_use]
    pub fn unanswered_checks(&self) -> u64 {
        self.unanswered_checks
    }

    /// How many changes to counters Redis is yet to confirm: settlements, and calls admitted without it.
    #[must_use]
    pub fn pending_changes(&self) -> usize {
        self.pending_changes
    }

    /// How many meter events are yet to be acknowledged.
    #[must_use]
    pub fn waiting_events(&self) -> usize {
        self.waiting_events
    }

    /// How many settlements of tickets got their meter events before the store said that they had won.
    #[must_use]
    pub fn presumed_settlements(&self) -> u64 {
        self.presumed_settlements
    }

    /// Why the latest change to the overrides file was refused. Needs the `overrides` feature.
    ///
    /// The last good file is still in use, so this does not make the limiter unhealthy.
    #[cfg(feature = "overrides")]
    #[must_use]
    pub fn overrides_problem(&self) -> Option<&str> {
        self.overrides_problem.as_deref()
    }

    /// A line for each setting and exemption that has matched no call in this process, such as a
    /// misspelled one. The lines quote users and tenants. Needs the `overrides` feature.
    #[cfg(feature = "overrides")]
    #[must_use]
    pub fn unmatched_overrides(&self) -> &[String] {
        &self.unmatched_overrides
    }
}
