//! Long outages, and floods of changes.

use std::time::Duration;

use futures_util::future::join_all;
use ratelimit_core::OnStoreFailure::{Allow, Deny, Local};
use ratelimit_core::{RateContext, policy};
use ratelimit_tests::Logs;

use super::{BUDGET, HOUR, Scene};
use crate::{ANYONE, SECOND, admitted, user};

#[tokio::test]
async fn an_outage_of_a_day_takes_little_memory() {
    let policy = policy!(
        name = "p",
        global = calendar(1_000_000, "month"),
        global = sliding(1_000_000, "1d"),
        global = sliding(1_000, "1m"),
        global = fixed(1_000, "1m"),
        global = bucket(1_000_000, "1d"),
    );
    let mut scene = Scene::new(Local).await;
    scene.stop().await;
    for _ in 0..17_280 {
        scene.clock.advance(5 * SECOND);
        scene.run(&policy, ANYONE).await;
    }
    let pending = scene.limiter.health().await.pending_changes();
    assert!(pending < 256, "{pending}");
    scene.resume().await;
    assert_eq!(scene.used(&policy, ANYONE).await[..4], [17_280, 17_280, 12, 1]);
}

#[tokio::test]
async fn what_finds_no_room_is_counted() {
    let policy = policy!(
        name = "p",
        per_user = fixed(9, "1h"),
        per_user = fixed(9, "2h"),
        per_user = fixed(9, "3h"),
        per_user = fixed(9, "4h"),
    );
    let (logs, mut scene) = (Logs::capture(), Scene::new(Allow).await);
    scene.stop().await;
    // The last call adds to sums that are there, and needs no room.
    for id in (0..65_536 + 3).chain([0]) {
        scene.run(&policy, &RateContext::new().user(id)).await;
    }
    let health = scene.limiter.health().await;
    assert_eq!((health.pending_changes(), health.lost_settlements()), (262_144, 3));
    assert!(!logs.with("cause=\"overflow\"").is_empty());

    scene.clock.advance(4 * HOUR);
    scene.run(&policy, &user("ada")).await;
    let health = scene.limiter.health().await;
    assert_eq!((health.pending_changes(), health.lost_settlements()), (4, 3));
}

#[tokio::test]
async fn late_charges_go_ahead_of_a_call_on_their_counter_and_behind_others() {
    let policy = policy!(name = "p", per_user = sliding(1, "1h"));
    let mut scene = Scene::new(Local).await;
    scene.stop().await;
    let users: Vec<_> = (0..20_000).map(|id| RateContext::new().user(id)).collect();
    for user in &users {
        scene.run(&policy, user).await;
    }
    scene.proxy.delay(Duration::from_millis(100));
    scene.resume().await;
    for user in users.iter().step_by(4_000) {
        assert_eq!(admitted(&scene.limiter, &policy, user, 1).await, 0);
    }
    assert_eq!(admitted(&scene.limiter, &policy, &user("new"), 1).await, 1);
    assert!(scene.limiter.health().await.pending_changes() > 0, "the calls did not wait for all");
    scene.proxy.heal();
    assert_eq!(scene.used(&policy, &users[19_999]).await, [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_refunds_loses_none_and_lets_other_policies_pass() {
    let policy =
        policy!(name = "p", global = bucket(1, "1d", burst = 1_000_000, name = "n", cost = 5));
    let scene = Scene::new(Deny).await;
    let permits = join_all((0..70_000).map(|_| scene.limiter.check(&policy, ANYONE))).await;
    scene.proxy.delay(Duration::from_millis(50));
    for permit in permits {
        permit.unwrap().record("n", 2);
    }
    for _ in 0..5 {
        assert_eq!(admitted(&scene.limiter, &BUDGET, &user("ada"), 1).await, 1);
    }
    assert!(scene.limiter.health().await.pending_changes() > 0, "the calls did not wait for all");
    scene.proxy.heal();
    assert_eq!(scene.used(&policy, ANYONE).await, [140_000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_made_flat_out_on_a_prefetching_policy_all_arrive() {
    let policy = policy!(name = "p", global = fixed(100_000_000, "1h", name = "n"), prefetch);
    let scene = Scene::new(Deny).await;
    let tasks = (0..64).map(|_| {
        let (limiter, policy) = (scene.limiter.clone(), policy.clone());
        tokio::spawn(async move {
            for _ in 0..1_100 {
                limiter.check(&policy, ANYONE).await.unwrap().record("n", 3);
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(scene.used(&policy, ANYONE).await, [64 * 1_100 * 3]);
}

#[tokio::test]
async fn each_tenant_has_one_marker_however_many_settle_at_once() {
    let policy = policy!(name = "p", per_user = sliding(1_000, "1h"), partition_by = user);
    let scene = Scene::new(Deny).await;
    let call = async |id: u32| {
        let tenant = RateContext::new().user(id % 20);
        scene.limiter.check(&policy, &tenant).await.unwrap().settle(2).await;
    };
    join_all((0..2_000).map(call)).await;
    assert_eq!(scene.used(&policy, &RateContext::new().user(7)).await, [200]);
    assert_eq!(scene.redis.keys().iter().filter(|key| key.contains(":m:")).count(), 20);
}
