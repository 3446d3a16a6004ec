//! The promise on several threads and in real time, where locks and wake-ups can go wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{StreamExt, future::ready};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::ResourceExt;
use kube_runtime::{
    Clusters, Controller, Informer,
    clusters::{ManualProvider, Member},
    controller::{Action, Monitor, Request},
    reflector::Index,
};
use kube_testkit::eventually;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::model::{CONFIG_MAPS, SECRETS, Server};

const CLUSTERS: usize = 3;
const STEPS: usize = 6000;

/// A cluster and a parent.
type Key = (String, String);
/// The versions of a parent and of its children.
type Versions = (String, BTreeSet<String>);

struct World {
    children: Informer<Secret>,
    running: Mutex<BTreeSet<Key>>,
    overlapped: AtomicBool,
    last_seen: Mutex<BTreeMap<Key, Versions>>,
}

struct Running<'a>(&'a World, &'a Key);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running.lock().remove(self.1);
    }
}

async fn reconcile(request: Request<ConfigMap>, world: Arc<World>) -> io::Result<Action> {
    let key = (request.cluster.name().to_owned(), request.object.name_any());
    world.overlapped.fetch_or(!world.running.lock().insert(key.clone()), Relaxed);
    let _running = Running(&world, &key);
    let children = world.children.store_in(&key.0).map_err(io::Error::other)?.owned_by(&key.1);
    tokio::task::yield_now().await;
    let children = children.iter().filter_map(|child| child.resource_version()).collect();
    world.last_seen.lock().insert(key.clone(), (request.object.resource_version().unwrap(), children));
    Ok(Action::await_change())
}

fn disturb(random: &mut fastrand::Rng, servers: &[Server], provider: &ManualProvider) {
    let index = random.usize(..CLUSTERS);
    let (parent, child) = (format!("p{}", random.u8(..20)), format!("c{}", random.u8(..40)));
    let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": parent, "uid": parent });
    let server = &servers[index];
    match random.u8(..100) {
        0..30 => server.state().put(CONFIG_MAPS, &parent, json!({})),
        30..35 => server.state().delete(CONFIG_MAPS, &parent),
        35..80 => server.state().put(SECRETS, &child, json!({ "metadata": { "ownerReferences": [owner] } })),
        80..97 => server.state().delete(SECRETS, &child),
        97..99 => provider.add(Member::new(index.to_string(), server.client())),
        _ => provider.remove(&index.to_string()),
    }
}

/// Takes every lock that a reader can take.
fn read_all(children: &Informer<Secret>, monitor: &Monitor) {
    let by_name = Index::new(|child: &Secret| Some(child.name_any()));
    for cluster in children.clusters().iter() {
        drop(children.store_in(cluster.name()).map(|store| store.by_index(&by_name, "c0")));
    }
    drop((children.store().map(|store| store.state()), children.subscribe(), monitor.check_ready()));
}

fn served(servers: &[Server]) -> BTreeMap<Key, Versions> {
    let text = |object: &Value, field| object["metadata"][field].as_str().unwrap().to_owned();
    let mut all = BTreeMap::new();
    for (index, server) in servers.iter().enumerate() {
        let server = server.state();
        for parent in server.objects(CONFIG_MAPS) {
            let name = text(parent, "name");
            let owned =
                server.objects(SECRETS).filter(|it| it["metadata"]["ownerReferences"][0]["name"] == name);
            let children = owned.map(|child| text(child, "resourceVersion")).collect();
            all.insert((format!("spokes/{index}"), name), (text(parent, "resourceVersion"), children));
        }
    }
    all
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_promise_holds_while_other_threads_write_read_and_engage() {
    let (provider, servers) = (ManualProvider::new(), [(); CLUSTERS].map(|()| Server::default()));
    let spokes = Clusters::new("spokes", provider.clone());
    let children = spokes.informer::<Secret>(Default::default());
    let controller = Controller::for_informer(&spokes.informer(Default::default())).owns_informer(&children);
    let monitor = controller.monitor();
    let world = Arc::new(World {
        children: children.clone(),
        running: Mutex::default(),
        overlapped: AtomicBool::new(false),
        last_seen: Mutex::default(),
    });
    tokio::spawn(controller.run_requests(reconcile, Arc::clone(&world)).for_each(|_| ready(())));

    let calm = Arc::new(AtomicBool::new(false));
    let reader = std::thread::spawn({
        let calm = Arc::clone(&calm);
        move || {
            while !calm.load(Relaxed) {
                read_all(&children, &monitor);
                std::thread::yield_now();
            }
        }
    });
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0..STEPS {
        disturb(&mut random, &servers, &provider);
        // The model answers after a timer's tick, so a pause lets lists and watches get ahead.
        if step % 16 == 0 {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    }
    for (index, server) in servers.iter().enumerate() {
        if spokes.get(&format!("spokes/{index}")).is_err() {
            provider.add(Member::new(index.to_string(), server.client()));
        }
    }
    calm.store(true, Relaxed);

    let served = served(&servers);
    eventually("each parent's last reconcile to have seen what its server holds", || async {
        let seen = world.last_seen.lock();
        let stale = served.iter().find(|(key, versions)| seen.get(key) != Some(versions));
        stale.map_or(Ok(()), |(key, versions)| Err(format!("{key:?}: {:?}, not {versions:?}", seen.get(key))))
    })
    .await;
    eventually("the reader to end", || async { reader.is_finished() }).await;
    reader.join().unwrap();
    assert!(served.len() > 20 && !world.overlapped.load(Relaxed));
}
