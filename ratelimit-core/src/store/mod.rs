//! Where counters are kept.
//!
//! A store decides all the lines of a call in one atomic step: it charges every one or none.

mod line;
mod memory;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::sync::Arc;

pub(crate) use self::line::{Key, Line, Lines};
pub(crate) use self::memory::{ExpressLine, MemoryStore};
use crate::policy::{Kind, Shape, Terms};
use crate::{Health, OnStoreFailure, RateContext};

/// Why the store could not answer.
pub(crate) type Failure = Arc<str>;

/// A store's answer to a check. The lines hold the details.
#[derive(Clone, Debug)]
pub(crate) enum Verdict {
    Admitted { is_degraded: bool },
    Denied { is_degraded: bool },
    Unavailable(Failure),
}

/// A call's business with the store, from its check to its settlement.
#[derive(Debug, Default)]
pub(crate) struct Claim {
    /// Their stamps are of charges in this process's memory.
    pub(crate) lines: Lines,
    #[cfg(feature = "redis")]
    remote: Option<Box<redis::Remote>>,
}

impl Claim {
    pub(crate) fn slots(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.demand.kind == Kind::Concurrent)
    }
}

/// Writes that are on their way to the store. They get there whether or not this is awaited.
#[derive(Debug, Default)]
pub(crate) struct Delivery {
    #[cfg(feature = "redis")]
    tasks: Vec<tokio::task::JoinHandle<()>>,
}

impl Delivery {
    #[cfg_attr(not(feature = "redis"), expect(clippy::unused_async))]
    pub(crate) async fn arrival(self) {
        #[cfg(feature = "redis")]
        for task in self.tasks {
            drop(task.await);
        }
    }
}

/// Counters in memory, which decide alone or stand behind Redis.
///
/// Behind Redis they record what Redis admitted, so that an outage hands out no fresh budgets.
#[derive(Debug)]
pub(crate) struct Store {
    pub(crate) memory: Arc<MemoryStore>,
    #[cfg(feature = "redis")]
    pub(crate) redis: Option<redis::RedisStore>,
    pub(crate) on_failure: OnStoreFailure,
}

#[cfg_attr(
    not(feature = "redis"),
    expect(unused_variables, clippy::unused_async, clippy::unused_self, clippy::unnecessary_wraps)
)]
impl Store {
    /// The memory store, unless it only stands behind Redis.
    #[inline]
    pub(crate) fn memory_alone(&self) -> Option<&MemoryStore> {
        #[cfg(feature = "redis")]
        if self.redis.is_some() {
            return None;
        }
        Some(&self.memory)
    }

    /// Decides the claim, if that needs no I/O.
    #[inline]
    pub(crate) fn check_here(&self, claim: &mut Claim, terms: &Terms) -> Option<Verdict> {
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            let is_known = !terms.settled
                && redis.recall_denial(&mut claim.lines)
                && !self.memory.expects_news(&claim.lines);
            return is_known.then_some(Verdict::Denied { is_degraded: false });
        }
        Some(self.memory.check(&mut claim.lines, self.failure_mode(terms) == OnStoreFailure::Deny))
    }

    /// Takes from the context what the asynchronous methods need.
    pub(crate) fn address(
        &self,
        claim: &mut Claim,
        shape: &Shape,
        context: &RateContext,
        ipv6_prefix: u8,
    ) {
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            claim.remote = Some(Box::new(redis.address(&claim.lines, shape, context, ipv6_prefix)));
        }
    }

    pub(crate) async fn check(&self, claim: &mut Claim, terms: &Terms) -> Verdict {
        let mode = self.failure_mode(terms);
        #[cfg(feature = "redis")]
        if let (Some(redis), Some(remote)) = (&self.redis, &mut claim.remote) {
            return match (redis.check(&mut claim.lines, remote, terms).await, mode) {
                (Ok(true), _) => {
                    self.memory.record(&mut claim.lines);
                    Verdict::Admitted { is_degraded: false }
                }
                (Ok(false), _) => {
                    self.memory.record_denial(&claim.lines);
                    Verdict::Denied { is_degraded: false }
                }
                (Err(failure), OnStoreFailure::Deny) => Verdict::Unavailable(failure),
                (Err(_), OnStoreFailure::Allow) => {
                    claim.lines.clear();
                    Verdict::Admitted { is_degraded: true }
                }
                (Err(_), OnStoreFailure::Local) => match self.memory.check(&mut claim.lines, false)
                {
                    Verdict::Denied { .. } => Verdict::Denied { is_degraded: true },
                    _ => Verdict::Admitted { is_degraded: true },
                },
            };
        }
        self.memory.check(&mut claim.lines, mode == OnStoreFailure::Deny)
    }

    /// Reads the lines without charging them, and gives whether the answer is degraded.
    pub(crate) async fn peek(&self, claim: &mut Claim, terms: &Terms) -> Result<bool, Failure> {
        #[cfg(feature = "redis")]
        if let (Some(redis), Some(remote)) = (&self.redis, &claim.remote) {
            let Err(failure) = redis.peek(&mut claim.lines, remote).await else { return Ok(false) };
            match self.failure_mode(terms) {
                OnStoreFailure::Deny => return Err(failure),
                OnStoreFailure::Local => self.memory.peek(&mut claim.lines),
                OnStoreFailure::Allow => {}
            }
            return Ok(true);
        }
        self.memory.peek(&mut claim.lines);
        Ok(false)
    }

    pub(crate) async fn reset(&self, claim: &Claim) -> Result<(), Failure> {
        self.memory.reset(&claim.lines);
        #[cfg(feature = "redis")]
        if let (Some(redis), Some(remote)) = (&self.redis, &claim.remote) {
            return redis.reset(&claim.lines, remote).await;
        }
        Ok(())
    }

    /// Frees an admitted claim's slots, and gives each other line the cost that `true_cost` says.
    pub(crate) fn settle(
        &self,
        claim: &mut Claim,
        true_cost: impl Fn(&Line) -> Option<u64>,
    ) -> Delivery {
        let adjust = |line: &Line| match line.demand.kind {
            Kind::Concurrent => line.adjusted_to(0),
            _ => line.adjusted_to(true_cost(line)?),
        };
        self.memory.adjust(&claim.lines.iter().filter_map(adjust).collect::<Lines>());
        #[cfg(feature = "redis")]
        if let (Some(redis), Some(remote)) = (&self.redis, claim.remote.take()) {
            return Delivery { tasks: redis.settle(*remote, adjust) };
        }
        Delivery::default()
    }

    pub(crate) async fn health(&self) -> Health {
        #[cfg(feature = "redis")]
        if let Some(redis) = &self.redis {
            return Health { problems: redis.problems().await, ..self.memory.health() };
        }
        self.memory.health()
    }

    #[inline]
    fn failure_mode(&self, terms: &Terms) -> OnStoreFailure {
        terms.on_store_failure.unwrap_or(self.on_failure)
    }
}
