//! The Redis store, beside a hand-written script, a bare `INCR` and rate-limiter-flexible.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use ratelimit_core::{Limiter, LimiterBuilder, ManualClock, OnStoreFailure};
use ratelimit_tests::{GENEROUS, Redis};
use redis::aio::MultiplexedConnection;
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, LocalSet};

use crate::memory::FullLogs;
use crate::report::Report;
use crate::workload::{Caller, PLENTY, callers, median, race, runtime, time_each};

const CONCURRENCY: usize = 256;
const CALLS: usize = 40_960;

/// A server, and both ways of limiting with it.
struct Bench {
    limiter: Limiter,
    connection: MultiplexedConnection,
    plain_hash: Rc<str>,
    runtime: Runtime,
    server: Redis,
}

impl Bench {
    fn new(builder: LimiterBuilder) -> Self {
        Self::on(runtime(), builder)
    }

    fn on(runtime: Runtime, builder: LimiterBuilder) -> Self {
        let server = Redis::start();
        // With `deny`, a call that Redis did not decide fails the benchmark.
        let builder =
            builder.redis(server.url()).timeout(GENEROUS).on_store_failure(OnStoreFailure::Deny);
        let info = redis::IntoConnectionInfo::into_connection_info(server.url()).unwrap();
        let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let client = redis::Client::open(info).unwrap();
        Self {
            limiter: builder.build().unwrap(),
            connection: runtime
                .block_on(client.get_multiplexed_async_connection_with_config(&config))
                .unwrap(),
            plain_hash: server
                .query::<String>(&["SCRIPT", "LOAD", include_str!("plain.lua")])
                .into(),
            runtime,
            server,
        }
    }

    /// The time per call, with 256 tasks that each make their share of `calls` in turn.
    fn concurrently(
        &self,
        callers: &Rc<[Caller]>,
        calls: usize,
        call: impl AsyncFnMut(&Caller) + Clone + 'static,
    ) -> f64 {
        time_each(calls, || {
            LocalSet::new().block_on(&self.runtime, async {
                let mut tasks = JoinSet::new();
                for first in 0..CONCURRENCY {
                    let (callers, mut call) = (Rc::clone(callers), call.clone());
                    tasks.spawn_local(self.limiter.scope(async move {
                        for index in (first..calls).step_by(CONCURRENCY) {
                            call(&callers[index % callers.len()]).await;
                        }
                    }));
                }
                tasks.join_all().await;
            });
        })
    }

    /// The median time of calls that one task makes in turn.
    fn one_at_a_time<F: Future<Output = bool> + Send>(
        &self,
        call: impl Fn() -> F + Send + 'static,
    ) -> f64 {
        let task = self.runtime.spawn(self.limiter.scope(async move {
            let mut times = Vec::new();
            for _ in 0..3000 {
                let started = Instant::now();
                assert!(call().await);
                times.push(started.elapsed().as_nanos() as f64);
            }
            median(times)
        }));
        self.runtime.block_on(task).unwrap()
    }

    fn ours(&self, callers: &Rc<[Caller]>, calls: usize, limit: u32, allowed: bool) -> f64 {
        self.concurrently(callers, calls, async move |caller| {
            assert_eq!(caller.export(limit, 1).await, allowed);
        })
    }

    fn plain(&self, callers: &Rc<[Caller]>, calls: usize, limit: u32, allowed: bool) -> f64 {
        let (mut connection, hash) = (self.connection.clone(), Rc::clone(&self.plain_hash));
        self.concurrently(callers, calls, async move |Caller([user, project, namespace])| {
            let keys = [
                format!("export:user:{user}"),
                format!("export:project:{project}"),
                format!("export:ns:{namespace}"),
            ];
            let mut command = redis::cmd("EVALSHA");
            command.arg(&*hash).arg(3).arg(&keys).arg(limit).arg(300_000);
            assert_eq!(command.query_async::<bool>(&mut connection).await.unwrap(), allowed);
        })
    }
}

pub(crate) fn throughput(report: &mut Report) {
    for (count, calls, who) in [(10_000, CALLS, "10,000 callers"), (10, 4 * CALLS, "10 callers")] {
        let (bench, callers) = (Bench::new(Limiter::builder()), callers(count, 0).into());
        let mut flexible = (count > 10).then(|| flexible(&bench.server, count)).flatten();
        let [ours, plain, node] = race([
            &mut || bench.ours(&callers, calls, PLENTY, true),
            &mut || bench.plain(&callers, calls, PLENTY, true),
            &mut || flexible.as_mut().map_or(f64::NAN, |round| round()),
        ]);
        let work = format!("Redis, 256 at once, {who}");
        report.contest(&work, ours, "the plain script", plain);
        if flexible.is_some() {
            report.contest(&work, ours, "rate-limiter-flexible", node);
        }
    }
}

/// Starts the Node.js peer, and gives a function that has it run a round.
fn flexible(server: &Redis, callers: usize) -> Option<impl FnMut() -> f64 + use<>> {
    let home = concat!(env!("CARGO_TARGET_TMPDIR"), "/flexible");
    let install =
        ["install", "--silent", "--prefix", home, "rate-limiter-flexible@11.7.1", "ioredis@6.2.0"];
    if !Command::new("npm").args(install).status().is_ok_and(|status| status.success()) {
        Report::row("rate-limiter-flexible", "", "not measured: `npm install` failed", "");
        return None;
    }
    #[expect(clippy::zombie_processes, reason = "it ends when its input is closed")]
    let node = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/limiter/flexible.cjs"))
        .args(
            [server.port().into(), callers, CALLS / 2, CONCURRENCY]
                .map(|number| number.to_string()),
        )
        .env("NODE_PATH", format!("{home}/node_modules"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (node.stdin?, BufReader::new(node.stdout?).lines());
    Some(move || {
        writeln!(input).unwrap();
        output.next().unwrap().unwrap().parse().unwrap()
    })
}

pub(crate) fn flood(report: &mut Report) {
    let (bench, callers) = (Bench::new(Limiter::builder()), callers(1000, 0).into());
    bench.ours(&callers, 5000, 5, true);
    bench.plain(&callers, 5000, 5, true);
    // Long enough that every remembered denial runs out and is asked for again.
    let calls = 75 * CALLS;
    let (mut rounds, mut reached) = (0, 0);
    let keys_read = || bench.server.info("keyspace_hits").parse::<usize>().unwrap();
    let mut ours = || {
        let before = keys_read();
        let time = bench.ours(&callers, calls, 5, false);
        (rounds, reached) = (rounds + 1, reached + (keys_read() - before) / 3);
        time
    };
    let [ours, plain] = race([&mut ours, &mut || bench.plain(&callers, CALLS, 5, false)]);
    report.contest("Redis, a flood from 1,000 denied callers", ours, "the plain script", plain);
    let kept = 100.0 - 100.0 * reached as f64 / (rounds * calls) as f64;
    Report::row("Redis, the same flood", &format!("{kept:.2}% never reach Redis"), "", "");
}

pub(crate) fn latency(_: &mut Report) {
    let runtimes =
        [("a multi-threaded", Runtime::new().unwrap()), ("a single-threaded", runtime())];
    for (kind, runtime) in runtimes {
        let bench = Bench::on(runtime, Limiter::builder());
        let mut ours = || {
            let caller = Arc::new(callers(1, 0).remove(0));
            bench.one_at_a_time(move || {
                let caller = Arc::clone(&caller);
                async move { caller.export(PLENTY, 1).await }
            })
        };
        let mut floor = || {
            let connection = bench.connection.clone();
            bench.one_at_a_time(move || {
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

pub(crate) fn size(_: &mut Report) {
    let (bench, callers) = (Bench::new(Limiter::builder()), callers(333_333, 0).into());
    let used = || bench.server.info("used_memory").parse::<f64>().unwrap();
    let before = used();
    bench.ours(&callers, 333_333, 10, true);
    let size = (used() - before) / bench.server.query::<f64>(&["DBSIZE"]);
    Report::row("Size in Redis, a million counters", &format!("{size:.0} bytes a counter"), "", "");
}

pub(crate) fn growth(_: &mut Report) {
    let [mut few, mut many] = [100_000, 1_000_000].map(|count| {
        let (bench, mut seed) = (Bench::new(Limiter::builder()), 0);
        bench.ours(&callers(count, 0).into(), count, PLENTY, true);
        move || {
            seed += 1;
            bench.ours(&callers(count, seed).into(), CALLS, PLENTY, true)
        }
    });
    let [few, many] = race([&mut few, &mut many]);
    Report::overhead("Growth in Redis, a million callers", many, "100,000 callers", few);

    let [mut low, mut high] = FullLogs::LIMITS.map(|logs| {
        let (clock, callers) = (ManualClock::new(), callers(1024, 0).into());
        let bench = Bench::new(Limiter::builder().clock(&clock).client_time(true));
        let call = async move |caller: &Caller| assert!(caller.export(logs.limit, logs.cost).await);
        move || {
            let passes = (0..64).map(|_| {
                clock.advance(logs.pause);
                bench.concurrently(&callers, 1024, call)
            });
            passes.sum::<f64>() / 64.0
        }
    });
    let [low, high] = race([&mut low, &mut high]);
    Report::overhead("Growth in Redis, a limit of a million", high, "a limit of 10", low);
}
