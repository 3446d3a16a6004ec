//! Once faults stop, every object is reconciled in its latest state, and so is the owner of everything that changed
//! or vanished.
//!
//! ConfigMaps are reconciled, and own Secrets. Each seed draws a [`Plan`] of what its operator uses, [`faults`] happen
//! to it for a while, and then [`checks`] holds what the reconciles recorded against what the servers hold.
//!
//! `KUBE_SIMULATION_SEEDS=from..to` runs other seeds.

mod checks;
mod faults;
mod operator;
mod own_writes;
mod replica;
mod world;

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use self::world::{Plan, Shape, World};
use crate::seeds;

/// Returns the checks that failed.
async fn simulate(plan: Plan) -> Vec<String> {
    let world = Arc::new(World::new(plan));
    for _ in 0..fastrand::u8(..20) {
        world.disturb();
    }
    replica::start_all(&world);
    for _ in 0..fastrand::usize(20..70) * world.servers.len() {
        world.disturb();
        sleep(Duration::from_millis(fastrand::choice([0, 0, 10, 200, 1000, 4000]).unwrap())).await;
    }
    world.calm();
    // Long enough for a silent watch to time out, and then for the longest backoff.
    sleep(Duration::from_secs(20 * 60)).await;
    checks::run(&world).await
}

fn run_seed(shape: Shape, seed: u64, adjust: fn(Plan) -> Plan) -> Vec<String> {
    seeds::run(seed * 8 + shape as u64, || simulate(adjust(Plan::draw(shape))))
}

fn run_seeds(shape: Shape) {
    seeds::check_all(&format!("{shape:?}"), 0..200, |seed| run_seed(shape, seed, |plan| plan));
}

#[test]
fn holds_for_new_and_owns() {
    run_seeds(Shape::Classic);
}

#[test]
fn holds_for_streams() {
    run_seeds(Shape::Streams);
}

#[test]
fn holds_for_shared_streams() {
    run_seeds(Shape::SharedStreams);
}

#[test]
fn holds_while_clusters_join_leave_and_rotate() {
    run_seeds(Shape::Fleet);
}

#[test]
fn holds_for_owners_in_another_cluster() {
    run_seeds(Shape::HubAndSpokes);
}

#[test]
fn without_the_waits_reconciles_miss_their_own_writes() {
    let without_waits = |plan| Plan { writes: true, restores: false, waits_for_own_writes: false, ..plan };
    for (shape, miss) in [(Shape::Streams, "after its patch"), (Shape::Fleet, "saw its ledger")] {
        let mut failures = (0..50).flat_map(|seed| run_seed(shape, seed, without_waits));
        assert!(
            failures.any(|failure| failure.starts_with("own writes") && failure.contains(miss)),
            "{shape:?}"
        );
    }
}

/// In these seeds, a restore brings back the state that a finalizer's write had led to, or reuses the version that guards one.
#[test]
fn a_restored_state_is_not_taken_for_the_echo_of_a_write() {
    for (shape, seed) in
        [(Shape::HubAndSpokes, 686), (Shape::HubAndSpokes, 689), (Shape::SharedStreams, 1244)]
    {
        assert_eq!(run_seed(shape, seed, |plan| plan), [""; 0]);
    }
}
