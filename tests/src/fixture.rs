//! A limiter on either store, for scenarios that are written once.

use std::time::Duration;

use ratelimit_core::{Limiter, LimiterBuilder, ManualClock, OnStoreFailure, Policy, RateContext};

use crate::{GENEROUS, Redis};

/// Where a limiter keeps its counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// In the test's process.
    Memory,
    /// In a server of its own.
    Redis,
}

/// A limiter on a manual clock.
#[derive(Debug)]
pub struct Fixture {
    /// On Redis it fails with `deny`, so that no test passes by falling back on memory.
    pub limiter: Limiter,
    /// The limiter's time.
    pub clock: ManualClock,
    /// The server behind it, if any.
    pub redis: Option<Redis>,
}

impl Fixture {
    /// With the default settings.
    pub fn new(store: Store) -> Self {
        Self::with(store, Limiter::builder())
    }

    /// With further settings.
    pub fn with(store: Store, builder: LimiterBuilder) -> Self {
        let (clock, redis) = (ManualClock::new(), (store == Store::Redis).then(Redis::start));
        let mut builder = builder.clock(&clock);
        if let Some(redis) = &redis {
            builder = builder.redis(redis.url()).client_time(true).timeout(GENEROUS);
            builder = builder.on_store_failure(OnStoreFailure::Deny);
        }
        Self { limiter: builder.build().unwrap(), clock, redis }
    }

    /// Moves the clock on.
    pub fn advance(&self, by: Duration) {
        self.clock.advance(by);
    }

    /// Makes `calls` calls in turn, and gives how many were admitted. The others must be denials.
    pub async fn admitted(&self, policy: &Policy, context: &RateContext, calls: usize) -> usize {
        let mut admitted = 0;
        for _ in 0..calls {
            match self.limiter.check(policy, context).await {
                Ok(_) => admitted += 1,
                Err(error) => assert!(error.is_limited(), "{error}"),
            }
        }
        admitted
    }

    /// Makes a call that must be denied, and gives its wait.
    pub async fn denied(&self, policy: &Policy, context: &RateContext) -> Option<Duration> {
        let error = self.limiter.check(policy, context).await.expect_err("the call is denied");
        assert!(error.is_limited(), "{error}");
        error.retry_after()
    }

    /// What is left of each limit.
    pub async fn remaining(&self, policy: &Policy, context: &RateContext) -> Vec<u64> {
        let usage = self.limiter.peek(policy, context).await.unwrap();
        usage.limits().iter().map(ratelimit_core::LimitStatus::remaining).collect()
    }
}

/// Makes two tests, `memory` and `redis`, of each named `async fn(Store)` or `async fn(Fixture)`.
#[macro_export]
macro_rules! on_both_stores {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn memory() {
                super::$scenario($crate::Store::Memory.into()).await;
            }

            #[tokio::test]
            #[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
            async fn redis() {
                super::$scenario($crate::Store::Redis.into()).await;
            }
        }
    )+};
}

impl From<Store> for Fixture {
    fn from(store: Store) -> Self {
        Self::new(store)
    }
}
