use std::collections::{BTreeMap, BTreeSet};

use kube_testkit::{ControlPlane, workload};

use crate::requests::{TestResult, get};

#[test]
fn pods_depend_on_the_seed_alone() {
    assert!(workload::pods(7).take(100).eq(workload::pods(7).take(100)));
    assert!(workload::pods(7).take(100).ne(workload::pods(8).take(100)));
}

#[test]
fn pods_come_in_replica_sets_over_twenty_namespaces() {
    let pods: Vec<_> = workload::pods(1).take(3000).collect();
    assert_eq!(pods.iter().map(|pod| pod.name()).collect::<BTreeSet<_>>().len(), pods.len());
    assert_eq!(pods.iter().map(|pod| pod.namespace()).collect::<BTreeSet<_>>().len(), 20);
    let sets =
        pods.chunk_by(|a, b| a.pod()["metadata"]["generateName"] == b.pod()["metadata"]["generateName"]);
    let sizes: BTreeSet<_> = sets.rev().skip(1).map(<[_]>::len).collect();
    assert_eq!(sizes, BTreeSet::from([1, 2, 3, 5, 10, 20, 60]));
}

#[tokio::test]
async fn loaded_pods_have_a_status_and_two_field_managers() -> TestResult {
    let cluster = ControlPlane::shared_local().await?;
    let (client, namespace) = (cluster.client().await?, cluster.namespace().await?);
    let mut progress = Vec::new();
    let pods = workload::pods(3).take(10).map(|pod| pod.within(&namespace));
    workload::load(&client, pods, |done| progress.push(done)).await?;
    assert_eq!(progress, (1..=10).collect::<Vec<_>>());

    let (_, list) = get(&client, &format!("/api/v1/namespaces/{namespace}/pods")).await?;
    let pods = list["items"].as_array().unwrap();
    assert_eq!(pods.len(), 10);
    for pod in pods {
        assert_eq!(pod["status"]["phase"], "Running");
        let entries = pod["metadata"]["managedFields"].as_array().unwrap().iter();
        let managers: BTreeMap<_, _> =
            entries.map(|it| (it["manager"].as_str(), it["subresource"].as_str())).collect();
        assert_eq!(
            managers,
            [(Some("kube-controller-manager"), None), (Some("kubelet"), Some("status"))].into()
        );
    }
    Ok(())
}
