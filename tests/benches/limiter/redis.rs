//! The Redis store, beside a hand-written script, a bare `INCR` and other limiters.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::FutureExt;
use ratelimit_core::{Limiter, ManualClock, OnStoreFailure, Topology};
use ratelimit_tests::{Cluster, GENEROUS, Redis};
use tokio::runtime::Runtime;

use crate::memory::FullLogs;
use crate::peer::Peer;
use crate::report::Report;
use crate::rig::{CALLS, CONCURRENCY, Rig, processor_time};
use crate::workload::{Caller, PLENTY, callers, median, race, runtime, time_each};

pub(crate) fn many_callers(report: &mut Report) {
    const WORK: &str = "Redis, 256 at once, 10,000 callers";
    let (rig, callers) = (Rig::new(Limiter::builder()), callers(10_000, 0).into());
    let mut limitador = Peer::limitador(&[&10_000, &(CALLS / 4), &CONCURRENCY, &rig.server.url()]);
    let mut flexible = Peer::flexible(&[&rig.server.port(), &10_000, &(CALLS / 2), &CONCURRENCY]);
    let (mut our_load, mut plain_load) = (Vec::new(), Vec::new());
    let with_load = |loads: &mut Vec<f64>, round: &dyn Fn() -> f64| {
        let (before, time) = (processor_time(&rig.server), round());
        loads.push((processor_time(&rig.server) - before) / CALLS as f64);
        time
    };
    let [ours, plain, by_limitador, by_flexible] = race([
        &mut || with_load(&mut our_load, &|| rig.ours(&callers, CALLS, PLENTY, true)),
        &mut || with_load(&mut plain_load, &|| rig.plain(&callers, CALLS, PLENTY, true)),
        &mut || limitador.round(),
        &mut || flexible.round(),
    ]);
    report.contest(WORK, ours, "the plain script", plain);
    limitador.contest(report, WORK, ours, by_limitador);
    flexible.contest(report, WORK, ours, by_flexible);
    let work = "Redis's own processor time for each of those calls";
    Report::overhead(work, median(our_load), "the plain script", median(plain_load));
}

/// The plain script's windows are fixed. This peer's slide exactly, as ours do.
pub(crate) fn sorted_sets(report: &mut Report) {
    let (rig, callers) = (Rig::new(Limiter::builder()), callers(10_000, 0).into());
    let [ours, sorted] = race([&mut || rig.ours(&callers, CALLS, PLENTY, true), &mut || {
        rig.sorted_sets(&callers, CALLS)
    }]);
    report.contest("Redis, 256 at once, 10,000 callers", ours, "the sorted-set script", sorted);
}

pub(crate) fn few_callers(report: &mut Report) {
    let (rig, callers) = (Rig::new(Limiter::builder()), callers(10, 0).into());
    let prefetching = async |caller: &Caller| assert!(caller.ingest().await);
    let [ours, prefetched, plain] = race([
        &mut || rig.ours(&callers, 4 * CALLS, PLENTY, true),
        &mut || rig.concurrently(&callers, 50 * CALLS, prefetching),
        &mut || rig.plain(&callers, 2 * CALLS, PLENTY, true),
    ]);
    report.contest("Redis, 256 at once, 10 callers", ours, "the plain script", plain);
    report.contest("Redis, the same with prefetch", prefetched, "the plain script", plain);
}

/// The shards share this machine's cores, so this measures their work and not their speed together.
pub(crate) fn cluster(_: &mut Report) {
    let (cluster, callers) = (Cluster::start(), callers(10_000, 0).into());
    let builder = Limiter::builder().redis(cluster.url()).topology(Topology::Cluster);
    let mut rig = Rig::new(Limiter::builder());
    rig.limiter = builder.timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny).build().unwrap();
    let load_of = |servers: &[Redis], round: &dyn Fn() -> f64| {
        let before: Vec<_> = servers.iter().map(processor_time).collect();
        round();
        let used = servers.iter().zip(before).map(|(server, old)| processor_time(server) - old);
        used.fold(0.0, f64::max) / CALLS as f64
    };
    let partitioned = async |caller: &Caller| assert!(caller.upload().await);
    let [spread, whole] = race([
        &mut || load_of(&cluster.nodes, &|| rig.concurrently(&callers, CALLS, partitioned)),
        &mut || load_of(&cluster.nodes, &|| rig.ours(&callers, CALLS, PLENTY, true)),
    ]);
    let work = "The busiest of three shards' processor time for each call, with `partition_by`";
    Report::overhead(work, spread, "without it", whole);
}

pub(crate) fn flood(report: &mut Report) {
    let (rig, callers) = (Rig::new(Limiter::builder()), callers(1000, 0).into());
    rig.ours(&callers, 5000, 5, true);
    rig.plain(&callers, 5000, 5, true);
    // Long enough that every remembered denial runs out and is asked for again.
    let calls = 75 * CALLS;
    let (mut rounds, mut reached) = (0, 0);
    let keys_read = || rig.server.info("keyspace_hits").parse::<usize>().unwrap();
    let mut ours = || {
        let before = keys_read();
        let time = rig.ours(&callers, calls, 5, false);
        (rounds, reached) = (rounds + 1, reached + (keys_read() - before) / 3);
        time
    };
    let [ours, plain] = race([&mut ours, &mut || rig.plain(&callers, CALLS, 5, false)]);
    report.contest("Redis, a flood from 1,000 denied callers", ours, "the plain script", plain);
    let kept = 100.0 - 100.0 * reached as f64 / (rounds * calls) as f64;
    Report::row("Redis, the same flood", &format!("{kept:.2}% never reach Redis"), "", "");
}

pub(crate) fn latency(_: &mut Report) {
    let runtimes =
        [("a multi-threaded", Runtime::new().unwrap()), ("a single-threaded", runtime())];
    for (kind, runtime) in runtimes {
        let rig = Rig::on(runtime, Limiter::builder());
        let mut ours = || {
            let caller = Arc::new(callers(1, 0).remove(0));
            rig.one_at_a_time(move || {
                let caller = Arc::clone(&caller);
                async move { caller.export(PLENTY, 1).await }
            })
        };
        let mut floor = || {
            let connection = rig.connection.clone();
            rig.one_at_a_time(move || {
                let mut connection = connection.clone();
                async move { redis::cmd("INCR").arg("n").exec_async(&mut connection).await.is_ok() }
            })
        };
        let [ours, floor] = race([&mut ours, &mut floor]);
        Report::overhead(
            &format!("Redis, one call at a time, on {kind} runtime"),
            ours,
            "a bare `INCR`",
            floor,
        );
    }
}

/// The times are means, so that the calls that do make a round trip count.
pub(crate) fn busy_tenant(report: &mut Report) {
    let (rig, tenant) = (Rig::new(Limiter::builder()), &callers(1, 0)[0]);
    let in_turn = |calls, round: Pin<Box<dyn Future<Output = ()> + '_>>| {
        time_each(calls, || rig.runtime.block_on(rig.limiter.scope(round)))
    };
    // A round outlasts a slice, and the last one's have run out when it starts.
    let (calls, mut rounds, round_trips) = (100 * CALLS, 0, Cell::new(0));
    let prefetching = async || {
        for _ in 0..calls {
            let mut call = pin!(tenant.ingest());
            if let Some(is_allowed) = call.as_mut().now_or_never() {
                assert!(is_allowed);
            } else {
                round_trips.set(round_trips.get() + 1);
                assert!(call.await);
            }
        }
    };
    let asking = async || {
        for _ in 0..CALLS / 4 {
            assert!(tenant.export(PLENTY, 1).await);
        }
    };
    let mut with_prefetch = || {
        rounds += 1;
        in_turn(calls, Box::pin(prefetching()))
    };
    let [with, without] =
        race([&mut with_prefetch, &mut || in_turn(CALLS / 4, Box::pin(asking()))]);
    report.contest(
        "Redis, one call at a time, a busy tenant, prefetch",
        with,
        "no prefetch",
        without,
    );
    let share = 100.0 - 100.0 * f64::from(round_trips.get()) / (rounds * calls) as f64;
    Report::row("Redis, the same tenant", &format!("{share:.3}% make no round trip"), "", "");
}

pub(crate) fn size(_: &mut Report) {
    let (rig, callers) = (Rig::new(Limiter::builder()), callers(333_333, 0).into());
    let used = || rig.server.info("used_memory").parse::<f64>().unwrap();
    let before = used();
    rig.ours(&callers, 333_333, 10, true);
    let size = (used() - before) / rig.server.query::<f64>(&["DBSIZE"]);
    Report::row("Size in Redis, a million counters", &format!("{size:.0} bytes a counter"), "", "");
}

pub(crate) fn growth(_: &mut Report) {
    let [mut few, mut many] = [100_000, 1_000_000].map(|count| {
        let (rig, mut seed) = (Rig::new(Limiter::builder()), 0);
        rig.ours(&callers(count, 0).into(), count, PLENTY, true);
        move || {
            seed += 1;
            rig.ours(&callers(count, seed).into(), CALLS, PLENTY, true)
        }
    });
    let [few, many] = race([&mut few, &mut many]);
    Report::overhead("Growth in Redis, a million callers", many, "100,000 callers", few);

    let [mut low, mut high] = FullLogs::LIMITS.map(|logs| {
        let (clock, callers) = (ManualClock::new(), callers(1024, 0).into());
        let rig = Rig::new(Limiter::builder().clock(&clock).client_time(true));
        let call = async move |caller: &Caller| assert!(caller.export(logs.limit, logs.cost).await);
        move || {
            let passes = (0..64).map(|_| {
                clock.advance(logs.pause);
                rig.concurrently(&callers, 1024, call)
            });
            passes.sum::<f64>() / 64.0
        }
    });
    let [low, high] = race([&mut low, &mut high]);
    Report::overhead("Growth in Redis, a limit of a million", high, "a limit of 10", low);
}
