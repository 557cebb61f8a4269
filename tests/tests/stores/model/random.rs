//! Makes up policies and calls.

use std::time::{Duration, SystemTime};

use fastrand::Rng;
use ratelimit_core::{Permit, Policy, PolicyBuilder, RateContext};
use ratelimit_tests::Fixture;

use super::naive::{Algorithm, Call, Naive, NaiveBan};

pub(super) fn random_limits(rng: &mut Rng) -> Vec<Naive> {
    use Algorithm::{Bucket, Calendar, Concurrent, Distinct, Fixed, Sliding};
    let mut algorithms = [
        Sliding, Sliding, Sliding, Fixed, Bucket, Bucket, Distinct, Concurrent, Calendar, Calendar,
    ];
    rng.shuffle(&mut algorithms);
    let mut limits: Vec<Naive> = Vec::new();
    for algorithm in &algorithms[..rng.usize(1..=3)] {
        let limit = Naive::random(rng, *algorithm);
        if limits.iter().all(|other| other.window != limit.window) {
            limits.push(limit);
        }
    }
    // Only their names keep these two apart, and the first may have none.
    if rng.usize(..3) == 0 {
        let Naive { number, burst, .. } = Naive::random(rng, limits[0].algorithm);
        limits.push(Naive { number, burst, name: Some("twin"), ..limits[0].clone() });
    }
    limits[0].name = rng.bool().then_some("first");
    limits
}

pub(super) fn builder_of(seed: u64, limits: &[Naive]) -> PolicyBuilder {
    limits.iter().fold(Policy::builder(format!("seed{seed}")), |builder, naive| {
        builder.per(naive.is_per_user.then_some("user"), naive.limit())
    })
}

pub(super) fn policy_of(seed: u64, limits: &[Naive], ban: Option<&NaiveBan>) -> Policy {
    ban.into_iter()
        .fold(builder_of(seed, limits), |builder, ban| builder.per(["user"], ban.limit()))
        .build()
        .unwrap()
}

/// Makes up the next call, and moves the clock to it: often barely, and sometimes by a window.
pub(super) fn random_call(rng: &mut Rng, limits: &[Naive], fx: &Fixture) -> Call {
    let scale = &limits[rng.usize(..limits.len())];
    let longest = [0, 2, scale.window / 300, scale.window / 40, scale.window / 8][rng.usize(..5)];
    let pause = if rng.usize(..100) == 0 { scale.window } else { rng.u64(..=longest) };
    fx.advance(Duration::from_micros(pause));
    let at = micros(fx.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap());
    let cost = [0, 1, 1, 1, 1, rng.u64(..=scale.burst / 16 + 1), rng.u64(..=scale.burst + 1)]
        [rng.usize(..7)];
    let (user, project) = (rng.u8(..2), rng.u8(..6));
    Call::new(at, user, project, cost)
}

/// How many callers make the next call at once. Redis decides equal calls of one batch together.
pub(super) fn random_crowd(rng: &mut Rng) -> usize {
    if rng.usize(..8) == 0 { rng.usize(2..12) } else { 1 }
}

/// Makes up a true cost: nothing, a part of the estimate, all of it, or more.
pub(super) fn random_true_cost(rng: &mut Rng, estimate: u64) -> u64 {
    let part = rng.u64(1..estimate.max(2)).min(estimate);
    [0, part, part, estimate, estimate + rng.u64(1..=estimate + 2)][rng.usize(..5)]
}

pub(super) fn context_of(call: Call) -> RateContext {
    RateContext::new().user(call.user).project(call.project)
}

/// Makes up amounts for some of the limits on cost, each with its limit's position.
pub(super) fn random_amounts(rng: &mut Rng, limits: &[Naive]) -> Vec<(usize, u64)> {
    let mut amounts = Vec::new();
    for (at, limit) in limits.iter().enumerate().filter(|(_, limit)| limit.has_cost()) {
        let most = [1, limit.burst / 16 + 1, limit.burst / 2 + 1][rng.usize(..3)];
        amounts.extend((rng.usize(..3) > 0).then(|| (at, rng.u64(1..=most))));
    }
    amounts
}

/// Puts each limit's id in place of its position.
pub(super) fn by_id(permit: &Permit, amounts: &[(usize, u64)]) -> Vec<(String, u64)> {
    let limits = permit.limits();
    amounts.iter().map(|(at, amount)| (limits[*at].id().to_owned(), *amount)).collect()
}

pub(super) fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap()
}
