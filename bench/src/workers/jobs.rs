//! The jobs, compiled once against these crates and once against kube-rs.

use std::{
    cell::RefCell,
    convert::Infallible,
    fmt::Debug,
    future::ready,
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_bench::{
    custom::PodCopy,
    digest,
    job::{
        CLUSTERS, Checkpoint, Depth, Digest, FLEET_GROUPS, FLEET_LABEL, Job, LATENCY_WRITES,
        OBJECTS_PER_GROUP, RECONCILES, Side, StoreUse,
    },
    meter::Meter,
    touch,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

use super::{
    client::{
        Api, Client, Config, Resource, ResourceExt,
        api::{Patch, PatchParams},
        core::{ObjectMeta, PartialObjectMeta},
    },
    configure, fill_cache, fleet, follow_changes,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{ObjectRef, Store, reflector, store},
        watcher::{self, Event},
    },
    watch,
};

type PodMeta = PartialObjectMeta<Pod>;

pub trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static
{
    fn body(&self) -> digest::Body<'_> {
        (None, None)
    }
}

impl Kind for ConfigMap {}

impl Kind for PodMeta {}

impl Kind for Pod {
    fn body(&self) -> digest::Body<'_> {
        (self.spec.as_ref(), self.status.as_ref())
    }
}

impl Kind for PodCopy {
    fn body(&self) -> digest::Body<'_> {
        (self.spec.as_ref(), self.status.as_ref())
    }
}

pub trait Events<K>: Stream<Item = watcher::Result<Event<K>>> + Send + 'static {}

impl<K, S: Stream<Item = watcher::Result<Event<K>>> + Send + 'static> Events<K> for S {}

pub async fn run() -> Result<()> {
    let job = Job::parse();
    let config = configure(Config::infer().await?, job.side());
    let client = Client::try_from(config.clone())?;
    match job {
        Job::Fill { side, depth: Depth::Metadata } => fill::<PodMeta>(client, side).await,
        Job::Fill { side, depth: Depth::Whole } => fill::<Pod>(client, side).await,
        Job::Fill { side, depth: Depth::Custom } => fill::<PodCopy>(client, side).await,
        Job::FollowWhole { side, updates } => follow_whole(client, side, updates).await,
        Job::Report { side } => report_changes(client, side).await,
        Job::Control { store, pods, .. } => control_unchanged(client, store, pods).await,
        Job::Follow { side, updates } => follow(client, side, updates).await,
        Job::Reconcile { side } => reconcile(side).await,
        Job::Clusters { side } => clusters(config, side).await,
        Job::Latency { side } => latency(client, side).await,
        Job::Joins { .. }
        | Job::Time { .. }
        | Job::Passes { .. }
        | Job::ShardObjects { .. }
        | Job::ShardClusters { .. }
        | Job::Operate { .. }
        | Job::Plan { .. }
        | Job::Install { .. }
        | Job::Admit { .. } => {
            bail!("{job:?} is the job of another worker")
        }
    }
}

pub fn all<K: Kind>(client: &Client, side: Side) -> impl Events<K> + use<K> {
    watch(Api::all(client.clone()), watcher::Config::default(), side)
}

/// A fault would make the figures meaningless.
pub fn end_on_error<T, E: Debug>(item: Result<T, E>) -> T {
    item.unwrap_or_else(|error| {
        eprintln!("{error:?}");
        std::process::exit(1)
    })
}

pub fn cache<K: Kind>(events: impl Events<K>) -> Store<K> {
    let (reader, writer) = store();
    tokio::spawn(reflector(writer, events).map(end_on_error).for_each(|_| ready(())));
    reader
}

fn inspect<K: Kind>(store: &Store<K>) -> Checkpoint {
    // After `state`, a packed store would keep all objects decoded.
    let found = RefCell::new((Digest::default(), Vec::new()));
    let _ = store.find(|object| {
        let (sum, keys) = &mut *found.borrow_mut();
        digest::add(sum, object.meta(), object.body());
        keys.push(ObjectRef::from_obj(object));
        false
    });
    let (sum, mut keys) = found.into_inner();
    // Reconciles do not read objects in the order in which they were stored.
    keys.sort_by(|a, b| a.extra.uid.cmp(&b.extra.uid));
    let start = Instant::now();
    keys.iter().for_each(|key| drop(black_box(store.get(key))));
    let read = start.elapsed().as_secs_f64() / keys.len() as f64;
    Checkpoint { digest: Some(sum), timings: vec![read], ..Checkpoint::default() }
}

async fn fill<K: Kind>(client: Client, side: Side) -> Result<()> {
    let mut meter = Meter::start()?;
    let store = fill_cache::<K>(&client, side).await?;
    meter.pass()?;
    meter.report(inspect(&store))
}

async fn follow(client: Client, side: Side, updates: usize) -> Result<()> {
    let mut meter = Meter::start()?;
    // A second watcher on the same store is what a store sees of an expired watch, and needs no fault to be staged.
    let (expire, expired) = oneshot::channel::<()>();
    let events = all::<PodMeta>(&client, side).take_until(expired).chain(all(&client, side));
    let (store, writer) = store();
    let (reached, mut milestones) = mpsc::unbounded_channel();
    let mut applied = 0;
    tokio::spawn(reflector(writer, events).map(end_on_error).for_each(move |event| {
        applied += usize::from(matches!(event, Event::Apply(_)));
        if matches!(event, Event::InitDone) || matches!(event, Event::Apply(_)) && applied == updates {
            let _ = reached.send(());
        }
        ready(())
    }));
    let mut pass_milestone = async || {
        milestones.recv().await.context("the watch ended")?;
        meter.pass()
    };
    pass_milestone().await?;
    pass_milestone().await?;
    drop(expire);
    pass_milestone().await?;
    meter.report(inspect(&store))
}

async fn report_changes(client: Client, side: Side) -> Result<()> {
    let mut meter = Meter::start()?;
    let (_store, changes) = follow_changes::<Pod>(&client, side).await?;
    let mut changes = std::pin::pin!(changes);
    meter.pass()?;
    while changes.next().await.is_some() {
        meter.pass()?;
    }
    Ok(())
}

async fn follow_whole(client: Client, side: Side, updates: usize) -> Result<()> {
    let mut meter = Meter::start()?;
    let (store, changes) = follow_changes::<Pod>(&client, side).await?;
    let mut changes = Box::pin(changes);
    meter.pass()?;
    let (count, _changes) =
        tokio::spawn(async move { (changes.by_ref().take(updates).count().await, changes) }).await?;
    ensure!(count == updates, "only {count} updates arrived");
    meter.pass()?;
    meter.report(inspect(&store))
}

/// A program as people write it first, with no setting.
async fn control_unchanged(client: Client, store_use: StoreUse, pods: usize) -> Result<()> {
    let mut meter = Meter::start()?;
    let controller = Controller::new(Api::<Pod>::all(client), watcher::Config::default());
    let (store, mut reconciles) = (controller.store(), 0);
    let reconcile = move |pod: Arc<Pod>, _| {
        reconciles += 1;
        match store_use {
            StoreUse::Get => assert!(store.get(&ObjectRef::from_obj(&*pod)).is_some()),
            StoreUse::State if reconciles % 100 == 0 => assert_eq!(store.state().len(), pods),
            StoreUse::State | StoreUse::None => {}
        }
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    let runs = controller
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))
        .map(|report| drop(end_on_error(report)));
    let mut runs = Box::pin(runs);
    let (count, _runs) = tokio::spawn(async move { (runs.by_ref().take(pods).count().await, runs) }).await?;
    ensure!(count == pods, "only {count} pods were reconciled");
    meter.pass()
}

/// Runs a controller whose reconciler calls `observe` and nothing else, and gives each run's end.
fn control<K: Kind>(
    events: impl Events<K>,
    side: Side,
    observe: impl Fn(&K) + Send + 'static,
) -> impl Stream<Item = ()> + Send + 'static {
    let (reader, writer) = store();
    let reconcile = move |object: Arc<K>, _| {
        observe(&object);
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    // Ours runs this many at once by default, and kube-rs any number.
    let config = controller::Config::default();
    Controller::for_stream(reflector(writer, events).applied_objects(), reader)
        .with_config(if side == Side::KubeTuned { config.concurrency(64) } else { config })
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))
        .map(|report| drop(end_on_error(report)))
}

async fn reconcile(side: Side) -> Result<()> {
    let listed = (0..RECONCILES).map(|number| {
        let (name, namespace) = (Some(format!("object-{number}")), Some(format!("team-{}", number % 20)));
        Event::InitApply(ConfigMap {
            metadata: ObjectMeta { name, namespace, ..Default::default() },
            ..Default::default()
        })
    });
    let events: Vec<_> = [Event::Init].into_iter().chain(listed).chain([Event::InitDone]).collect();
    let mut meter = Meter::start()?;
    let mut runs = Box::pin(control(stream::iter(events).map(Ok).chain(stream::pending()), side, |_| ()));
    // The controller comes back with the count, so that dropping its store is not timed.
    let (count, _runs) = tokio::spawn(async { (runs.by_ref().take(RECONCILES).count().await, runs) }).await?;
    ensure!(count == RECONCILES, "only {count} objects were reconciled");
    meter.pass()
}

async fn clusters(config: Config, side: Side) -> Result<()> {
    let mut meter = Meter::start()?;
    let clients = (0..CLUSTERS).map(|_| Client::try_from(config.clone())).collect::<Result<_, _>>()?;
    let configs =
        FLEET_GROUPS.map(|group| watcher::Config::default().labels(&format!("{FLEET_LABEL}={group}")));
    let (stores, _running) = fleet(clients, configs, side).await?;
    // A store is ready after its list, and the watch that follows needs memory and perhaps a connection too.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let cached: usize = stores.iter().map(Store::len).sum();
    ensure!(cached == CLUSTERS * FLEET_GROUPS.len() * OBJECTS_PER_GROUP, "{cached} objects were cached");
    meter.pass()
}

async fn latency(client: Client, side: Side) -> Result<()> {
    let mut meter = Meter::start()?;
    let pods = Api::<PodMeta>::all(client.clone()).list(&Default::default()).await?.items;
    let (reconciled, mut seen) = mpsc::unbounded_channel();
    let observe = move |pod: &PodMeta| {
        let _ = reconciled.send((Instant::now(), pod.annotations().get(touch::ANNOTATION).cloned()));
    };
    tokio::spawn(control(all(&client, side), side, observe).for_each(ready));
    for _ in &pods {
        seen.recv().await.context("the controller ended")?;
    }

    let params = PatchParams { field_manager: Some(touch::MANAGER.into()), ..PatchParams::default() };
    let mut timings = Vec::new();
    for pod in pods.iter().cycle().take(LATENCY_WRITES) {
        let api = Api::<PodMeta>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
        let value = touch::new_value();
        let start = Instant::now();
        api.patch(&pod.name_any(), &params, &Patch::Merge(touch::patch(&value))).await?;
        let (end, written) = seen.recv().await.context("the controller ended")?;
        ensure!(written == Some(value), "a reconcile saw another write");
        timings.push((end - start).as_secs_f64());
    }
    meter.report(Checkpoint { timings, ..Checkpoint::default() })
}
