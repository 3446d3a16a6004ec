//! What joins, leaves and faults cost with the default settings, in time, in writes and in buckets that move.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt};
use kube_runtime::{
    Config, Controller, LeaderElection, Sharding,
    controller::{Action, Request},
    reflector::ObjectRef,
    sharding::ShardBy,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::model::{CONFIG_MAPS, LEASES, Link, NAMESPACE, Server, Trouble};

const OBJECTS: usize = 200;
const SECOND: Duration = Duration::from_secs(1);

struct Replica {
    sharding: Sharding,
    /// To the Leases.
    link: Arc<Link>,
    election: LeaderElection,
    /// Triggers that only this replica gets.
    triggers: mpsc::UnboundedSender<ObjectRef<ConfigMap>>,
    shutdown: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

/// For each object, the replica that last began to reconcile it.
type Runs = Arc<Mutex<BTreeMap<String, usize>>>;

struct Group {
    server: Server,
    replicas: BTreeMap<usize, Replica>,
    runs: Runs,
}

impl Group {
    async fn of(replicas: usize) -> Self {
        fastrand::seed(1);
        let server = Server::default();
        server.state().latency = Duration::from_millis(50);
        (0..OBJECTS).for_each(|number| server.state().put(CONFIG_MAPS, &number.to_string(), json!({})));
        let mut group = Self { server, replicas: BTreeMap::new(), runs: Runs::default() };
        (0..replicas).for_each(|number| group.start(number, 64));
        group.settle().await;
        group
    }

    fn start(&mut self, number: usize, buckets: u16) {
        let link = Arc::<Link>::default();
        let election = LeaderElection::new(link.client(&self.server), NAMESPACE, "lock", &number.to_string());
        let sharding = Sharding::with_buckets(election.clone(), ShardBy::Object, buckets);
        let (shutdown, (triggers, triggered)) = (CancellationToken::new(), mpsc::unbounded());
        let reconcile = move |request: Request<ConfigMap>, runs: Runs| async move {
            runs.lock().insert(request.object.name_any(), number);
            if request.object.labels().contains_key("hangs") {
                std::future::pending::<()>().await;
            }
            Ok::<_, Infallible>(Action::await_change())
        };
        let reconciles = Controller::new(Api::all(self.server.client()), Default::default())
            .with_config(Config::default().shutdown_timeout(40 * SECOND))
            .with_sharding(&sharding)
            .reconcile_on(triggered)
            .graceful_shutdown_on(shutdown.clone().cancelled_owned())
            .run_requests(reconcile, Arc::clone(&self.runs));
        let member = sharding.clone();
        let task = tokio::spawn(async move { member.run(reconciles.for_each(async |_| {})).await.unwrap() });
        self.replicas.insert(
            number,
            Replica { sharding, link, election, triggers, shutdown, _task: AbortOnDropHandle::new(task) },
        );
    }

    fn working(&self) -> impl Iterator<Item = (usize, kube_runtime::sharding::ShardingStatus)> {
        let working = self.replicas.iter().filter(|(_, replica)| !replica.shutdown.is_cancelled());
        working.map(|(number, replica)| (*number, replica.sharding.status()))
    }

    /// Waits until the shares are even and each object was last reconciled by a working replica. Gives the time taken.
    async fn settle(&self) -> Duration {
        let start = Instant::now();
        let is_settled = || {
            let (statuses, runs): (BTreeMap<_, _>, _) = (self.working().collect(), self.runs.lock());
            let buckets = statuses.values().next().unwrap().buckets;
            statuses.values().map(|status| status.owned).sum::<u16>() == buckets
                && statuses.values().all(|status| status.owned >= buckets / statuses.len() as u16)
                && runs.values().filter(|number| statuses.contains_key(number)).count() == OBJECTS
                && statuses.keys().all(|number| runs.values().any(|it| it == number))
        };
        let wait = async {
            while !is_settled() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(120 * SECOND, wait).await.expect("the shares never settled");
        start.elapsed()
    }

    fn acquisitions(&self) -> u64 {
        self.replicas.values().map(|replica| replica.sharding.status().acquisitions).sum()
    }

    fn leases(&self, part: &str) -> usize {
        let state = self.server.state();
        state
            .objects(LEASES)
            .filter(|lease| lease["metadata"]["name"].as_str().unwrap().contains(part))
            .count()
    }
}

#[tokio::test(start_paused = true)]
async fn ten_replicas_take_each_bucket_once_and_then_write_under_seven_times_a_second() {
    let group = Group::of(10).await;
    assert_eq!(group.acquisitions(), 64);
    sleep(10 * SECOND).await;
    group.server.state().requests.clear();
    sleep(60 * SECOND).await;
    let requests = group.server.state().requests.len();
    assert!((250..420).contains(&requests), "{requests} requests in a minute");
    assert_eq!(group.acquisitions(), 64);
}

#[tokio::test(start_paused = true)]
async fn a_join_a_leave_and_a_kill_each_move_one_share() {
    let mut group = Group::of(3).await;
    group.start(3, 64);
    assert!(group.settle().await < SECOND);
    assert_eq!(group.acquisitions(), 64 + 16);

    group.replicas[&0].shutdown.cancel();
    assert!(group.settle().await < SECOND);
    assert_eq!(group.acquisitions(), 64 + 16 + 16);

    let orphans = u64::from(group.replicas.remove(&1).unwrap().sharding.status().owned);
    let earlier = group.acquisitions();
    let after_a_kill = group.settle().await;
    assert!((12 * SECOND..17 * SECOND).contains(&after_a_kill), "{after_a_kill:?}");
    assert_eq!((group.acquisitions() - earlier, group.leases("-member-")), (orphans, 2));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_server_stops_all_work_and_moves_no_bucket() {
    let group = Group::of(5).await;
    let owners = std::mem::take(&mut *group.runs.lock());
    group.server.state().down = Some(Trouble::Refuse);
    group.server.state().break_watches();
    sleep(60 * SECOND).await;
    assert!(group.working().all(|(_, status)| status.owned == 0 && status.error.is_some()));

    group.server.state().down = None;
    group.settle().await;
    assert_eq!(*group.runs.lock(), owners);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_can_renew_but_not_watch_gives_up_its_share_until_it_can() {
    let mut group = Group::of(2).await;
    group.start(2, 64);
    for stalled in [1, 2] {
        group.replicas[&stalled].link.stall_watches(120 * SECOND);
    }
    sleep(60 * SECOND).await;
    let shares = group.working().map(|(_, status)| (status.owned, status.error.is_some()));
    assert_eq!(Vec::from_iter(shares), [(64, false), (0, true), (0, true)]);
    sleep(60 * SECOND).await;
    group.settle().await;
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_hangs_keeps_only_its_own_bucket_and_only_for_its_shutdown_timeout() {
    let mut group = Group::of(1).await;
    // This object is in bucket 63, which is the first to go.
    group.server.state().put(CONFIG_MAPS, "90", json!({ "metadata": { "labels": { "hangs": "" } } }));
    sleep(SECOND).await;
    group.start(1, 64);
    sleep(35 * SECOND).await;
    assert_eq!(Vec::from_iter(group.working().map(|(_, status)| status.owned)), [32, 31]);
    assert_eq!(group.runs.lock()["90"], 0);
    assert!(group.settle().await < 7 * SECOND);
    sleep(SECOND).await;
    assert_eq!(group.runs.lock()["90"], 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_bucket_is_taken_or_deleted_goes_on_with_the_others() {
    let group = Group::of(1).await;
    let taken = json!({ "spec": { "holderIdentity": "someone", "leaseDurationSeconds": 15 } });
    group.server.state().put(LEASES, "lock-bucket-3", taken);
    group.server.state().delete(LEASES, "lock-bucket-4");
    sleep(14 * SECOND).await;
    assert_eq!(group.replicas[&0].sharding.status().owned, 62);
    assert!(group.settle().await < 2 * SECOND);
    assert_eq!(group.acquisitions(), 64 + 2);
}

#[tokio::test(start_paused = true)]
async fn fewer_buckets_begin_when_the_last_old_replica_has_left_and_the_spare_leases_go() {
    let mut group = Group::of(2).await;
    group.start(2, 8);
    for number in 0..2 {
        sleep(60 * SECOND).await;
        let status = group.replicas[&2].sharding.status();
        assert_eq!((status.owned, status.blocked_by.as_deref()), (0, Some("sharded-by-object-into-64")));
        group.replicas[&number].shutdown.cancel();
    }
    assert!(group.settle().await < 3 * SECOND);
    sleep(10 * SECOND).await;
    assert_eq!((group.leases("-bucket-"), group.leases("-member-")), (8 + 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_joins_lists_once_to_start_and_once_for_all_its_buckets() {
    let mut group = Group::of(1).await;
    for number in 1..4 {
        sleep(10 * SECOND).await;
        group.server.state().requests.clear();
        group.start(number, 64);
        group.settle().await;
        sleep(10 * SECOND).await;
        let state = group.server.state();
        let lists =
            state.requests.iter().filter(|(_, uri)| uri.contains(CONFIG_MAPS) && !uri.contains("watch="));
        assert_eq!(lists.count(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_one_replica_gets_reaches_the_holder_of_the_object() {
    let group = Group::of(3).await;
    sleep(10 * SECOND).await;
    let holders = std::mem::take(&mut *group.runs.lock());
    let trigger = |name: &str| {
        group.replicas[&0].triggers.unbounded_send(ObjectRef::new(name).within(NAMESPACE)).unwrap()
    };
    let chosen: BTreeMap<_, _> = holders.clone().into_iter().take(20).collect();
    chosen.keys().for_each(|name| trigger(name));
    sleep(3 * SECOND).await;
    assert_eq!(std::mem::take(&mut *group.runs.lock()), chosen);
    sleep(60 * SECOND).await;
    assert!(group.runs.lock().is_empty());

    // More than a Lease holds.
    holders.keys().for_each(|name| trigger(name));
    (0..1000).for_each(|number| trigger(&format!("absent-{number}")));
    sleep(3 * SECOND).await;
    assert_eq!(*group.runs.lock(), holders);
}

#[tokio::test(start_paused = true)]
async fn the_status_of_the_election_shows_the_leader() {
    let group = Group::of(3).await;
    sleep(5 * SECOND).await;
    let mut leaders = group.replicas.iter().filter(|(_, replica)| replica.election.status().is_leader());
    let (number, leader) = leaders.next().unwrap();
    assert!(leader.sharding.status().is_leader && leaders.next().is_none());
    assert!(group.replicas.values().all(|it| it.election.status().holder() == Some(number.to_string())));
}
