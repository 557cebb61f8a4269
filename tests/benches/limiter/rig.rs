//! A Redis server, and the ways of calling it that are measured.

use std::rc::Rc;
use std::time::Instant;

use ratelimit_core::{Limiter, LimiterBuilder, OnStoreFailure};
use ratelimit_tests::{GENEROUS, Redis};
use redis::aio::MultiplexedConnection;
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, LocalSet};

use crate::workload::{Caller, PLENTY, median, runtime, time_each};

pub(crate) const CONCURRENCY: usize = 256;
pub(crate) const CALLS: usize = 40_960;

/// A server, and both ways of limiting with it.
pub(crate) struct Rig {
    pub(crate) limiter: Limiter,
    pub(crate) connection: MultiplexedConnection,
    plain_hash: Rc<str>,
    /// How many calls are made at once.
    pub(crate) tasks: usize,
    pub(crate) runtime: Runtime,
    pub(crate) server: Redis,
}

impl Rig {
    pub(crate) fn new(builder: LimiterBuilder) -> Self {
        Self::on(runtime(), builder)
    }

    pub(crate) fn on(runtime: Runtime, builder: LimiterBuilder) -> Self {
        Self::with(Redis::start(), runtime, builder)
    }

    pub(crate) fn with(server: Redis, runtime: Runtime, builder: LimiterBuilder) -> Self {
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
            tasks: CONCURRENCY,
            runtime,
            server,
        }
    }

    /// The time per call, with tasks that each make their share of `calls` in turn.
    pub(crate) fn concurrently(
        &self,
        callers: &Rc<[Caller]>,
        calls: usize,
        call: impl AsyncFnMut(&Caller) + Clone + 'static,
    ) -> f64 {
        time_each(calls, || {
            LocalSet::new().block_on(&self.runtime, async {
                let mut tasks = JoinSet::new();
                let step = self.tasks;
                for first in 0..step {
                    let (callers, mut call) = (Rc::clone(callers), call.clone());
                    tasks.spawn_local(self.limiter.scope(async move {
                        for index in (first..calls).step_by(step) {
                            call(&callers[index % callers.len()]).await;
                        }
                    }));
                }
                tasks.join_all().await;
            });
        })
    }

    /// The median time of calls that one task makes in turn.
    pub(crate) fn one_at_a_time<F: Future<Output = bool> + Send>(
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

    pub(crate) fn ours(
        &self,
        callers: &Rc<[Caller]>,
        calls: usize,
        limit: u32,
        allowed: bool,
    ) -> f64 {
        self.concurrently(callers, calls, async move |caller| {
            assert_eq!(caller.export(limit, 1).await, allowed);
        })
    }

    pub(crate) fn plain(
        &self,
        callers: &Rc<[Caller]>,
        calls: usize,
        limit: u32,
        allowed: bool,
    ) -> f64 {
        let (mut connection, hash) = (self.connection.clone(), Rc::clone(&self.plain_hash));
        self.concurrently(callers, calls, async move |caller| {
            let mut command = redis::cmd("EVALSHA");
            command.arg(&*hash).arg(3).arg(&keys(caller)).arg(limit).arg(300_000);
            assert_eq!(command.query_async::<bool>(&mut connection).await.unwrap(), allowed);
        })
    }

    pub(crate) fn sorted_sets(&self, callers: &Rc<[Caller]>, calls: usize) -> f64 {
        let hash = self.server.query::<String>(&["SCRIPT", "LOAD", include_str!("sorted.lua")]);
        let mut connection = self.connection.clone();
        self.concurrently(callers, calls, async move |caller| {
            let mut command = redis::cmd("EVALSHA");
            command.arg(&hash).arg(3).arg(&keys(caller)).arg(PLENTY).arg(300_000);
            command.arg(fastrand::u64(..));
            assert!(command.query_async::<bool>(&mut connection).await.unwrap());
        })
    }
}

/// The keys of a hand-written script. The two scripts store different types, so a rig runs only one.
fn keys(Caller([user, project, namespace]): &Caller) -> [String; 3] {
    [
        format!("export:user:{user}"),
        format!("export:project:{project}"),
        format!("export:ns:{namespace}"),
    ]
}

/// The processor time that Redis has used, in nanoseconds.
pub(crate) fn processor_time(server: &Redis) -> f64 {
    let seconds = |field| server.info(field).parse::<f64>().unwrap();
    1e9 * (seconds("used_cpu_sys") + seconds("used_cpu_user"))
}
