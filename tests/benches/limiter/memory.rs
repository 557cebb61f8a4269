//! The memory store, beside governor.

use std::hint::black_box;
use std::num::NonZero;
use std::time::Duration;

use governor::{DefaultKeyedRateLimiter, Quota};
use ratelimit_core::{Limiter, ManualClock, MeterBatch};

use crate::peer::Peer;
use crate::report::Report;
use crate::workload::{Caller, PLENTY, callers, export, race, runtime, time_each, with_uuids};

const CALLS: usize = 1_000_000;

fn governors<const N: usize>() -> [DefaultKeyedRateLimiter<String>; N] {
    let quota = Quota::per_second(NonZero::new(PLENTY).unwrap());
    std::array::from_fn(|_| governor::RateLimiter::keyed(quota))
}

fn check_all(governors: &[DefaultKeyedRateLimiter<String>], callers: &[Caller]) {
    for caller in callers.iter().cycle().take(CALLS) {
        let mut checks = governors.iter().zip(&black_box(caller).0);
        assert!(checks.all(|(governor, key)| governor.check_key(key).is_ok()));
    }
}

fn export_all(limiter: &Limiter, callers: &[Caller]) {
    runtime().block_on(limiter.scope(async {
        for caller in callers.iter().cycle().take(CALLS) {
            assert!(black_box(caller).export(PLENTY, 1).await);
        }
    }));
}

/// The time per call, with one thread for each order of the callers.
fn on_threads(orders: &[Vec<Caller>], work: impl Fn(&[Caller]) + Sync) -> f64 {
    time_each(CALLS * orders.len(), || {
        std::thread::scope(|scope| {
            for callers in orders {
                scope.spawn(|| work(callers));
            }
        });
    })
}

pub(crate) fn speed(report: &mut Report) {
    for (count, who) in [(1, "one hot caller"), (100_000, "100,000 callers")] {
        for (threads, place) in [(1, "1 thread"), (2, "2 threads")] {
            let filling = callers(count, 0);
            let orders = (1..=threads).map(|seed| callers(count, seed)).collect::<Vec<_>>();
            // New limiters for each round, since which keys share a lock is down to chance.
            let mut ours = || {
                let limiter = Limiter::memory();
                export_all(&limiter, &filling);
                on_threads(&orders, |callers| export_all(&limiter, callers))
            };
            let mut theirs = || {
                let governors = governors::<3>();
                check_all(&governors, &filling);
                on_threads(&orders, |callers| check_all(&governors, callers))
            };
            let [ours, theirs] = race([&mut ours, &mut theirs]);
            report.contest(&format!("Memory, {who}, {place}"), ours, "three governors", theirs);
        }
    }
}

/// Calls as real services make them: with UUIDs, and a sliding, a bucket and a fixed limit.
pub(crate) fn mixed(report: &mut Report) {
    let [filling, order] = [0, 1].map(|seed| with_uuids(&callers(100_000, seed)));
    let search_all = |limiter: &Limiter, callers: &[Caller]| {
        runtime().block_on(limiter.scope(async {
            for caller in callers.iter().cycle().take(CALLS) {
                assert!(black_box(caller).search().await);
            }
        }));
    };
    let mut ours = || {
        let limiter = Limiter::memory();
        search_all(&limiter, &filling);
        time_each(CALLS, || search_all(&limiter, &order))
    };
    let mut theirs = || {
        let governors = governors::<3>();
        check_all(&governors, &filling);
        time_each(CALLS, || check_all(&governors, &order))
    };
    let mut limitador = Peer::limitador(&[&100_000, &(CALLS / 5)]);
    let [ours, theirs, by_limitador] = race([&mut ours, &mut theirs, &mut || limitador.round()]);
    let work = "Memory, 100,000 UUIDs, mixed limits";
    report.contest(work, ours, "three governors", theirs);
    limitador.contest(report, work, ours, by_limitador);
}

/// A call whose attribute sets a field from an argument, as most in a real service do.
pub(crate) fn context(report: &mut Report) {
    let [filling, order] = [0, 1].map(|seed| callers(100_000, seed));
    let mut ours = || {
        let limiter = Limiter::memory();
        export_all(&limiter, &filling);
        time_each(CALLS, || {
            runtime().block_on(limiter.scope(async {
                for caller in order.iter().cycle().take(CALLS) {
                    assert!(black_box(caller).export_with_context().await);
                }
            }));
        })
    };
    let mut theirs = || {
        let governors = governors::<3>();
        check_all(&governors, &filling);
        time_each(CALLS, || check_all(&governors, &order))
    };
    let [ours, theirs] = race([&mut ours, &mut theirs]);
    report.contest("Memory, 100,000 callers, with `context(..)`", ours, "three governors", theirs);
}

/// A round fills the outbox, which is emptied after the time is taken.
pub(crate) fn metered(_: &mut Report) {
    const EVENTS: usize = 100_000;
    let (limiter, callers) = (Limiter::memory(), with_uuids(&callers(1000, 0)));
    let meter = limiter.meter();
    let call_all = |is_metered: bool| {
        runtime().block_on(limiter.scope(async {
            for caller in callers.iter().cycle().take(EVENTS).map(black_box) {
                assert!(if is_metered {
                    caller.export_metered().await
                } else {
                    caller.export(PLENTY, 1).await
                });
            }
        }));
    };
    let empty = || std::iter::from_fn(|| meter.try_next()).for_each(MeterBatch::ack);
    call_all(false);
    let waiting = allocation_counter::measure(|| call_all(true)).bytes_current;
    let [reading, metered, plain] = race([
        &mut || time_each(EVENTS, empty),
        &mut || time_each(EVENTS, || call_all(true)),
        &mut || time_each(EVENTS, || call_all(false)),
    ]);
    Report::overhead("Memory, a metered call", metered, "a plain one", plain);
    Report::overhead("Reading and acknowledging its event", reading, "a plain call", plain);
    Report::row("100,000 waiting events", &format!("{:.0} MB", waiting as f64 / 1e6), "", "");
}

pub(crate) fn disabled(_: &mut Report) {
    let (limiter, governor, caller) = (Limiter::disabled(), governors::<1>(), callers(1, 0));
    let bare_calls = || {
        runtime().block_on(limiter.scope(async {
            for _ in 0..CALLS {
                assert!(export(black_box(PLENTY), 1).await.is_ok());
            }
        }));
    };
    let [whole, bare, theirs] = race([
        &mut || time_each(CALLS, || export_all(&limiter, &caller)),
        &mut || time_each(CALLS, bare_calls),
        &mut || time_each(CALLS, || check_all(&governor, &caller)),
    ]);
    Report::overhead("Disabled, with a context made for the call", whole, "one governor", theirs);
    Report::overhead("Disabled, the call alone", bare, "one governor", theirs);
}

/// Each pass spans three sliding windows, so the first one grows every log to its full length.
pub(crate) fn allocations(_: &mut Report) {
    let (clock, callers, runtime) = (ManualClock::new(), with_uuids(&callers(100, 0)), runtime());
    let limiter = Limiter::builder().clock(&clock).build().unwrap();
    let search_all = || {
        runtime.block_on(limiter.scope(async {
            for caller in callers.iter().cycle().take(CALLS) {
                clock.advance(Duration::from_millis(1));
                assert!(caller.search().await);
            }
        }));
    };
    let [first, second] = [(); 2].map(|()| allocation_counter::measure(search_all).count_total);
    Report::row(
        "Memory, a million allowed calls with UUIDs",
        &format!("{second} allocations"),
        &format!("the million that made and grew their 300 counters: {first}"),
        "",
    );
}

pub(crate) fn size(_: &mut Report) {
    let (callers, mut kept) = (callers(333_333, 0), None);
    let counted = allocation_counter::measure(|| {
        let limiter = kept.insert(Limiter::memory());
        runtime().block_on(limiter.scope(async {
            for caller in &callers {
                assert!(caller.export(10, 1).await);
            }
        }));
    });
    let counters = runtime().block_on(kept.unwrap().health()).counters();
    let size = format!("{:.0} bytes a counter", counted.bytes_current as f64 / counters as f64);
    Report::row("Size in memory, a million counters", &size, "", "");
}

pub(crate) fn growth(_: &mut Report) {
    let [few, many] = [100_000, 1_000_000].map(|count| {
        let limiter = Limiter::builder().max_counters(4_000_000).build().unwrap();
        export_all(&limiter, &callers(count, 0));
        (limiter, callers(count, 1))
    });
    let [few, many] = race([&mut || time_each(CALLS, || export_all(&few.0, &few.1)), &mut || {
        time_each(CALLS, || export_all(&many.0, &many.1))
    }]);
    Report::overhead("Growth in memory, a million callers", many, "100,000 callers", few);

    let callers = callers(1000, 0);
    let [mut low, mut high] = FullLogs::LIMITS.map(|logs| {
        let (clock, callers) = (ManualClock::new(), &callers);
        let limiter = Limiter::builder().clock(&clock).build().unwrap();
        move || {
            time_each(200 * callers.len(), || {
                runtime().block_on(limiter.scope(async {
                    for _ in 0..200 {
                        clock.advance(logs.pause);
                        for caller in callers {
                            assert!(caller.export(logs.limit, logs.cost).await);
                        }
                    }
                }));
            })
        }
    });
    let [low, high] = race([&mut low, &mut high]);
    Report::overhead("Growth in memory, a limit of a million", high, "a limit of 10", low);
}

/// A pace of calls that keeps a limit nearly used up and its log as long as it gets.
#[derive(Clone, Copy)]
pub(crate) struct FullLogs {
    pub(crate) limit: u32,
    pub(crate) cost: u32,
    pub(crate) pause: Duration,
}

impl FullLogs {
    pub(crate) const LIMITS: [Self; 2] = [
        Self { limit: 10, cost: 1, pause: Duration::from_secs(30) },
        Self { limit: 1_000_000, cost: 15_000, pause: Duration::from_micros(300_000_000 / 64) },
    ];
}
