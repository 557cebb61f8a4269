//! Several limiters on one Redis under seeded faults. `docs/simulation.md` describes it.

mod checker;
mod faults;
mod history;
mod prefetch;
mod quotas;
mod rules;
mod run;
mod trouble;
mod workers;
mod workload;
mod world;

use std::ops::Range;

/// Between them these have every fault.
const DEFAULT_SEEDS: Range<u64> = 0..4;
/// The most violations of one promise that are printed for a seed.
const SHOWN: usize = 3;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let bounds = text.split_once("..");
    let seeds = bounds.and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    let seeds = seeds.filter(|seeds: &Range<u64>| !seeds.is_empty());
    seeds.unwrap_or_else(|| panic!("SIMULATION_SEEDS is {text:?}: give a range such as 0..100"))
}

#[test]
fn the_promises_hold_under_faults() {
    let mut failed = Vec::new();
    for seed in seeds() {
        println!("seed {seed}");
        let history = tokio::runtime::Runtime::new().unwrap().block_on(run::simulate(seed));
        println!("  {}", history.summary());
        println!(
            "  Redis answered in time for {:.0}% of it",
            100.0 * trouble::calm_share(&history)
        );
        println!("  {}", prefetch::summary(&history));
        let mut is_sound = true;
        for (promise, check) in [checker::PROMISES, quotas::PROMISES, prefetch::PROMISES].concat() {
            let violations = check(&history);
            if !violations.is_empty() {
                is_sound = false;
                println!("  BROKEN with seed {seed}, {} times: {promise}", violations.len());
            }
            for violation in violations.iter().take(SHOWN) {
                println!("    {violation}");
            }
        }
        if !is_sound {
            println!("  The faults were:");
            for (moment, fault) in &history.faults {
                println!("    {moment}: {fault:?}");
            }
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed: run one with `scripts/simulate 1 SEED`");
}
