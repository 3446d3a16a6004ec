//! Which requests share one watch.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::Api;
use kube_runtime::{
    Clusters, Controller, Informer,
    clusters::{ManualProvider, Member},
};
use kube_testkit::eventually;

use crate::scene::{Recording, Scene};

#[tokio::test]
async fn every_client_of_one_connection_shares_its_watches_and_triggers_its_owners() {
    let scene = Scene::new().await;
    let owner = scene.put_state("owner", "1").await;
    let hub = Clusters::new("hub", scene.proxied.clone());
    let owners = hub.informer::<ConfigMap>(scene.config());
    let limited = scene.proxied.clone().with_limits(scene.proxied.limits());
    let recordings = [scene.proxied.clone(), limited, hub.get("hub").unwrap().client()].map(|client| {
        let children = Clusters::new("another-name", client).informer::<Secret>(scene.config());
        Recording::of(Controller::for_informer(&owners).owns_informer(&children))
    });
    for recording in &recordings {
        recording.expect_state("owner", "1").await;
    }

    scene.put_child("child", Some(&owner)).await;
    for recording in &recordings {
        recording.expect_trigger("owner", "child").await;
    }
    assert_eq!(scene.open_watches("secrets"), 1);
}

#[tokio::test]
async fn a_shared_watch_outlives_the_cluster_whose_client_opened_it() {
    let scene = Scene::new().await;
    let provider = ManualProvider::new();
    provider.add(Member::new("edge", scene.proxied.clone()));
    let spokes = Clusters::new("spokes", provider.clone());
    let revocable = eventually("the cluster", || async { spokes.get("spokes/edge") }).await.client();
    let first = Informer::new(Api::<ConfigMap>::namespaced(revocable, &scene.namespace), scene.config());
    first.wait_until_ready().await.unwrap();
    let store = Informer::new(scene.api::<ConfigMap>(), scene.config()).wait_until_ready().await.unwrap();

    provider.remove("edge");
    eventually("the leave", || async { spokes.get("spokes/edge").is_err() }).await;
    scene.put_state("a", "1").await;
    eventually("the object", || async { store.len() == 1 }).await;
    assert_eq!(scene.open_watches("configmaps"), 1);
}

#[tokio::test]
async fn a_controller_and_an_informer_share_a_watch_when_they_agree_on_managed_fields() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config());
    let (store, recording) = (controller.store(), Recording::of(controller));
    recording.expect_state("a", "1").await;

    for (config, is_shared) in [(scene.config().with_managed_fields(), true), (scene.config(), false)] {
        let other = Informer::new(scene.api::<ConfigMap>(), config).wait_until_ready().await.unwrap();
        assert_eq!(Arc::ptr_eq(&store.state()[0], &other.state()[0]), is_shared);
    }
}

#[tokio::test]
async fn a_request_for_the_newest_state_does_not_join_a_list_that_may_be_stale() {
    let scene = Scene::new().await;
    let start =
        async |config| Informer::new(scene.api::<ConfigMap>(), config).wait_until_ready().await.unwrap();
    let listed_versions = || {
        let lists = scene.proxy.requests().into_iter().filter(|request| !request.is_watch());
        lists.map(|list| list.query("resourceVersion")).collect::<Vec<_>>()
    };
    let _any = start(scene.config().any_semantic()).await;
    let _newest = start(scene.config()).await;
    let _any_again = start(scene.config().any_semantic()).await;
    assert_eq!(listed_versions(), [Some("0".to_owned()), None]);
}
