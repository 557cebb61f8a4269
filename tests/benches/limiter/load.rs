//! The Redis store under strain: far away, overloaded, holding many slots, and given heavy calls.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ratelimit_core::{Limit, Limiter, OnStoreFailure, Policy, RateContext, policy};
use ratelimit_tests::{GENEROUS, Proxy, Redis, eventually};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use crate::report::Report;
use crate::rig::processor_time;
use crate::workload::{Caller, PLENTY, callers, median, runtime};

const ROUNDS: usize = 3;
/// Calls that end in this first part of a round are not counted.
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(3);
/// A caller in a closed loop that is refused waits this long, so that it does not spin.
const BACK_OFF: Duration = Duration::from_millis(10);

/// It has the default timeout. With `deny`, every call that is admitted was decided by Redis.
async fn limiter(url: String) -> Limiter {
    let builder = Limiter::builder().redis(url).on_store_failure(OnStoreFailure::Deny);
    let limiter = builder.build().unwrap();
    eventually("the limiter is healthy", async || limiter.health().await.is_healthy()).await;
    limiter
}

fn patient_limiter(server: &Redis) -> Limiter {
    let builder = Limiter::builder().redis(server.url()).timeout(GENEROUS);
    builder.on_store_failure(OnStoreFailure::Deny).build().unwrap()
}

/// One spell of load, and the calls that ended in its measured part.
struct Round {
    limiter: Limiter,
    callers: Vec<Caller>,
    started: Instant,
    decided: Cell<u32>,
    refused: Cell<u32>,
}

/// Calls a second.
#[derive(Clone, Copy)]
struct Rates {
    decided: f64,
    refused: f64,
}

impl Round {
    fn start(limiter: Limiter) -> Rc<Self> {
        let (callers, decided, refused) = (callers(10_000, 0), 0.into(), 0.into());
        Rc::new(Self { limiter, callers, started: Instant::now(), decided, refused })
    }

    fn is_over(&self) -> bool {
        self.started.elapsed() >= WARM_UP + MEASURED
    }

    /// Returns whether Redis decided the call.
    async fn call(&self, index: usize) -> bool {
        let caller = &self.callers[index % self.callers.len()];
        let is_decided = self.limiter.scope(caller.export(PLENTY, 1)).await;
        if (WARM_UP..WARM_UP + MEASURED).contains(&self.started.elapsed()) {
            let count = if is_decided { &self.decided } else { &self.refused };
            count.set(count.get() + 1);
        }
        is_decided
    }

    fn rates(&self) -> Rates {
        let rate = |count: &Cell<u32>| f64::from(count.get()) / MEASURED.as_secs_f64();
        Rates { decided: rate(&self.decided), refused: rate(&self.refused) }
    }
}

/// Each of `concurrency` tasks makes its next call when its last one ends.
async fn closed_loops(url: String, concurrency: usize) -> Rates {
    let (round, mut tasks) = (Round::start(limiter(url).await), JoinSet::new());
    for first in 0..concurrency {
        let round = Rc::clone(&round);
        tasks.spawn_local(async move {
            for index in (first..).step_by(concurrency).take_while(|_| !round.is_over()) {
                if !round.call(index).await {
                    sleep(BACK_OFF).await;
                }
            }
        });
    }
    tasks.join_all().await;
    round.rates()
}

/// Calls start at `rate` a second, whether or not the earlier ones have ended.
async fn open_loop(url: String, rate: f64) -> Rates {
    let (round, mut tasks, mut offered) = (Round::start(limiter(url).await), JoinSet::new(), 0);
    while !round.is_over() {
        // A generator that has fallen behind catches up in steps, so that the calls get their turns.
        let due = rate * round.started.elapsed().as_secs_f64();
        let due = due.min(offered as f64 + rate / 50.0);
        while (offered as f64) < due {
            let round = Rc::clone(&round);
            tasks.spawn_local(async move { round.call(offered).await });
            offered += 1;
        }
        sleep(Duration::from_millis(1)).await;
        while let Some(ended) = tasks.try_join_next() {
            ended.unwrap();
        }
    }
    tasks.join_all().await;
    round.rates()
}

fn run<T>(work: impl Future<Output = T>) -> T {
    LocalSet::new().block_on(&runtime(), work)
}

/// Returns the medians of each side of some rounds.
fn medians(mut round: impl FnMut() -> [Rates; 2]) -> [Rates; 2] {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    [0, 1].map(|side| Rates {
        decided: median(rounds.iter().map(|round| round[side].decided).collect()),
        refused: median(rounds.iter().map(|round| round[side].refused).collect()),
    })
}

fn compare(work: &str, ours: Rates, base: &str, theirs: Rates) {
    let text = |rates: Rates| {
        format!("{:.0} decided and {:.0} refused a second", rates.decided, rates.refused)
    };
    let result = format!("{:.2}x as many decided", ours.decided / theirs.decided);
    Report::row(work, &text(ours), &format!("{base}: {}", text(theirs)), &result);
}

pub(crate) fn distance(_: &mut Report) {
    let through_relay = async |round_trip| {
        let server = Redis::start();
        let relay = Proxy::to(&server).await;
        relay.delay(round_trip);
        closed_loops(relay.url(), 5000).await
    };
    let round_trips = [Duration::from_millis(20), Duration::ZERO];
    let [far, near] = medians(|| round_trips.map(|round_trip| run(through_relay(round_trip))));
    compare("Redis 20 ms away, 5,000 at once", far, "the same relay with no delay", near);
}

pub(crate) fn overload(_: &mut Report) {
    let [overloaded, peak] = medians(|| {
        let peaks = [256, 1024, 4096].map(|concurrency| {
            let server = Redis::start();
            run(closed_loops(server.url(), concurrency))
        });
        let peak = peaks.into_iter().max_by(|a, b| a.decided.total_cmp(&b.decided)).unwrap();
        let server = Redis::start();
        [run(open_loop(server.url(), 2.0 * peak.decided)), peak]
    });
    // The generator shares the machine, so the row says what it managed.
    let offered = (overloaded.decided + overloaded.refused) / peak.decided;
    compare(&format!("Redis, offered {offered:.1}x its peak"), overloaded, "the peak", peak);
}

pub(crate) fn leases(_: &mut Report) {
    const SLOTS: usize = 10_000;
    /// This is longer than a lease, so a slot that is still there has been renewed.
    const HELD_FOR: Duration = Duration::from_secs(30);
    static HELD: Policy = policy!(name = "held", per_user = concurrent(1000));

    for (counters, label) in [(10, "10"), (SLOTS, "10,000")] {
        let server = Redis::start();
        let limiter = patient_limiter(&server);
        let busy = || processor_time(&server) / 1e9;
        let share = run(async {
            let mut permits = Vec::new();
            for slot in 0..SLOTS {
                let context = RateContext::new().user(slot % counters);
                permits.push(limiter.check(&HELD, &context).await.unwrap());
            }
            let (before, started) = (busy(), Instant::now());
            sleep(HELD_FOR).await;
            let share = 100.0 * (busy() - before) / started.elapsed().as_secs_f64();
            let mut held = 0;
            for user in 0..counters {
                let usage = limiter.peek(&HELD, &RateContext::new().user(user)).await.unwrap();
                held += 1000 - usage.remaining().unwrap();
            }
            assert_eq!((held, limiter.health().await.lost_leases()), (SLOTS as u64, 0));
            share
        });
        let work = format!("Redis, 10,000 held slots on {label} counters");
        Report::row(&work, &format!("{share:.1}% of Redis's core"), "", "");
    }
}

pub(crate) fn longest_script(_: &mut Report) {
    const VALUES: usize = 1000;
    const CALLERS: usize = 256;

    let limit = |hours| Limit::distinct("project", VALUES, Duration::from_hours(hours));
    let builder = Policy::builder("heavy");
    let builder = (1..=16).fold(builder, |builder, hours| builder.per(["user"], limit(hours)));
    let policy = builder.build().unwrap();
    // With one user the callers share 16 counters. With a user each, every call reads 16 of its own.
    for (users, who) in [(1, "one user"), (CALLERS, "a user each")] {
        let server = Redis::start_with("slowlog-log-slower-than 100\nslowlog-max-len 1000000");
        let limiter = patient_limiter(&server);
        let call = async |user: usize, project: usize| {
            let context = RateContext::new().user(user).project(project);
            limiter.check(&policy, &context).await.unwrap();
        };
        run(async {
            for project in 0..VALUES {
                call(0, project).await;
            }
            for key in server.keys().iter().filter(|key| key.ends_with("user=0")) {
                for user in 1..users {
                    server.run(&["COPY", key, &key.replace("user=0", &format!("user={user}"))]);
                }
            }
            let last = RateContext::new().user(users - 1);
            let usage = limiter.peek(&policy, &last).await.unwrap();
            assert!(usage.limits().iter().all(|limit| limit.remaining() == 0), "{usage:?}");
            server.run(&["SLOWLOG", "RESET"]);
            let caller = async |caller| {
                for round in 0..20 {
                    call(caller % users, (caller + round * CALLERS) % VALUES).await;
                }
            };
            join_all((0..CALLERS).map(caller)).await;
        });
        let times = script_times(&server);
        let longest = times.iter().copied().reduce(f64::max).expect("some script was logged");
        Report::row(
            &format!("Redis, 16 full `distinct` limits of 1,000, 256 at once, {who}"),
            &format!("the longest script: {longest:.1} ms"),
            &format!("the median script: {:.1} ms", median(times)),
            "",
        );
    }
}

/// Returns the milliseconds of each script in the server's slow log.
fn script_times(server: &Redis) -> Vec<f64> {
    type Entry = (u64, u64, f64, Vec<Vec<u8>>, String, String);
    let entries: Vec<redis::Value> = server.query(&["SLOWLOG", "GET", "1000000"]);
    let entries = entries.into_iter().map(|entry| redis::from_redis_value::<Entry>(entry).unwrap());
    let scripts = entries.filter(|entry| entry.3[0].to_ascii_uppercase().starts_with(b"EVAL"));
    scripts.map(|entry| entry.2 / 1000.0).collect()
}
