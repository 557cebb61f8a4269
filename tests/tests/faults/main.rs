//! Real Redis deployments, and what becomes of calls when they fail.

mod access;
mod backlog;
mod billing;
mod cluster;
mod credentials;
mod drill;
mod failure_modes;
mod format;
mod late_charges;
mod leases;
mod managed;
mod outages;
mod prefetch;
mod quotas;
mod sentinel;
mod settlements;
mod sharing;
mod tls;
mod urls;

use std::time::Duration;

use ratelimit_core::{
    Limiter, LimiterBuilder, ManualClock, OnStoreFailure, Policy, RateContext, policy,
};
use ratelimit_tests::{GENEROUS, eventually};

/// The default deadline.
const DEADLINE: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);
const ANYONE: &RateContext = &RateContext::new();

static THREE: Policy = policy!(name = "three", window = "1h", per_user = 3);

fn user(name: &str) -> RateContext {
    RateContext::new().user(name)
}

/// A limiter that is patient with a slow machine, and cannot pass a test by falling back on memory.
fn strict(url: &str) -> LimiterBuilder {
    Limiter::builder().redis(url).timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny)
}

fn on_clock(url: &str, clock: &ManualClock) -> Limiter {
    strict(url).clock(clock).client_time(true).build().unwrap()
}

/// How many of `calls` are admitted. Redis must decide each one.
async fn admitted(
    limiter: &Limiter,
    policy: &Policy,
    context: &RateContext,
    calls: usize,
) -> usize {
    let mut admitted = 0;
    for _ in 0..calls {
        match limiter.check(policy, context).await {
            Ok(permit) if !permit.is_degraded() => admitted += 1,
            Err(error) if error.is_limited() && !error.is_degraded() => {}
            other => panic!("Redis did not decide: {other:?}"),
        }
    }
    admitted
}

async fn remaining(limiter: &Limiter, policy: &Policy, context: &RateContext) -> Vec<u64> {
    let usage = limiter.peek(policy, context).await.unwrap();
    assert!(!usage.is_degraded());
    usage.limits().iter().map(ratelimit_core::LimitStatus::remaining).collect()
}

async fn until_healthy(limiter: &Limiter) -> Duration {
    eventually("the limiter is healthy", async || limiter.health().await.is_healthy()).await
}

/// The one problem that the limiter reports.
async fn problem(limiter: &Limiter) -> String {
    let health = limiter.health().await;
    let [problem] = health.problems() else { panic!("expected one problem: {health:?}") };
    problem.clone()
}
