//! Once faults stop, every object is reconciled in its latest state, and so is the owner of everything that changed
//! or vanished.
//!
//! ConfigMaps are reconciled, and own Secrets. Each reconcile records what it saw of both in the caches. At the end,
//! each ConfigMap's last successful reconcile must have seen what the server holds.
//!
//! `KUBE_SIMULATION_SEEDS=from..to` runs other seeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    panic::{catch_unwind, resume_unwind},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::ready};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, Resource, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Config, Controller, Informer, WatchStreamExt,
    clusters::{ManualProvider, Member},
    controller::{Action, Request},
    metadata_watcher,
    owner::OwnerStamp,
    reflector::{self, Store},
    watcher,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::model::{CONFIG_MAPS, SECRETS, Server, Streaming, Trouble};

type Child = PartialObjectMeta<Secret>;
/// Names, with the UID and version of each.
type Versions = BTreeMap<String, (String, String)>;
/// The cache of one kind in a cluster, if it has synced.
type Caches<K> = Box<dyn Fn(&str) -> Option<Store<K>> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// `Controller::new` and `owns`.
    Classic,
    Streams,
    SharedStreams,
    /// Parents and children in each of several clusters, which join, leave and rotate.
    Fleet,
    /// Parents in a hub, and stamped children in spokes, which join and rotate.
    HubAndSpokes,
}

#[derive(Default)]
struct Record {
    faulty: bool,
    running: BTreeSet<(String, String)>,
    overlaps: Vec<(String, String)>,
    /// By cluster and parent: the parent, and its children by cluster.
    last_success: BTreeMap<(String, String), (Versions, BTreeMap<String, Versions>)>,
}

struct World {
    shape: Shape,
    /// The first is the hub, or the only one.
    servers: Vec<Server>,
    provider: ManualProvider,
    engaged: Mutex<BTreeSet<usize>>,
    parents: Caches<ConfigMap>,
    children: Caches<Child>,
    record: Mutex<Record>,
}

fn cached_versions<K: Resource>(objects: impl IntoIterator<Item = Arc<K>>) -> Versions {
    let version = |it: Arc<K>| (it.name_any(), (it.uid().unwrap(), it.resource_version().unwrap()));
    objects.into_iter().map(version).collect()
}

fn served_versions<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Versions {
    let text = |it: &Value, field| it["metadata"][field].as_str().unwrap().to_owned();
    objects.into_iter().map(|it| (text(it, "name"), (text(it, "uid"), text(it, "resourceVersion")))).collect()
}

fn random_config() -> watcher::Config {
    let config = watcher::Config::default().page_size(fastrand::u32(1..6));
    let config = if fastrand::u8(..3) == 0 { config.streaming_lists() } else { config };
    if fastrand::u8(..4) == 0 { config.any_semantic() } else { config }
}

fn random_store<K>() -> (Store<K>, reflector::store::Writer<K>)
where
    K: Resource + serde::Serialize + serde::de::DeserializeOwned,
{
    if fastrand::u8(..4) == 0 { reflector::packed_store() } else { reflector::store() }
}

fn of_store<K: Send + Sync + 'static>(store: Store<K>) -> Caches<K> {
    Box::new(move |_| store.is_ready().then(|| store.clone()))
}

fn of_informer<K: Resource + Send + Sync + 'static>(informer: Informer<K>) -> Caches<K> {
    Box::new(move |cluster| informer.store_in(cluster).ok())
}

fn build(
    shape: Shape,
    hub: &Server,
    provider: &ManualProvider,
) -> (Controller<ConfigMap>, Caches<ConfigMap>, Caches<Child>) {
    let client = hub.client();
    let (parents, children) = (Api::<ConfigMap>::all(client.clone()), Api::<Secret>::all(client.clone()));
    match shape {
        Shape::Classic => {
            let config = random_config();
            let controller = Controller::new(parents, random_config()).owns(children.clone(), config.clone());
            let store = controller.store();
            (controller, of_store(store), of_informer(Informer::new(children.metadata(), config)))
        }
        Shape::Streams | Shape::SharedStreams => {
            let ((reader, writer), (child_reader, child_writer)) = (random_store(), random_store());
            let handles =
                (shape == Shape::SharedStreams).then(|| writer.subscribe().zip(child_writer.subscribe()));
            let parents = watcher(parents, random_config()).default_backoff().reflect(writer);
            let children = metadata_watcher(children, random_config()).reflect(child_writer);
            let controller = if let Some((parent_handle, child_handle)) = handles.flatten() {
                tokio::spawn(parents.for_each(|_| ready(())));
                tokio::spawn(children.for_each(|_| ready(())));
                Controller::for_shared_stream(parent_handle, reader.clone()).owns_shared_stream(child_handle)
            } else {
                Controller::for_stream(parents.applied_objects(), reader.clone())
                    .owns_stream(children.touched_objects())
            };
            (controller, of_store(reader), of_store(child_reader))
        }
        Shape::Fleet | Shape::HubAndSpokes => {
            let spokes = Clusters::new("spokes", provider.clone());
            let homes = if shape == Shape::Fleet { spokes.clone() } else { Clusters::new("hub", client) };
            let parents = homes.informer::<ConfigMap>(random_config());
            let children = Informer::<Child>::builder(&spokes).config(random_config());
            let children = if fastrand::u8(..4) == 0 { children.packed() } else { children }.start();
            (
                Controller::for_informer(&parents).owns_informer(&children),
                of_informer(parents),
                of_informer(children),
            )
        }
    }
}

impl World {
    fn name_of(&self, server: usize) -> String {
        match (self.shape, server) {
            (Shape::HubAndSpokes, 0) => "hub".to_owned(),
            (Shape::Fleet | Shape::HubAndSpokes, _) => format!("spokes/{server}"),
            _ => "default".to_owned(),
        }
    }

    /// The servers that hold parents.
    fn homes(&self) -> Vec<usize> {
        if self.shape == Shape::Fleet { Vec::from_iter(self.engaged.lock().clone()) } else { vec![0] }
    }

    /// The servers that hold the children of a parent in the named cluster.
    fn nurseries(&self, home: &str) -> Vec<usize> {
        match self.shape {
            Shape::HubAndSpokes => Vec::from_iter(self.engaged.lock().clone()),
            _ => (0..self.servers.len()).filter(|server| self.name_of(*server) == home).collect(),
        }
    }

    /// A parent's children are those that name it, whatever its UID, as for a controller.
    fn child_of(&self, parent: &str) -> Value {
        if self.shape == Shape::HubAndSpokes {
            let stamp = json!({ "cluster": "hub", "group": "", "kind": "ConfigMap", "namespace": "default", "name": parent, "uid": parent });
            return json!({ "annotations": { OwnerStamp::ANNOTATION: stamp.to_string() }, "generateName": parent });
        }
        let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": parent, "uid": parent });
        json!({ "ownerReferences": [owner], "generateName": parent })
    }

    fn disturb(&self) {
        let index = fastrand::usize(..self.servers.len());
        let (parent, child) = (format!("p{}", fastrand::u8(..6)), format!("c{}", fastrand::u8(..8)));
        let is_spoke = self.shape == Shape::Fleet || self.shape == Shape::HubAndSpokes && index > 0;
        let roll = fastrand::u8(..100);
        if roll >= 94 && is_spoke {
            if roll >= 98 && self.shape == Shape::Fleet {
                self.engaged.lock().remove(&index);
                return self.provider.remove(&index.to_string());
            }
            return self.connect(index);
        }
        let mut server = self.servers[index].state();
        match roll {
            0..20 => server.put(CONFIG_MAPS, &parent, json!({})),
            20..22 => server.put(CONFIG_MAPS, &parent, json!({ "data": "does not decode" })),
            22..28 => server.delete(CONFIG_MAPS, &parent),
            28..48 => server.put(SECRETS, &child, json!({ "metadata": self.child_of(&parent) })),
            48..51 => server.put(SECRETS, &child, json!({})),
            51..62 => server.delete(SECRETS, &child),
            62..68 => server.compact(),
            68..70 => server.end_watches(),
            70..72 => server.silence_watches(),
            72..74 => server.send_bookmarks(),
            74..80 => {
                server.break_watches();
                server.trouble = Some((Trouble::Refuse, 100));
            }
            80..85 => {
                let troubles = [403, 410, 429, 500, 503].map(Trouble::Status);
                let trouble = fastrand::choice(Vec::from_iter(
                    troubles.into_iter().chain([Trouble::Hang, Trouble::CloseAtOnce]),
                ));
                server.break_watches();
                server.trouble = trouble.map(|trouble| (trouble, fastrand::u8(20..=100)));
            }
            _ => server.trouble = None,
        }
    }

    /// A cluster joins, or its connection rotates.
    fn connect(&self, index: usize) {
        self.engaged.lock().insert(index);
        self.provider.add(Member::new(index.to_string(), self.servers[index].client()));
    }

    /// Ends the faults, and mends the objects that do not decode.
    fn calm(&self) {
        self.record.lock().faulty = false;
        for server in &self.servers {
            let mut server = server.state();
            server.trouble = None;
            let broken = served_versions(server.objects(CONFIG_MAPS).filter(|it| it["data"].is_string()));
            for name in broken.keys() {
                if fastrand::bool() {
                    server.delete(CONFIG_MAPS, name)
                } else {
                    server.put(CONFIG_MAPS, name, json!({}))
                }
            }
        }
    }

    fn check(&self) {
        let record = self.record.lock();
        assert_eq!(record.overlaps, [], "these ran twice at once");
        for home in self.homes() {
            let cluster = self.name_of(home);
            let parents = served_versions(self.servers[home].state().objects(CONFIG_MAPS));
            assert_eq!(
                cached_versions((self.parents)(&cluster).unwrap().state()),
                parents,
                "the cache of {cluster}"
            );
            for nursery in self.nurseries(&cluster) {
                let cached = cached_versions((self.children)(&self.name_of(nursery)).unwrap().state());
                assert_eq!(
                    cached,
                    served_versions(self.servers[nursery].state().objects(SECRETS)),
                    "the cached children"
                );
            }
            for (name, version) in parents {
                let last = record.last_success.get(&(cluster.clone(), name.clone()));
                let (parent, children) =
                    last.unwrap_or_else(|| panic!("{name} in {cluster} was never reconciled"));
                assert_eq!(parent[&name], version, "the last reconcile of {name} in {cluster}");
                for nursery in self.nurseries(&cluster) {
                    let server = self.servers[nursery].state();
                    let owned =
                        server.objects(SECRETS).filter(|child| child["metadata"]["generateName"] == name);
                    let seen = children.get(&self.name_of(nursery)).cloned().unwrap_or_default();
                    assert_eq!(
                        seen,
                        served_versions(owned),
                        "the children that {name} in {cluster} last saw"
                    );
                }
            }
        }
    }
}

struct Running(Arc<World>, (String, String));

impl Drop for Running {
    fn drop(&mut self) {
        self.0.record.lock().running.remove(&self.1);
    }
}

async fn reconcile(request: Request<ConfigMap>, world: Arc<World>) -> io::Result<Action> {
    let key = (request.cluster.name().to_owned(), request.object.name_any());
    if !world.record.lock().running.insert(key.clone()) {
        world.record.lock().overlaps.push(key.clone());
    }
    let _running = Running(Arc::clone(&world), key.clone());
    let mut children = BTreeMap::new();
    for nursery in world.nurseries(&key.0).into_iter().map(|nursery| world.name_of(nursery)) {
        let store = (world.children)(&nursery).ok_or_else(|| io::Error::other("not synced"))?;
        children.insert(nursery, cached_versions(store.owned_by(&key.1)));
    }
    sleep(Duration::from_millis(fastrand::u64(..1500))).await;
    let roll = if world.record.lock().faulty { fastrand::u8(..20) } else { u8::MAX };
    match roll {
        0..3 => return Err(io::Error::other("failed")),
        // Unlike `panic!`, this prints nothing.
        3 => resume_unwind(Box::new("panicked")),
        4 => std::future::pending().await,
        _ => {}
    }
    world.record.lock().last_success.insert(key, (cached_versions([request.object]), children));
    Ok(if roll == 5 { Action::requeue(Duration::from_secs(3)) } else { Action::await_change() })
}

async fn simulate(shape: Shape) {
    let count = if matches!(shape, Shape::Fleet | Shape::HubAndSpokes) { 3 } else { 1 };
    let servers: Vec<Server> = std::iter::repeat_with(Server::default).take(count).collect();
    for server in &servers {
        let mut server = server.state();
        server.streaming =
            fastrand::choice([Streaming::Served, Streaming::Refused, Streaming::Ignored]).unwrap();
        server.latency = Duration::from_millis(fastrand::u64(..800));
    }
    let provider = ManualProvider::new();
    let (controller, parents, children) = build(shape, &servers[0], &provider);
    let record = Mutex::new(Record { faulty: true, ..Record::default() });
    let world =
        Arc::new(World { shape, servers, provider, engaged: Mutex::default(), parents, children, record });
    if count > 1 {
        world.connect(1);
    }
    (0..fastrand::u8(..20)).for_each(|_| world.disturb());

    let config = Config::default()
        .concurrency(fastrand::u16(..5))
        .debounce(Duration::from_millis(fastrand::choice([0, 0, 300]).unwrap()))
        .reconcile_timeout(Duration::from_secs(10));
    tokio::spawn(
        controller.with_config(config).run_requests(reconcile, Arc::clone(&world)).for_each(|_| ready(())),
    );
    for _ in 0..fastrand::usize(20..70) * count {
        world.disturb();
        sleep(Duration::from_millis(fastrand::choice([0, 0, 10, 200, 1000, 4000]).unwrap())).await;
    }
    world.calm();
    // Long enough for a silent watch to time out, and then for the longest backoff.
    sleep(Duration::from_secs(20 * 60)).await;
    world.check();
}

fn run_seeds(shape: Shape) {
    let seeds = std::env::var("KUBE_SIMULATION_SEEDS").unwrap_or_else(|_| "0..200".into());
    let (from, to) = seeds.split_once("..").expect("KUBE_SIMULATION_SEEDS must be from..to");
    for seed in from.parse().unwrap()..to.parse::<u64>().unwrap() {
        let run = || {
            fastrand::seed(seed * 8 + shape as u64);
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.unwrap().block_on(simulate(shape));
        };
        let repeat = format!("KUBE_SIMULATION_SEEDS={seed}..{}", seed + 1);
        assert!(catch_unwind(run).is_ok(), "{shape:?} failed with seed {seed}: repeat it with {repeat}");
    }
}

#[test]
fn holds_for_new_and_owns() {
    run_seeds(Shape::Classic);
}

#[test]
fn holds_for_streams() {
    run_seeds(Shape::Streams);
}

#[test]
fn holds_for_shared_streams() {
    run_seeds(Shape::SharedStreams);
}

#[test]
fn holds_while_clusters_join_leave_and_rotate() {
    run_seeds(Shape::Fleet);
}

#[test]
fn holds_for_owners_in_another_cluster() {
    run_seeds(Shape::HubAndSpokes);
}
