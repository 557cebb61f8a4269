//! The token bucket.

use std::time::Duration;

use fastrand::Rng;
use ratelimit_core::{Policy, policy};
use ratelimit_tests::{Fixture, on_both_stores};

use crate::{ANYONE, DAY, HOUR, MINUTE, SECOND, TICK};

on_both_stores!(
    idle_time_fills_a_bucket_and_no_more,
    a_burst_of_one_admits_one_of_two_calls_at_once,
    no_rounding_accumulates,
    a_lowered_bucket_clamps_what_is_used,
    past_time_refills_at_the_old_rate,
    the_largest_numbers_stay_exact,
    a_refund_leaves_out_what_has_refilled,
    a_refund_after_a_clamp_takes_nothing,
    alternating_bursts_admit_the_larger_one_and_the_refill,
    raising_a_burst_again_brings_back_what_has_not_refilled,
    a_refund_comes_off_the_debt_only_if_it_may_be_in_it,
    a_reset_clears_the_debt,
    any_mix_of_numbers_stays_within_the_largest_burst_and_rate,
    the_wait_that_peek_tells_after_a_new_rate_is_enough,
);

fn runs(per_hour: u32) -> Policy {
    policy!(name = "runs", global = bucket(per_hour, "1h", burst = per_hour * 24))
}

async fn idle_time_fills_a_bucket_and_no_more(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(5, "1m"));
    fx.admitted(&policy, ANYONE, 1).await;
    fx.advance(HOUR);
    assert_eq!(fx.admitted(&policy, ANYONE, 6).await, 5);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(12 * SECOND));
}

async fn a_burst_of_one_admits_one_of_two_calls_at_once(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(3, "1s", burst = 1));
    assert_eq!(fx.admitted(&policy, ANYONE, 1).await, 1);
    assert_eq!(fx.denied(&policy, ANYONE).await, Some(Duration::from_micros(333_334)));
}

async fn no_rounding_accumulates(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(7, "1s", burst = 10));
    let mut admitted = fx.admitted(&policy, ANYONE, 10).await;
    for _ in 0..1000 {
        fx.advance(SECOND / 10);
        admitted += fx.admitted(&policy, ANYONE, 1).await;
    }
    assert_eq!(admitted, 10 + 700);
}

async fn a_lowered_bucket_clamps_what_is_used(fx: Fixture) {
    assert_eq!(fx.admitted(&runs(100).with_cost(2400), ANYONE, 1).await, 1);
    assert_eq!(fx.denied(&runs(2), ANYONE).await, Some(30 * MINUTE));
    fx.advance(30 * MINUTE);
    assert_eq!(fx.admitted(&runs(2), ANYONE, 2).await, 1);
}

async fn past_time_refills_at_the_old_rate(fx: Fixture) {
    fx.admitted(&runs(2), ANYONE, 48).await;
    fx.advance(HOUR);
    assert_eq!(fx.remaining(&runs(100), ANYONE).await, [2400 - 46]);
}

async fn the_largest_numbers_stay_exact(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(999_999_999_999, "366d"));
    assert_eq!(fx.admitted(&policy.with_cost(999_999_999_999_u64), ANYONE, 2).await, 1);
    fx.advance((122 * DAY).saturating_sub(TICK));
    assert_eq!(fx.remaining(&policy, ANYONE).await, [333_333_333_332]);
    fx.advance(TICK);
    assert_eq!(fx.remaining(&policy, ANYONE).await, [333_333_333_333]);
}

async fn a_refund_leaves_out_what_has_refilled(fx: Fixture) {
    let policy = policy!(name = "p", global = bucket(1, "1m", burst = 10));
    let permit = fx.limiter.check(&policy.with_cost(4), ANYONE).await.unwrap();
    fx.admitted(&policy, ANYONE, 5).await;
    fx.advance(3 * MINUTE);
    permit.settle(0).await;
    assert_eq!(fx.remaining(&policy, ANYONE).await, [5]);
}

async fn a_refund_after_a_clamp_takes_nothing(fx: Fixture) {
    fx.admitted(&runs(10).with_cost(100), ANYONE, 1).await;
    let permit = fx.limiter.check(&runs(10).with_cost(100), ANYONE).await.unwrap();
    fx.denied(&runs(1), ANYONE).await;
    permit.settle(0).await;
    assert_eq!(fx.remaining(&runs(1), ANYONE).await, [0]);
}

fn each_minute(burst: u32) -> Policy {
    policy!(name = "p", global = bucket(1, "1m", burst = burst))
}

async fn alternating_bursts_admit_the_larger_one_and_the_refill(fx: Fixture) {
    for expected in [12, 1, 1] {
        let mut admitted = 0;
        for burst in [12, 6].repeat(50) {
            admitted += fx.admitted(&each_minute(burst), ANYONE, 1).await;
        }
        assert_eq!(admitted, expected);
        fx.advance(MINUTE);
    }
}

async fn raising_a_burst_again_brings_back_what_has_not_refilled(fx: Fixture) {
    fx.admitted(&each_minute(100), ANYONE, 100).await;
    assert_eq!(fx.denied(&each_minute(10), ANYONE).await, Some(MINUTE));
    fx.advance(30 * MINUTE);
    assert_eq!(fx.remaining(&each_minute(10), ANYONE).await, [10]);
    assert_eq!(fx.admitted(&each_minute(10), ANYONE, 4).await, 4);
    assert_eq!(fx.remaining(&each_minute(50), ANYONE).await, [6]);
    assert_eq!(fx.admitted(&each_minute(100), ANYONE, 100).await, 26);
}

async fn a_refund_comes_off_the_debt_only_if_it_may_be_in_it(fx: Fixture) {
    let large = fx.limiter.check(&each_minute(100).with_cost(100), ANYONE).await.unwrap();
    fx.denied(&each_minute(10), ANYONE).await;
    fx.advance(10 * MINUTE);
    let small = fx.limiter.check(&each_minute(10).with_cost(7), ANYONE).await.unwrap();
    small.settle(2).await;
    assert_eq!(fx.remaining(&each_minute(10), ANYONE).await, [8]);
    large.settle(50).await;
    assert_eq!(fx.remaining(&each_minute(10), ANYONE).await, [8]);
    assert_eq!(fx.remaining(&each_minute(100), ANYONE).await, [58]);
}

async fn a_reset_clears_the_debt(fx: Fixture) {
    fx.admitted(&each_minute(100), ANYONE, 100).await;
    fx.denied(&each_minute(10), ANYONE).await;
    if let Some(redis) = &fx.redis {
        assert_eq!(redis.keys(), ["rl:1:{p}:b1m", "rl:1:{p}:debt:b1m"]);
        assert_eq!(redis.query::<Vec<u8>>(&["GET", "rl:1:{p}:debt:b1m"])[3..], [0, 0, 0, 0, 90]);
    }
    fx.limiter.reset(&each_minute(10), ANYONE).await.unwrap();
    assert!(fx.redis.as_ref().is_none_or(|redis| redis.keys().is_empty()));
    assert_eq!(fx.remaining(&each_minute(100), ANYONE).await, [100]);
}

async fn any_mix_of_numbers_stays_within_the_largest_burst_and_rate(fx: Fixture) {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let numbers: Vec<_> =
            (0..rng.usize(2..5)).map(|_| (rng.u64(1..20), rng.u64(1..60))).collect();
        let rate = numbers.iter().map(|(rate, _)| *rate).max().unwrap();
        let burst = numbers.iter().map(|(_, burst)| *burst).max().unwrap();
        let context = crate::user(&seed.to_string());
        // The second at which each call was admitted, and what it cost in the end.
        let (mut admitted, mut running, mut now) = (Vec::new(), Vec::new(), 0);
        for _ in 0..300 {
            let pause = [0, 0, 0, 1, rng.u64(..20)][rng.usize(..5)];
            fx.advance(Duration::from_secs(pause));
            now += pause;
            let ((rate, burst), cost) = (numbers[rng.usize(..numbers.len())], rng.u64(1..8));
            let policy =
                policy!(name = "p", per_user = bucket(rate, "1m", burst = burst), cost = cost);
            if let Ok(permit) = fx.limiter.check(&policy, &context).await {
                running.push((admitted.len(), permit));
                admitted.push((now, cost));
            }
            if !running.is_empty() && rng.usize(..8) == 0 {
                let (call, permit) = running.swap_remove(rng.usize(..running.len()));
                admitted[call].1 = rng.u64(..=admitted[call].1);
                permit.settle(admitted[call].1).await;
            }
        }
        assert!((10..290).contains(&admitted.len()), "seed {seed} tests little");
        for (first, (start, _)) in admitted.iter().enumerate() {
            let mut spent = 0;
            for (end, cost) in &admitted[first..] {
                spent += cost;
                let most = burst + rate * (end - start) / 60;
                assert!(
                    spent <= most,
                    "seed {seed}: {spent} from {start} to {end} under {numbers:?}"
                );
            }
        }
    }
}

async fn the_wait_that_peek_tells_after_a_new_rate_is_enough(fx: Fixture) {
    let hourly = |number: u32| policy!(name = "p", global = bucket(number, "1h", burst = 20));
    assert_eq!(fx.admitted(&hourly(1), ANYONE, 21).await, 20);
    fx.advance(10 * crate::MINUTE);
    let usage = fx.limiter.peek(&hourly(600), ANYONE).await.unwrap();
    fx.advance(usage.wait().unwrap_or_default());
    assert_eq!(fx.admitted(&hourly(600), ANYONE, 1).await, 1);
}
