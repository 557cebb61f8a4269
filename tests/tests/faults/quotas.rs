//! Bans, calendars and records, when Redis is away, flooded, clustered or on another date.

use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use ratelimit_core::{
    Error, Limit, Limiter, ManualClock, OnStoreFailure, Period, Policy, RateContext, Topology,
    policy,
};
use ratelimit_tests::{Cluster, Redis, eventually};

use crate::{admitted, remaining, strict, user};

const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

static LOGIN: Policy =
    policy!(name = "login", per_user = sliding(2, "1m"), per_user = ban("1h", "1d"));
static CHAT: Policy = policy!(
    name = "chat",
    per_user = sliding(1_000, "1h", name = "tokens", cost = 100),
    per_user = calendar(1_000, "month", name = "spend", cost = 10),
);

fn on_clock(redis: &Redis, clock: &ManualClock, mode: OnStoreFailure) -> Limiter {
    strict(&redis.url()).clock(clock).client_time(true).on_store_failure(mode).build().unwrap()
}

/// Returns what the error says is left of the user's ban.
fn ban_in(error: &Error) -> Option<Duration> {
    error.exceeded().iter().find(|limit| limit.id() == "user:ban")?.wait()
}

async fn until_answered(limiter: &Limiter) {
    eventually("Redis answers", async || {
        limiter.peek(&LOGIN, &user("nobody")).await.is_ok_and(|usage| !usage.is_degraded())
    })
    .await;
}

#[tokio::test]
async fn a_known_ban_holds_during_an_outage_until_its_end() {
    let (mut redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis, &clock, OnStoreFailure::Local));
    // This process starts one ban, is told of another, and gives a third by hand.
    assert_eq!(admitted(&here, &LOGIN, &user("ada"), 3).await, 2);
    assert_eq!(admitted(&there, &LOGIN, &user("bob"), 3).await, 2);
    assert_eq!(admitted(&here, &LOGIN, &user("bob"), 1).await, 0);
    here.ban(&LOGIN, "user:ban", &user("eve"), 60 * MINUTE).await.unwrap();

    redis.kill();
    clock.advance(59 * MINUTE);
    for name in ["ada", "bob", "eve"] {
        let error = here.check(&LOGIN, &user(name)).await.expect_err(name);
        assert_eq!(ban_in(&error), Some(MINUTE), "{name}");
    }
    clock.advance(MINUTE);
    for name in ["ada", "bob", "eve"] {
        assert!(here.check(&LOGIN, &user(name)).await.unwrap().is_degraded());
    }
}

#[tokio::test]
async fn a_ban_that_was_lifted_does_not_come_back_in_an_outage() {
    let (mut redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis, &clock, OnStoreFailure::Local));
    for (name, lifter) in [("ada", &here), ("bob", &there)] {
        assert_eq!(admitted(&here, &LOGIN, &user(name), 3).await, 2);
        lifter.reset(&LOGIN, &user(name)).await.unwrap();
    }
    clock.advance(MINUTE);
    assert_eq!(admitted(&here, &LOGIN, &user("bob"), 1).await, 1);
    redis.kill();
    for name in ["ada", "bob"] {
        assert!(here.check(&LOGIN, &user(name)).await.expect(name).is_degraded());
    }
}

#[tokio::test]
async fn no_ban_starts_during_an_outage() {
    for mode in [OnStoreFailure::Local, OnStoreFailure::Deny] {
        let (mut redis, clock, ada) = (Redis::stopped_with(""), ManualClock::new(), user("ada"));
        let limiter = on_clock(&redis, &clock, mode);
        let mut waits = Vec::new();
        for _ in 0..2 {
            for _ in 0..5 {
                waits.extend(limiter.check(&LOGIN, &ada).await.err().as_ref().map(ban_in));
            }
            clock.advance(MINUTE);
        }
        assert_eq!(waits, vec![None; if mode == OnStoreFailure::Local { 6 } else { 10 }]);

        redis.restart();
        until_answered(&limiter).await;
        assert_eq!(admitted(&limiter, &LOGIN, &ada, 2).await, 2);
        assert_eq!(ban_in(&limiter.check(&LOGIN, &ada).await.unwrap_err()), Some(60 * MINUTE));
    }
}

#[tokio::test]
async fn a_ban_by_hand_during_an_outage_is_an_error_and_holds_in_the_local_fallback() {
    for mode in [OnStoreFailure::Local, OnStoreFailure::Allow, OnStoreFailure::Deny] {
        let (mut redis, clock, ada) = (Redis::stopped_with(""), ManualClock::new(), user("ada"));
        let limiter = on_clock(&redis, &clock, mode);
        let error = limiter.ban(&LOGIN, "user:ban", &ada, 5 * MINUTE).await.unwrap_err();
        assert!(error.is_unavailable(), "{error}");
        clock.advance(MINUTE);
        match (mode, limiter.check(&LOGIN, &ada).await) {
            (OnStoreFailure::Local, Err(error)) => assert_eq!(ban_in(&error), Some(4 * MINUTE)),
            (OnStoreFailure::Allow, Ok(permit)) => assert!(permit.is_degraded()),
            (OnStoreFailure::Deny, Err(error)) => assert!(error.is_unavailable(), "{error}"),
            other => panic!("the failure mode did not decide: {other:?}"),
        }

        redis.restart();
        until_answered(&limiter).await;
        // The error has told the caller that Redis lacks the ban.
        assert_eq!(admitted(&limiter, &LOGIN, &ada, 1).await, 1);
    }
}

#[tokio::test]
async fn a_flood_during_a_ban_stays_out_of_redis() {
    let (redis, clock, ada) = (Redis::start(), ManualClock::new(), user("ada"));
    let limiter = on_clock(&redis, &clock, OnStoreFailure::Deny);
    assert_eq!(admitted(&limiter, &LOGIN, &ada, 3).await, 2);
    // The rate limit is full in the first round, and empty in the second.
    for asked in [0, 1] {
        let before = redis.script_calls();
        assert_eq!(admitted(&limiter, &LOGIN, &ada, 500).await, 0);
        assert_eq!(redis.script_calls() - before, asked);
        clock.advance(2 * MINUTE);
    }
}

#[tokio::test]
async fn a_denial_that_would_start_a_ban_reaches_redis() {
    let (redis, clock) = (Redis::start(), ManualClock::new());
    let [here, there] = [(); 2].map(|()| on_clock(&redis, &clock, OnStoreFailure::Deny));
    let policy = policy!(
        name = "p",
        per_project = sliding(2, "1h"),
        per_user = sliding(2, "1h"),
        per_user = ban("100ms", "1d"),
    );
    let [ada, bob] = ["ada", "bob"].map(|name| user(name).project("site"));
    let ban = async |limiter: &Limiter, context| {
        ban_in(&limiter.check(&policy, context).await.unwrap_err())
    };
    assert_eq!(admitted(&there, &policy, &ada, 2).await, 2);

    // This process has just heard that the project is full, which bans nobody.
    assert_eq!(ban(&here, &bob).await, None);
    assert_eq!(ban(&here, &ada).await, Some(Duration::from_millis(100)));
    // It has just heard that the user's limit is full, too.
    clock.advance(Duration::from_millis(100));
    assert_eq!(ban(&here, &ada).await, Some(DAY));
    assert_eq!(there.peek(&policy, &ada).await.unwrap().wait(), Some(DAY));
}

#[tokio::test]
async fn a_calendar_follows_the_clock_of_redis_when_ours_is_months_off() {
    let (redis, now) = (Redis::start(), SystemTime::now());
    // The next turn is half a day away by Redis's clock, whatever the unit.
    let turn = now + DAY / 2;
    for period in [Period::Day, Period::Week, Period::Month, Period::Year] {
        let limit = Limit::calendar(2, period).zone("Asia/Tokyo").anchor(turn);
        let policy = Policy::builder("p").per(["user"], limit).build().unwrap();
        for (name, ours) in [("behind", now - 500 * DAY), ("ahead", now + 100 * DAY)] {
            let clock = ManualClock::new();
            clock.set(ours);
            let limiter = strict(&redis.url()).clock(&clock).build().unwrap();
            assert_eq!(admitted(&limiter, &policy, &user(name), 3).await, 2);
            let wait = limiter.peek(&policy, &user(name)).await.unwrap().wait().unwrap();
            assert!((DAY / 2).abs_diff(wait) < 10 * MINUTE, "{period:?}, {name}: {wait:?}");
        }
    }
}

#[tokio::test]
async fn a_record_from_an_outage_reaches_redis_when_our_clock_is_months_off() {
    let (mut redis, clock, ada) = (Redis::stopped_with(""), ManualClock::new(), user("ada"));
    let turn = SystemTime::now() + DAY / 2;
    clock.set(turn - 100 * DAY);
    let limit = Limit::calendar(100, Period::Day).anchor(turn).name("spend");
    let policy = Policy::builder("p").per(["user"], limit).build().unwrap();
    let builder = strict(&redis.url()).clock(&clock).on_store_failure(OnStoreFailure::Local);
    let limiter = builder.build().unwrap();
    limiter.check(&policy, &ada).await.unwrap().record("spend", 30);

    redis.restart();
    until_answered(&limiter).await;
    limiter.flush().await.unwrap();
    let usage = limiter.peek(&policy, &ada).await.unwrap();
    assert_eq!(usage.remaining(), Some(70));
    assert!((DAY / 2).abs_diff(usage.limits()[0].refill()) < 10 * MINUTE, "{usage:?}");
}

#[tokio::test]
async fn a_degraded_permits_record_reaches_redis_once_it_is_back() {
    for mode in [OnStoreFailure::Local, OnStoreFailure::Allow] {
        let (mut redis, clock) = (Redis::stopped_with(""), ManualClock::new());
        let limiter = on_clock(&redis, &clock, mode);
        let mut permits = Vec::new();
        for (name, spend) in [("under", 4), ("over", 70), ("late", 25)] {
            let permit = limiter.check(&CHAT, &user(name)).await.unwrap();
            assert!(permit.is_degraded());
            permit.record("spend", spend);
            permit.extend([("spend", 5)]).await.unwrap();
            permits.push(permit);
        }
        let late = permits.pop().unwrap();
        drop(permits);

        redis.restart();
        until_answered(&limiter).await;
        late.extend([("spend", 100)]).await.unwrap();
        drop(late);
        limiter.flush().await.unwrap();
        for (name, spend) in [("under", 9), ("over", 75), ("late", 130)] {
            let left = remaining(&limiter, &CHAT, &user(name)).await;
            assert_eq!(left, [900, 1_000 - spend], "{mode:?}, {name}");
        }
    }
}

#[tokio::test]
async fn the_new_kinds_are_spread_over_a_cluster_by_their_partition() {
    let (cluster, clock) = (Cluster::start(), ManualClock::new());
    let builder = strict(&cluster.url()).topology(Topology::Cluster);
    let limiter = builder.clock(&clock).client_time(true).build().unwrap();
    let policy = policy!(
        name = "api",
        per(org) = calendar(100, "month", name = "spend", cost = 10),
        per(org, user) = sliding(2, "1m", name = "requests"),
        per(org, user) = ban("1h", name = "abuse"),
        partition_by = org,
    );
    let tenant = async |org: u32| {
        let [ada, bob] = ["ada", "bob"].map(|name| RateContext::new().with("org", org).user(name));
        let permit = limiter.check(&policy, &ada).await.unwrap();
        permit.extend([("spend", 20)]).await.unwrap();
        permit.record("spend", 15 + org);
        drop(permit);
        assert_eq!(admitted(&limiter, &policy, &ada, 2).await, 1);
        assert_eq!(limiter.peek(&policy, &ada).await.unwrap().wait(), Some(60 * MINUTE));
        limiter.flush().await.unwrap();
        assert_eq!(remaining(&limiter, &policy, &bob).await, [u64::from(75 - org), 2]);

        limiter.ban(&policy, "abuse", &bob, MINUTE).await.unwrap();
        assert_eq!(admitted(&limiter, &policy, &bob, 1).await, 0);
        limiter.reset(&policy, &bob).await.unwrap();
        assert_eq!(admitted(&limiter, &policy, &bob, 1).await, 1);
    };
    join_all((0..20).map(tenant)).await;
    for node in &cluster.nodes {
        let keys = node.keys().concat();
        assert!(
            [":pmonth.spend:", ":s1m.requests:", ":x.abuse:"]
                .iter()
                .all(|kind| keys.contains(kind)),
            "{keys}"
        );
    }
}
