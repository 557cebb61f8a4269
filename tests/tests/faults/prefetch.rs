//! Slices that are charged ahead, and spent without Redis.

mod giving_back;
mod options;

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use ratelimit_core::{Limit, Limiter, ManualClock, Period, Policy, RateContext, policy};
use ratelimit_tests::{Redis, eventually};

use crate::{ANYONE, SECOND, admitted, on_clock, remaining, strict, user};

static BUSY: Policy = policy!(
    name = "busy",
    per_user = sliding(1_000_000, "1h"),
    global = fixed(1_000_000, "1h"),
    global = calendar(1_000_000, "month"),
    prefetch,
);

static ROOMY: Policy =
    policy!(name = "roomy", global = sliding(1_000_000, "1h", name = "all"), prefetch);

/// Calls until the process holds slices, and returns how many calls that took.
async fn warm_up(limiter: &Limiter, policy: &Policy, context: &RateContext) -> u64 {
    for calls in (100..).step_by(100).take(50) {
        assert_eq!(admitted(limiter, policy, context, 100).await, 100);
        if remaining(limiter, policy, context)
            .await
            .iter()
            .all(|left| left + calls + 10 < 1_000_000)
        {
            return calls;
        }
    }
    panic!("no slice was charged");
}

#[tokio::test]
async fn a_busy_caller_seldom_reaches_redis_and_what_it_leaves_goes_back() {
    let (redis, clock, ada) = (Redis::start(), ManualClock::new(), &user("ada"));
    let limiter = on_clock(&redis.url(), &clock);
    let first = warm_up(&limiter, &BUSY, ada).await;
    for round in 0..200 {
        assert_eq!(admitted(&limiter, &BUSY, ada, 100).await, 100);
        clock.advance(SECOND / 100);
        // This stands for the time in which a renewal is answered.
        limiter.peek(&BUSY, ada).await.unwrap_or_else(|error| panic!("{round}: {error}"));
    }
    assert!(redis.script_calls() < 1_000, "{}", redis.script_calls());

    let permit = limiter.check(&BUSY.with_cost(3), ada).await.unwrap();
    permit.settle(1).await;
    clock.advance(SECOND);
    let exact = [1_000_000 - first - 20_001; 3];
    eventually("only what was spent is used", async || {
        remaining(&limiter, &BUSY, ada).await == exact
    })
    .await;
}

#[tokio::test]
async fn a_flush_gives_the_slices_back_and_a_reset_forgets_them() {
    let (redis, clock, ada) = (Redis::start(), ManualClock::new(), &user("ada"));
    let limiter = on_clock(&redis.url(), &clock);
    let exact = [1_000_000 - warm_up(&limiter, &BUSY, ada).await; 3];
    limiter.flush().await.unwrap();
    assert_eq!(remaining(&limiter, &BUSY, ada).await, exact);

    warm_up(&limiter, &BUSY, ada).await;
    limiter.reset(&BUSY, ada).await.unwrap();
    admitted(&limiter, &BUSY, ada, 1).await;
    assert_eq!(remaining(&limiter, &BUSY, ada).await, [999_999; 3]);
}

#[tokio::test]
async fn a_rare_caller_a_small_limit_and_memory_are_never_prefetched() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let (limiter, memory) = (on_clock(&redis.url(), &clock), Limiter::memory());
    for call in 0..300 {
        admitted(&limiter, &BUSY, &user(&(call % 30).to_string()), 1).await;
    }
    assert_eq!(remaining(&limiter, &BUSY, &user("0")).await, [999_990, 999_700, 999_700]);

    let small = policy!(name = "small", global = sliding(60, "1h"), prefetch);
    admitted(&limiter, &small, ANYONE, 40).await;
    assert_eq!(remaining(&limiter, &small, ANYONE).await, [20]);
    admitted(&memory, &BUSY, &user("ada"), 500).await;
    assert_eq!(remaining(&memory, &BUSY, &user("ada")).await, [999_500; 3]);
}

#[tokio::test]
async fn a_call_that_is_too_heavy_for_a_slice_makes_none_larger() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let limiter = on_clock(&redis.url(), &clock);
    let light = warm_up(&limiter, &ROOMY, ANYONE).await + 300;
    limiter.check(&ROOMY.with_cost(100_000), ANYONE).await.unwrap();
    assert_eq!(admitted(&limiter, &ROOMY, ANYONE, 300).await, 300);
    let held = 900_000 - light - remaining(&limiter, &ROOMY, ANYONE).await[0];
    assert!(held <= 2 * light, "{held} are held after {light} light calls");
}

#[tokio::test]
async fn a_slice_is_spent_only_in_its_life_its_period_and_under_its_number() {
    let sliding = |number, window| Limit::sliding(number, window * SECOND);
    for (limit, start, life, other) in [
        (sliding(1_000_000, 3_600), 0, SECOND, sliding(10, 3_600)),
        (sliding(1_000_000, 16), 0, SECOND / 4, sliding(10, 16)),
        (
            Limit::fixed(1_000_000, 3_600 * SECOND),
            3_599_900,
            SECOND / 10,
            Limit::fixed(10, 3_600 * SECOND),
        ),
        (
            Limit::calendar(1_000_000, Period::Day),
            86_399_700,
            3 * SECOND / 10,
            Limit::calendar(10, Period::Day),
        ),
    ] {
        let (mut redis, clock) = (Redis::start(), ManualClock::new());
        clock.advance(Duration::from_millis(start));
        let limiter = strict(&redis.url()).clock(&clock).client_time(true).build().unwrap();
        let [policy, lowered] = [limit, other]
            .map(|limit| Policy::builder("p").global(limit).prefetch().build().unwrap());
        warm_up(&limiter, &policy, ANYONE).await;
        assert!(limiter.check(&lowered, ANYONE).await.unwrap_err().is_limited());

        // From here on only a slice can admit a call.
        redis.kill();
        clock.advance(life.saturating_sub(Duration::from_micros(1)));
        assert!(!limiter.check(&policy, ANYONE).await.unwrap().is_degraded());
        clock.advance(Duration::from_micros(1));
        assert!(limiter.check(&policy, ANYONE).await.unwrap_err().is_unavailable());
    }
}

#[tokio::test]
async fn a_sliding_slice_counts_for_a_window_from_its_end() {
    let (redis, clock, stopped) = (Redis::start(), ManualClock::new(), ManualClock::new());
    let policy = policy!(name = "p", global = sliding(1_000_000, "2m"), prefetch);
    // Its clock stands still, so it gives nothing back, as if it had been killed.
    let killed = on_clock(&redis.url(), &stopped);
    let spent = warm_up(&killed, &policy, ANYONE).await;
    let survivor = on_clock(&redis.url(), &clock);
    clock.advance(Duration::from_micros(120_999_999));
    assert!(remaining(&survivor, &policy, ANYONE).await[0] < 1_000_000 - spent);
    clock.advance(Duration::from_micros(1));
    assert_eq!(remaining(&survivor, &policy, ANYONE).await, [1_000_000]);
}

/// Has eight processes call for three windows. Returns the step of each admitted call, and the denials.
async fn run_fleet(limit: Limit, window: Duration, calls_per_step: usize) -> (Vec<usize>, usize) {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    clock.set(UNIX_EPOCH + 21_000 * 86_400 * SECOND);
    let processes = [(); 8].map(|()| on_clock(&redis.url(), &clock));
    let policy = Policy::builder("p").global(limit).prefetch().build().unwrap();
    let (mut steps, mut denials, mut turns) = (Vec::new(), 0, processes.iter().cycle());
    for step in 0..3 * STEPS {
        let calls =
            turns.by_ref().take(calls_per_step).map(|limiter| limiter.check(&policy, ANYONE));
        for decision in join_all(calls).await {
            match decision {
                Ok(_) => steps.push(step),
                Err(error) => denials += usize::from(error.is_limited()),
            }
        }
        join_all(processes.iter().map(|limiter| limiter.peek(&policy, ANYONE))).await;
        clock.advance(window / u32::try_from(STEPS).unwrap());
    }
    assert_eq!(steps.len() + denials, 3 * STEPS * calls_per_step);
    assert!(redis.keys().iter().any(|key| key.contains(":m:")), "no slice was ever given back");
    (steps, denials)
}

/// The steps in a window, and the number of the limit.
const STEPS: usize = 250;
const NUMBER: usize = 12_500;

#[tokio::test]
async fn eight_processes_get_no_denial_at_70_percent_and_nearly_all_of_the_limit_at_twice_it() {
    for (window, is_sliding) in [(SECOND, true), (SECOND, false), (60 * SECOND, true)] {
        let limit = || {
            if is_sliding { Limit::sliding(NUMBER, window) } else { Limit::fixed(NUMBER, window) }
        };
        assert_eq!(run_fleet(limit(), window, NUMBER / STEPS * 7 / 10).await.1, 0, "{window:?}");

        let (steps, _) = run_fleet(limit(), window, 2 * NUMBER / STEPS).await;
        assert!(
            steps.len() * 100 >= 3 * NUMBER * 97,
            "{} in three windows of {window:?}",
            steps.len()
        );
        for (first, last) in steps.iter().zip(&steps[NUMBER..]) {
            assert!(
                if is_sliding { last - first >= STEPS } else { last / STEPS > first / STEPS },
                "{first}..={last}"
            );
        }
    }
}
