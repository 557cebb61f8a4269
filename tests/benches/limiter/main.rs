//! Measures a whole annotated call beside its peers. `docs/performance.md` has the method.
//!
//! Arguments name the parts to run. With none, all run and the chart in `docs` is drawn again.

#![expect(clippy::cast_precision_loss, reason = "counts here are far below 2^53")]

mod build;
mod http;
mod instructions;
mod load;
mod memory;
#[path = "../../../ratelimit-server/src/gateway/messages.rs"]
#[expect(dead_code, reason = "a client needs only the request")]
mod messages;
mod overrides;
mod peer;
mod redis;
mod replay;
mod report;
mod rig;
mod server;
mod workload;

use crate::report::Report;

type Part = (&'static str, fn(&mut Report));

const PARTS: &[Part] = &[
    ("instructions", instructions::in_our_process),
    ("instructions", instructions::in_redis),
    ("mixed", memory::mixed),
    ("memory", memory::speed),
    ("context", memory::context),
    ("metered", memory::metered),
    ("disabled", memory::disabled),
    ("allocations", memory::allocations),
    ("overrides", overrides::calls),
    ("overrides", overrides::file),
    ("many-callers", redis::many_callers),
    ("sorted-sets", redis::sorted_sets),
    ("few-callers", redis::few_callers),
    ("busy-tenant", redis::busy_tenant),
    ("cluster", redis::cluster),
    ("flood", redis::flood),
    ("latency", redis::latency),
    ("distance", load::distance),
    ("overload", load::overload),
    ("leases", load::leases),
    ("longest-script", load::longest_script),
    ("size", memory::size),
    ("size", redis::size),
    ("growth", memory::growth),
    ("growth", redis::growth),
    ("route", http::route),
    ("forge", http::forge),
    ("server", server::speed),
    ("server", server::size),
    ("replay", replay::lines),
    ("build", build::time),
];

fn main() {
    instructions::run_if_child();
    overrides::run_if_child();
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = PARTS.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no part {unknown:?}: choose from {}", names.join(", "));
        std::process::exit(2);
    }
    let mut report = Report::start();
    for (name, run) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            run(&mut report);
        }
    }
    if chosen.is_empty() {
        report.draw(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg"));
    }
}
