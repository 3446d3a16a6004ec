//! Providers and sets of clusters, apart from the controllers that use them.

mod files;
mod objects;
mod rotation;
mod sets;

use std::time::Duration;

use kube_runtime::clusters::{Cluster, ClusterStatus, Clusters, Probing};
use kube_testkit::eventually;

fn quick_probes() -> Probing {
    Probing::default().interval(Duration::from_millis(200))
}

fn names(set: &Clusters) -> Vec<String> {
    set.iter().map(|cluster| cluster.name().to_owned()).collect()
}

async fn holds(set: &Clusters, expected: &[&str]) {
    let check = || {
        if set.is_synced() && names(set) == expected { Ok(()) } else { Err(format!("{:?}", set.status())) }
    };
    eventually(&format!("the set to be {expected:?}"), || async { check() }).await;
}

fn status(set: &Clusters, name: &str) -> Option<ClusterStatus> {
    set.status().clusters.into_iter().find(|status| status.cluster.name() == name)
}

async fn refused_rotation(set: &Clusters, name: &str) -> String {
    eventually("a refused rotation", || async { status(set, name)?.rotation_error }).await.to_string()
}

async fn ends(cluster: &Cluster) {
    eventually("the engagement to end", || async { !cluster.is_engaged() }).await;
}
