//! The operator under test: its controller in each shape, and a reconciler that records what it sees.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    panic::resume_unwind,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::ready};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{Api, Resource, ResourceExt, core::PartialObjectMeta};
use kube_runtime::{
    Clusters, Controller, Informer, WatchStreamExt,
    controller::{Action, Monitor, Request},
    finalizer, metadata_watcher,
    reflector::{self, Store},
    watcher,
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    own_writes,
    world::{BYSTANDER, Key, Plan, Seen, Shape, World, cached_versions},
};
use crate::engine::hold_thread;
use crate::model::NAMESPACE;

pub(super) const FINALIZER: &str = "example.com/simulation";
/// How long a costly mapper, or the start of a costly reconcile, holds its thread.
pub(super) const COST: Duration = Duration::from_millis(10);

type Child = PartialObjectMeta<Secret>;
/// The cache of one kind in a cluster, if it has synced.
type Lookup<K> = Box<dyn Fn(&str) -> Option<Store<K>> + Send + Sync>;

pub(super) struct Caches {
    pub(super) parents: Lookup<ConfigMap>,
    pub(super) children: Lookup<Child>,
    pub(super) monitor: Monitor,
    /// The clusters of the children, if those are not the parents'.
    pub(super) spokes: Option<Clusters>,
    _reflectors: Vec<AbortOnDropHandle<()>>,
}

fn random_config() -> watcher::Config {
    let mut config = watcher::Config::default().page_size(fastrand::u32(1..6));
    if fastrand::u8(..3) == 0 {
        config = config.streaming_lists();
    }
    if fastrand::u8(..4) == 0 {
        config = config.any_semantic();
    }
    if fastrand::u8(..8) == 0 {
        config = config.timeout(fastrand::u32(20..120));
    }
    config
}

fn of_store<K: Send + Sync + 'static>(store: Store<K>) -> Lookup<K> {
    Box::new(move |_| store.is_ready().then(|| store.clone()))
}

fn of_informer<K: Resource + Send + Sync + 'static>(informer: Informer<K>) -> Lookup<K> {
    Box::new(move |cluster| informer.store_in(cluster).ok())
}

/// With the plan's predicate, a hash of all but a parent's status. Without it, every update passes.
fn predicate(plan: Plan) -> impl Fn(&ConfigMap) -> Option<u64> + Send + Sync {
    move |parent| {
        let mut hasher = DefaultHasher::new();
        (&parent.annotations()["spec"], parent.finalizers(), parent.metadata.deletion_timestamp.is_some())
            .hash(&mut hasher);
        plan.predicate.then(|| hasher.finish())
    }
}

fn for_informer(plan: Plan, parents: &Informer<ConfigMap>) -> Controller<ConfigMap> {
    if plan.predicate {
        Controller::for_informer(&parents.when_changed(predicate(plan)))
    } else {
        Controller::for_informer(parents)
    }
}

pub(super) fn build(world: &World) -> (Controller<ConfigMap>, Caches) {
    let plan = world.plan;
    let client = world.client_of(&world.servers[0]);
    let (parents, children) = (Api::<ConfigMap>::all(client.clone()), Api::<Secret>::all(client.clone()));
    let mut reflectors = Vec::new();
    let (controller, parents, children, mapped) = match plan.shape {
        Shape::Classic => {
            let controller = if plan.predicate {
                for_informer(plan, &Informer::new(parents, random_config()))
            } else {
                Controller::new(parents, random_config())
            };
            let config = random_config();
            let controller = controller.owns(children.clone(), config.clone());
            let children = Informer::new(children.metadata(), config);
            let store = controller.store();
            (controller, of_store(store), of_informer(children.clone()), Some(children))
        }
        Shape::Streams | Shape::SharedStreams => {
            let ((reader, writer), (child_reader, child_writer)) = (reflector::store(), reflector::store());
            let handles = (plan.shape == Shape::SharedStreams)
                .then(|| writer.subscribe().zip(child_writer.subscribe()));
            let parents = watcher(parents, random_config()).default_backoff().reflect(writer);
            let children = metadata_watcher(children, random_config()).reflect(child_writer);
            let controller = if let Some((parent_handle, child_handle)) = handles.flatten() {
                reflectors.push(AbortOnDropHandle::new(tokio::spawn(parents.for_each(|_| ready(())))));
                reflectors.push(AbortOnDropHandle::new(tokio::spawn(children.for_each(|_| ready(())))));
                Controller::for_shared_stream(parent_handle, reader.clone()).owns_shared_stream(child_handle)
            } else {
                let parents = parents.touched_objects().predicate_filter(predicate(plan), Default::default());
                Controller::for_stream(parents, reader.clone()).owns_stream(children.touched_objects())
            };
            (controller.with_client(client), of_store(reader), of_store(child_reader), None)
        }
        Shape::Fleet | Shape::HubAndSpokes => {
            let spokes = Clusters::new("spokes", world.provider.clone());
            let homes =
                if plan.shape == Shape::Fleet { spokes.clone() } else { Clusters::new("hub", client) };
            let parents = homes.informer::<ConfigMap>(random_config());
            let children = Informer::<Child>::builder(&spokes).config(random_config());
            let children = if fastrand::u8(..4) == 0 { children.decoded() } else { children }.start();
            let controller = for_informer(plan, &parents).owns_informer(&children);
            (controller, of_informer(parents), of_informer(children.clone()), Some(children))
        }
    };
    let spokes =
        mapped.as_ref().filter(|_| plan.shape == Shape::HubAndSpokes).map(|it| it.clusters().clone());
    let controller = match mapped.filter(|_| plan.costly_work) {
        Some(children) => controller.watches_informer(&children, |_| {
            hold_thread(COST);
            None
        }),
        None => controller,
    };
    let monitor = controller.monitor();
    (controller, Caches { parents, children, monitor, spokes, _reflectors: reflectors })
}

/// One start of the operator.
pub(super) struct Term {
    pub(super) world: Arc<World>,
    pub(super) number: usize,
    pub(super) caches: Arc<Caches>,
}

impl Term {
    /// A moment at which a reconcile could write to the cluster.
    fn act(&self) {
        let mut record = self.world.record.lock();
        let is_outdated = self.number < record.acting_term;
        record.acting_term = record.acting_term.max(self.number);
        drop(record);
        if is_outdated {
            self.world.fail("one leader: a reconcile acted after one of a later term had");
        }
    }
}

struct Running<'a>(&'a Term, Key);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.world.record.lock().running.remove(&(self.0.number, self.1.clone()));
    }
}

pub(super) async fn reconcile(request: Request<ConfigMap>, term: Arc<Term>) -> io::Result<Action> {
    let key = (request.cluster.name().to_owned(), request.object.name_any());
    let is_alone = {
        let mut record = term.world.record.lock();
        *record.runs.entry(key.clone()).or_default() += 1;
        record.running.insert((term.number, key.clone()))
    };
    if !is_alone {
        term.world.fail("one run at a time: an object ran twice at once");
    }
    let _running = Running(&term, key.clone());
    term.act();
    // It never fails, and is never written to, so each of its runs has a cause outside it.
    if key.1 == BYSTANDER {
        return apply(&term, key, request.object).await;
    }
    own_writes::check(&term, &request);
    if !term.world.plan.finalizer {
        own_writes::write(&term, &request).await?;
        misbehave(&term).await?;
        return apply(&term, key, request.object).await;
    }

    let api = Api::namespaced(request.cluster.client(), NAMESPACE);
    let handle = async |event| {
        own_writes::write(&term, &request).await?;
        misbehave(&term).await?;
        match event {
            finalizer::Event::Apply(parent) => apply(&term, key, parent).await,
            finalizer::Event::Cleanup(parent) => {
                term.world.record.lock().cleaned_uids.extend(ConfigMap::uid(&parent));
                Ok(Action::await_change())
            }
        }
    };
    finalizer(&api, FINALIZER, Arc::clone(&request.object), handle).await.map_err(io::Error::other)
}

/// While faults last, some reconciles fail, panic, or keep acting until they are cancelled.
async fn misbehave(term: &Term) -> io::Result<()> {
    if term.world.record.lock().calm {
        return Ok(());
    }
    match fastrand::u8(..20) {
        0..3 => Err(io::Error::other("failed")),
        // Unlike `panic!`, this prints nothing.
        3 => resume_unwind(Box::new("panicked")),
        4 => loop {
            sleep(Duration::from_secs(3)).await;
            term.act();
        },
        _ => Ok(()),
    }
}

async fn apply(term: &Term, key: Key, parent: Arc<ConfigMap>) -> io::Result<Action> {
    let world = &term.world;
    let mut children = BTreeMap::new();
    if key.1 != BYSTANDER {
        for cluster in world.servers_of_children(&key.0).into_iter().map(|server| world.name_of(server)) {
            let store = (term.caches.children)(&cluster).ok_or_else(|| io::Error::other("not synced"))?;
            children.insert(cluster, cached_versions(store.owned_by(&key.1)));
        }
        sleep(Duration::from_millis(fastrand::u64(..1500))).await;
        term.act();
    }
    let mut record = world.record.lock();
    let requeues =
        !record.calm && key.1 != BYSTANDER && fastrand::u8(..if world.plan.writes { 3 } else { 20 }) == 0;
    let parent = cached_versions([parent]).remove(&key.1).unwrap();
    record.last_success.insert(key, Seen { parent, children });
    Ok(if requeues {
        Action::requeue(Duration::from_secs(fastrand::u64(..4)))
    } else {
        Action::await_change()
    })
}
