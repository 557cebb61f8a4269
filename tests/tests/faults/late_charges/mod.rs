//! What is admitted while Redis fails reaches Redis afterwards: once, and dated when it was spent.

mod volume;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ratelimit_core::OnStoreFailure::{Allow, Deny, Local};
use ratelimit_core::{
    Limiter, LimiterBuilder, ManualClock, OnStoreFailure, Policy, RateContext, Topology, policy,
};
use ratelimit_tests::{Cluster, Proxy, Redis, eventually};

use crate::{ANYONE, DEADLINE, SECOND, admitted, on_clock, strict, until_healthy, user};

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

static BUDGET: Policy = policy!(
    name = "budget",
    per_user = calendar(1_000, "month", name = "calendar"),
    per_user = sliding(1_000, "1h", name = "sliding"),
    per_user = fixed(1_000, "1h", name = "fixed"),
    per_user = bucket(1, "1h", burst = 1_000, name = "bucket"),
);

fn each(cost: u64) -> [(&'static str, u64); 4] {
    ["calendar", "sliding", "fixed", "bucket"].map(|id| (id, cost))
}

/// A limiter on a manual clock, whose Redis keeps its data through an outage.
struct Scene {
    redis: Redis,
    proxy: Proxy,
    clock: ManualClock,
    limiter: Limiter,
    /// Another process, which reaches Redis without the proxy.
    other: Limiter,
}

impl Scene {
    async fn new(mode: OnStoreFailure) -> Self {
        Self::with(|builder| builder.on_store_failure(mode)).await
    }

    async fn with(settings: impl FnOnce(LimiterBuilder) -> LimiterBuilder) -> Self {
        let (redis, clock) = (Redis::start(), ManualClock::new());
        let proxy = Proxy::to(&redis).await;
        let limiter = settings(strict(&proxy.url())).clock(&clock).client_time(true);
        let (limiter, other) = (limiter.build().unwrap(), on_clock(&redis.url(), &clock));
        until_healthy(&limiter).await;
        Self { redis, proxy, clock, limiter, other }
    }

    /// Its calls give up on a silent Redis.
    async fn impatient(mode: OnStoreFailure) -> Self {
        Self::with(|builder| builder.on_store_failure(mode).timeout(2 * DEADLINE)).await
    }

    async fn stop(&mut self) {
        self.redis.run(&["SAVE"]);
        self.redis.kill();
        eventually("the breaker opens", async || {
            self.limiter.peek(&BUDGET, &user("nobody")).now_or_never().is_some()
        })
        .await;
    }

    async fn resume(&mut self) {
        self.redis.restart();
        for limiter in [&self.limiter, &self.other] {
            eventually("Redis answers", async || {
                limiter.peek(&BUDGET, &user("nobody")).await.is_ok_and(|usage| !usage.is_degraded())
            })
            .await;
        }
    }

    /// Makes a call that must be admitted without Redis.
    async fn run(&self, policy: &Policy, context: &RateContext) {
        assert!(self.limiter.check(policy, context).await.unwrap().is_degraded());
    }

    /// What Redis has used of each limit, once it has all that the limiter owes.
    async fn used(&self, policy: &Policy, context: &RateContext) -> Vec<u64> {
        eventually("nothing is owed", async || self.limiter.flush().await.is_ok()).await;
        assert_eq!(self.limiter.health().await.lost_settlements(), 0);
        used(&self.other, policy, context).await
    }
}

async fn used(limiter: &Limiter, policy: &Policy, context: &RateContext) -> Vec<u64> {
    let usage = limiter.peek(policy, context).await.unwrap();
    usage.limits().iter().map(ratelimit_core::LimitStatus::used).collect()
}

/// Spends 300: in a plain call, one that is settled down, one that is settled up, and an extension.
async fn spend_in_every_way(limiter: &Limiter, policy: &Policy, context: &RateContext) {
    let policy = policy.with_cost(50);
    let check = async || limiter.check(&policy, context).await.unwrap();
    check().await;
    check().await.settle(20).await;
    check().await.settle(130).await;
    check().await.extend(each(50)).await.unwrap();
}

#[tokio::test]
async fn plain_calls_settlements_and_extensions_all_reach_redis() {
    for mode in [Local, Allow] {
        let (mut scene, ada) = (Scene::new(mode).await, user("ada"));
        spend_in_every_way(&scene.limiter, &BUDGET, &ada).await;
        scene.stop().await;
        spend_in_every_way(&scene.limiter, &BUDGET, &ada).await;
        assert_eq!(scene.limiter.health().await.pending_changes(), 4, "they are summed");
        scene.resume().await;
        assert_eq!(scene.used(&BUDGET, &ada).await, [600; 4], "{mode:?}");
    }
}

#[tokio::test]
async fn they_reach_each_node_of_a_cluster() {
    let (cluster, clock) = (Cluster::start(), ManualClock::new());
    let builder = strict(&cluster.url()).topology(Topology::Cluster).on_store_failure(Local);
    let limiter = builder.clock(&clock).client_time(true).build().unwrap();
    let policy = policy!(
        name = "budget",
        per_user = calendar(1_000, "month", name = "calendar"),
        per_user = sliding(1_000, "1h", name = "sliding"),
        per_user = fixed(1_000, "1h", name = "fixed"),
        per_user = bucket(1, "1h", burst = 1_000, name = "bucket"),
        partition_by = user,
    );
    let users: Vec<_> = (0..20).map(|id| RateContext::new().user(id)).collect();
    for memory in ["0", "1"] {
        cluster.nodes.iter().for_each(|node| node.run(&["CONFIG", "SET", "maxmemory", memory]));
        join_all(users.iter().map(|user| spend_in_every_way(&limiter, &policy, user))).await;
    }
    assert!(limiter.health().await.degraded_calls() >= 80);
    cluster.nodes.iter().for_each(|node| node.run(&["CONFIG", "SET", "maxmemory", "0"]));
    until_healthy(&limiter).await;
    limiter.flush().await.unwrap();
    for user in &users {
        assert_eq!(used(&limiter, &policy, user).await, [600; 4]);
    }
}

#[tokio::test]
async fn a_late_charge_ends_when_it_would_have() {
    let policy = policy!(
        name = "p",
        per_user = calendar(100, "day"),
        per_user = sliding(100, "1h"),
        per_user = fixed(100, "1h"),
        per_user = bucket(10, "1h", burst = 100),
        per_user = distinct(project, 5, "1h"),
        cost = 10,
    );
    for mode in [Local, Allow] {
        let (mut scene, ada) = (Scene::new(mode).await, user("ada"));
        scene.stop().await;
        for (project, pause) in [(1, 23 * HOUR + 30 * MINUTE), (2, 36 * MINUTE), (3, 12 * MINUTE)] {
            scene.run(&policy, &ada.clone().project(project)).await;
            scene.clock.advance(pause);
        }
        scene.resume().await;
        // It is now 00:18 of the next day, and the last two calls were at 23:30 and 00:06.
        let ada = ada.project(4);
        assert_eq!(scene.used(&policy, &ada).await, [10, 20, 10, 12, 2], "{mode:?}");
        scene.clock.advance(12 * MINUTE);
        assert_eq!(scene.used(&policy, &ada).await, [10, 10, 10, 10, 1], "{mode:?}");
    }
}

#[tokio::test]
async fn late_charges_that_have_expired_ban_nobody() {
    let policy =
        policy!(name = "p", per_user = sliding(10, "1s", name = "n"), per_user = ban("5m"));
    let (mut scene, ada) = (Scene::new(Local).await, user("ada"));
    scene.stop().await;
    scene.limiter.check(&policy, &ada).await.unwrap().record("n", 5);
    scene.clock.advance(Duration::from_millis(1_100));
    scene.limiter.check(&policy, &ada).await.unwrap().record("n", 5);
    scene.resume().await;
    assert_eq!(admitted(&scene.limiter, &policy, &ada, 6).await, 5);
}

#[tokio::test]
async fn a_drained_bucket_that_is_used_as_it_refills_stays_drained() {
    let policy = policy!(name = "p", global = bucket(60, "1m"));
    let mut scene = Scene::new(Local).await;
    scene.limiter.check(&policy.with_cost(60), ANYONE).await.unwrap();
    scene.stop().await;
    for _ in 0..50 {
        scene.clock.advance(SECOND);
        scene.run(&policy, ANYONE).await;
    }
    scene.resume().await;
    assert_eq!(scene.used(&policy, ANYONE).await, [60]);
}

#[tokio::test]
async fn the_refund_of_a_late_value_that_has_expired_leaves_another_calls() {
    let policy = policy!(name = "p", global = distinct(project, 5, "1h"));
    let (mut scene, atlas) = (Scene::new(Local).await, RateContext::new().project("atlas"));
    scene.stop().await;
    let permit = scene.limiter.check(&policy, &atlas).await.unwrap();
    scene.resume().await;
    scene.clock.advance(HOUR);
    assert_eq!(admitted(&scene.limiter, &policy, &atlas, 1).await, 1);
    permit.settle(0).await;
    assert_eq!(scene.used(&policy, &atlas).await, [1]);
}

#[tokio::test]
async fn a_stream_that_outlasts_an_outage_stops_at_its_budget() {
    for mode in [Local, Allow] {
        let (mut scene, ada) = (Scene::new(mode).await, user("ada"));
        scene.stop().await;
        let stream = scene.limiter.check(&BUDGET.with_cost(10), &ada).await.unwrap();
        for (id, cost) in each(990) {
            stream.record(id, cost);
        }
        scene.resume().await;
        stream.extend(each(10)).await.unwrap();
        assert!(stream.extend(each(1)).await.unwrap_err().is_limited());
        drop(stream);
        assert_eq!(scene.used(&BUDGET, &ada).await, [1_000; 4], "{mode:?}");
    }
}

#[tokio::test]
async fn calls_in_flight_through_a_long_freeze_are_charged_if_they_ran() {
    for (mode, cost) in [(Local, 30), (Allow, 30), (Deny, 0)] {
        let (scene, ada, policy) =
            (Scene::impatient(mode).await, user("ada"), BUDGET.with_cost(10));
        scene.redis.freeze();
        let calls = join_all((0..3).map(|_| scene.limiter.check(&policy, &ada))).await;
        assert!(calls.iter().all(|call| call.is_ok() == (mode != Deny)));
        scene.clock.advance(36 * SECOND);
        scene.redis.thaw();
        until_healthy(&scene.limiter).await;
        // A bucket keeps back the part of a token that has refilled.
        assert_eq!(scene.used(&BUDGET, &ada).await[..3], [cost; 3], "{mode:?}");
        assert_eq!(scene.limiter.health().await.unanswered_checks(), 0);
    }
}

#[tokio::test]
async fn a_refund_waits_for_the_late_reply_to_its_check() {
    let policy =
        policy!(name = "p", per_user = sliding(100, "1h"), global = fixed(10, "1h"), cost = 10);
    let (scene, ada) = (Scene::impatient(Local).await, user("ada"));
    scene.other.check(&policy, &user("bob")).await.unwrap();
    // Redis denies the call, which has run and is settled by the time that the limiter hears so.
    scene.proxy.hold_next_reply(6 * DEADLINE);
    scene.limiter.check(&policy, &ada).await.unwrap().settle(3).await;
    eventually("it is charged", async || used(&scene.other, &policy, &ada).await == [3, 13]).await;
}

#[tokio::test]
async fn a_check_that_is_never_answered_is_presumed_charged_and_counted() {
    let faults: [(fn(&Proxy), _); 2] = [(Proxy::cut_next_reply, 4), (Proxy::forget_connections, 0)];
    for (fault, cost) in faults {
        let (scene, ada) = (Scene::impatient(Local).await, user("ada"));
        fault(&scene.proxy);
        scene.limiter.check(&BUDGET.with_cost(10), &ada).await.unwrap().settle(4).await;
        until_healthy(&scene.limiter).await;
        assert_eq!(scene.used(&BUDGET, &ada).await, [cost; 4]);
        assert_eq!(scene.limiter.health().await.unanswered_checks(), 1);
    }
}

#[tokio::test]
async fn the_fallback_goes_by_the_last_balance_that_redis_gave() {
    let (mut scene, [ada, bob]) = (Scene::new(Local).await, ["ada", "bob"].map(user));
    let estimate = scene.other.check(&BUDGET.with_cost(1_000), &ada).await.unwrap();
    assert_eq!(admitted(&scene.limiter, &BUDGET, &ada, 1).await, 0);
    estimate.settle(10).await;
    scene.clock.advance(SECOND);
    assert_eq!(admitted(&scene.limiter, &BUDGET, &ada, 1).await, 1);
    scene.other.check(&BUDGET.with_cost(998), &bob).await.unwrap();
    assert_eq!(admitted(&scene.limiter, &BUDGET, &bob, 1).await, 1);

    scene.stop().await;
    scene.run(&BUDGET.with_cost(989), &ada).await;
    for (context, cost) in [(&ada, 1), (&bob, 999), (&bob, 2)] {
        let error = scene.limiter.check(&BUDGET.with_cost(cost), context).await.unwrap_err();
        assert_eq!(error.exceeded().len(), 4, "{error}");
    }
    scene.run(&BUDGET, &bob).await;
}

#[tokio::test]
async fn slots_that_are_taken_without_redis_become_leases() {
    let policy = policy!(name = "p", global = concurrent(2));
    for (mode, is_stall) in [(Local, true), (Local, false), (Allow, true), (Allow, false)] {
        let mut scene = Scene::impatient(mode).await;
        if is_stall {
            scene.redis.freeze();
        } else {
            scene.stop().await;
        }
        let running = join_all((0..2).map(|_| scene.limiter.check(&policy, ANYONE))).await;
        assert!(running.iter().all(|call| call.as_ref().unwrap().is_degraded()));
        if is_stall {
            scene.redis.thaw();
        } else {
            scene.resume().await;
        }
        until_healthy(&scene.limiter).await;
        // The second round is past the end of a lease that nobody renews.
        for _ in 0..2 {
            let holds_both = async || used(&scene.other, &policy, ANYONE).await == [2];
            eventually("Redis has both slots", holds_both).await;
            scene.clock.advance(30 * SECOND);
        }
        drop(running);
        assert_eq!(scene.used(&policy, ANYONE).await, [0], "{mode:?}");
    }
}
