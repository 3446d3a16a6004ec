//! Three processes of the database operator that share the Databases, while these keep changing.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Secret},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube_client::ResourceExt;
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, eventually, eventually_within};
use tempfile::NamedTempFile;

use crate::{
    database::{OPERATOR, Site, readiness, spec},
    replica::Replica,
};

const DATABASES: usize = 30;
const WITNESSES: usize = 12;
const PATIENCE: Duration = Duration::from_secs(120);

/// A replica with a network of its own.
struct Pod {
    replica: Replica,
    proxy: FaultProxy,
    _kubeconfig: NamedTempFile,
}

impl Pod {
    async fn start(server: &ControlPlane, site: &Site) -> Self {
        let (proxy, kubeconfig) = (FaultProxy::start(server).await.unwrap(), NamedTempFile::new().unwrap());
        fs::write(&kubeconfig, proxy.kubeconfig_for(&site.user)).unwrap();
        // Slow passes are under way at each handover, and two of them would overlap visibly.
        let status_writes = Match::any().path_contains("/status");
        proxy.inject(status_writes, Fault::delay(Duration::from_millis(700)));
        let replica = Replica::start_with(OPERATOR, &site.namespace, kubeconfig.path(), &["--sharded"]).await;
        Self { replica, proxy, _kubeconfig: kubeconfig }
    }

    async fn owned(&self) -> usize {
        let page = self.replica.get("/metrics").await;
        let value =
            page.lines().find(|line| line.starts_with("database_operator_shard_buckets_owned{")).unwrap();
        value.rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// The Database, start and end of each pass in the log.
    fn passes(&self) -> Vec<(String, Timestamp, Timestamp)> {
        let pass = |line: &str| {
            let field =
                |name: &str, end| line.split_once(name).unwrap().1.split(end).next().unwrap().to_owned();
            let end: Timestamp = line.split(' ').next().unwrap().parse().unwrap();
            let duration: SignedDuration = field(" duration=", ' ').parse().unwrap();
            (field(" name=\"", '"'), end - duration, end)
        };
        self.replica.log().lines().filter(|line| line.contains(": reconciled outcome=")).map(pass).collect()
    }
}

/// Waits until exactly these pods have even shares of all buckets.
async fn share(pods: &[&Pod]) {
    eventually_within(PATIENCE, "even shares", || async {
        let shares = join_all(pods.iter().map(|pod| pod.owned())).await;
        let is_even = shares.iter().sum::<usize>() == 64 && shares.iter().all(|it| *it >= 64 / pods.len());
        if is_even { Ok(()) } else { Err(format!("{shares:?}")) }
    })
    .await;
}

/// Databases that change only once in each fault, so that no later change makes up for a trigger that it lost.
struct Witnesses<'a>(&'a Site);

impl Witnesses<'_> {
    async fn scale_to(&self, replicas: u32) {
        for number in 0..WITNESSES {
            self.0.put_database(&format!("witness{number}"), spec(replicas, "monday")).await;
        }
    }

    /// Waits until each has this many ConfigMaps.
    async fn have(&self, replicas: usize) {
        eventually_within(PATIENCE, "the witnesses' ConfigMaps", || async {
            let maps = self.0.children::<ConfigMap>().await;
            maps.iter().filter(|map| map.name_any().starts_with("witness")).count() == WITNESSES * replicas
        })
        .await;
    }
}

/// Returns every pod that has run.
async fn kill_partition_and_restart(server: &ControlPlane, site: &Site) -> Vec<Pod> {
    let (start, witnesses) = (|| Pod::start(server, site), Witnesses(site));
    witnesses.scale_to(5).await;
    let (mut killed, cut_off, third) = tokio::join!(start(), start(), start());
    share(&[&killed, &cut_off, &third]).await;
    witnesses.have(5).await;

    killed.replica.process.kill().await.unwrap();
    witnesses.scale_to(4).await;
    let replacement = start().await;
    share(&[&replacement, &cut_off, &third]).await;
    witnesses.have(4).await;

    cut_off.proxy.black_hole();
    witnesses.scale_to(3).await;
    share(&[&replacement, &third]).await;
    witnesses.have(3).await;
    assert_eq!(cut_off.owned().await, 0);
    cut_off.replica.shows("/readyz", "503").await;
    cut_off.proxy.heal();
    share(&[&replacement, &cut_off, &third]).await;

    let mut pods = vec![killed, replacement, cut_off, third];
    for (oldest, replicas) in [(1, 2), (2, 1), (3, 0)] {
        pods.push(start().await);
        tokio::join!(pods[oldest].replica.terminate(), witnesses.scale_to(replicas));
        share(&Vec::from_iter(&pods[oldest + 1..])).await;
        witnesses.have(replicas as usize).await;
    }
    pods
}

#[tokio::test]
async fn three_replicas_go_through_a_kill_a_partition_and_a_rolling_restart_under_churn() {
    // A controller manager would start pods for the Jobs.
    let server = ControlPlane::shared_local().await.unwrap();
    let site =
        Site::with_rights_on_leases(&server, &["get", "list", "watch", "create", "update", "delete"]).await;
    site.put_config("fast").await;
    let name = |number: usize| format!("db{}", number % DATABASES);
    // Each change scales a Database up or down, and scaling down leaves ConfigMaps to clean up.
    let (changes, is_calm) = (Cell::new(0), Cell::new(false));
    let churn = async {
        let mut pace = tokio::time::interval(Duration::from_millis(200));
        while !is_calm.get() || changes.get() % (2 * DATABASES) != 0 {
            let change = changes.replace(changes.get() + 1);
            let replicas = if (change / DATABASES).is_multiple_of(2) { 2 } else { 1 };
            site.put_database(&name(change), spec(replicas, "monday")).await;
            if !is_calm.get() {
                pace.tick().await;
            }
        }
    };
    let faults = async {
        eventually("all Databases", || async { changes.get() > DATABASES }).await;
        let pods = kill_partition_and_restart(&server, &site).await;
        is_calm.set(true);
        pods
    };
    let ((), pods) = tokio::join!(churn, faults);

    eventually_within(PATIENCE, "all Databases to converge", || async {
        let databases = site.databases.list(&Default::default()).await.unwrap();
        databases
            .iter()
            .filter(|database| database.name_any().starts_with("db"))
            .all(|database| readiness(database).is_some_and(|it| it.contains("0 of 1")))
    })
    .await;
    let configs: BTreeSet<_> = site.children::<ConfigMap>().await.iter().map(ResourceExt::name_any).collect();
    assert_eq!(configs, (0..DATABASES).map(|number| name(number) + "-0").collect());
    assert_eq!(
        [site.children::<Job>().await.len(), site.children::<Secret>().await.len()],
        [DATABASES + WITNESSES; 2]
    );
    let leases = site.api::<Lease>().list(&Default::default()).await.unwrap();
    assert_eq!(leases.iter().filter(|lease| lease.name_any().contains("-member-")).count(), 3);

    let mut by_database = BTreeMap::<String, Vec<_>>::new();
    for (number, pod) in pods.iter().enumerate() {
        for (name, start, end) in pod.passes() {
            by_database.entry(name).or_default().push((start, end, number));
        }
    }
    let mut handovers = 0;
    for (name, mut passes) in by_database {
        passes.sort();
        for pair in passes.windows(2).filter(|pair| pair[0].2 != pair[1].2) {
            assert!(pair[0].1 <= pair[1].0, "two replicas reconciled {name} at once: {pair:?}");
            handovers += 1;
        }
    }
    assert!(handovers >= DATABASES, "only {handovers} handovers were checked");
}
