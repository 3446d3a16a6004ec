use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Controller, Informer,
    informer::ReadError,
    reflector::{Index, Store},
};
use kube_testkit::{Fault, Match, eventually};

use crate::scene::{Recording, Scene};

fn names(objects: Vec<Arc<ConfigMap>>) -> Vec<String> {
    let mut names: Vec<_> = objects.iter().map(|object| object.name_any()).collect();
    names.sort();
    names
}

#[tokio::test]
async fn equal_requests_share_one_watch_and_one_copy_until_the_last_handle_goes() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let hub = Clusters::new("hub", scene.proxied.clone());
    let first =
        Informer::<ConfigMap>::builder(&hub).config(scene.config()).namespaces([&scene.namespace]).start();
    let second = Informer::new(scene.api::<ConfigMap>(), scene.config());
    let (one, other) = (first.wait_until_ready().await.unwrap(), second.wait_until_ready().await.unwrap());
    assert!(Arc::ptr_eq(&one.state()[0], &other.state()[0]));
    assert_eq!(one.state()[0].metadata.managed_fields, None);

    let recordings = [&first, &second].map(|informer| Recording::of(Controller::for_informer(informer)));
    drop((first, second));
    scene.put_state("a", "2").await;
    for recording in &recordings {
        recording.expect_state("a", "2").await;
    }
    assert_eq!((scene.proxy.requests().len(), scene.open_watches("configmaps")), (2, 1));
    drop((recordings, one, other));
    eventually("the watch to end", || async { scene.open_watches("configmaps") == 0 }).await;
}

#[tokio::test]
async fn other_forms_have_watches_of_their_own() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let _plain = Informer::new(scene.api::<ConfigMap>(), scene.config());
    let _metadata = Informer::new(scene.api::<PartialObjectMeta<ConfigMap>>(), scene.config());
    let managed = Informer::new(scene.api::<ConfigMap>(), scene.config().with_managed_fields());
    assert_eq!(managed.wait_until_ready().await.unwrap().state()[0].managed_fields().len(), 1);
    eventually("three watches", || async { scene.open_watches("configmaps") == 3 }).await;
}

#[tokio::test]
async fn an_unsynced_cache_is_an_error_that_says_why() {
    let scene = Scene::new().await;
    let refusal = scene.proxy.inject(Match::any(), Fault::status(403));
    let informer = Clusters::new("hub", scene.proxied.clone()).informer::<ConfigMap>(scene.config());
    assert!(matches!(informer.store(), Err(ReadError::NotSynced(_))));
    assert!(matches!(informer.store_in("elsewhere"), Err(ReadError::NoSuchCluster(_))));
    eventually("the cause", || async {
        informer.store_in("hub").is_err_and(|it| it.to_string().contains("403"))
    })
    .await;
    refusal.remove();
    assert!(eventually("the list", || async { informer.store_in("hub") }).await.is_empty());
}

#[tokio::test]
async fn a_relist_of_one_namespace_replaces_only_its_own_part() {
    let scene = Scene::new().await;
    let other = Scene::on(scene.plane.clone()).await;
    scene.put_state("stays", "1").await;
    scene.put_state("goes", "1").await;
    other.put_state("elsewhere", "1").await;
    let informer = Informer::<ConfigMap>::builder(&Clusters::new("hub", scene.proxied.clone()))
        .config(kube_runtime::watcher::Config::default().labels("scene"))
        .namespaces([&scene.namespace, &other.namespace])
        .start();
    let store = informer.wait_until_ready().await.unwrap();
    assert_eq!(names(store.state()), ["elsewhere", "goes", "stays"]);

    scene.during_gap(&format!("{}/configmaps", scene.namespace), scene.delete::<ConfigMap>("goes")).await;
    eventually("the sweep", || async { store.len() == 2 }).await;
    assert_eq!(names(store.state()), ["elsewhere", "stays"]);
    assert_eq!(informer.health().iter().map(|watch| watch.lists).sum::<u64>(), 3);
}

#[tokio::test]
async fn indexes_and_selectors_follow_changes_in_both_forms() {
    let scene = Scene::new().await;
    let by_state = Index::new(|object: &ConfigMap| object.annotations().get("state").cloned());
    let builder = || Informer::builder(&Clusters::new("hub", scene.proxied.clone())).config(scene.config());
    for informer in [builder().start(), builder().decoded().start()] {
        let store: Store<ConfigMap> = informer.wait_until_ready().await.unwrap();
        let filed = async |state, expected: &[&str]| {
            eventually("the index", || async { names(store.by_index(&by_state, state)) == expected }).await;
        };
        scene.put_state("a", "red").await;
        scene.put_state("b", "red").await;
        filed("red", &["a", "b"]).await;
        scene.put_state("a", "green").await;
        scene.delete::<ConfigMap>("b").await;
        filed("red", &[]).await;
        filed("green", &["a"]).await;
        assert_eq!(names(store.select(&"scene,!other".parse().unwrap())), ["a"]);
        assert!(store.select(&"scene=other".parse().unwrap()).is_empty());
    }
}

#[tokio::test]
async fn a_store_keeps_the_informer_that_handed_it_out_running() {
    let scene = Scene::new().await;
    let informer = Clusters::new("hub", scene.proxied.clone()).informer::<ConfigMap>(scene.config());
    let store = informer.wait_until_ready().await.unwrap();
    drop(informer);
    scene.put_state("a", "1").await;
    eventually("the object", || async { store.len() == 1 }).await;
    drop(store);
    eventually("the watch to end", || async { scene.open_watches("configmaps") == 0 }).await;
}

#[tokio::test]
async fn a_deletion_shows_the_state_in_which_the_server_reported_it() {
    let scene = Scene::new().await;
    let builder = || Informer::builder(&Clusters::new("hub", scene.proxied.clone())).config(scene.config());
    for informer in [builder().start(), builder().decoded().start()] {
        let created = scene.put_state("a", "1").await;
        let mut changes = informer.subscribe();
        assert!(changes.next().await.unwrap().after().is_some());
        scene.delete::<ConfigMap>("a").await;

        let served = Api::<ConfigMap>::namespaced(scene.direct.clone(), &scene.namespace);
        let from = created.resource_version().unwrap();
        let event = served.watch(&Default::default(), &from).await.unwrap().boxed().next().await;
        let Some(Ok(kube_client::api::WatchEvent::Deleted(expected))) = event else { panic!("{event:?}") };
        let last: Arc<ConfigMap> = changes.next().await.unwrap().before().unwrap();
        assert_eq!(last.resource_version(), expected.resource_version());
        assert_ne!(last.resource_version(), created.resource_version());
    }
}
