//! A Redis whose C `long` has 32 bits.

use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, policy};
use ratelimit_tests::{GENEROUS, Redis, program};

use crate::{SECOND, user};

/// It runs this program's tests on Redis again, the model's among them, with that server.
#[test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
fn every_scenario_holds_on_a_32_bit_server() {
    drop(Redis::start_32_bit());
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["::redis", "the_stores_answer_alike"])
        .env("REDIS_SERVER", program("redis-server-i386").get_program())
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && output.contains("answer_alike ... ok"), "{output}");
}

#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn a_32_bit_server_stores_the_same_bytes() {
    const LARGE: u64 = 900_000_000_000;
    let policies = [
        policy!(name = "sliding", per_user = sliding(LARGE, "1h", cost = LARGE / 7)),
        policy!(name = "fixed", per_user = fixed(LARGE, "366d", cost = LARGE / 7)),
        policy!(name = "bucket", per_user = bucket(LARGE, "1d", cost = LARGE / 7)),
        policy!(name = "calendar", per_user = calendar(LARGE, "month", cost = LARGE / 7)),
        policy!(name = "distinct", per_user = distinct(project, 3, "1h")),
        policy!(name = "ban", per_user = fixed(1, "1d"), per_user = ban("1h", "2d")),
    ];
    let mut stored = Vec::new();
    for redis in [Redis::start(), Redis::start_32_bit()] {
        let clock = ManualClock::new();
        let builder = Limiter::builder().redis(redis.url()).clock(&clock).client_time(true);
        let builder = builder.timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny);
        let (limiter, mut admitted) = (builder.build().unwrap(), 0);
        for call in 0..9 {
            clock.advance(61 * SECOND + crate::TICK);
            for policy in &policies {
                admitted +=
                    usize::from(limiter.check(policy, &user("ada").project(call)).await.is_ok());
            }
        }
        assert_eq!(admitted, 4 * 7 + 3 + 1);
        let read = |key: String| {
            let mut value: Vec<u8> = redis.query(&["GET", &key]);
            // The generation is random.
            value[1..4].fill(0);
            (key, value)
        };
        stored.push(redis.keys().into_iter().map(read).collect::<Vec<_>>());
    }
    assert_eq!(stored[0].len(), 7);
    assert_eq!(stored[0], stored[1]);
}
