//! One leader at a time, whatever the program's own code does to its threads.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use k8s_controller::{Context, Controller, LeaderElection, Manager, TraceMetadata};
use k8s_openapi::api::{
    coordination::v1::{Lease, LeaseSpec},
    core::v1::{ConfigMap, Secret},
};
use kube_client::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams},
};
use kube_runtime::controller::{Action, Config};
use kube_testkit::{allow, eventually};
use parking_lot::{Condvar, Mutex};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::scene::{Log, Running, Scene, Script, own_maps};

const WORKERS: usize = 2;

/// Holds each thread that comes, until it is opened.
#[derive(Default)]
struct Barrier {
    is_open: Mutex<bool>,
    opened: Condvar,
    arrivals: AtomicUsize,
}

impl Barrier {
    fn block_thread(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        self.opened.wait_while(&mut self.is_open.lock(), |is_open| !*is_open);
    }

    fn open(&self) {
        *self.is_open.lock() = true;
        self.opened.notify_all();
    }

    async fn holds(&self, threads: usize) {
        eventually("blocked threads", || async { self.arrivals.load(SeqCst) == threads }).await;
    }
}

struct Blocking(Arc<Barrier>);

#[async_trait::async_trait]
impl Context for Blocking {
    type Resource = ConfigMap;
    type Error = Infallible;

    async fn apply(
        &self,
        _: Client,
        _: &ConfigMap,
        _: &mut TraceMetadata,
    ) -> Result<Option<Action>, Infallible> {
        self.0.block_thread();
        Ok(None)
    }
}

/// A program with a tokio runtime of its own, which also drives its one client's connection.
struct Program {
    runtime: Option<Runtime>,
    barrier: Arc<Barrier>,
}

impl Program {
    fn new() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build();
        Self { runtime: Some(runtime.unwrap()), barrier: Arc::default() }
    }

    async fn start(
        &self,
        scene: &Scene,
        add: impl FnOnce(Manager, Client) -> Manager + Send + 'static,
    ) -> Running {
        let (cluster, namespace) = (scene.cluster.clone(), scene.namespace.clone());
        let start = async move {
            let client = cluster.client().await.unwrap();
            let manager = Manager::new("bakery").leader_election(election(&client, &namespace, "program"));
            Running::start(add(manager, client)).await
        };
        self.runtime.as_ref().unwrap().spawn(start).await.unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.barrier.open();
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// The lease is so long that it never runs out within a test.
fn election(client: &Client, namespace: &str, identity: &str) -> LeaderElection {
    LeaderElection::new(client.clone(), namespace, "lead", identity)
        .with_lease_duration(Duration::from_secs(600))
        .with_renew_deadline(Duration::from_secs(300))
        .with_retry_period(Duration::from_millis(200))
}

fn leases(scene: &Scene) -> Api<Lease> {
    Api::namespaced(scene.client.clone(), &scene.namespace)
}

async fn lease(scene: &Scene) -> LeaseSpec {
    leases(scene).get("lead").await.unwrap().spec.unwrap()
}

async fn expect_renewals(scene: &Scene, holder: &str) {
    for _ in 0..5 {
        let before = lease(scene).await.renew_time;
        eventually("a renewal", || async { lease(scene).await.renew_time != before }).await;
        assert_eq!(lease(scene).await.holder_identity.as_deref(), Some(holder));
    }
}

#[tokio::test]
async fn renewals_and_probes_go_on_while_passes_hold_every_worker_thread() {
    let (scene, program) = (Scene::new().await, Program::new());
    for number in 0..WORKERS {
        scene.put(&format!("cake-{number}"), "", "").await;
    }
    let (barrier, namespace) = (Arc::clone(&program.barrier), scene.namespace.clone());
    let running = program
        .start(&scene, move |manager, client| {
            manager.add(Controller::namespaced(client, Blocking(barrier), &namespace, own_maps()))
        })
        .await;
    program.barrier.holds(WORKERS).await;

    expect_renewals(&scene, "program").await;
    assert_eq!(running.get("/healthz").await.0, 200);
    assert_eq!(running.get("/readyz").await.0, 200);
}

#[tokio::test]
async fn a_lost_lease_stops_passes_while_a_mapper_holds_the_controllers_task() {
    let (scene, program) = (Scene::new().await, Program::new());
    scene.put("cake", "spin", "").await;
    let (barrier, namespace, log) =
        (Arc::clone(&program.barrier), scene.namespace.clone(), Arc::clone(&scene.log));
    let mapper = move |_: Secret| {
        // The other worker takes over the tasks that wait for this one.
        tokio::task::block_in_place(|| barrier.block_thread());
        None
    };
    let running = program
        .start(&scene, move |manager, client| {
            let secrets = Api::<Secret>::namespaced(client.clone(), &namespace);
            let controller =
                Controller::namespaced(client, Script::<false>::new(&log), &namespace, own_maps())
                    .with_observer(log)
                    .watches(secrets, Default::default(), mapper);
            manager.add(controller)
        })
        .await;
    scene.log.call("apply cake").await;
    let secret = Secret {
        metadata: ObjectMeta { name: Some("s".into()), ..Default::default() },
        ..Default::default()
    };
    Api::namespaced(scene.client.clone(), &scene.namespace)
        .create(&Default::default(), &secret)
        .await
        .unwrap();
    program.barrier.holds(1).await;

    let taken = Patch::Merge(json!({ "spec": { "holderIdentity": "another" } }));
    leases(&scene).patch("lead", &PatchParams::default(), &taken).await.unwrap();
    scene.log.pass("cake apply abandoned").await;
    program.barrier.open();
    assert!(running.task.await.unwrap().unwrap_err().to_string().contains("another"));
}

#[tokio::test]
async fn the_lease_is_kept_past_the_shutdown_deadline_while_a_pass_cannot_be_stopped() {
    let (scene, program) = (Scene::new().await, Program::new());
    scene.put("cake", "", "").await;
    let (barrier, namespace) = (Arc::clone(&program.barrier), scene.namespace.clone());
    let running = program
        .start(&scene, move |manager, client| {
            let impatient = Config::default().shutdown_timeout(Duration::from_millis(1));
            let controller = Controller::namespaced(client, Blocking(barrier), &namespace, own_maps());
            manager.add(controller.with_config(impatient))
        })
        .await;
    program.barrier.holds(1).await;

    running.stop.cancel();
    running.shows("/readyz", 503, "shutting down").await;
    expect_renewals(&scene, "program").await;
    program.barrier.open();
    running.task.await.unwrap().unwrap();
    assert_eq!(lease(&scene).await.holder_identity.unwrap_or_default(), "");
}

#[tokio::test]
async fn a_replica_that_can_run_no_controller_leaves_the_lease_to_one_that_can() {
    let scene = Scene::new().await;
    scene.put("cake", "", "").await;
    let replica = async |client: Client, identity: &str, log: &Arc<Log>| {
        let secrets = Api::<Secret>::namespaced(client.clone(), &scene.namespace);
        let election = election(&client, &scene.namespace, identity);
        let controller =
            Controller::namespaced(client, Script::<false>::new(log), &scene.namespace, own_maps())
                .owns(secrets, Default::default());
        Running::start(Manager::new("bakery").leader_election(election).add(controller)).await
    };
    let rules = [
        allow("", &["configmaps"], &["list", "watch"]),
        allow("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
    ];
    let user = scene.cluster.user_in(&scene.namespace, rules).await.unwrap();
    let unable = replica(user.client().await.unwrap(), "unable", &Arc::default()).await;
    unable.shows("/readyz", 503, "secrets is forbidden").await;

    let _able = replica(scene.client.clone(), "able", &scene.log).await;
    scene.log.call("apply cake").await;
    expect_renewals(&scene, "able").await;
}
