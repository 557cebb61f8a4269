//! The calls that the limiters make.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ratelimit_tests::GENEROUS;
use tokio::time::sleep;

use crate::history::Outcome;
use crate::rules::{ANNOTATED, FLOOD, KEPT, MIXED, ONCE, Request, Rule};
use crate::world::{LIMITERS, Running, World};

const USERS: usize = 2;
const FLOOD_CALLS: usize = 1500;
/// This bounds every loop, should a run never be told to end.
const MAX_ROUNDS: usize = 5000;

fn millis(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(..=most))
}

/// Makes mixed calls until the run is over.
pub(crate) async fn caller(world: Arc<World>, limiter: usize, mut rng: Rng) {
    for _ in (0..MAX_ROUNDS).take_while(|_| !world.is_over.load(SeqCst)) {
        let request = Request {
            rule: world.timed(*rng.choice(MIXED).unwrap()),
            user: rng.usize(..USERS),
            project: rng.u8(..10),
            cost: rng.u64(1..=5),
            account: None,
        };
        if rng.usize(..15) == 0 {
            let equal =
                (0..rng.usize(2..8)).map(|_| one_call(&world, limiter, request, rng.fork()));
            join_all(equal).await;
        } else if rng.usize(..10) == 0 {
            one_too_many(&world, limiter).await;
        } else if rng.usize(..12) == 0 {
            fill(&world, request.rule, rng.fork()).await;
        } else if rng.usize(..4) == 0 {
            let request = Request { account: Some(world.new_account()), ..request };
            stream(&world, limiter, request, rng.fork()).await;
        } else {
            let request = Request { account: Some(world.new_account()), ..request };
            one_call(&world, limiter, request, rng.fork()).await;
        }
        sleep(millis(&mut rng, 30)).await;
    }
}

/// One call may be cancelled, or kept, refunded in whole or in part, or overspent.
async fn one_call(world: &World, limiter: usize, request: Request, mut rng: Rng) {
    let patience = if rng.usize(..8) == 0 { millis(&mut rng, 5) } else { GENEROUS };
    let longest = if matches!(request.rule, Rule::Concurrent { .. }) { 150 } else { 20 };
    let (less, more) = (rng.u64(..request.cost), request.cost + rng.u64(1..=3));
    let (length, true_cost) =
        (millis(&mut rng, longest), rng.choice([None, Some(less), Some(more)]).unwrap());
    if request.rule == ANNOTATED && rng.bool() {
        return world.run_annotated(limiter, request, [patience, length], true_cost).await;
    }
    let Some(running) = world.call(limiter, request, patience).await else { return };
    sleep(length).await;
    let settling = world.end(running, true_cost);
    if rng.bool() {
        settling.await;
    }
}

/// A stream records its cost before an extension, after it, both or never, or has no extension.
async fn stream(world: &World, limiter: usize, request: Request, mut rng: Rng) {
    let Some(mut running) = world.call(limiter, request, GENEROUS).await else { return };
    let shape = rng.usize(..5);
    if (1..4).contains(&shape) {
        running.record(rng.u64(..=8));
    }
    sleep(millis(&mut rng, 20)).await;
    if shape != 3 {
        world.extend(&mut running, rng.u64(1..=5)).await;
    }
    if shape < 2 {
        running.record(rng.u64(..=12));
    }
    world.end(running, None).await;
}

/// Fills a new user's counter exactly, through all the limiters in turn, and then asks for one more.
///
/// Nothing is refunded and no calls overlap, so the checker sees an error of one in either direction.
async fn fill(world: &World, rule: Rule, mut rng: Rng) {
    let (user, capacity) = (USERS + world.new_account().id, rule.capacity());
    let mut costs = if rule.counts_cost() {
        let [first, second] = [(); 2].map(|()| rng.u64(1..=capacity / 3));
        vec![first, second, capacity - first - second]
    } else {
        vec![1; usize::try_from(capacity).unwrap()]
    };
    costs.push(1);
    let mut held: Vec<Running> = Vec::new();
    for (cost, project) in costs.into_iter().zip(0..) {
        let last = held.last_mut().filter(|last| last.call.extension.is_none());
        if let Some(last) = last.filter(|_| rule.counts_cost() && rng.bool()) {
            world.extend(last, cost).await;
        } else {
            let request = Request { rule, user, project, cost, account: Some(world.new_account()) };
            held.extend(world.call(rng.usize(..LIMITERS), request, GENEROUS).await);
        }
    }
    for running in held {
        world.end(running, None).await;
    }
}

/// Makes both calls of a new user.
async fn one_too_many(world: &World, limiter: usize) {
    let request = Request::plain(ONCE, world.new_account().id);
    for _ in 0..2 {
        if let Some(running) = world.call(limiter, request, GENEROUS).await {
            world.end(running, None).await;
        }
    }
}

/// Starts many equal calls at once.
pub(crate) async fn flood(world: &World, limiter: usize) {
    let call = async |_| {
        if let Some(running) = world.call(limiter, Request::plain(FLOOD, limiter), GENEROUS).await {
            world.end(running, None).await;
        }
    };
    join_all((0..FLOOD_CALLS).map(call)).await;
}

/// Asks for the user's one slot until Redis gives it or the run is over.
pub(crate) async fn take_slot(world: Arc<World>, limiter: usize, user: usize) -> Option<Running> {
    for _ in (0..MAX_ROUNDS).take_while(|_| !world.is_over.load(SeqCst)) {
        match world.call(limiter, Request::plain(KEPT, user), GENEROUS).await {
            Some(running) if running.call.outcome == Outcome::Admitted => return Some(running),
            Some(running) => world.end(running, None).await,
            None => {}
        }
        sleep(Duration::from_millis(40)).await;
    }
    None
}
