//! What the runtime logs about the classic mistakes, and about triggers that lead to nothing.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    Clusters, Controller, Informer, LeaderElection, Sharding, WatchStreamExt,
    controller::{Action, Request},
    predicates, reflector,
    reflector::ObjectRef,
    sharding::ShardBy,
    watcher,
};
use kube_testkit::eventually;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio_util::task::AbortOnDropHandle;
use tracing::subscriber::DefaultGuard;

use crate::scene::{Scene, own_maps, spawn};

/// What the runtime logs on this thread, which runs all tasks of a test.
struct Log {
    file: NamedTempFile,
    _subscriber: DefaultGuard,
}

impl Log {
    fn start() -> Self {
        let file = NamedTempFile::new().unwrap();
        let log = tracing_subscriber::fmt().with_ansi(false).with_env_filter("kube_runtime=debug");
        let log = log.with_writer(Arc::new(file.reopen().unwrap())).finish();
        Self { file, _subscriber: tracing::subscriber::set_default(log) }
    }

    fn lines_with(&self, text: &str) -> Vec<String> {
        let all = std::fs::read_to_string(&self.file).unwrap();
        all.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }

    async fn await_lines(&self, count: usize, text: &str) -> Vec<String> {
        eventually(text, || async { Some(self.lines_with(text)).filter(|lines| lines.len() >= count) }).await
    }
}

/// Gives the task, and the number of runs so far. `reconcile` is told that number.
fn run<Fut: Future<Output = kube_client::Result<()>> + Send + 'static>(
    controller: Controller<ConfigMap>,
    reconcile: impl Fn(Arc<ConfigMap>, usize) -> Fut + Send + 'static,
) -> (AbortOnDropHandle<usize>, Arc<AtomicUsize>) {
    let runs = Arc::<AtomicUsize>::default();
    let counted = move |request: Request<ConfigMap>, runs: Arc<AtomicUsize>| {
        let work = reconcile(request.object, runs.fetch_add(1, SeqCst));
        async { work.await.map(|()| Action::await_change()) }
    };
    (spawn(controller.run_requests(counted, runs.clone()).count()), runs)
}

async fn write_number(maps: Api<ConfigMap>, name: String, number: usize) -> kube_client::Result<()> {
    let patch = Patch::Merge(json!({ "data": { "number": number.to_string() } }));
    maps.patch(&name, &PatchParams::default(), &patch).await.map(drop)
}

const LOOP: &str = "keeps triggering itself";

#[tokio::test]
async fn objects_that_keep_writing_themselves_get_one_warning_with_the_way_out() {
    let (scene, log) = (Scene::new().await, Log::start());
    scene.put("cake", "", "").await;
    scene.put("pie", "", "").await;
    let maps = scene.maps.clone();
    let (_task, runs) = run(Controller::new(maps.clone(), own_maps()), move |map, run| {
        write_number(maps.clone(), map.name_any(), run)
    });
    eventually("many runs", || async { runs.load(SeqCst) > 120 }).await;
    let warnings = log.lines_with(LOOP);
    assert!(
        matches!(&warnings[..], [only] if only.contains("WARN") && only.contains("set_status")),
        "{warnings:?}"
    );
}

#[tokio::test]
async fn a_loop_through_a_child_gets_the_warning_too() {
    let (scene, log) = (Scene::new().await, Log::start());
    let secrets = Api::<Secret>::namespaced(scene.client.clone(), &scene.namespace);
    scene.put("cake", "", "").await;
    let controller =
        Controller::new(scene.maps.clone(), own_maps()).owns(secrets.clone(), Default::default());
    let _running = run(controller, move |map, run| {
        let metadata = json!({ "name": "icing", "ownerReferences": [map.owner_ref(&())] });
        let child = json!({ "metadata": metadata, "stringData": { "run": run.to_string() } });
        let secrets = secrets.clone();
        async move { secrets.apply("baker", &serde_json::from_value(child).unwrap()).await.map(drop) }
    });
    assert!(log.await_lines(1, LOOP).await[0].contains(r#"name="cake""#));
}

#[tokio::test]
async fn an_object_that_others_keep_changing_gets_no_warning() {
    let (scene, log) = (Scene::new().await, Log::start());
    scene.put("cake", "", "").await;
    let maps = scene.maps.clone();
    // Each edit is answered with one write, which causes one more run.
    let (_task, runs) = run(Controller::new(maps.clone(), own_maps()), move |map, _| {
        write_number(maps.clone(), map.name_any(), map.annotations()["cleanup"].len())
    });
    for edit in 1..=30 {
        eventually("rest", || async { runs.load(SeqCst) >= 2 * edit }).await;
        let written = || async {
            scene.maps.get("cake").await.unwrap().data.unwrap()["number"] == (edit - 1).to_string()
        };
        eventually("the write", written).await;
        scene.put("cake", "", &"x".repeat(edit)).await;
    }
    assert_eq!(log.lines_with(LOOP), [""; 0]);
}

#[tokio::test]
async fn nor_does_one_that_others_change_during_each_run_which_then_writes_what_is_there() {
    let (scene, log) = (Arc::new(Scene::new().await), Log::start());
    scene.put("cake", "", "").await;
    let controller = Controller::new(scene.maps.clone(), own_maps());
    let (monitor, outsider) = (controller.monitor(), scene.clone());
    let (_task, runs) = run(controller, move |map, run| {
        let (monitor, scene) = (monitor.clone(), outsider.clone());
        async move {
            let (triggers, maps) = (monitor.queue().added, scene.maps.clone());
            // The writes of a task are not the run's.
            tokio::spawn(async move { scene.put("cake", "", &run.to_string()).await }).await.unwrap();
            eventually("the edit's trigger", || async { monitor.queue().added > triggers }).await;
            write_number(maps, map.name_any(), 0).await
        }
    });
    eventually("many runs", || async { runs.load(SeqCst) > 30 }).await;
    assert_eq!(log.lines_with(LOOP), [""; 0]);
}

#[tokio::test]
async fn a_mapper_without_a_namespace_gets_one_warning_and_each_dropped_trigger_a_debug_line() {
    let (scene, log) = (Scene::new().await, Log::start());
    let secrets = Api::<Secret>::namespaced(scene.client.clone(), &scene.namespace);
    let namesake = |secret: Secret| Some(ObjectRef::new(&secret.name_any()));
    let controller = Controller::new(scene.maps.clone(), own_maps()).watches(
        secrets.clone(),
        Default::default(),
        namesake,
    );
    let _running = run(controller, |_, _| async { Ok(()) });
    for name in ["cake", "pie"] {
        let secret = serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap();
        secrets.create(&Default::default(), &secret).await.unwrap();
    }
    let dropped = log.await_lines(2, "dropped a trigger").await;
    assert!(
        dropped.iter().all(|line| line.contains("DEBUG") && line.contains("names no namespace")),
        "{dropped:?}"
    );
    let warnings = log.lines_with("WARN");
    assert!(matches!(&warnings[..], [only] if only.contains(".within(namespace)")), "{warnings:?}");
}

#[tokio::test]
async fn a_change_that_a_predicate_rejects_is_logged_for_informers_and_for_streams() {
    let (scene, log) = (Scene::new().await, Log::start());
    scene.put("cake", "", "").await;
    let maps = Informer::new(scene.maps.clone(), own_maps()).when_changed(predicates::labels);
    let (_task, runs) = run(Controller::for_informer(&maps), |_, _| async { Ok(()) });
    let changes = watcher(scene.maps.clone(), own_maps()).applied_objects();
    let mut changes = changes.predicate_filter(predicates::labels, Default::default()).boxed();
    changes.next().await.unwrap().unwrap();
    let _stream = spawn(changes.count());
    eventually("the first run", || async { runs.load(SeqCst) == 1 }).await;

    scene.put("cake", "edited", "").await;
    let dropped = log.await_lines(2, "a predicate filtered it out").await;
    assert!(dropped.iter().all(|line| line.contains(r#"name="cake""#)), "{dropped:?}");
}

#[tokio::test]
async fn what_sharding_keeps_from_a_controller_is_told() {
    let (log, scene) = (Log::start(), Scene::new().await);
    let election = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", "me");
    // It is not run, so this replica has no bucket.
    let sharding = Sharding::new(election, ShardBy::Cluster);
    let reconcile = async |_: Request<ConfigMap>, _| Ok::<_, kube_client::Error>(Action::await_change());

    let share = Clusters::new("fleet", sharding.share_of(scene.client.clone()));
    let unsharded = Controller::for_informer(&share.informer(own_maps()));
    let _unsharded = spawn(unsharded.run_requests(reconcile, Arc::new(())).count());
    log.await_lines(1, "not sharded has only this replica's share of the clusters").await;

    let (trigger, triggers) = futures::channel::mpsc::unbounded();
    let sharded =
        Controller::new(scene.maps.clone(), own_maps()).reconcile_on(triggers).with_sharding(&sharding);
    let monitor = sharded.monitor();
    let _sharded = spawn(sharded.run_requests(reconcile, Arc::new(())).count());
    eventually("its cache", || async { monitor.check_ready() }).await;
    trigger.unbounded_send(ObjectRef::new("a").within(&scene.namespace)).unwrap();
    log.await_lines(1, "this replica does not have the object's bucket").await;
}

#[tokio::test]
async fn a_sharded_controller_warns_if_its_inputs_end_and_not_if_it_is_shut_down() {
    let (log, scene) = (Log::start(), Scene::new().await);
    scene.put("cake", "", "").await;
    let election = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", "me");
    let sharding = Sharding::new(election, ShardBy::Object);

    let endless = Controller::new(scene.maps.clone(), own_maps()).with_sharding(&sharding);
    let (task, _) = run(endless.graceful_shutdown_on(async {}), |_, _| async { Ok(()) });
    task.await.unwrap();
    assert_eq!(log.lines_with("WARN"), [""; 0]);

    let (store, writer) = reflector::store();
    // The start of the list, its one object, and its end.
    let one_list = reflector(writer, watcher(scene.maps.clone(), own_maps()).take(3)).applied_objects();
    let (task, runs) =
        run(Controller::for_stream(one_list, store).with_sharding(&sharding), |_, _| async { Ok(()) });
    task.await.unwrap();
    assert_eq!(runs.load(SeqCst), 0);
    let warnings = log.lines_with("WARN");
    assert!(
        matches!(&warnings[..], [only] if only.contains("inputs of a sharded controller")),
        "{warnings:?}"
    );
}
