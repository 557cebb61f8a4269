//! Many overrides: what they add to a call, and what a large file takes of memory and time.

use std::fmt::Write;
use std::hint::black_box;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use ratelimit_core::{Limiter, Override, OverrideMode, Overrides, Policy, RateContext, policy};

use crate::report::Report;
use crate::workload::{race, runtime, time_each};

/// Names the file of the child process, whose memory holds nothing from the other parts.
const CHILD: &str = "BENCH_OVERRIDES_FILE";
const CALLS: usize = 1_000_000;

static EXPORT: Policy = policy!(
    name = "export",
    per_project = fixed(1_000_000_000, "5m"),
    per_namespace = fixed(1_000_000_000, "5m"),
);

fn caller() -> RateContext {
    RateContext::new().namespace("tenant-0").project("site").ip("192.0.2.1")
}

/// Half of the entries raise one tenant's number, and half block a network.
fn with_entries(count: u32) -> Limiter {
    let entries = (0..count / 2).flat_map(|n| {
        let tenant = Override::new("export").when("namespace", format!("tenant-{n}"));
        let network = Override::new("*").when("ip", format!("{}/24", Ipv4Addr::from(n << 8)));
        [tenant.number("project:fixed:5m", 2_000_000_000), network.mode(OverrideMode::Block)]
    });
    Limiter::builder().overrides(Overrides::new(entries, []).unwrap()).build().unwrap()
}

pub(crate) fn calls(_: &mut Report) {
    let runtime = runtime();
    let run = |limiter: &Limiter, caller: &RateContext| {
        time_each(CALLS, || {
            runtime.block_on(async {
                for _ in 0..CALLS {
                    assert!(limiter.check(&EXPORT, black_box(caller)).await.is_ok());
                }
            });
        })
    };
    let [none, few, many] = [0, 2, 10_000].map(with_entries);
    for (who, caller) in [("none", caller().namespace("other")), ("one", caller())] {
        let [none, few, most] =
            race([&mut || run(&none, &caller), &mut || run(&few, &caller), &mut || {
                run(&many, &caller)
            }]);
        let work = format!("10,000 overrides, a call that meets {who}");
        Report::overhead(&work, most, "2 overrides", few);
        Report::overhead(&work, most, "no overrides", none);
    }
    let caller = caller();
    let [with, without] = [&many, &none]
        .map(|limiter| allocation_counter::measure(|| _ = run(limiter, &caller)).count_total);
    let (with, without) = (format!("{with} allocations"), format!("no overrides: {without}"));
    Report::row("10,000 overrides, a million checks that meet one", &with, &without, "");
}

pub(crate) fn file(_: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("overrides.toml");
    for version in 1..=4 {
        let mut text = String::new();
        for n in 0..100_000 {
            writeln!(
                text,
                "[[override]]\npolicy = \"export\"\nwhen = {{ namespace = \"tenant-{n}\" }}\n\
                 limits = {{ \"project:fixed:5m\" = {version}, \"namespace:fixed:5m\" = 5000 }}\n"
            )
            .unwrap();
        }
        std::fs::write(path.with_extension(version.to_string()), text).unwrap();
    }
    let child = Command::new(std::env::current_exe().unwrap()).env(CHILD, path).status();
    assert!(child.unwrap().success());
}

/// Measures a large file and exits, if this process is the child of [`file`].
pub(crate) fn run_if_child() {
    let Some(path) = std::env::var_os(CHILD) else { return };
    let (path, runtime) = (Path::new(&path), runtime());
    let install = |version: u64| std::fs::rename(path.with_extension(version.to_string()), path);
    install(1).unwrap();
    let started = Instant::now();
    let limiter = Limiter::builder().overrides_file(path).build().unwrap();
    let loaded = format!("{} at the peak", peak_memory());
    Report::row(
        "A file of 100,000 overrides, loading",
        &loaded,
        "",
        &format!("{:.2?}", started.elapsed()),
    );

    for version in 2..=4 {
        install(version).unwrap();
        while runtime.block_on(limiter.peek(&EXPORT, &caller())).unwrap().remaining()
            != Some(version)
        {
            assert!(started.elapsed() < Duration::from_mins(2), "the file was not reloaded");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    let reloaded = format!("{} at the peak", peak_memory());
    Report::row("A file of 100,000 overrides, after three reloads", &reloaded, "", "");

    std::thread::sleep(Duration::from_secs(4));
    let (before, idle) = (processor_time(), Duration::from_secs(10));
    std::thread::sleep(idle);
    let share = 100.0 * processor_time().saturating_sub(before).div_duration_f64(idle);
    Report::row("A file of 100,000 overrides, idle", &format!("{share:.2}% of a core"), "", "");
    std::process::exit(0);
}

fn peak_memory() -> String {
    format!("{} MB", crate::report::megabytes(std::process::id(), "VmHWM:").unwrap())
}

/// Returns how long this process's threads have run.
fn processor_time() -> Duration {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let times = threads.map(|thread| {
        let counts = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        Duration::from_nanos(counts.split(' ').next().unwrap().parse().unwrap())
    });
    times.sum()
}
