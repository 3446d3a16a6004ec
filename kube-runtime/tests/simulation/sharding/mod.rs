//! No object is reconciled by two replicas at once, and once faults stop, each has been reconciled in its latest state.
//!
//! The real sharding and the real controllers run in up to 50 [processes](process), which join, leave, die, pause and are
//! cut off, while the objects and the server's health change. [`costs`] has what single events cost.

mod costs;
mod operator;
mod process;
mod world;

use std::{sync::Arc, time::Duration};

use kube_runtime::sharding::ShardBy;
use tokio::time::sleep;

use self::{
    process::{Process, Setup},
    world::{World, some_time},
};
use crate::{
    model::{LEASES, Trouble},
    seeds,
};

const SHARDED: Setup = Setup { lease: "lock", layout: Some((ShardBy::Object, 16)), waits_for_writes: true };

#[derive(Clone, Copy)]
struct Plan {
    replicas: usize,
    servers: usize,
    faults: usize,
    /// Each new process has one of these.
    setups: &'static [Setup],
}

struct Simulation {
    plan: Plan,
    world: Arc<World>,
    processes: Vec<Process>,
    /// Those that were asked to shut down.
    leaving: Vec<Process>,
}

impl Simulation {
    fn start_process(&mut self) {
        self.processes.push(Process::start(&self.world, *fastrand::choice(self.plan.setups).unwrap()));
    }

    fn disturb(&mut self) {
        let victim = fastrand::usize(..self.processes.len());
        match fastrand::u8(..13) {
            0 | 1 => drop(self.processes.swap_remove(victim)),
            2..5 => {
                self.processes[victim].operator.shutdown.cancel();
                self.leaving.push(self.processes.swap_remove(victim));
            }
            5 | 6 => self.processes[victim].operator.link.cut(some_time()),
            7 | 8 => self.processes[victim].pause(some_time()),
            9 => self.processes[victim].operator.link.stall_watches(some_time()),
            _ => self.disturb_server(),
        }
        while self.processes.is_empty() || (self.processes.len() < self.plan.replicas && fastrand::bool()) {
            self.start_process();
        }
    }

    fn disturb_server(&self) {
        let mut state = self.world.servers[fastrand::usize(..self.plan.servers.min(2))].state();
        match fastrand::u8(..9) {
            0 => state.trouble = Some((Trouble::LoseResponse, 30)),
            1 => state.trouble = Some((fastrand::choice([Trouble::Refuse, Trouble::Hang]).unwrap(), 100)),
            2 => state.latency = Duration::from_millis(fastrand::u64(..3000)),
            3 => {
                state.lag = Duration::from_millis(fastrand::u64(..3000));
                state.end_watches();
            }
            4 => state.silence_watches(),
            5 => {
                state.break_watches();
                state.compact();
            }
            6 => {
                let names =
                    state.objects(LEASES).map(|lease| lease["metadata"]["name"].as_str().unwrap().to_owned());
                if let Some(member) =
                    fastrand::choice(Vec::from_iter(names.filter(|it| it.contains("-member-"))))
                {
                    state.delete(LEASES, &member);
                }
            }
            _ => (state.trouble, state.latency) = (None, Duration::ZERO),
        }
    }

    fn calm(&self) {
        for server in &self.world.servers {
            let mut state = server.state();
            (state.trouble, state.latency, state.lag) = (None, Duration::ZERO, Duration::ZERO);
            state.break_silenced_watches();
            state.end_watches();
        }
    }

    /// What is wrong with the shares of the sharded processes, unless others keep them all waiting.
    fn imbalance(&self) -> Option<String> {
        let statuses = self.processes.iter().filter_map(|process| Some(process.sharding.as_ref()?.status()));
        let statuses: Vec<_> = statuses.filter(|status| status.blocked_by.is_none()).collect();
        let even_share = usize::from(statuses.first()?.buckets) / statuses.len();
        let shares = Vec::from_iter(statuses.iter().map(|status| usize::from(status.owned)));
        let is_settled = shares.iter().sum::<usize>() == usize::from(statuses[0].buckets)
            && shares.iter().all(|share| (even_share..=even_share + 1).contains(share))
            && statuses.iter().filter(|status| status.is_leader).count() == 1
            && statuses.iter().all(|status| status.members == statuses.len() && status.error.is_none());
        (!is_settled).then(|| format!("never none: the shares have not settled: {statuses:?}"))
    }

    fn open_matters(&self) -> Vec<String> {
        let mut found = self.world.neglect();
        found.extend(self.imbalance());
        if self.leaving.iter().any(|process| process.sharding.is_some() && !process.has_ended()) {
            found.push("a shutdown has not ended".to_owned());
        }
        let is_by_cluster = matches!(self.plan.setups, [Setup { layout: Some((ShardBy::Cluster, _)), .. }]);
        // The first server also has the watches of the Leases.
        if is_by_cluster && self.world.servers[1..].iter().any(|server| server.state().open_watches() != 2) {
            found.push("a cluster is not watched by exactly one replica".to_owned());
        }
        found
    }
}

/// Returns the checks that failed.
async fn simulate(plan: Plan) -> Vec<String> {
    let world = Arc::new(World::new(plan.servers, 24 / plan.servers));
    let mut simulation =
        Simulation { plan, world: Arc::clone(&world), processes: Vec::new(), leaving: Vec::new() };
    (0..plan.replicas).for_each(|_| simulation.start_process());
    for _ in 0..plan.faults {
        for _ in 0..5 {
            world.churn();
            sleep(some_time() / 8).await;
        }
        simulation.disturb();
    }
    simulation.calm();
    for _ in 0..60 {
        sleep(Duration::from_secs(10)).await;
        if simulation.open_matters().is_empty() {
            break;
        }
    }
    let mut failures = simulation.open_matters();
    failures.extend(world.record.lock().failures.iter().cloned());
    failures
}

fn run_seed(seed: u64, servers: usize, setups: &'static [Setup]) -> Vec<String> {
    seeds::run(seed, || simulate(Plan { replicas: fastrand::usize(2..6), servers, faults: 25, setups }))
}

#[test]
fn holds_by_object() {
    seeds::check_all("by object", 0..8, |seed| run_seed(seed, 1, &[SHARDED]));
}

#[test]
fn holds_by_cluster() {
    let setups = &[Setup { layout: Some((ShardBy::Cluster, 16)), ..SHARDED }];
    seeds::check_all("by cluster", 0..8, |seed| run_seed(seed, 8, setups));
}

#[test]
fn holds_among_elected_replicas_and_other_layouts() {
    let setups = &[
        SHARDED,
        Setup { layout: Some((ShardBy::Object, 5)), ..SHARDED },
        Setup { layout: Some((ShardBy::Namespace, 16)), ..SHARDED },
        Setup { layout: None, ..SHARDED },
    ];
    seeds::check_all("mixed", 0..8, |seed| run_seed(seed, 2, setups));
}

#[test]
fn holds_for_fifty_replicas() {
    let setups = &[Setup { layout: Some((ShardBy::Object, 64)), ..SHARDED }];
    let plan = Plan { replicas: 50, servers: 1, faults: 15, setups };
    seeds::check_all("fifty replicas", 0..1, |seed| seeds::run(seed, || simulate(plan)));
}

#[test]
fn the_checks_notice_replicas_that_share_no_lease_or_do_not_catch_up() {
    for (setups, check) in [
        (&[SHARDED, Setup { lease: "other", ..SHARDED }][..], "never two"),
        (&[Setup { waits_for_writes: false, ..SHARDED }][..], "fresh caches"),
    ] {
        assert!(
            (0..20).flat_map(|seed| run_seed(seed, 1, setups)).any(|it| it.starts_with(check)),
            "{check}"
        );
    }
}
