//! How a limiter's store is doing.

/// The state of a limiter's store, from [`Limiter::health`](crate::Limiter::health).
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub(crate) problems: Vec<String>,
    pub(crate) counters: usize,
    pub(crate) evictions: u64,
}

impl Health {
    /// Whether the store can decide every call.
    #[must_use]
    pub fn is_healthy(&self) -> bool {
        self.problems.is_empty()
    }

    /// What is wrong, in a line for each Redis node that is failing or for a full memory store.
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
}
