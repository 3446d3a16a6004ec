//! Runs simulations that draw their faults from a seed. `KUBE_SIMULATION_SEEDS=from..to` chooses other seeds.

use std::{
    ops::Range,
    panic::{UnwindSafe, catch_unwind},
};

/// Runs one simulation on paused time, and returns the checks that failed.
pub(crate) fn run<F: Future<Output = Vec<String>>>(
    seed: u64,
    simulate: impl FnOnce() -> F + UnwindSafe,
) -> Vec<String> {
    let run = || {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(simulate())
    };
    catch_unwind(run).unwrap_or_else(|_| vec!["it panicked".to_owned()])
}

pub(crate) fn check_all(name: &str, usual_seeds: Range<u64>, run_seed: impl Fn(u64) -> Vec<String>) {
    let seeds = std::env::var("KUBE_SIMULATION_SEEDS").map_or(usual_seeds, |seeds| {
        let (from, to) = seeds.split_once("..").expect("KUBE_SIMULATION_SEEDS must be from..to");
        from.parse().unwrap()..to.parse().unwrap()
    });
    let mut failed_seeds = 0;
    for seed in seeds {
        let failures = run_seed(seed);
        for failure in &failures {
            println!("{name}, KUBE_SIMULATION_SEEDS={seed}..{}: {failure}", seed + 1);
        }
        failed_seeds += usize::from(!failures.is_empty());
    }
    assert_eq!(failed_seeds, 0, "seeds failed");
}
