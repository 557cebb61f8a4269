//! One run, in order: start the calls, cause the faults, heal, and read what is left.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_core::OnStoreFailure;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::billing::{self, Shop};
use crate::faults::{self, Server};
use crate::history::{Call, History, Kept, Reading, Report};
use crate::rules::{BAN, KEPT, Request};
use crate::workers::Workers;
use crate::world::{LIMITERS, MODES, Time, World};
use crate::{waiting, workload};

const CALLERS: usize = 8;
/// How long the leases may take to come right once Redis is back. It is many renewals.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn simulate(seed: u64) -> (History, waiting::Report, billing::History) {
    let (mut rng, mut server) = (Rng::with_seed(seed), Server::start());
    let world = Arc::new(World::new(&server.redis, Time::of(seed)).await);
    let timekeeper = Arc::clone(&world);
    tokio::spawn(async move { timekeeper.keep_time().await });

    // Each limiter keeps two slots. Nobody else asks for the first, and a rival does for the second.
    let (mut slots, mut rivals, mut callers) = (Vec::new(), JoinSet::new(), JoinSet::new());
    for limiter in 0..LIMITERS {
        faults::until_answered(&world, limiter).await;
        for user in [limiter, LIMITERS + limiter] {
            slots.push(workload::take_slot(Arc::clone(&world), limiter, user).await.unwrap());
        }
        let rival = (limiter + 1) % LIMITERS;
        rivals.spawn(workload::take_slot(Arc::clone(&world), rival, LIMITERS + limiter));
        for _ in 0..CALLERS {
            callers.spawn(workload::caller(Arc::clone(&world), limiter, rng.fork()));
        }
    }

    let mut workers = Workers::start(&world, &server.redis, seed).await;
    let waiters = tokio::spawn(waiting::run(Arc::clone(&world)));
    let mut shop = Shop::open(&world, &server.redis, seed).await;

    let mut caused = Vec::new();
    for fault in faults::schedule(seed, &mut rng) {
        sleep(Duration::from_millis(rng.u64(20..220))).await;
        caused.push((world.now(), fault));
        faults::cause(fault, &world, &mut workers, &mut shop, &mut server).await;
    }
    sleep(faults::LONGEST).await;
    world.relays.iter().for_each(ratelimit_tests::Proxy::heal);
    world.waiting_relay.heal();
    for at in 0..LIMITERS {
        shop.on_relay(at, &ratelimit_tests::Proxy::heal);
    }
    world.is_over.store(true, SeqCst);
    let workers = workers.finish().await;
    callers.join_all().await;
    let taken: Vec<_> = rivals.join_all().await.into_iter().flatten().collect();
    for limiter in 0..LIMITERS {
        faults::until_answered(&world, limiter).await;
    }

    let doubled = taken.len() as u64;
    let missing = wait_for_renewals(&world, doubled).await;
    for running in slots.into_iter().chain(taken) {
        world.end(running, None).await;
    }
    let mut limiters = Vec::new();
    for ((limiter, relay), mode) in world.limiters.iter().zip(&world.relays).zip(MODES) {
        let flushes = [limiter.flush().await, limiter.flush().await];
        let health = limiter.health().await;
        limiters.push(Report {
            falls_back: mode == OnStoreFailure::Local,
            flushes: flushes.map(|flush| flush.map_err(|error| error.to_string())),
            degraded_calls: health.degraded_calls(),
            shed_calls: health.shed_calls(),
            lost_settlements: health.lost_settlements(),
            unanswered_checks: health.unanswered_checks(),
            lost_leases: health.lost_leases(),
            traffic: relay.traffic(),
        });
    }
    let kept = Kept { missing, doubled, unreleased: uncontested_with(&world, 1).await };
    let calls = std::mem::take(&mut *world.calls.lock().unwrap());
    let accounts = read_accounts(&world, &calls).await;
    let history = History {
        began: world.began,
        ended: world.now(),
        speed: world.speed(),
        calls,
        faults: caused,
        limiters,
        accounts,
        kept,
        workers,
    };
    let billing = shop.close(&history.faults).await;
    (history, waiters.await.unwrap(), billing)
}

/// Waits until every kept slot is in Redis or counted as lost. Gives the users whose slot is missing.
async fn wait_for_renewals(world: &World, doubled: u64) -> Vec<usize> {
    let started = Instant::now();
    loop {
        let missing = uncontested_with(world, 0).await;
        let healths = join_all(world.limiters.iter().map(ratelimit_core::Limiter::health)).await;
        let lost: u64 = healths.iter().map(ratelimit_core::Health::lost_leases).sum();
        if (missing.is_empty() && lost >= doubled) || started.elapsed() > RENEWAL_PATIENCE {
            return missing;
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// Returns the users with no rival, of whose slots Redis has this many.
async fn uncontested_with(world: &World, slots: u64) -> Vec<usize> {
    let mut users = Vec::new();
    for user in 0..LIMITERS {
        if used(world, Request::plain(KEPT, user)).await == [slots] {
            users.push(user);
        }
    }
    users
}

async fn read_accounts(world: &World, calls: &[Call]) -> BTreeMap<usize, Reading> {
    let read = async |call: &Call| {
        let (account, used) = (call.request.account?, used(world, call.request).await);
        Some((account.id, Reading { team: used[1], own: used[2..].to_vec() }))
    };
    let (mut accounts, mut calls) = (BTreeMap::new(), Vec::from_iter(calls));
    calls.retain(|call| call.request.account.is_some());
    for calls in calls.chunks(256) {
        accounts.extend(join_all(calls.iter().copied().map(read)).await.into_iter().flatten());
    }
    accounts
}

/// Returns what Redis has used of each of the request's limits.
async fn used(world: &World, request: Request) -> Vec<u64> {
    let usage = world.auditor.peek(&request.policy(), &request.context()).await.unwrap();
    let counters = usage.limits().iter().filter(|limit| limit.id() != BAN);
    counters.map(|limit| limit.capacity() - limit.remaining()).collect()
}
