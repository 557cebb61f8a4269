//! What a process asks of Redis when it has no calls.

use std::time::{Duration, Instant};

use ratelimit_core::{Limiter, Policy, RateContext, policy};
use ratelimit_tests::{Redis, Tap, eventually};

use super::{Tool, charge};

static LAST: Policy = policy!(name = "last", window = "5m", global = 10);

/// Returns a limiter that has published 21 policies.
async fn started(tool: &Tool, tap: &Tap) -> Limiter {
    let service = tool.clone().with("REDIS_URL", &tap.url()).service();
    for number in 0..20 {
        let limit = ratelimit_core::Limit::fixed(1, Duration::from_mins(1));
        let policy = Policy::builder(format!("policy-{number}")).global(limit).build().unwrap();
        charge(&service, &policy, &RateContext::new(), 1).await;
    }
    charge(&service, &LAST, &RateContext::new(), 1).await;
    tool.published("last").await;
    service
}

/// It lasts long enough for four heartbeats and a renewal of the catalogue.
#[tokio::test]
#[cfg_attr(not(feature = "full"), ignore = "run `scripts/test --full`")]
async fn an_idle_process_sends_one_short_command_a_second_and_stays_in_the_catalogue() {
    let redis = Redis::start();
    let (tool, tap) = (Tool::on(&redis.url()), Tap::start(&redis));
    let _service = started(&tool, &tap).await;
    let is_polling = async || tap.take_commands().contains(&("MGET".into(), 42));
    eventually("it polls", is_polling).await;
    let catalogue = || redis.query::<String>(&["GET", "rl:1:{@fleet}:policies"]);
    let (before, since) = (catalogue(), Instant::now());
    tap.take_commands();
    tokio::time::sleep(Duration::from_mins(1)).await;
    eventually("the catalogue is renewed", async || catalogue() != before).await;

    let commands = tap.take_commands();
    assert!(commands.len() as u64 <= since.elapsed().as_secs() + 1, "{commands:?}");
    assert!(commands.iter().all(|(_, bytes)| *bytes < 200), "{commands:?}");
    assert_eq!(commands.iter().filter(|(name, _)| name != "MGET").count(), 1, "{commands:?}");
    assert_eq!((catalogue().len(), catalogue().lines().count()), (before.len(), 21));
}

#[tokio::test]
#[cfg_attr(not(feature = "redis"), ignore = "run `scripts/test`")]
async fn polling_can_be_slowed_or_turned_off() {
    for (interval, is_off) in [("1h", false), (" Off ", true)] {
        let redis = Redis::start();
        let tool = Tool::on(&redis.url()).with("RATE_LIMIT_POLL_INTERVAL", interval);
        let tap = Tap::start(&redis);
        let _service = started(&tool, &tap).await;
        let answer = tool.run("set --policy last --mode off --for 1h");
        assert_eq!(answer.stderr.contains("RATE_LIMIT_POLL_INTERVAL"), is_off, "{answer:?}");
        eventually("it is silent for longer than the usual interval", async || {
            tap.take_commands();
            tokio::time::sleep(Duration::from_millis(1500)).await;
            tap.take_commands().is_empty()
        })
        .await;
    }
    let tool = Tool::on("redis://").with("RATE_LIMIT_POLL_INTERVAL", "never");
    tool.run("check").assert(1, &["RATE_LIMIT_POLL_INTERVAL: ", "or `off`"]);
}
