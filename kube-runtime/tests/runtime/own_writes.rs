//! A reconcile never starts on caches that are older than the writes of its object's earlier reconciles.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use http::Method;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Secret, ServiceAccount},
};
use kube_client::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    core::PartialObjectMeta,
};
use kube_runtime::{
    Clusters, Config, Controller, Informer, WatchStreamExt,
    controller::{Action, Failure, in_current_reconcile},
    finalizer,
    reflector::{self, ObjectRef, Store, reflector},
    watcher,
};
use kube_testkit::{Fault, Match, eventually};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    scene::Scene,
    stepper::{Stepper, Turn},
};

/// A reconcile of the ConfigMap `owner`, and an informer of `K` that its controller has not been told of.
struct Rig<K> {
    scene: Scene,
    store: Store<K>,
    stepper: Stepper<ConfigMap>,
    turn: Option<Turn<ConfigMap>>,
    waits: u64,
}

impl<K> Rig<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    async fn on(scene: Scene) -> Self {
        let informer = Informer::new(scene.api::<K>(), scene.config());
        Self::with(scene, informer, Config::default()).await
    }

    async fn with(scene: Scene, informer: Informer<K>, config: Config) -> Self {
        let store = informer.wait_until_ready().await.unwrap();
        scene.put_state("owner", "").await;
        let mut stepper = Stepper::of(Controller::new(scene.api(), scene.config()).with_config(config));
        let turn = Some(stepper.next().await);
        Self { scene, store, stepper, turn, waits: 0 }
    }

    fn cached(&self, name: &str) -> Option<Arc<K>> {
        self.store.get(&ObjectRef::new(name).within(&self.scene.namespace))
    }

    /// Makes writes while the informer's events are held. The next reconcile must wait for those, and no list may help.
    async fn waits_for(&mut self, writes: impl Future<Output = ()> + Send + 'static) {
        let hold = self.scene.hold_events(&K::plural(&())).await;
        let turn = self.turn.take().unwrap();
        turn.run(writes).await;
        turn.requeue();
        self.waits += 1;
        self.stepper.holds(self.waits).await;
        hold.remove();
        self.turn = Some(self.stepper.next().await);
        assert_eq!(self.stepper.queue().write_wait_lists, 0);
    }

    /// The same, where the next reconcile must start although the events are still held.
    async fn goes_on_after(&mut self, writes: impl Future<Output = ()> + Send + 'static) {
        let hold = self.scene.hold_events(&K::plural(&())).await;
        let turn = self.turn.take().unwrap();
        turn.run(writes).await;
        self.turn = Some(self.stepper.again(turn).await);
        let queue = self.stepper.queue();
        assert_eq!((queue.write_wait_lists, queue.write_waits_given_up), (0, 0));
        hold.remove();
    }

    /// A Secret that the informer selects.
    fn secret(&self, name: &str) -> Secret {
        let metadata = json!({ "name": name, "labels": { "scene": self.scene.namespace } });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }
}

async fn create(api: Api<Secret>, secret: Secret) {
    api.create(&PostParams::default(), &secret).await.unwrap();
}

async fn patch<K: DeserializeOwned + Clone + std::fmt::Debug>(
    api: Api<K>,
    name: &'static str,
    metadata: Value,
) {
    api.patch(name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata }))).await.unwrap();
}

async fn delete(api: Api<Secret>, name: &'static str) {
    api.delete(name, &DeleteParams::default()).await.unwrap();
}

#[tokio::test]
async fn a_create_an_update_and_a_delete_are_waited_for_in_a_packed_metadata_cache() {
    let scene = Scene::new().await;
    let informer =
        Informer::<PartialObjectMeta<Secret>>::builder(&Clusters::new("hub", scene.proxied.clone()));
    let informer = informer.namespaces([&scene.namespace]).packed().start();
    let mut rig = Rig::with(scene, informer, Config::default()).await;
    let api = rig.scene.api::<Secret>();

    rig.waits_for(create(api.clone(), rig.secret("a"))).await;
    assert!(rig.cached("a").is_some());
    rig.waits_for(patch(api.clone(), "a", json!({ "annotations": { "state": "new" } }))).await;
    assert_eq!(rig.cached("a").unwrap().annotations()["state"], "new");
    rig.waits_for(delete(api, "a")).await;
    assert!(rig.cached("a").is_none());
}

#[tokio::test]
async fn absence_does_not_prove_a_delete_while_the_addition_is_on_its_way() {
    let scene = Scene::new().await;
    let informer = Informer::new(scene.api::<Secret>(), watcher::Config::default());
    let mut rig = Rig::with(scene, informer, Config::default()).await;
    let (api, direct, secret) = (rig.scene.api(), rig.scene.direct_api(), rig.secret("brief"));
    // Another task's write is not the reconcile's, so only the delete is waited for.
    rig.waits_for(async move {
        tokio::spawn(create(direct, secret)).await.unwrap();
        delete(api, "brief").await;
    })
    .await;
    assert!(rig.cached("brief").is_none());
}

#[tokio::test]
async fn a_delete_that_a_finalizer_holds_and_the_removal_of_the_last_finalizer_are_waited_for() {
    let scene = Scene::new().await;
    scene.put::<Secret>("held", json!({ "metadata": { "finalizers": ["example.com/hold"] } })).await;
    let mut rig = Rig::<Secret>::on(scene).await;
    rig.waits_for(delete(rig.scene.api(), "held")).await;
    assert!(rig.cached("held").unwrap().metadata.deletion_timestamp.is_some());
    rig.waits_for(patch(rig.scene.api::<Secret>(), "held", json!({ "finalizers": null }))).await;
    assert!(rig.cached("held").is_none());
}

#[tokio::test]
async fn a_write_that_leaves_a_selector_and_the_delete_of_a_collection_are_waited_for() {
    let scene = Scene::new().await;
    for name in ["leaves", "b", "c"] {
        scene.put_child(name, None).await;
    }
    let mut rig = Rig::<Secret>::on(scene).await;
    let api = rig.scene.api::<Secret>();
    rig.waits_for(patch(api.clone(), "leaves", json!({ "labels": null }))).await;
    assert!(rig.cached("leaves").is_none());
    rig.waits_for(async move {
        api.delete_collection(&DeleteParams::default(), &ListParams::default()).await.unwrap();
    })
    .await;
    assert!(rig.store.is_empty());
}

#[tokio::test]
async fn a_write_that_no_cache_will_show_holds_nothing_up() {
    let scene = Scene::new().await;
    scene.put_child("same", None).await;
    let mut rig = Rig::<Secret>::on(scene).await;
    let (api, client) = (rig.scene.api::<Secret>(), rig.scene.proxied.clone());
    let elsewhere = Api::namespaced(client, &rig.scene.plane.namespace().await.unwrap());
    let accounts = rig.scene.api::<ServiceAccount>();
    let [other_namespace, dry, taken, mut unselected] = ["a", "b", "same", "c"].map(|name| rig.secret(name));
    unselected.metadata.labels = None;
    rig.goes_on_after(async move {
        create(elsewhere, other_namespace).await;
        create(api.clone(), unselected).await;
        api.create(&PostParams { dry_run: true, field_manager: None }, &dry).await.unwrap();
        api.create(&PostParams::default(), &taken).await.unwrap_err();
        patch(api, "same", json!({})).await;
        let unwatched = serde_json::from_value(json!({ "metadata": { "name": "unwatched" } })).unwrap();
        accounts.create(&PostParams::default(), &unwatched).await.unwrap();
    })
    .await;
    assert_eq!(rig.stepper.queue().write_waits, 0);
}

fn pod_template() -> Value {
    json!({ "metadata": { "labels": { "app": "a" } }, "spec": { "containers": [{ "name": "a", "image": "a" }] } })
}

#[tokio::test]
async fn a_scale_and_an_eviction_belong_to_their_parent() {
    let scene = Scene::new().await;
    let spec =
        json!({ "paused": true, "selector": { "matchLabels": { "app": "a" } }, "template": pod_template() });
    scene.put::<Deployment>("web", json!({ "spec": spec })).await;
    let mut rig = Rig::<Deployment>::on(scene).await;
    let api = rig.scene.api::<Deployment>();
    rig.waits_for(async move {
        let scale = Patch::Merge(json!({ "spec": { "replicas": 3 } }));
        api.patch_scale("web", &PatchParams::default(), &scale).await.unwrap();
    })
    .await;
    assert_eq!(rig.cached("web").unwrap().spec.as_ref().unwrap().replicas, Some(3));

    let scene = Scene::new().await;
    scene.put::<ServiceAccount>("default", json!({})).await;
    scene.put::<Pod>("web", pod_template()).await;
    let mut rig = Rig::<Pod>::on(scene).await;
    let api = rig.scene.api::<Pod>();
    rig.waits_for(async move { drop(api.evict("web", &Default::default()).await.unwrap()) }).await;
    assert!(rig.cached("web").is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()));
}

#[tokio::test]
async fn a_write_whose_response_is_lost_is_settled_with_the_server() {
    let mut rig = Rig::<Secret>::on(Scene::new().await).await;
    let api = rig.scene.api::<Secret>();
    let create_in_vain = |secret: Secret| {
        let api = api.clone();
        async move { drop(api.create(&PostParams::default(), &secret).await.unwrap_err()) }
    };
    rig.scene.proxy.inject(Match::any().method(Method::POST).times(1), Fault::reset_response());
    rig.waits_for(create_in_vain(rig.secret("stored"))).await;
    assert!(rig.cached("stored").is_some());

    rig.scene.proxy.inject(Match::any().method(Method::DELETE).times(1), Fault::reset_response());
    let deleting = api.clone();
    rig.waits_for(
        async move { drop(deleting.delete("stored", &DeleteParams::default()).await.unwrap_err()) },
    )
    .await;
    assert!(rig.cached("stored").is_none());

    rig.scene.proxy.inject(Match::any().method(Method::POST).times(1), Fault::status(500));
    rig.goes_on_after(create_in_vain(rig.secret("never-stored"))).await;
}

#[tokio::test]
async fn writes_through_another_client_and_in_a_task_that_joins_in_count() {
    let mut rig = Rig::<Secret>::on(Scene::new().await).await;
    let second_client = rig.scene.proxy.client().await.unwrap();
    rig.waits_for(create(Api::namespaced(second_client, &rig.scene.namespace), rig.secret("a"))).await;
    let write = create(rig.scene.api(), rig.secret("b"));
    rig.waits_for(async move { tokio::spawn(in_current_reconcile(write)).await.unwrap() }).await;
    assert_eq!(rig.store.len(), 2);
}

#[tokio::test]
async fn one_setting_turns_the_waits_off() {
    let scene = Scene::new().await;
    let informer = Informer::new(scene.api::<Secret>(), scene.config());
    let mut rig = Rig::with(scene, informer, Config::default().wait_for_own_writes(false)).await;
    rig.goes_on_after(create(rig.scene.api(), rig.secret("a"))).await;
    assert_eq!(rig.stepper.queue().write_waits, 0);
}

#[tokio::test]
async fn other_objects_go_on_and_a_watch_that_stays_silent_gives_way_to_a_list() {
    let mut rig = Rig::<Secret>::on(Scene::new().await).await;
    rig.scene.hold_events("secrets").await;
    let turn = rig.turn.take().unwrap();
    turn.run(create(rig.scene.api(), rig.secret("a"))).await;
    turn.requeue();
    rig.stepper.holds(1).await;
    rig.scene.put_state("other", "").await;
    assert_eq!(rig.stepper.next().await.object.name_any(), "other");
    assert_eq!(rig.stepper.queue().awaiting_writes, 1);

    assert_eq!(rig.stepper.next().await.object.name_any(), "owner");
    assert!(rig.cached("a").is_some());
    let queue = rig.stepper.queue();
    assert_eq!((queue.write_wait_lists, queue.write_waits_given_up), (1, 0));
}

#[tokio::test]
async fn the_list_after_an_expired_version_ends_a_wait() {
    let mut rig = Rig::<Secret>::on(Scene::new().await).await;
    let turn = rig.turn.take().unwrap();
    let (api, secret) = (rig.scene.api(), rig.secret("a"));
    let hold = rig.scene.hold_events("secrets").await;
    turn.run(create(api, secret)).await;
    turn.requeue();
    rig.stepper.holds(1).await;
    rig.scene.during_gap("secrets", async { hold.remove() }).await;
    rig.stepper.next().await;
    assert!(rig.cached("a").is_some());
}

#[tokio::test]
async fn an_object_sees_its_own_change_behind_an_api_and_behind_a_stream() {
    for by_stream in [false, true] {
        let scene = Scene::new().await;
        scene.put_state("a", "old").await;
        let (reader, writer) = reflector::store();
        let stream = reflector(writer, watcher(scene.api::<ConfigMap>(), scene.config())).applied_objects();
        let mut stepper = Stepper::of(match by_stream {
            true => Controller::for_stream(stream, reader),
            false => Controller::new(scene.api(), scene.config()),
        });
        let turn = stepper.next().await;
        let hold = scene.hold_events("configmaps").await;
        turn.run(patch(scene.api::<ConfigMap>(), "a", json!({ "annotations": { "state": "new" } }))).await;
        turn.requeue();
        stepper.holds(1).await;
        hold.remove();
        assert_eq!(stepper.next().await.object.annotations()["state"], "new");
    }
}

#[tokio::test]
async fn a_warm_standby_catches_up_with_the_server_before_it_takes_over() {
    let scene = Scene::new().await;
    scene.put_state("a", "old").await;
    let secrets = Informer::new(scene.api::<Secret>(), scene.config());
    let store = secrets.wait_until_ready().await.unwrap();
    let (go, standby) = oneshot::channel::<()>();
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).start_after(standby.map(drop));
    let mut stepper = Stepper::of(controller);
    eventually("the standby to be warm", || async { stepper.queue().background == 1 }).await;

    // These are the former leader's last writes. Their events never arrive.
    scene.hold_events("configmaps").await;
    scene.hold_events("secrets").await;
    scene.put_state("a", "new").await;
    scene.put_child("child", None).await;
    go.send(()).unwrap();
    assert_eq!(stepper.next().await.object.annotations()["state"], "new");
    assert_eq!(store.len(), 1);
}

#[tokio::test]
async fn the_librarys_finalizer_write_causes_no_run_and_hides_no_other_change() {
    let scene = Scene::new().await;
    scene.put_state("a", "first").await;
    let mut stepper = Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()));
    let turn = stepper.next().await;
    let (api, object) = (scene.api::<ConfigMap>(), Arc::clone(&turn.object));
    let fail = |_| async { Err::<Action, _>("not yet") };
    let error =
        turn.run(async move { finalizer(&api, "example.com/a", object, fail).await.unwrap_err() }).await;
    turn.end(Err(Failure::then(error.to_string(), Action::requeue(Duration::from_secs(3600)))));

    // Events come in order, so a run for the finalizer would come before this one.
    scene.put_state("marker", "").await;
    assert_eq!(stepper.next().await.object.name_any(), "marker");
    scene.put_state("a", "second").await;
    let turn = stepper.next().await;
    assert_eq!((&*turn.object.annotations()["state"], turn.object.finalizers().len()), ("second", 1));

    // A write that changes nothing answers with this other writer's version, and must not pass for its author.
    scene.put_state("a", "third").await;
    turn.run(patch(scene.api::<ConfigMap>(), "a", json!({}))).await;
    drop(turn);
    assert_eq!(stepper.next().await.object.annotations()["state"], "third");
}

#[tokio::test]
async fn a_program_that_cleans_up_under_two_finalizers_in_turn_gets_a_run_for_each() {
    let scene = Scene::new().await;
    scene
        .put::<ConfigMap>("a", json!({ "metadata": { "finalizers": ["example.com/a", "example.com/b"] } }))
        .await;
    scene.delete::<ConfigMap>("a").await;
    let mut stepper = Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()));
    for name in ["example.com/a", "example.com/b"] {
        let turn = stepper.next().await;
        let (api, object) = (scene.api::<ConfigMap>(), Arc::clone(&turn.object));
        let clean_up = |_| async { Ok::<_, Failure>(Action::await_change()) };
        turn.run(async move { finalizer(&api, name, object, clean_up).await.unwrap() }).await;
    }
    assert!(scene.direct_api::<ConfigMap>().get_opt("a").await.unwrap().is_none());
}
