//! Controllers over several clusters.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, CustomResourceExt, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Controller,
    clusters::{ManualProvider, Member},
    informer::ReadError,
    leader::LeaderElection,
    owner::OwnerStamp,
    reflector::{Index, ObjectRef},
    watcher,
};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;

use crate::scene::{Gadget, Recording, Scene};

/// A member with a connection of its own, through the scene's proxy.
async fn member(name: &str, scene: &Scene) -> Member {
    Member::new(name, scene.proxy.client().await.unwrap()).namespace(&scene.namespace)
}

fn asked_for(scene: &Scene, plural: &str) -> bool {
    scene.proxy.requests().iter().any(|request| request.uri.path().ends_with(plural))
}

#[tokio::test]
async fn a_hub_and_two_spokes_watch_only_what_each_was_asked_for() {
    let hub = Scene::new().await;
    let (east, west) = tokio::join!(ControlPlane::start(), ControlPlane::start());
    let (east, west) = (Scene::on(east.unwrap()).await, Scene::on(west.unwrap()).await);
    hub.plane.install_crd(&Gadget::crd()).await.unwrap();
    let owner = hub.put::<Gadget>("owner", json!({ "spec": { "size": 1 } })).await;
    hub.put::<Gadget>("mapped", json!({ "spec": { "size": 1 } })).await;

    let (home, provider) = (Clusters::new("hub", hub.proxied.clone()), ManualProvider::new());
    west.proxy.black_hole();
    provider.add(member("west", &west).await);
    let spokes = Clusters::new("spokes", provider.clone());
    let copies = spokes.informer::<PartialObjectMeta<Secret>>(watcher::Config::default());
    let by_name = Index::new(|copy: &PartialObjectMeta<Secret>| Some(copy.name_any()));
    let namespace = hub.namespace.clone();
    let controller = Controller::for_informer(&home.informer::<Gadget>(hub.config()))
        .owns_informer(&copies)
        .watches_informer(&copies, move |change| {
            (change.name() == "pointer")
                .then(|| ObjectRef::new("mapped").within(&namespace).in_cluster("hub"))
        });
    let recording = Recording::of(controller);
    recording
        .expect("the hub to run while a spoke hangs", |run| run.name == "owner" && run.cluster == "hub")
        .await;
    recording.monitor.check_ready().unwrap();

    provider.add(member("east", &east).await);
    let mut copy = Secret::default();
    OwnerStamp::new(&home.get("hub").unwrap(), &owner).unwrap().apply_to(&mut copy.metadata);
    east.put::<Secret>("copy", json!(copy)).await;
    recording.expect_trigger("owner", "copy").await;
    assert_eq!(copies.store_in("spokes/east").unwrap().owned_by(&owner.uid().unwrap()).len(), 1);
    east.delete::<Secret>("copy").await;
    recording.expect_trigger("owner", "copy").await;
    assert!(matches!(copies.store_in("spokes/west"), Err(ReadError::NotSynced(_))));

    west.put::<Secret>("pointer", json!({})).await;
    west.proxy.heal();
    recording.expect_trigger("mapped", "pointer").await;
    assert_eq!(copies.wait_until_ready().await.unwrap().by_index(&by_name, "pointer").len(), 1);

    assert!(asked_for(&hub, "gadgets") && !asked_for(&hub, "secrets"));
    for spoke in [&east, &west] {
        assert!(asked_for(spoke, "secrets") && !asked_for(spoke, "gadgets"));
    }
    drop((recording, copies));
    one_name_moves_between_servers_while_another_dies(&hub, &east, &west).await;
}

/// The second half of the test above, which spares starting its servers again.
async fn one_name_moves_between_servers_while_another_dies(hub: &Scene, east: &Scene, west: &Scene) {
    let provider = ManualProvider::new();
    for (state, scene) in [("hub", hub), ("east", east), ("west", west)] {
        scene.put_state("same", state).await;
    }
    provider.add(member("moving", east).await);
    provider.add(member("dying", west).await);
    let spokes = Clusters::new("spokes", provider.clone());
    let objects = spokes.informer::<ConfigMap>(watcher::Config::default().labels("scene"));
    let recording = Recording::of(Controller::for_informer(&objects));
    recording.expect_state("same", "east").await;
    recording.expect_state("same", "west").await;

    west.plane.kill().await.unwrap();
    east.put_state("same", "east again").await;
    recording.expect_state("same", "east again").await;

    // A rotation to a dead server is refused, and one to a live server brings only that server's objects.
    provider.add(member("moving", west).await);
    let refused = || spokes.status().clusters.iter().any(|status| status.rotation_error.is_some());
    eventually("the rotation to be refused", || async { refused() }).await;
    east.put_state("only-east", "1").await;
    recording.expect_state("only-east", "1").await;
    provider.add(member("moving", hub).await);
    recording
        .expect("the new server's object", |run| run.cluster == "spokes/moving" && run.state == "hub")
        .await;
    assert_eq!(objects.store_in("spokes/moving").unwrap().len(), 1);
    assert_eq!(objects.store_in("spokes/dying").unwrap().len(), 1, "an outage deletes nothing");
}

#[tokio::test]
async fn a_cluster_that_leaves_deletes_nothing_and_its_name_inherits_nothing() {
    let (first, second, hung) = (Scene::new().await, Scene::new().await, Scene::new().await);
    first.put_state("old", "1").await;
    second.put_state("new", "1").await;
    hung.proxy.black_hole();
    let provider = ManualProvider::new();
    provider.add(member("hung", &hung).await);
    provider.add(member("edge", &first).await);
    let objects = Clusters::new("spokes", provider.clone())
        .informer::<ConfigMap>(watcher::Config::default().labels("scene"));
    let mut changes = objects.subscribe();
    let mut next_change = async || {
        let change =
            tokio::time::timeout(Duration::from_secs(60), futures::StreamExt::next(&mut changes)).await;
        change.unwrap().map(|change| (change.name().to_owned(), change.after().is_some())).unwrap()
    };
    let recording = Recording::of(Controller::for_informer(&objects));
    recording.expect_state("old", "1").await;
    assert_eq!(next_change().await, ("old".to_owned(), true));

    let held = objects.store_in("spokes/edge").unwrap();
    provider.remove("edge");
    assert!(matches!(objects.store_in("spokes/edge"), Err(ReadError::NoSuchCluster(_))));
    eventually("the cache to be freed", || async { held.is_empty() && !held.is_ready() }).await;
    eventually("the connection to end", || async { first.proxy.traffic().open_connections == 0 }).await;

    provider.add(member("edge", &second).await);
    recording.expect_state("new", "1").await;
    assert_eq!(next_change().await, ("new".to_owned(), true));
    assert_eq!(objects.store_in("spokes/edge").unwrap().len(), 1);
    assert!(recording.runs().is_empty());
}

#[tokio::test]
async fn a_rotation_ends_the_old_connection_and_reconciles_over_the_new_one() {
    let scene = Scene::new().await;
    let renewed = kube_testkit::FaultProxy::start(&scene.plane).await.unwrap();
    scene.put_state("a", "1").await;
    let provider = ManualProvider::new();
    provider.add(member("edge", &scene).await);
    let objects = Clusters::new("spokes", provider.clone()).informer::<ConfigMap>(scene.config());
    let recording = Recording::of(Controller::for_informer(&objects));
    recording.expect_state("a", "1").await;

    provider.add(Member::new("edge", renewed.client().await.unwrap()).namespace(&scene.namespace));
    eventually("the old connection to end", || async { scene.proxy.traffic().open_connections == 0 }).await;
    scene.put_state("a", "2").await;
    recording.expect_state("a", "2").await;
}

#[tokio::test]
async fn the_cluster_that_holds_the_lease_comes_and_goes_without_harm_to_the_leader() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let provider = ManualProvider::new();
    let objects = Clusters::new("all", provider.clone()).informer::<ConfigMap>(scene.config());
    let election = LeaderElection::new(scene.proxied.clone(), &scene.namespace, "lease", "replica")
        .with_retry_period(Duration::from_millis(100));
    let leases =
        Api::<k8s_openapi::api::coordination::v1::Lease>::namespaced(scene.direct.clone(), &scene.namespace);
    let work = async {
        let recording = Recording::of(Controller::for_informer(&objects));
        for _ in 0..3 {
            // The very client that renews the lease.
            provider.add(Member::new("local", scene.proxied.clone()));
            recording.expect_state("a", "1").await;
            provider.remove("local");
            eventually("the watch to end", || async { scene.open_watches("configmaps") == 0 }).await;
            let before = leases.get("lease").await.unwrap().resource_version();
            eventually("a renewal", || async {
                leases.get("lease").await.unwrap().resource_version() != before
            })
            .await;
        }
    };
    election.run(work).await.unwrap();
    assert_eq!(scene.proxy.traffic().total_connections, 1);
}

#[tokio::test]
async fn two_hundred_rounds_of_engaging_leave_no_task_and_no_socket() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let provider = ManualProvider::new();
    let spokes = Clusters::new("spokes", provider.clone());
    let (objects, children) =
        (spokes.informer::<ConfigMap>(scene.config()), spokes.informer::<Secret>(scene.config()));
    let recording = Recording::of(Controller::for_informer(&objects).owns_informer(&children));
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();

    let mut held = Vec::new();
    for _ in 0..200 {
        provider.add(member("edge", &scene).await);
        recording.expect_state("a", "1").await;
        let cluster = spokes.get("spokes/edge").unwrap();
        held.push((cluster.client(), cluster, objects.store_in("spokes/edge").unwrap()));
        provider.remove("edge");
    }
    assert_eq!(scene.proxy.traffic().total_connections, 200);
    eventually("all sockets to close", || async { scene.proxy.traffic().open_connections == 0 }).await;
    eventually("all tasks to end", || async { tasks() <= before }).await;
    assert!(held.iter().all(|(_, cluster, store)| !cluster.is_engaged() && store.is_empty()));
}
