//! etcd goes back to a backup under running watchers.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, ResourceExt};
use kube_runtime::{Controller, Informer, reflector::Store};
use kube_testkit::{ControlPlane, eventually, eventually_within};
use serde_json::json;

use crate::scene::{Recording, Scene};

/// The annotation `state` of each object, by name.
fn states<'a>(objects: impl IntoIterator<Item = &'a ConfigMap>) -> BTreeMap<String, String> {
    objects.into_iter().map(|object| (object.name_any(), object.annotations()["state"].clone())).collect()
}

fn cached(store: &Store<ConfigMap>) -> BTreeMap<String, String> {
    states(store.state().iter().map(AsRef::as_ref))
}

fn version_of(object: &ConfigMap) -> u64 {
    object.resource_version().unwrap().parse().unwrap()
}

#[tokio::test]
async fn caches_equal_a_restored_server_whether_it_is_behind_their_version_or_past_it() {
    let scene = Scene::on(ControlPlane::start().await.unwrap()).await;
    let served = Api::<ConfigMap>::namespaced(scene.direct.clone(), &scene.namespace);
    scene.put_state("kept", "backed up").await;
    scene.put_state("deleted-later", "backed up").await;
    let backup = scene.plane.backup().await.unwrap();

    // Each has a client of its own, as equal requests on one client would share a watch.
    let mut informers = Vec::new();
    for config in [scene.config(), scene.config().timeout(2), scene.config().timeout(290).disable_bookmarks()]
    {
        let api = Api::<ConfigMap>::namespaced(scene.proxy.client().await.unwrap(), &scene.namespace);
        informers.push(Informer::new(api, config));
    }
    let recording = Recording::of(Controller::for_informer(&informers[0]));
    let all_equal_the_server = async || {
        let expected = states(&served.list(&Default::default()).await.unwrap().items);
        for informer in &informers {
            let store = informer.wait_until_ready().await.unwrap();
            let check = || async {
                if cached(&store) == expected { Ok(()) } else { Err(format!("{:?}", cached(&store))) }
            };
            eventually_within(Duration::from_secs(120), "the cache to equal the server", check).await;
        }
    };

    for passes_our_version in [false, true] {
        scene.delete::<ConfigMap>("deleted-later").await;
        scene.put_state("kept", "lost").await;
        for number in 0..100 {
            scene.put_state("lost", &number.to_string()).await;
        }
        let our_version = version_of(&scene.put_state("lost", "last").await);
        all_equal_the_server().await;
        recording.expect_state("kept", "lost").await;

        // The watchers see nothing of the new server until it is where this round wants it.
        scene.proxy.refuse();
        scene.plane.restore(&backup).await.unwrap();
        let mut version = version_of(&scene.put_state("new", "0").await);
        while passes_our_version && version <= our_version {
            version = version_of(&scene.put_state("filler", &version.to_string()).await);
        }
        assert_eq!(version > our_version, passes_our_version);
        scene.proxy.heal();

        all_equal_the_server().await;
        recording.expect_state("new", "0").await;
        recording.expect_state("kept", "backed up").await;
        // The next round's `new` is then a change that a controller must hear of.
        scene.delete::<ConfigMap>("new").await;
    }
}

#[tokio::test]
async fn a_restore_that_gives_the_same_version_to_other_content_heals_too() {
    let scene = Scene::on(ControlPlane::start().await.unwrap()).await;
    let backup_version = version_of(&scene.put_state("a", "backed up").await);
    let backup = scene.plane.backup().await.unwrap();
    let informer = async || {
        let api = Api::<ConfigMap>::namespaced(scene.proxy.client().await.unwrap(), &scene.namespace);
        let informer = Informer::new(api, scene.config());
        informer.wait_until_ready().await.unwrap()
    };
    // The server writes too as it starts, so the version to meet is well ahead.
    let write_at = async |wanted: u64, state: &str| {
        let mut version = 0;
        while version + 1 < wanted {
            let filler: Secret =
                scene.put("filler", json!({ "stringData": { "a": version.to_string() } })).await;
            version = filler.resource_version().unwrap().parse().unwrap();
        }
        scene.put_state("a", state).await
    };
    let watched_the_write = informer().await;
    let lost = write_at(backup_version + 150, "lost").await;
    let stores = [watched_the_write, informer().await];
    let all_show = async |state: &str| {
        eventually(state, || async { stores.iter().all(|store| cached(store)["a"] == state) }).await;
    };
    all_show("lost").await;

    scene.proxy.refuse();
    scene.plane.restore(&backup).await.unwrap();
    write_at(version_of(&lost), "other").await;
    scene.proxy.heal();
    all_show("other").await;
}

#[tokio::test]
async fn a_reset_costs_no_list_after_an_event_and_only_a_check_before_one() {
    let scene = Scene::new().await;
    scene.put_state("a", "listed").await;
    let informer = Informer::new(scene.api::<ConfigMap>(), scene.config());
    let store = informer.wait_until_ready().await.unwrap();
    let lists = || Vec::from_iter(scene.proxy.requests().into_iter().filter(|request| !request.is_watch()));
    let reset = async || {
        scene.proxy.clear_requests();
        scene.proxy.cut();
        eventually("the next watch", || async { scene.open_watches("configmaps") == 1 }).await;
    };
    let edit = async |state: &str| {
        let version = version_of(&scene.put_state("a", state).await);
        eventually("the edit", || async { cached(&store)["a"] == state }).await;
        version
    };

    // A watch that is cut before the client has its answer is only sent again.
    eventually("the answers to the list and the watch", || async { scene.proxied.stats().total() == 2 })
        .await;
    reset().await;
    let check =
        eventually("the check", || async { Some(lists()).filter(|all| all.len() == 2 && !all[1].open) })
            .await;
    assert!(check[0].query("fieldSelector").unwrap().ends_with("metadata.name=a"));
    assert!(check[1].accept.contains("PartialObjectMetadataList") && check[1].status.unwrap().is_success());

    for round in 0..2 {
        let version = edit(&format!("before {round}")).await;
        reset().await;
        edit(&format!("after {round}")).await;
        let resumed = scene.proxy.requests().pop().unwrap().query("resourceVersion");
        assert_eq!((resumed, lists().len()), (Some((version - 1).to_string()), 0));
    }
    assert_eq!(informer.health()[0].lists, 1);
}
