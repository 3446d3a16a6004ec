//! Caches that keep the server's bytes, and which of a controller's caches do.

use std::{
    fmt::Debug,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube_client::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, PartialObjectMeta},
};
use kube_runtime::{
    Clusters, Controller, Informer, WatchStreamExt,
    controller::{Action, Request},
    reflector::{self, ObjectRef},
    watcher,
};
use kube_testkit::{eventually, workload};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::scene::{Gadget, Recording, Scene};

fn packed<K>(client: &Client, scene: &Scene, config: watcher::Config, dyntype: K::DynamicType) -> Informer<K>
where
    K: Resource<DynamicType: Clone> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    let builder = Informer::builder_with(&Clusters::new("hub", client.clone()), dyntype);
    builder.namespaces([&scene.namespace]).config(config).packed().start()
}

/// Checks that every object is packed, and is what the server has.
async fn assert_holds_what_is_served<K>(informer: &Informer<K>, served: Api<K>, count: usize)
where
    K: Resource<DynamicType: Clone> + DeserializeOwned + PartialEq + Debug + Send + Sync + 'static,
{
    let store = informer.wait_until_ready().await.unwrap();
    let expected = served.list(&ListParams::default()).await.unwrap().items;
    assert_eq!(expected.len(), count);
    for object in expected {
        let is_it = |cached: &K| {
            cached.uid() == object.uid() && cached.resource_version() == object.resource_version()
        };
        let cached = eventually("the object", || async { store.find(is_it) }).await;
        assert_eq!(*cached, object);
        assert!(!Arc::ptr_eq(&cached, &store.find(is_it).unwrap()));
    }
}

#[tokio::test]
async fn a_packed_informer_gives_back_what_was_listed_and_watched_in_every_format() {
    const HALF: usize = 8;
    let scene = Scene::new().await;
    let mut samples = workload::pods(1).map(|pod| pod.within(&scene.namespace));
    workload::load(&scene.direct, samples.by_ref().take(HALF), |_| {}).await.unwrap();

    let mut config = scene.plane.config().await.unwrap();
    config.disable_protobuf = true;
    let json = Client::try_from(config).unwrap();
    let resource = ApiResource::erase::<Pod>(&());
    let mut cases = Vec::new();
    for (client, managed_fields) in
        [(&scene.direct, true), (&scene.direct, false), (&json, true), (&json, false)]
    {
        let config = watcher::Config { managed_fields: Some(managed_fields), ..Default::default() };
        let whole = packed::<Pod>(client, &scene, config.clone(), ());
        let metadata = packed::<PartialObjectMeta<Pod>>(client, &scene, config.clone(), ());
        let dynamic = packed::<DynamicObject>(client, &scene, config, resource.clone());
        let listed =
            tokio::join!(whole.wait_until_ready(), metadata.wait_until_ready(), dynamic.wait_until_ready());
        assert!(matches!(listed, (Ok(_), Ok(_), Ok(_))));
        cases.push((managed_fields, whole, metadata, dynamic));
    }
    workload::load(&scene.direct, samples.take(HALF), |_| {}).await.unwrap();

    for (managed_fields, whole, metadata, dynamic) in cases {
        let mut pods = Api::<Pod>::namespaced(json.clone(), &scene.namespace);
        let mut objects = Api::namespaced_with(json.clone(), &scene.namespace, &resource);
        if !managed_fields {
            (pods, objects) = (pods.without_managed_fields(), objects.without_managed_fields());
        }
        assert_holds_what_is_served(&metadata, pods.metadata(), 2 * HALF).await;
        assert_holds_what_is_served(&whole, pods, 2 * HALF).await;
        assert_holds_what_is_served(&dynamic, objects, 2 * HALF).await;
    }
}

/// A type that cannot be serialized, and that fits only some of its kind's objects.
#[derive(Clone, Debug, Deserialize, kube_core::Resource)]
#[resource(inherit = Gadget)]
struct SmallGadget {
    metadata: ObjectMeta,
    spec: SmallSpec,
}

#[derive(Clone, Debug, Deserialize)]
struct SmallSpec {
    size: u8,
}

#[tokio::test]
async fn a_custom_resource_needs_no_serialize_and_is_checked_on_arrival() {
    let scene = Scene::new().await;
    scene.plane.install_crd(&Gadget::crd()).await.unwrap();
    for (name, size) in [("fits", 7), ("too-large", 300)] {
        scene.put::<Gadget>(name, json!({ "spec": { "size": size } })).await;
    }
    let informer = packed::<SmallGadget>(&scene.direct, &scene, scene.config(), ());
    let store = informer.wait_until_ready().await.unwrap();
    assert_eq!((store.len(), informer.health()[0].undecodable_objects), (1, 1));

    scene.put::<Gadget>("fits", json!({ "spec": { "size": 301 } })).await;
    eventually("the report", || async { informer.health()[0].undecodable_objects == 2 }).await;
    assert_eq!(store.get(&ObjectRef::new("fits").within(&scene.namespace)).unwrap().spec.size, 7);
}

/// Whether two reconciles of an unchanged object get a copy each.
async fn is_packed(controller: Controller<ConfigMap>) -> bool {
    let seen = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let record = |request: Request<ConfigMap>, seen: Arc<parking_lot::Mutex<Vec<_>>>| async move {
        seen.lock().push(request.object);
        Ok::<_, io::Error>(Action::requeue(std::time::Duration::ZERO))
    };
    controller
        .run_requests(record, Arc::clone(&seen))
        .take(2)
        .for_each(async |report| drop(report.unwrap()))
        .await;
    let seen = seen.lock();
    assert_eq!(seen[0], seen[1]);
    !Arc::ptr_eq(&seen[0], &seen[1])
}

#[tokio::test]
async fn a_controller_packs_its_objects_also_if_their_store_is_taken() {
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    for (choice, expected) in [(None, true), (Some(false), false), (Some(true), true)] {
        // A client of its own, so that no watch is left from the case before.
        let api = Api::namespaced(scene.plane.client().await.unwrap(), &scene.namespace);
        let mut controller = Controller::new(api, scene.config());
        let store = controller.store();
        if let Some(packed) = choice {
            controller = controller.with_packed_caches(packed);
        }
        assert!(!store.is_ready());
        assert_eq!(is_packed(controller).await, expected, "{choice:?}");
        assert!(store.is_ready() && store.len() == 1);
    }
}

#[tokio::test]
async fn a_reflector_packs_what_comes_straight_from_a_watcher_and_loses_no_adapters_change() {
    type Events = watcher::Result<watcher::Event<ConfigMap>>;
    /// Two reads of the one object.
    async fn reads(events: impl Stream<Item = Events>, key: &ObjectRef<ConfigMap>) -> [Arc<ConfigMap>; 2] {
        let (store, writer) = reflector::store();
        pin!(events.reflect(writer)).any(async |event| event.unwrap() == watcher::Event::InitDone).await;
        [store.get(key).unwrap(), store.get(key).unwrap()]
    }
    let scene = Scene::new().await;
    scene.put_state("a", "1").await;
    let (api, key) = (scene.api::<ConfigMap>(), ObjectRef::new("a").within(&scene.namespace));
    let (served, events) = (api.get("a").await.unwrap(), || watcher(api.clone(), scene.config()));

    for [first, second] in [reads(events(), &key).await, reads(events().default_backoff(), &key).await] {
        assert!(*first == served && !Arc::ptr_eq(&first, &second));
    }
    let [changed, _] = reads(events().modify(|object| object.immutable = Some(true)), &key).await;
    assert_eq!(*changed, ConfigMap { immutable: Some(true), ..served });
}

static SECRETS_DECODED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Debug, Deserialize, kube_core::Resource)]
#[resource(inherit = Secret)]
struct CountedSecret {
    #[serde(deserialize_with = "counted")]
    metadata: ObjectMeta,
}

fn counted<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    SECRETS_DECODED.fetch_add(1, Ordering::Relaxed);
    ObjectMeta::deserialize(deserializer)
}

#[tokio::test]
async fn a_secondary_cache_is_packed_unless_one_line_says_otherwise() {
    // A packed object is decoded on arrival, and again for the mapper.
    for (choice, decodes) in [(None, 2), (Some(false), 1)] {
        let scene = Scene::new().await;
        scene.put_state("owner", "1").await;
        let owner = ObjectRef::new("owner").within(&scene.namespace);
        let mut controller = Controller::new(scene.api::<ConfigMap>(), scene.config()).watches(
            scene.api::<CountedSecret>(),
            scene.config(),
            move |_| Some(owner.clone()),
        );
        if let Some(packed) = choice {
            controller = controller.with_packed_caches(packed);
        }
        let recording = Recording::of(controller);
        recording.expect_state("owner", "1").await;
        scene.put_child("child", None).await;
        recording.expect_trigger("owner", "child").await;
        assert_eq!(SECRETS_DECODED.swap(0, Ordering::Relaxed), decodes);
    }
}

#[tokio::test]
async fn a_decoded_informer_joins_a_running_controllers_watch_and_unpacks_it() {
    let scene = Scene::new().await;
    scene.put_state("before", "1").await;
    let recording = Recording::of(Controller::new(scene.api::<ConfigMap>(), scene.config()));
    recording.expect_state("before", "1").await;

    let builder =
        Informer::<ConfigMap>::builder(&Clusters::new("here", scene.api::<ConfigMap>().into_client()));
    let builder = builder.namespaces([&scene.namespace]).config(scene.config().with_managed_fields());
    let informer = builder.decoded().start();
    let store = informer.store().unwrap();
    scene.put_state("after", "1").await;
    recording.expect_state("after", "1").await;
    for name in ["before", "after"] {
        let read = || store.get(&ObjectRef::new(name).within(&scene.namespace)).unwrap();
        assert!(Arc::ptr_eq(&read(), &read()));
    }
    assert_eq!(scene.proxy.requests().iter().filter(|request| !request.is_watch()).count(), 1);
}
