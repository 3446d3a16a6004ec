//! The program's own tasks, checks and routes.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::Response;
use k8s_controller::{LeaderElection, Manager, manager::Error};
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{
    Api,
    api::{Patch, PatchParams},
    core::error_chain::ErrorChain,
};
use kube_testkit::eventually;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::scene::{Log, Running, Scene};

/// Notes when it is dropped.
struct Note(Arc<Log>, String);

impl Drop for Note {
    fn drop(&mut self) {
        self.0.calls.lock().push(self.1.clone());
    }
}

async fn replica(scene: &Scene, identity: &'static str) -> Running {
    let election = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", identity)
        .with_lease_duration(Duration::from_secs(600))
        .with_renew_deadline(Duration::from_secs(300))
        .with_retry_period(Duration::from_millis(100));
    let work = |what: &'static str| {
        let log = scene.log.clone();
        move |shutdown: CancellationToken| {
            let log = log.clone();
            async move {
                let note = |event| Note(log.clone(), format!("{identity} {what} {event}"));
                let _end = note("ended");
                drop(note("started"));
                shutdown.cancelled().await;
                drop(note("draining"));
                log.gate.cancelled().await;
                Ok::<_, Infallible>(())
            }
        }
    };
    let manager =
        Manager::new("bakery").leader_election(election).task("brief", async |_| Ok::<_, Infallible>(()));
    Running::start(manager.task("sweep", work("sweep")).leader_task("bake", work("bake"))).await
}

#[tokio::test]
async fn a_leader_task_runs_under_the_lease_alone_and_other_tasks_everywhere() {
    let scene = Scene::new().await;
    let leases = Api::<Lease>::namespaced(scene.client.clone(), &scene.namespace);
    let first = replica(&scene, "first").await;
    scene.log.call("first bake started").await;
    let second = replica(&scene, "second").await;
    scene.log.call("second sweep started").await;

    first.stop.cancel();
    scene.log.call("first bake draining").await;
    let renewed = || async { leases.get("lead").await.unwrap().spec.unwrap().renew_time };
    let before = renewed().await;
    eventually("a renewal", || async { renewed().await != before }).await;
    scene.log.gate.cancel();
    first.task.await.unwrap().unwrap();
    scene.log.call("second bake started").await;

    let taken = Patch::Merge(json!({ "spec": { "holderIdentity": "another" } }));
    leases.patch("lead", &PatchParams::default(), &taken).await.unwrap();
    assert!(matches!(second.task.await.unwrap(), Err(Error::Election(_))));
    scene.log.call("second bake ended").await;
    scene.log.call("second sweep draining").await;
    let calls = scene.log.calls.lock().clone();
    let baking: Vec<_> =
        calls.iter().filter(|call| call.contains("bake")).map(|call| call.replace(" bake", "")).collect();
    assert_eq!(baking, ["first started", "first draining", "first ended", "second started", "second ended"]);
}

#[tokio::test]
async fn a_task_that_needs_no_lease_does_not_keep_it() {
    let scene = Scene::new().await;
    let election = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", "me");
    let (status, gate) = (election.status(), scene.log.gate.clone());
    let slow = async move |_| {
        gate.cancelled().await;
        Ok::<_, Infallible>(())
    };
    let running = Running::start(Manager::new("bakery").leader_election(election).task("slow", slow)).await;
    eventually("the term", || async { status.is_leader() }).await;
    running.stop.cancel();
    eventually("its end", || async { !status.is_leader() }).await;
    assert!(!running.task.is_finished());
    scene.log.gate.cancel();
    running.task.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_task_that_fails_or_panics_drains_the_others_and_is_the_result() {
    for (panics, expected) in
        [(false, "the task bake failed: no gas"), (true, "the task bake failed: it panicked: no gas")]
    {
        let drained = Arc::new(AtomicBool::new(false));
        let flag = drained.clone();
        let manager = Manager::new("bakery")
            .shutdown_on(std::future::pending())
            .leader_task(
                "bake",
                move |_| async move { if panics { panic!("no gas") } else { Err("no gas") } },
            )
            .task("sweep", async move |shutdown: CancellationToken| {
                shutdown.cancelled().await;
                flag.store(true, Ordering::SeqCst);
                Ok::<_, Infallible>(())
            });
        assert_eq!(ErrorChain(&manager.run().await.unwrap_err()).to_string(), expected);
        assert!(drained.load(Ordering::SeqCst));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_ignores_shutdown_is_dropped_in_the_end() {
    let stuck = |_| std::future::pending::<Result<(), Infallible>>();
    let start = tokio::time::Instant::now();
    Manager::new("bakery").shutdown_on(async {}).task("stuck", stuck).run().await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 25);
}

#[tokio::test]
async fn the_programs_checks_and_routes_are_served_beside_the_managers() {
    let is_warm = Arc::new(AtomicBool::new(false));
    let flag = is_warm.clone();
    let manager = Manager::new("bakery")
        .readiness_check("oven", move || if flag.load(Ordering::SeqCst) { Ok(()) } else { Err("cold") })
        .route("/", async |_| Response::new("index"))
        .route("/orders/", async |request: http::Request<bytes::Bytes>| {
            assert!(request.uri().query().is_none(), "no queries");
            Response::new(format!("{} {} {}", request.method(), request.uri(), request.body().len()))
        });
    let running = Running::start(manager).await;
    running.shows("/readyz", 503, "check oven: cold\n").await;
    is_warm.store(true, Ordering::SeqCst);
    running.shows("/readyz", 200, "ok\n").await;

    assert_eq!(running.get("/orders").await, (200, "index".to_owned()));
    let post = |length: usize| {
        format!("POST /orders/7 HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{}", "a".repeat(length))
    };
    assert_eq!(running.send(&post(3)).await, (200, "POST /orders/7 3".to_owned()));
    assert_eq!(running.send(&post((256 << 10) + 1)).await.0, 413);
    assert_eq!(running.get("/orders/?a").await.0, 500);
    assert_eq!(running.get("/healthz").await, (200, "ok\n".to_owned()));
}

#[tokio::test]
async fn a_route_that_could_not_be_reached_is_an_error() {
    for (path, problem) in
        [("orders", "does not start with /"), ("/metrics", "is taken"), ("/orders", "call `serve`")]
    {
        let error = Manager::new("bakery").route(path, async |_| Response::new("")).run().await.unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}
