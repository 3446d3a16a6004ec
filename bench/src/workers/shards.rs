//! One of the replicas that share some work. kube-rs has no such feature to compare with.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Parser;
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_bench::{
    job::{Checkpoint, Digest, Job, RECONCILE_WAIT_MS, SHARDED_CLUSTERS, SHARDS_NAMESPACE, Side},
    meter::Meter,
};
use kube_client::{Api, Client, Config, Resource};
use kube_runtime::{
    Clusters, Controller, Informer, LeaderElection, Sharding,
    clusters::{ManualProvider, Member},
    controller::{Action, Monitor},
    sharding::ShardBy,
};
use tokio::time::{Instant, sleep};

/// A replica whose share has not changed for this long, and that has nothing to do, has come to rest.
const QUIET: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);

#[derive(Default)]
struct Work {
    is_slow: AtomicBool,
    done: AtomicUsize,
}

struct Replica {
    side: Side,
    sharding: Sharding,
    monitor: Monitor,
    work: Arc<Work>,
}

impl Replica {
    fn start<K>(side: Side, sharding: Sharding, controller: Controller<K>) -> Self
    where
        K: Resource<DynamicType = ()> + Send + Sync + 'static,
    {
        let reconcile = async |_, work: Arc<Work>| {
            if work.is_slow.load(SeqCst) {
                sleep(Duration::from_millis(RECONCILE_WAIT_MS)).await;
            }
            work.done.fetch_add(1, SeqCst);
            Ok::<_, Infallible>(Action::await_change())
        };
        let (monitor, work, member) = (controller.monitor(), Arc::default(), sharding.clone());
        let reconciles = controller.with_sharding(&sharding).run_requests(reconcile, Arc::clone(&work));
        tokio::spawn(async move { member.run(reconciles.count()).await });
        Self { side, sharding, monitor, work }
    }

    fn is_idle(&self) -> bool {
        let queue = self.monitor.queue();
        self.work.done.load(SeqCst) > 0 && queue.live + queue.background + queue.running == 0
    }

    /// From the start of its first reconcile to the end of its last.
    async fn time_next_round(&self) -> Duration {
        while self.monitor.queue().running == 0 {
            sleep(POLL).await;
        }
        let start = Instant::now();
        while !self.is_idle() {
            sleep(POLL).await;
        }
        start.elapsed()
    }

    async fn come_to_rest(&self) {
        let (mut since, mut former) = (Instant::now(), (0, 0));
        while since.elapsed() < QUIET {
            sleep(20 * POLL).await;
            let status = self.sharding.status();
            let present = (status.owned, self.work.done.load(SeqCst));
            let is_synced = self.monitor.watches().iter().all(|watch| watch.synced);
            if present != former || status.members != self.side.replicas() || !is_synced || !self.is_idle() {
                (since, former) = (Instant::now(), present);
            }
        }
    }
}

fn count(objects: usize) -> Checkpoint {
    Checkpoint { digest: Some(Digest { objects, ..Digest::default() }), ..Checkpoint::default() }
}

#[tokio::main]
async fn main() -> Result<()> {
    let config = Config::infer().await?;
    let client = Client::try_from(config.clone())?;
    // The replicas of earlier runs were killed, so each run has Leases of its own.
    let sharding = |by, run| {
        let (lease, identity) = (format!("{by:?}-{run}").to_lowercase(), std::process::id().to_string());
        Sharding::new(LeaderElection::new(client.clone(), SHARDS_NAMESPACE, &lease, &identity), by)
    };
    let mut meter = Meter::start()?;
    match Job::parse() {
        Job::ShardObjects { side, run } => {
            let (trigger, triggers) = mpsc::unbounded();
            let maps = Api::<ConfigMap>::namespaced(client.clone(), SHARDS_NAMESPACE);
            let controller = Controller::new(maps, Default::default()).reconcile_all_on(triggers);
            let replica = Replica::start(side, sharding(ShardBy::Object, run), controller);
            replica.come_to_rest().await;
            replica.work.is_slow.store(true, SeqCst);
            replica.work.done.store(0, SeqCst);
            meter.pass()?;

            // The trigger is relayed to the others, so one in each replica would reconcile some objects again.
            if replica.sharding.status().is_leader {
                trigger.unbounded_send(())?;
            }
            let timings = vec![replica.time_next_round().await.as_secs_f64()];
            meter.report(Checkpoint { timings, ..count(replica.work.done.load(SeqCst)) })
        }
        Job::ShardClusters { side, run } => {
            let provider = ManualProvider::new();
            for number in 0..SHARDED_CLUSTERS {
                // A header of its own makes each client count as that of another cluster.
                let mut config = config.clone();
                config.headers.push((http::HeaderName::from_static("cluster"), number.into()));
                provider.add(Member::new(format!("team-{number:03}"), Client::try_from(config)?));
            }
            let sharding = sharding(ShardBy::Cluster, run);
            let share = Clusters::new("fleet", sharding.share_of(provider));
            let pods = Informer::<Pod>::builder(&share).namespaces([SHARDS_NAMESPACE]).start();
            Replica::start(side, sharding, Controller::for_informer(&pods)).come_to_rest().await;
            meter.report(count(pods.store()?.len()))
        }
        job => bail!("{job:?} is the job of another worker"),
    }
}
