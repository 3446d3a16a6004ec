//! Clusters that join, leave or hang at awkward moments.

use std::{future::pending, io, sync::Arc};

use futures::{FutureExt, StreamExt, channel::oneshot};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_runtime::{
    Clusters, Controller,
    clusters::{Announcement, Cause, ManualProvider, Member},
    controller::{Action, Request},
    informer::ReadError,
    owner::OwnerStamp,
    reflector::ObjectRef,
    watcher,
};
use serde_json::json;

use crate::{
    engine::{rest, server_with, within},
    model::{CONFIG_MAPS, NAMESPACE, SECRETS, Trouble},
    subscribers::settle,
};

#[tokio::test(start_paused = true)]
async fn a_cluster_whose_reconciles_hang_leaves_slots_for_one_that_joins_later() {
    let provider = ManualProvider::new();
    provider.add(Member::new("hung", server_with(0..200).client()));
    let objects = Clusters::new("spokes", provider.clone()).informer::<ConfigMap>(watcher::Config::default());
    let reconcile = |request: Request<ConfigMap>, _| async move {
        if request.cluster.name() == "spokes/hung" {
            pending::<()>().await;
        }
        Ok::<_, io::Error>(Action::await_change())
    };
    let controller = Controller::for_informer(&objects);
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(reconcile, Arc::new(()));
    within(5, &mut runs).await;
    provider.add(Member::new("healthy", server_with(0..50).client()));
    assert_eq!(within(5, &mut runs).await.len(), 50);

    assert_eq!(monitor.queue().running, 32);
    provider.remove("hung");
    assert!(within(1, &mut runs).await.is_empty());
    assert_eq!((monitor.queue().running, monitor.queue().background), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_is_watched_only_while_its_labels_match() {
    let (provider, server) = (ManualProvider::new(), server_with(["a"]));
    let client = server.client();
    let edge =
        Clusters::new("spokes", provider.clone()).filter(|cluster| cluster.label("tier") == Some("edge"));
    let mut runs =
        Controller::for_informer(&edge.informer(watcher::Config::default())).run_requests(rest, Arc::new(()));
    for (tier, watches) in [("edge", 1), ("core", 0), ("edge", 1)] {
        provider.add(Member::new("one", client.clone()).label("tier", tier));
        assert_eq!(within(1, &mut runs).await.len(), watches);
        assert_eq!(server.state().open_watches(), watches);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hub_whose_reconciles_hang_leaves_slots_for_its_first_spoke() {
    let provider = ManualProvider::new();
    let hub = Clusters::new("hub", server_with(0..200).client());
    let all = hub.merge(&Clusters::new("spokes", provider.clone())).unwrap();
    let reconcile = |request: Request<ConfigMap>, _| async move {
        if request.cluster.name() == "hub" {
            pending::<()>().await;
        }
        Ok::<_, io::Error>(Action::await_change())
    };
    let mut runs =
        Controller::for_informer(&all.informer(Default::default())).run_requests(reconcile, Arc::new(()));
    within(5, &mut runs).await;
    provider.add(Member::new("late", server_with(["a"]).client()));
    assert_eq!(within(5, &mut runs).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_owner_hears_of_a_child_that_vanished_before_the_controller_knew_its_cluster() {
    for rotates in [false, true] {
        let (provider, spoke) = (ManualProvider::new(), server_with([""; 0]));
        let owners = Clusters::new("hub", server_with(["owner"]).client()).informer(Default::default());
        let children = Clusters::new("spokes", provider.clone()).informer::<Secret>(Default::default());
        let mut runs =
            Controller::for_informer(&owners).owns_informer(&children).run_requests(rest, Arc::new(()));
        within(1, &mut runs).await;

        // The stream is not polled now, but a reconcile under way could read the child.
        let stamp = json!({ "cluster": "hub", "group": "", "kind": "ConfigMap", "namespace": "default", "name": "owner", "uid": "u" });
        let annotations = json!({ OwnerStamp::ANNOTATION: stamp.to_string() });
        spoke.state().put(SECRETS, "child", json!({ "metadata": { "annotations": annotations } }));
        provider.add(Member::new("edge", spoke.client()));
        settle().await;
        assert_eq!(children.store_in("spokes/edge").unwrap().owned_by("u").len(), 1);
        if rotates {
            spoke.state().silence_watches();
            provider.add(Member::new("edge", spoke.client()));
        }
        spoke.state().delete(SECRETS, "child");
        settle().await;
        assert_eq!(within(1, &mut runs).await.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_secondary_cluster_that_comes_and_goes_between_two_polls_holds_nothing_up() {
    let (provider, server) = (ManualProvider::new(), server_with(["a"]));
    let client = server.client();
    let owners = Clusters::new("hub", client.clone()).informer(Default::default());
    let children = Clusters::new("all", provider.clone()).informer::<Secret>(Default::default());
    let (go, standby) = oneshot::channel::<()>();
    let mut runs = Controller::for_informer(&owners)
        .owns_informer(&children)
        .start_after(standby.map(drop))
        .run_requests(rest, Arc::new(()));
    within(1, &mut runs).await;

    server.state().trouble = Some((Trouble::Hang, 100));
    provider.add(Member::new("hub", client));
    go.send(()).unwrap();
    assert!(runs.next().now_or_never().is_none());
    provider.remove("hub");
    // The takeover lists the owners again.
    server.state().trouble = None;
    settle().await;
    assert_eq!(within(1, &mut runs).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_panics_costs_only_that_cluster() {
    let provider = ManualProvider::new();
    let edge = Clusters::new("spokes", provider.clone()).filter(|cluster| cluster.labels()["tier"] == "edge");
    let mut runs =
        Controller::for_informer(&edge.informer(Default::default())).run_requests(rest, Arc::new(()));
    within(1, &mut runs).await;
    provider.add(Member::new("unlabelled", server_with(["a"]).client()));
    within(1, &mut runs).await;
    provider.add(Member::new("labelled", server_with(["b"]).client()).label("tier", "edge"));
    assert!(matches!(&within(1, &mut runs).await[..], [Ok((object, _))] if object.name == "b"));
}

#[tokio::test(start_paused = true)]
async fn an_informer_is_read_from_a_thread_that_has_no_runtime() {
    let provider = ManualProvider::new();
    let objects = Clusters::new("spokes", provider.clone()).informer::<ConfigMap>(Default::default());
    provider.add(Member::new("edge", server_with(["a"]).client()));
    let read = std::thread::scope(|scope| scope.spawn(|| objects.store_in("spokes/edge")).join());
    assert!(matches!(read, Ok(Err(ReadError::NotSynced(_)))));
    assert_eq!(objects.wait_until_ready().await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_informer_does_not_deny_a_cluster_that_has_no_valid_connection() {
    let provider = ManualProvider::new();
    let objects = Clusters::new("spokes", provider.clone()).informer::<ConfigMap>(Default::default());
    let cause = Cause::new("its kubeconfig is cut short");
    provider.announce(Announcement::Invalid { name: "edge".into(), labels: Default::default(), cause });
    let error = objects.store_in("spokes/edge").unwrap_err();
    assert!(error.to_string().contains("cut short"), "{error}");
    assert!(matches!(objects.store_in("spokes/other"), Err(ReadError::NoSuchCluster(_))));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_names_a_cluster_finds_only_that_clusters_object() {
    let provider = ManualProvider::new();
    for name in ["a", "b"] {
        let server = server_with([""; 0]);
        server.state().put(CONFIG_MAPS, "same", json!({ "data": { "home": name } }));
        provider.add(Member::new(name, server.client()));
    }
    let objects = Clusters::new("spokes", provider).informer::<ConfigMap>(Default::default());
    let store = objects.wait_until_ready().await.unwrap();
    let home = |cluster| {
        let found = store.get(&ObjectRef::new("same").within(NAMESPACE).in_cluster(cluster))?;
        found.data.as_ref()?.get("home").cloned()
    };
    assert_eq!(["spokes/a", "spokes/b", "spokes/c"].map(home), [Some("a".into()), Some("b".into()), None]);
}
