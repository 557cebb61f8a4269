//! Several limiters on one Redis under seeded faults. `docs/simulation.md` describes it.

mod accounts;
mod attribute;
mod bad_histories;
mod bans;
mod billing;
mod checker;
mod coverage;
mod denials;
mod evidence;
mod faults;
mod history;
mod outages;
mod prefetch;
mod rules;
mod run;
mod sketch;
mod trouble;
mod waiting;
mod workers;
mod workload;
mod world;

use std::ops::Range;

use crate::evidence::Evidence;

/// Between them these have every fault, and both clocks.
const DEFAULT_SEEDS: Range<u64> = 0..4;
/// The most violations of one promise that are printed for a seed.
const SHOWN: usize = 3;
/// How often a seed is run if it tests too little, as on a busy machine. A broken promise is final.
const TRIES: usize = 3;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let bounds = text.split_once("..");
    let seeds = bounds.and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    let seeds = seeds.filter(|seeds: &Range<u64>| !seeds.is_empty());
    seeds.unwrap_or_else(|| panic!("SIMULATION_SEEDS is {text:?}: give a range such as 0..100"))
}

#[test]
fn the_promises_hold_under_faults() {
    let failed: Vec<_> = seeds().filter(|seed| !passes(*seed)).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed: run one with `scripts/simulate 1 SEED`");
}

fn passes(seed: u64) -> bool {
    for _ in 0..TRIES {
        println!("seed {seed}, by {:?}", world::Time::of(seed));
        let (history, waiting, billing) =
            tokio::runtime::Runtime::new().unwrap().block_on(run::simulate(seed));
        let evidence = Evidence::of(&history);
        println!("  {}", evidence.summary());
        println!("  {}% of the calls were calm", coverage::calm_percentage(&evidence));
        println!("  {}", prefetch::summary(&evidence));
        println!("  {}", waiting.summary());
        println!("  {}", billing.summary());
        let mut broken = waiting.broken();
        broken.extend(billing.broken().iter().map(|(promise, sale)| format!("{promise}: {sale}")));
        for promise in broken.iter().take(SHOWN) {
            println!("  BROKEN with seed {seed}: {promise}");
        }
        if !keeps_promises(seed, &evidence) || !broken.is_empty() {
            println!("  The faults were:");
            for (moment, fault) in &history.faults {
                println!("    {moment}: {fault:?}");
            }
            return false;
        }
        let mut gaps = coverage::gaps(&evidence);
        gaps.extend(waiting.gaps());
        gaps.extend(billing.gaps());
        if gaps.is_empty() {
            return true;
        }
        println!("  TOO LITTLE TESTED with seed {seed}: {}", gaps.join("; "));
    }
    false
}

fn keeps_promises(seed: u64, evidence: &Evidence) -> bool {
    let broken = checker::broken(evidence);
    for (promise, violations) in &broken {
        println!("  BROKEN with seed {seed}, {} times: {promise}", violations.len());
        for violation in violations.iter().take(SHOWN) {
            println!("    {violation}");
        }
    }
    broken.is_empty()
}
