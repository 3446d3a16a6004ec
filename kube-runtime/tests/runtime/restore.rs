//! etcd goes back to a backup under running watchers.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt};
use kube_runtime::{Controller, Informer, reflector::Store};
use kube_testkit::{ControlPlane, eventually_within};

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
