use std::{io, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_client::{
    Api, CustomResourceExt, Resource, ResourceExt,
    core::{ApiResource, DynamicObject, PartialObjectMeta},
};
use kube_core::CustomResource;
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::Action,
    metadata_watcher, predicates,
    reflector::{self, ObjectRef, reflector},
    watcher,
};
use kube_testkit::{ControlPlane, Fault, Match, allow, eventually};
use parking_lot::Mutex;
use serde_json::json;

use crate::scene::{Gadget, Recording, Scene};

#[tokio::test]
async fn a_metadata_stream_behind_a_generation_predicate_reconciles_spec_changes_only() {
    type Seen = Mutex<Vec<(String, i64)>>;
    async fn reconcile(gadget: Arc<PartialObjectMeta<Gadget>>, seen: Arc<Seen>) -> io::Result<Action> {
        seen.lock().push((gadget.name_any(), gadget.metadata.generation.unwrap()));
        Ok(Action::await_change())
    }
    fn error_policy(_: Arc<PartialObjectMeta<Gadget>>, _: &io::Error, _: Arc<Seen>) -> Action {
        Action::await_change()
    }
    let scene = Scene::new().await;
    scene.plane.install_crd(&Gadget::crd()).await.unwrap();
    scene.put::<Gadget>("a", json!({ "spec": { "size": 1 } })).await;
    let (api, context) = (scene.api::<Gadget>(), Arc::new(Seen::default()));

    let (reader, writer) = reflector::store();
    let stream = reflector(writer, metadata_watcher(api, watcher::Config::default()))
        .applied_objects()
        .predicate_filter(predicates::generation, Default::default());
    let runs = Controller::for_stream(stream, reader).run(reconcile, error_policy, Arc::clone(&context));
    tokio::spawn(runs.for_each(|_| async {}));

    let runs_reach =
        async |count| eventually("a reconcile", || async { context.lock().len() >= count }).await;
    runs_reach(1).await;
    scene
        .put::<Gadget>("a", json!({ "spec": { "size": 1 }, "metadata": { "annotations": { "a": "b" } } }))
        .await;
    scene.put::<Gadget>("b", json!({ "spec": { "size": 1 } })).await;
    runs_reach(2).await;
    scene.put::<Gadget>("a", json!({ "spec": { "size": 2 } })).await;
    runs_reach(3).await;
    assert_eq!(*context.lock(), [("a".to_owned(), 1), ("b".to_owned(), 1), ("a".to_owned(), 2)]);
}

#[tokio::test]
async fn objects_that_change_or_appear_during_a_gap_are_reconciled_after_a_paged_relist() {
    let scene = Scene::new().await;
    for name in ["a", "b", "c", "d"] {
        scene.put_state(name, "old").await;
    }
    let recording = Recording::of(Controller::new(scene.api::<ConfigMap>(), scene.config().page_size(1)));
    recording.expect_state("d", "old").await;
    let changes = async {
        for name in ["a", "aa"] {
            scene.put_state(name, "new").await;
        }
    };
    scene.during_gap("configmaps", changes).await;
    recording.expect_state("a", "new").await;
    recording.expect_state("aa", "new").await;
}

/// `owns`, and `owns_stream` with a metadata stream.
fn owning_controller(scene: &Scene, by_stream: bool) -> Controller<ConfigMap> {
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config());
    if !by_stream {
        return controller.owns(scene.api::<Secret>(), scene.config());
    }
    let children = metadata_watcher(scene.api::<Secret>(), scene.config()).reflect(reflector::store().1);
    controller.owns_stream(children.touched_objects())
}

#[tokio::test]
async fn a_child_that_moves_is_orphaned_or_vanishes_in_a_gap_triggers_its_former_owner() {
    for by_stream in [false, true] {
        let scene = Scene::new().await;
        let (first, second) = (scene.put_state("first", "").await, scene.put_state("second", "").await);
        let recording = Recording::of(owning_controller(&scene, by_stream));
        recording.expect_state("second", "").await;
        scene.put_child("child", Some(&first)).await;
        recording.expect_trigger("first", "child").await;

        scene.put_child("child", Some(&second)).await;
        recording.expect_trigger("first", "child").await;
        recording.expect_trigger("second", "child").await;
        scene.put_child("child", None).await;
        recording.expect_trigger("second", "child").await;

        scene.put_child("lost", Some(&first)).await;
        recording.expect_trigger("first", "lost").await;
        scene.during_gap("secrets", scene.delete::<Secret>("lost")).await;
        recording.expect_trigger("first", "lost").await;

        let mut requests = scene.proxy.requests();
        requests.retain(|request| request.uri.path().ends_with("secrets"));
        assert!(requests.iter().all(|request| request.accept.contains("as=PartialObjectMetadata")));
    }
}

#[tokio::test]
async fn a_mapper_sees_what_an_object_points_to_and_pointed_to() {
    let scene = Scene::new().await;
    for name in ["first", "second", "third"] {
        scene.put_state(name, "").await;
    }
    fn target(object: &impl Resource, key: &str) -> Option<ObjectRef<ConfigMap>> {
        Some(ObjectRef::new(object.annotations().get(key)?).within(&object.namespace()?))
    }
    let stream = metadata_watcher(scene.api::<Secret>(), scene.config()).touched_objects();
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config())
        .watches(scene.api::<Secret>(), scene.config(), |secret| target(&secret, "to"))
        .watches_stream(stream, |secret| target(&secret, "also"));
    let recording = Recording::of(controller);
    let point = async |annotations| {
        scene.put::<Secret>("pointer", json!({ "metadata": { "annotations": annotations } })).await
    };
    point(json!({ "to": "first" })).await;
    recording.expect_trigger("first", "pointer").await;
    point(json!({ "to": "second", "also": "third" })).await;
    for name in ["first", "second", "third"] {
        recording.expect_trigger(name, "pointer").await;
    }
}

#[tokio::test]
async fn a_cluster_scoped_owner_of_a_dynamic_kind_has_one_key() {
    let scene = Scene::new().await;
    let owner = scene.put::<Namespace>(&scene.namespace, json!({})).await;
    let (namespaces, secrets) = (ApiResource::erase::<Namespace>(&()), ApiResource::erase::<Secret>(&()));
    let children = Api::<DynamicObject>::namespaced_with(scene.proxied.clone(), &scene.namespace, &secrets);
    let api = Api::<DynamicObject>::all_with(scene.proxied.clone(), &namespaces);
    let mut runs = Controller::new_with(api, scene.config(), namespaces)
        .owns_with(children, secrets, scene.config())
        .run_requests(|_, _| async { Ok::<_, io::Error>(Action::await_change()) }, Arc::new(()));
    let mut next =
        async || tokio::time::timeout(std::time::Duration::from_secs(60), runs.next()).await.unwrap();
    let (listed, _) = next().await.unwrap().unwrap();
    scene.put::<Secret>("child", json!({ "metadata": { "ownerReferences": [owner.owner_ref(&())] } })).await;
    let (triggered, _) = next().await.unwrap().unwrap();
    assert_eq!((&triggered, &triggered.namespace), (&listed, &None));
}

#[tokio::test]
async fn a_failing_secondary_watch_delays_nothing_and_is_named() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let recording = Recording::of(owning_controller(&scene, false));
    recording.expect_state("a", "1").await;
    scene.proxy.inject(Match::any().path_contains("secrets"), Fault::status(403));
    scene.proxy.cut();
    let failing = eventually("the refusal to show", || async {
        recording
            .monitor
            .watches()
            .into_iter()
            .find(|watch| watch.error.as_ref().is_some_and(|it| it.contains("403")))
    })
    .await;
    assert_eq!((&*failing.kind, failing.namespace.as_ref()), ("Secret", Some(&scene.namespace)));
    scene.put_state("a", "2").await;
    recording.expect_state("a", "2").await;
}

#[derive(CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[kube(group = "late.example.com", version = "v1", kind = "Latecomer", namespaced)]
struct LatecomerSpec {}

#[tokio::test]
async fn a_controller_says_what_it_lacks_and_starts_once_rbac_and_the_crd_are_there() {
    // A cluster that outlives the test would have the CRD the next time.
    let scene = Scene::on(ControlPlane::shared_local().await.unwrap()).await;
    scene.put_state("a", "1").await;
    let rule = |group, plural| allow(group, &[plural], &["list", "watch"]);
    let user = scene.plane.user([rule("", "configmaps")]).await.unwrap();
    let client = user.client().await.unwrap();
    let controller = Controller::new(Api::<ConfigMap>::all(client.clone()), scene.config())
        .owns(Api::<Latecomer>::all(client), scene.config());
    let recording = Recording::of(controller);
    let unready_because = async |cause: &str| {
        let says_so = |error: String| error.contains("Latecomer") && error.contains(cause);
        eventually(cause, || async {
            recording.monitor.check_ready().is_err_and(|it| says_so(it.to_string()))
        })
        .await;
    };
    unready_because("forbidden").await;
    user.set_rules([rule("", "configmaps"), rule("late.example.com", "latecomers")]).await.unwrap();
    unready_because("404").await;
    assert!(recording.runs().is_empty(), "it ran before its secondary cache had synced");
    scene.plane.install_crd(&Latecomer::crd()).await.unwrap();
    recording.expect_state("a", "1").await;
    recording.monitor.check_ready().unwrap();
}

#[tokio::test]
async fn a_controller_converges_across_a_kill_and_restart() {
    let scene = Scene::on(ControlPlane::start().await.unwrap()).await;
    let owner = scene.put_state("owner", "1").await;
    scene.put_state("other", "1").await;
    scene.put_child("child", Some(&owner)).await;
    let recording = Recording::of(owning_controller(&scene, false));
    recording.expect_trigger("owner", "child").await;

    scene.plane.kill().await.unwrap();
    let is_failing = |watch: &kube_runtime::WatchHealth| watch.error.is_some();
    eventually("both watches to fail", || async { recording.monitor.watches().iter().all(is_failing) }).await;
    // The changes come after the server is back, and before the controller can see it.
    scene.proxy.refuse();
    scene.plane.restart().await.unwrap();
    scene.put_state("other", "2").await;
    scene.delete::<Secret>("child").await;
    scene.proxy.heal();
    recording.expect_state("other", "2").await;
    recording.expect_trigger("owner", "child").await;
}
