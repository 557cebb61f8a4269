//! The instructions in a call, counted by valgrind's callgrind.
//!
//! A busy machine hardly changes them, except at 256 at once, where timing decides how calls are batched.
//!
//! Each figure is the difference between a short run and a long one, so that starting up and making
//! the counters cancel. The profiles stay in `target/tmp/callgrind`, for `callgrind_annotate`.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use ratelimit_core::Limiter;
use ratelimit_tests::{Redis, eventually};

use crate::report::Report;
use crate::rig::{CONCURRENCY, Rig};
use crate::workload::{Caller, PLENTY, callers, runtime, with_uuids};

const PROFILES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/callgrind");
/// Holds the name of a workload and its number of calls, in the child process that runs it.
const CHILD: &str = "BENCH_COUNTED_CALLS";
const MEMORY_CALLERS: usize = 1000;
const MEMORY_CALLS: [usize; 2] = [2 * MEMORY_CALLERS, 12 * MEMORY_CALLERS];

/// The name of a workload's profiles, its row, and what makes its calls.
type Workload = (&'static str, &'static str, fn(usize));

const IN_MEMORY: [Workload; 5] = [
    ("memory", "a call in memory", |calls| {
        in_turn(&callers(MEMORY_CALLERS, 0), calls, async |caller| caller.export(PLENTY, 1).await);
    }),
    ("mixed", "the same with UUIDs and mixed limits", |calls| {
        in_turn(&with_uuids(&callers(MEMORY_CALLERS, 0)), calls, Caller::search);
    }),
    ("context", "a call with `context(..)`", |calls| {
        in_turn(&callers(MEMORY_CALLERS, 0), calls, Caller::export_with_context);
    }),
    ("metered", "a metered call", |calls| {
        in_turn(&callers(MEMORY_CALLERS, 0), calls, Caller::export_metered);
    }),
    ("builder", "a call that builds its policy", |calls| {
        in_turn(&callers(MEMORY_CALLERS, 0), calls, Caller::export_with_builder);
    }),
];

pub(crate) fn in_our_process(_: &mut Report) {
    for (name, work, _) in IN_MEMORY {
        let each = per_call(name, MEMORY_CALLS, |profile, calls| {
            let mut command = callgrind(profile);
            command.arg(std::env::current_exe().unwrap()).env(CHILD, format!("{name} {calls}"));
            assert!(start(&mut command).wait().unwrap().success(), "the calls of {name} failed");
        });
        Report::row(&format!("Instructions in our process, {work}"), &each.to_string(), "", "");
    }
}

pub(crate) fn in_redis(_: &mut Report) {
    type Calls = fn(&Rig, &Rc<[Caller]>, usize, u32, bool) -> f64;
    for (tasks, count, work) in [(CONCURRENCY, 1024, "256 at once"), (1, 256, "one at a time")] {
        let callers = callers(count, 0).into();
        let contestants: [(_, Calls); 2] = [("redis", Rig::ours), ("plain", Rig::plain)];
        let [ours, plain] = contestants.map(|(name, make)| {
            per_call(&format!("{name}-{tasks}"), [count, 3 * count], |profile, calls| {
                let (server, process) = CountedRedis::start(profile);
                let mut rig = Rig::with(server, runtime(), Limiter::builder());
                rig.tasks = tasks;
                make(&rig, &callers, calls, PLENTY, true);
                process.stop(rig);
            })
        });
        Report::row(
            &format!("Instructions in Redis, {work}"),
            &ours.to_string(),
            &format!("the plain script: {plain}"),
            &format!("{:.2}x as many", ours as f64 / plain as f64),
        );
    }
}

/// Makes a workload's calls and exits, if this process is a child of [`in_our_process`].
pub(crate) fn run_if_child() {
    let Ok(order) = std::env::var(CHILD) else { return };
    let (name, calls) = order.split_once(' ').unwrap();
    let (.., run) = IN_MEMORY.iter().find(|workload| workload.0 == name).unwrap();
    run(calls.parse().unwrap());
    std::process::exit(0);
}

fn in_turn(callers: &[Caller], calls: usize, mut call: impl AsyncFnMut(&Caller) -> bool) {
    let limiter = Limiter::memory();
    let _meter = limiter.meter();
    runtime().block_on(limiter.scope(async {
        for caller in callers.iter().cycle().take(calls) {
            assert!(call(black_box(caller)).await);
        }
    }));
}

/// Has `run` write a profile for each number of calls, and returns what one more call takes.
fn per_call(name: &str, [few, many]: [usize; 2], run: impl Fn(&Path, usize)) -> usize {
    std::fs::create_dir_all(PROFILES).unwrap();
    let [short, long] = [("short", few), ("long", many)].map(|(length, calls)| {
        let profile = PathBuf::from(format!("{PROFILES}/{name}.{length}"));
        run(&profile, calls);
        let text = std::fs::read_to_string(profile).unwrap();
        let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
        total.expect("the profile has a total").parse::<usize>().unwrap()
    });
    (long - short) / (many - few)
}

fn callgrind(profile: &Path) -> Command {
    let mut command = Command::new("valgrind");
    command.args(["--tool=callgrind", "--quiet"]);
    command.arg(format!("--callgrind-out-file={}", profile.display()));
    command
}

fn start(callgrind: &mut Command) -> Child {
    callgrind.spawn().unwrap_or_else(|error| {
        eprintln!(
            "cannot run valgrind, which counts the instructions: {error}: install your system's \
             `valgrind` package, as with `apt-get install valgrind`, or name the other parts to run"
        );
        std::process::exit(2);
    })
}

/// A server's process under callgrind. It is killed when dropped.
struct CountedRedis(Child);

impl CountedRedis {
    /// The [`Redis`] lends its port and its socket, and has no process of its own.
    fn start(profile: &Path) -> (Redis, Self) {
        let server = Redis::stopped_with("");
        let mut command = callgrind(profile);
        command.arg(std::env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into()));
        // Redis's timer would add more to a run, the longer the machine takes over it.
        command.args(["--hz", "1", "--dynamic-hz", "no", "--save", "", "--bind", "127.0.0.1"]);
        command.args(["--port", &server.port().to_string(), "--unixsocket"]).arg(server.socket());
        let mut process = Self(start(command.stdout(Stdio::null())));
        runtime().block_on(eventually("Redis has started", async || {
            assert!(process.0.try_wait().unwrap().is_none(), "Redis did not start under valgrind");
            server.socket().exists()
        }));
        (server, process)
    }

    /// Shuts the server down in order, since callgrind writes its profile at the exit.
    fn stop(mut self, Rig { limiter, mut connection, runtime, .. }: Rig) {
        drop(limiter);
        // The server closes the connection in place of a reply.
        runtime.block_on(redis::cmd("SHUTDOWN").exec_async(&mut connection)).unwrap_err();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for CountedRedis {
    fn drop(&mut self) {
        _ = self.0.kill();
    }
}
