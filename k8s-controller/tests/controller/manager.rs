use std::time::Duration;

use k8s_controller::{Controller, LeaderElection, Manager, manager::Error};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::{
    Api,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    Clusters, Informer,
    clusters::{Announcement, ManualProvider, Member},
};
use kube_testkit::{FaultProxy, allow, eventually};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::scene::{Running, Scene, Script, own_maps};

fn leases(scene: &Scene) -> Api<Lease> {
    Api::namespaced(scene.client.clone(), &scene.namespace)
}

/// A lease so long that only its release lets another replica take over within a test.
async fn replica(scene: &Scene, identity: &str) -> Running {
    let election = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", identity)
        .with_lease_duration(Duration::from_secs(600))
        .with_renew_deadline(Duration::from_secs(300))
        .with_retry_period(Duration::from_millis(200));
    let controller = scene.controller::<false>(&scene.client).with_name(identity);
    Running::start(Manager::new("bakery").leader_election(election).add(controller)).await
}

#[tokio::test]
async fn the_lease_is_held_until_work_has_drained_and_then_released() {
    let scene = Scene::new().await;
    scene.put("cake", "hold", "").await;
    let first = replica(&scene, "first").await;
    scene.log.call("apply cake").await;
    let second = replica(&scene, "second").await;
    second.shows("/readyz", 200, "ok").await;

    first.stop.cancel();
    first.shows("/readyz", 503, "shutting down").await;
    let lease = || async { leases(&scene).get("lead").await.unwrap().spec.unwrap() };
    for _ in 0..3 {
        let before = lease().await.renew_time;
        eventually("a renewal", || async { lease().await.renew_time != before }).await;
    }
    assert_eq!(lease().await.holder_identity.unwrap(), "first");
    assert_eq!(scene.log.calls.lock().len(), 1, "the standby must not reconcile");

    scene.log.gate.cancel();
    first.task.await.unwrap().unwrap();
    eventually("the standby's pass", || async { scene.log.summaries() == ["cake apply completed"; 2] }).await;
    assert!(scene.log.passes.lock()[1].origin.starts_with("second"));

    let third = replica(&scene, "third").await;
    third.shows("/readyz", 200, "ok").await;
    third.stop.cancel();
    third.task.await.unwrap().unwrap();
    assert_eq!(lease().await.holder_identity.unwrap(), "second");
}

#[tokio::test]
async fn losing_the_lease_abandons_work_and_is_an_error() {
    let scene = Scene::new().await;
    scene.put("cake", "hold", "").await;
    let leader = replica(&scene, "first").await;
    scene.log.call("apply cake").await;
    let taken = Patch::Merge(json!({ "spec": { "holderIdentity": "another" } }));
    leases(&scene).patch("lead", &PatchParams::default(), &taken).await.unwrap();
    let error = leader.task.await.unwrap().unwrap_err();
    assert!(matches!(error, Error::Election(_)) && error.to_string().contains("another"), "{error}");
    scene.log.pass("cake apply abandoned").await;
}

#[tokio::test]
async fn readiness_names_what_fails_and_returns_when_it_is_mended() {
    let scene = Scene::new().await;
    let user = scene.cluster.user_in(&scene.namespace, []).await.unwrap();
    let client = user.client().await.unwrap();
    let election = LeaderElection::new(client.clone(), &scene.namespace, "lead", "me");
    let manager = Manager::new("bakery").leader_election(election).add(scene.controller::<false>(&client));
    let running = Running::start(manager).await;
    running.shows("/readyz", 503, "lease lead: ").await;
    let page = running.shows("/readyz", 503, "configmaps is forbidden").await;
    assert!(page.starts_with("controller ConfigMap: the watch of ConfigMap"), "{page}");
    assert_eq!(running.get("/healthz").await.0, 200);

    let rules = [
        allow("", &["configmaps"], &["list", "watch"]),
        allow("coordination.k8s.io", &["leases"], &["get", "create", "update"]),
        allow("events.k8s.io", &["events"], &["create", "patch"]),
    ];
    user.set_rules(rules).await.unwrap();
    running.shows("/readyz", 200, "ok").await;
    scene.put("cake", "fail", "").await;
    scene.event("cake").await;
    assert_eq!(scene.events("cake").await[0].reporting_controller.as_deref(), Some("bakery"));
}

#[tokio::test]
async fn an_unsynced_inventory_fails_readiness_and_an_unreachable_cluster_does_not() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    proxy.refuse();
    let provider = ManualProvider::unsynced();
    provider.add(Member::new("down", proxy.client().await.unwrap()));
    let fleet = Clusters::new("fleet", provider.clone());
    let maps =
        Informer::<ConfigMap>::builder(&fleet).config(own_maps()).namespaces([&scene.namespace]).start();
    let controller = Controller::for_informer(&maps, Script::<false>::new(&scene.log));
    let running = Running::start(Manager::new("bakery").add(controller)).await;
    running.shows("/readyz", 503, "provider fleet is not synced").await;

    provider.announce(Announcement::Synced);
    eventually("the failure", || async { maps.health().iter().any(|watch| watch.error.is_some()) }).await;
    running.shows("/readyz", 200, "ok").await;
}

#[tokio::test]
async fn a_manager_says_why_it_cannot_run() {
    let scene = Scene::new().await;
    let controller = || scene.controller::<false>(&scene.client);
    let manager = || Manager::new("bakery").shutdown_on(std::future::pending()).add(controller());
    let error = async |manager: Manager| manager.run().await.unwrap_err().to_string();

    assert!(error(manager().add(controller())).await.contains("two controllers are named ConfigMap"));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(error(manager().serve(taken.local_addr().unwrap())).await.contains("cannot listen on 127.0.0.1"));
    let nameless = LeaderElection::new(scene.client.clone(), &scene.namespace, "lead", "");
    assert!(error(manager().leader_election(nameless)).await.contains("identity"));
    let brief = controller().with_name("brief").with_controller(|it| it.graceful_shutdown_on(async {}));
    assert_eq!(error(manager().add(brief)).await, "the controller brief ended");
}

#[tokio::test]
async fn the_server_refuses_what_it_does_not_serve() {
    let running = Running::start(Manager::new("bakery")).await;
    assert_eq!(running.get("/healthz?verbose").await, (200, "ok\n".into()));
    assert_eq!(running.send("HEAD /readyz HTTP/1.0\r\n\r\n").await, (200, String::new()));
    assert_eq!(running.get("/other").await.0, 404);
    assert_eq!(running.send("POST /healthz HTTP/1.1\r\n\r\n").await.0, 405);
    assert_eq!(running.send("nonsense\r\n\r\n").await.0, 400);
    let padded = format!("GET /healthz HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(40_000));
    assert_eq!(running.send(&padded).await.0, 431);
}

#[tokio::test]
async fn idle_clients_are_bounded_time_out_and_keep_no_probe_waiting() {
    let running = Running::start(Manager::new("bakery")).await;
    let mut idle = Vec::new();
    for _ in 0..70 {
        idle.push(TcpStream::connect(running.address).await.unwrap());
    }
    assert_eq!(running.get("/healthz").await.0, 200);
    assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0);
    assert!(idle[69].try_read(&mut [0]).is_err(), "the newest is still open");

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(10)).await;
    tokio::time::resume();
    let closed = tokio::time::timeout(Duration::from_secs(60), idle[69].read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}
