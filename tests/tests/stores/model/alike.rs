//! Random calls, made on both stores.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_core::{Error, LimitStatus, Limiter, Period, Permit};
use ratelimit_tests::{Fixture, Store};

use super::end;
use super::naive::{Algorithm, DAY, Naive, NaiveBan, random_anchor};
use super::random::{
    by_id, context_of, policy_of, random_amounts, random_call, random_crowd, random_limits,
    random_true_cost,
};

const LONG_PERIODS: [(Period, u64); 2] = [(Period::Month, 31 * DAY), (Period::Year, 366 * DAY)];
const ZONES: [&str; 5] =
    ["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Kiritimati", "Pacific/Pago_Pago"];

/// With changing numbers, zones and anchors, for which there is no naive model, and to the last unit.
#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn the_stores_answer_alike() {
    let stores = [Fixture::new(Store::Memory), Fixture::new(Store::Redis)];
    let start = stores[0].clock.now();
    for seed in 100..180 {
        let rng = &mut Rng::with_seed(seed);
        let mut limits = random_limits(rng);
        for limit in limits.iter_mut().filter(|limit| limit.algorithm == Algorithm::Calendar) {
            // The window only sets the pace of the calls.
            if limit.period == Period::Week && rng.bool() {
                (limit.period, limit.window) = rng.choice(LONG_PERIODS).unwrap();
            }
        }
        let ban = (seed % 2 == 0).then(|| NaiveBan::random(rng, &limits));
        let mut running: Vec<(u64, [Permit; 2])> = Vec::new();
        stores[0].clock.set(start);
        for step in 0..250 {
            // A lease runs out unless it is renewed, which takes real time.
            let call = random_call(rng, &limits, &stores[0]);
            if limits.iter().any(|limit| limit.algorithm == Algorithm::Concurrent)
                && stores[0].clock.now() > stores[1].clock.now() + Duration::from_millis(50)
            {
                // Their records are settled as they are dropped, at the same time on both stores.
                let now = stores[0].clock.now();
                stores[0].clock.set(stores[1].clock.now());
                running.clear();
                stores[1].limiter.flush().await.unwrap();
                stores[0].clock.set(now);
            }
            if rng.usize(..20) == 0 {
                let limit = rng.choice(&mut limits).unwrap();
                let Naive { number, burst, .. } = Naive::random(rng, limit.algorithm);
                (limit.number, limit.burst) = (number, burst);
                (limit.zone, limit.anchor) = (rng.choice(ZONES).unwrap(), random_anchor(rng));
            }
            stores[1].clock.set(stores[0].clock.now());
            let (policy, context) =
                (policy_of(seed, &limits, ban.as_ref()).with_cost(call.cost), context_of(call));
            let story = format!("seed {seed}, step {step}: {call:?} under {limits:?}, {ban:?}");

            match rng.usize(..40) {
                0 => {
                    for fx in &stores {
                        fx.limiter.reset(&policy, &context).await.unwrap();
                    }
                }
                1..10 if !running.is_empty() => {
                    let (estimate, permits) = running.swap_remove(rng.usize(..running.len()));
                    let cost = random_true_cost(rng, estimate);
                    let is_dropped = rng.usize(..3) == 0;
                    for (permit, fx) in permits.into_iter().zip(&stores) {
                        end(fx, permit, (!is_dropped).then_some(cost)).await;
                    }
                }
                10..18 if !running.is_empty() => {
                    let [memory, redis] = &running[rng.usize(..running.len())].1;
                    let amounts = by_id(memory, &random_amounts(rng, &limits));
                    if rng.bool() {
                        for (id, cost) in &amounts {
                            memory.record(id, cost - 1);
                            redis.record(id, cost - 1);
                        }
                    } else {
                        let told = async |permit: &Permit| {
                            permit.extend(amounts.clone()).await.map_err(|error| wait_of(&error))
                        };
                        assert_eq!(told(memory).await, told(redis).await, "{amounts:?}, {story}");
                    }
                }
                18 if ban.is_some() => {
                    let length = Duration::from_micros(NaiveBan::length(rng, &limits));
                    for fx in &stores {
                        fx.limiter.ban(&policy, NaiveBan::ID, &context, length).await.unwrap();
                    }
                }
                _ => {
                    let crowd = random_crowd(rng);
                    let ask =
                        |fx| join_all((0..crowd).map(|_| Limiter::check(fx, &policy, &context)));
                    let (memory, redis) =
                        (ask(&stores[0].limiter).await, ask(&stores[1].limiter).await);
                    for (memory, redis) in memory.into_iter().zip(redis) {
                        assert_eq!(told(&memory), told(&redis), "{crowd} at once, {story}");
                        running.extend(
                            memory.ok().zip(redis.ok()).map(|both| (call.cost, both.into())),
                        );
                    }
                }
            }
            let peek = async |fx: &Fixture| {
                let usage = fx.limiter.peek(&policy, &context).await.unwrap();
                let reading = |limit: &LimitStatus| {
                    (limit.used(), limit.remaining(), limit.wait(), limit.refill())
                };
                usage.limits().iter().map(reading).collect::<Vec<_>>()
            };
            assert_eq!(peek(&stores[0]).await, peek(&stores[1]).await, "{story}");
        }
    }
}

/// What a caller learns: what remains of each limit, or how long to wait.
fn told(decision: &Result<Permit, Error>) -> Result<Vec<u64>, Option<Duration>> {
    match decision {
        Ok(permit) => Ok(permit.limits().iter().map(LimitStatus::remaining).collect()),
        Err(error) => Err(wait_of(error)),
    }
}

/// Beyond a century a wait is only "a century".
fn wait_of(error: &Error) -> Option<Duration> {
    assert!(error.is_limited(), "{error}");
    error.retry_after().map(|wait| wait.min(36_000 * crate::DAY))
}
