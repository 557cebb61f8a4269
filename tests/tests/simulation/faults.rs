//! The faults of a run: which, in what order, and how each is caused.

use std::time::Duration;

use fastrand::Rng;
use ratelimit_tests::{Proxy, Redis, eventually};
use tempfile::TempDir;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::billing::Shop;
use crate::history::Fault;
use crate::rules::{KEPT, Request};
use crate::workers::Workers;
use crate::workload;
use crate::world::{LIMITERS, TIMEOUT, World};

/// No fault of a relay goes on for longer than this once it has been caused.
pub(crate) const LONGEST: Duration = TIMEOUT.saturating_mul(3);
/// How far the clients' clocks may differ.
const SKEW: Duration = Duration::from_mins(1);

/// A Redis that logs its writes, so that a restart may keep them or lose them.
pub(crate) struct Server {
    pub(crate) redis: Redis,
    data: TempDir,
}

impl Server {
    pub(crate) fn start() -> Self {
        let data = tempfile::tempdir().unwrap();
        let settings = format!("appendonly yes\nappendfsync no\ndir {}", data.path().display());
        Self { redis: Redis::start_with(&settings), data }
    }
}

/// Returns the faults of one run, in order. The seed's last bits choose among the harshest.
pub(crate) fn schedule(seed: u64, rng: &mut Rng) -> Vec<Fault> {
    let mut lengths = rng.fork();
    let mut length = || LONGEST * lengths.u32(10..=100) / 100;
    let mut any = || rng.usize(..LIMITERS);
    let mut faults = vec![
        // The slower pace makes the backlog outlast its calls' patience, so that some are shed.
        Fault::Backlog(any(), TIMEOUT / if seed & 4 == 0 { 3 } else { 8 }),
        Fault::BlackHole(any(), length()),
        Fault::Freeze(length()),
        Fault::Restart { keeps_data: true },
        Fault::Stop(length()),
        Fault::Kill(any()),
        Fault::Kill(any()),
    ];
    for limiter in 0..LIMITERS {
        faults.extend([
            Fault::Delay(limiter, length() / 16),
            Fault::Stall(any(), length()),
            Fault::SlowReply(any(), length()),
            Fault::CutRequest(any()),
            Fault::CutReply(any()),
            Fault::CutReply(limiter),
            Fault::Pause(limiter, length()),
        ]);
    }
    if seed & 1 != 0 {
        faults.push(Fault::Restart { keeps_data: false });
    }
    if seed & 2 != 0 {
        // The first outlasts a lease, and the second outlasts a settlement's retries too.
        let leap = [Duration::from_secs(30), Duration::from_mins(11)][usize::from(seed % 3 == 2)];
        faults.push(Fault::LongOutage(any(), leap));
        faults.push(Fault::LongFreeze(Duration::from_secs(36)));
    }
    rng.shuffle(&mut faults);
    faults
}

/// Causes the fault. Those of a relay go on after this returns, so they overlap the next ones.
pub(crate) async fn cause(
    fault: Fault,
    world: &World,
    workers: &mut Workers,
    shop: &mut Shop,
    server: &mut Server,
) {
    let relays = &world.relays;
    let on_both = |at: usize, fault: &dyn Fn(&Proxy)| {
        fault(&relays[at]);
        fault(workers.relay(at));
        shop.on_relay(at, fault);
        if at == 0 {
            fault(&world.waiting_relay);
        }
    };
    match fault {
        Fault::Delay(at, round_trip) => on_both(at, &|relay| relay.delay(round_trip)),
        Fault::Stall(at, length) => on_both(at, &|relay| relay.stall(length)),
        Fault::SlowReply(at, length) => on_both(at, &|relay| relay.hold_next_reply(length)),
        Fault::BlackHole(at, length) => on_both(at, &|relay| relay.black_hole(length)),
        Fault::CutRequest(at) => on_both(at, &Proxy::cut_next_request),
        Fault::CutReply(at) => on_both(at, &Proxy::cut_next_reply),
        Fault::Pause(at, length) => workers.pause(at, length),
        Fault::Kill(at) => {
            workers.kill(at, &server.redis).await;
            shop.kill(at, &server.redis).await;
        }
        Fault::Backlog(limiter, gap) => {
            // A new connection's first batches are many commands each, which the pace would make a silence.
            for _ in 0..2 {
                until_answered(world, limiter).await;
            }
            relays[limiter].pace(gap);
            workload::flood(world, limiter).await;
            relays[limiter].pace(Duration::ZERO);
        }
        Fault::LongOutage(limiter, leap) => {
            // A request that crossed a longer leap would look like a clock that has stepped back.
            // So then all are cut off, and what the relays still hold has time to drain first.
            let (cut_off, drain) = if leap > SKEW {
                (0..LIMITERS, LONGEST)
            } else {
                (limiter..limiter + 1, Duration::ZERO)
            };
            cut_off.for_each(|at| on_both(at, &|relay| relay.black_hole(drain + LONGEST)));
            sleep(drain + LONGEST / 2).await;
            world.leap(leap);
        }
        Fault::Freeze(length) => {
            server.redis.freeze();
            sleep(length).await;
            server.redis.thaw();
        }
        Fault::LongFreeze(leap) => {
            server.redis.freeze();
            sleep(LONGEST / 2).await;
            world.leap(leap);
            sleep(LONGEST / 2).await;
            server.redis.thaw();
        }
        Fault::Stop(length) => {
            block_in_place(|| server.redis.kill());
            sleep(length).await;
            block_in_place(|| server.redis.restart());
        }
        Fault::Restart { keeps_data } => block_in_place(|| {
            server.redis.kill();
            if !keeps_data {
                std::fs::remove_dir_all(&server.data).unwrap();
                std::fs::create_dir(&server.data).unwrap();
                world.note_wipe();
            }
            server.redis.restart();
        }),
    }
}

/// Health would not do for this, since it goes on showing a loss for a while.
pub(crate) async fn until_answered(world: &World, limiter: usize) {
    let (limiter, request) = (&world.limiters[limiter], Request::plain(KEPT, limiter));
    eventually("Redis answers the limiter", async || {
        let usage = limiter.peek(&request.policy(), &request.context()).await;
        usage.is_ok_and(|usage| !usage.is_degraded())
    })
    .await;
}
