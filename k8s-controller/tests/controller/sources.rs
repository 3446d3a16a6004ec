//! Controllers that run from streams, informers and several clusters.

use futures::{StreamExt, stream};
use k8s_controller::Controller;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube_client::{ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Informer,
    clusters::{ManualProvider, Member},
    reflector, watcher,
};
use kube_testkit::{Fault, FaultProxy, Match, eventually};

use crate::scene::{FINALIZER, Scene, Script, own_maps, spawn};

#[tokio::test]
async fn apply_follows_init_behind_a_predicate_on_metadata_alone() {
    let scene = Scene::new().await;
    let maps = Informer::new(scene.maps.metadata(), own_maps()).when(|_, _| false);
    let script = Script::<true, PartialObjectMeta<ConfigMap>>::new(&scene.log);
    let _controller = spawn(Controller::for_informer(&maps, script).with_observer(scene.log.clone()).run());
    scene.put("cake", "", "").await;
    let pass = scene.log.pass("cake apply completed").await;
    assert_eq!(pass.origin, format!("{FINALIZER} ConfigMap {} default", scene.namespace));
    scene.delete("cake").await;
    scene.log.pass("cake cleanup completed").await;
    assert!(scene.maps.get_opt("cake").await.unwrap().is_none());
}

#[tokio::test]
async fn apply_follows_init_while_the_cache_lacks_the_finalizer() {
    let scene = Scene::new().await;
    let cake = scene.put("cake", "read", "").await;
    let (store, mut writer) = reflector::store();
    for event in [watcher::Event::Init, watcher::Event::InitApply(cake.clone()), watcher::Event::InitDone] {
        writer.apply_watcher_event(&event);
    }
    let frozen = stream::iter([Ok(cake)]).chain(stream::pending());
    let controller =
        Controller::for_stream(scene.client.clone(), Script::<true>::new(&scene.log), frozen, store);
    let _controller = spawn(controller.with_observer(scene.log.clone()).run());
    scene.log.pass("cake apply completed").await;
    assert_eq!(scene.log.summaries(), ["cake init completed", "cake apply completed"]);
    assert_eq!(scene.maps.get("cake").await.unwrap().finalizers(), [FINALIZER]);
}

#[tokio::test]
async fn a_cluster_scoped_object_gets_its_finalizer() {
    let scene = Scene::new().await;
    let only = watcher::Config::default().fields(&format!("metadata.name={}", scene.namespace));
    let controller =
        Controller::cluster(scene.client.clone(), Script::<true, Namespace>::new(&scene.log), only);
    let _controller = spawn(controller.with_name("spaces").with_observer(scene.log.clone()).run());
    let pass = scene.log.pass(&format!("{} apply completed", scene.namespace)).await;
    assert_eq!(pass.origin, "spaces Namespace - default");
}

#[tokio::test]
async fn requests_and_events_go_to_the_objects_cluster_and_its_leaving_abandons_a_pass() {
    let scene = Scene::new().await;
    let (east, other) =
        (FaultProxy::start(&scene.cluster).await.unwrap(), FaultProxy::start(&scene.cluster).await.unwrap());
    let provider = ManualProvider::new();
    provider.add(Member::new("east", east.client().await.unwrap()));
    let fleet = Clusters::new("fleet", provider.clone());
    let maps =
        Informer::<ConfigMap>::builder(&fleet).config(own_maps()).namespaces([&scene.namespace]).start();
    let controller = Controller::for_informer(&maps, Script::<false>::new(&scene.log))
        .with_observer(scene.log.clone())
        .with_event_recorder(scene.recorder(&other.client().await.unwrap()));
    let _controller = spawn(controller.run());

    scene.put("bread", "fail", "").await;
    assert!(scene.log.pass("bread apply failed").await.origin.ends_with(" fleet/east"));
    scene.event("bread").await;
    assert!(other.requests().is_empty());

    let hung = east.inject(Match::any().path_contains("/configmaps/cake"), Fault::hang());
    scene.put("cake", "read", "").await;
    eventually("the reconciler's request", || async { hung.hits() == 1 }).await;
    provider.remove("east");
    scene.log.pass("cake apply abandoned").await;
    assert!(scene.events("cake").await.is_empty());
}

#[tokio::test]
async fn a_watch_error_is_logged_once() {
    let scene = Scene::new().await;
    let proxy = kube_testkit::FaultProxy::start(&scene.cluster).await.unwrap();
    proxy.inject(kube_testkit::Match::any().times(1), kube_testkit::Fault::status(418));
    scene.put("cake", "", "").await;
    let _controller = spawn(scene.controller::<false>(&proxy.client().await.unwrap()).run());
    scene.log.pass("cake apply completed").await;

    let logged = String::from_utf8(crate::scene::LOGGED.lock().clone()).unwrap();
    let mentions = logged.lines().filter(|line| line.contains("WARN") && line.contains("(418"));
    assert_eq!(mentions.count(), 1, "{logged}");
}
