use std::{sync::Arc, time::Duration};

use k8s_controller::{
    Context, Controller, Manager, TraceMetadata,
    events::{EventRecorder, PublishError},
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube_client::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::controller::Action;
use kube_testkit::{Fault, FaultProxy, Match, eventually};
use serde_json::json;

use crate::scene::{LOGGED, Running, Scene, baked, own_maps, spawn};

/// The warnings that were logged about the scene's objects.
fn warnings(scene: &Scene) -> Vec<String> {
    let logged = String::from_utf8(LOGGED.lock().clone()).unwrap();
    let about_scene = |line: &&str| line.contains(" WARN ") && line.contains(&scene.namespace);
    logged.lines().filter(about_scene).map(String::from).collect()
}

#[tokio::test]
async fn a_conflict_is_retried_without_an_event() {
    let scene = Scene::new().await;
    scene.put("cake", "conflict", "").await;
    let _controller = scene.start::<false>();
    eventually("two retries", || async { scene.log.retries.lock().len() == 3 }).await;
    assert_eq!(scene.log.summaries(), ["cake apply failed"; 3]);
    assert!(scene.events("cake").await.is_empty());
}

#[tokio::test]
async fn a_reconciler_publishes_its_own_events() {
    let scene = Scene::new().await;
    let cake = scene.put("cake", "announce", "").await;
    let _controller = scene.start::<false>();
    assert_eq!(scene.event("cake").await, "Normal Baked: ");
    assert_eq!(scene.events("cake").await[0].regarding.as_ref().unwrap().uid, cake.metadata.uid);
}

#[tokio::test]
async fn a_hung_event_neither_fails_a_pass_nor_counts_in_a_failed_one() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    proxy.inject(Match::any(), Fault::hang());
    let limit = Duration::from_secs(2);
    let recorder = EventRecorder::new(proxy.client().await.unwrap(), "bakery".into()).with_timeout(limit);
    let controller = scene.controller::<false>(&scene.client).with_event_recorder(Arc::new(recorder.clone()));
    let _controller = spawn(controller.run());

    let cake = scene.put("cake", "announce", "").await;
    scene.put("bread", "fail", "").await;
    assert!(matches!(recorder.publish(&cake, &baked()).await, Err(PublishError::Timeout(_))));
    assert!(scene.log.pass("cake apply completed").await.duration >= limit);
    assert!(scene.log.pass("bread apply failed").await.duration < limit);
}

#[tokio::test]
async fn a_repeat_after_forgetting_is_a_new_event() {
    let scene = Scene::new().await;
    let (recorder, cake) = (scene.recorder(&scene.client), scene.put("cake", "", "").await);
    for (forgotten, events) in [(&cake, 1), (&scene.put("bread", "", "").await, 1), (&cake, 2)] {
        recorder.forget(forgotten);
        recorder.publish(&cake, &baked()).await.unwrap();
        assert_eq!(scene.events("cake").await.len(), events);
    }
}

/// Applies a Deployment of one replica for each ConfigMap, without `force`.
struct Deployer;

#[async_trait::async_trait]
impl Context for Deployer {
    type Resource = ConfigMap;
    type Error = kube_client::Error;

    async fn apply(
        &self,
        client: Client,
        map: &ConfigMap,
        _: &mut TraceMetadata,
    ) -> kube_client::Result<Option<Action>> {
        let labels = json!({ "app": "web" });
        let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "web", "image": "web" }] } });
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": { "name": map.name_any() },
            "spec": { "replicas": 1, "selector": { "matchLabels": labels }, "template": pod },
        });
        let deployments = Api::<Deployment>::namespaced(client, &map.namespace().unwrap());
        deployments
            .patch(&map.name_any(), &PatchParams::apply("deployer"), &Patch::Apply(deployment))
            .await?;
        Ok(None)
    }
}

#[tokio::test]
async fn an_apply_that_conflicts_with_kubectl_scale_is_an_ordinary_failure() {
    let scene = Scene::new().await;
    let controller = Controller::namespaced(scene.client.clone(), Deployer, &scene.namespace, own_maps());
    let controller = controller.with_observer(scene.log.clone());
    let _controller = spawn(controller.with_event_recorder(scene.recorder(&scene.client)).run());
    scene.put("web", "", "").await;
    scene.log.pass("web apply completed").await;

    let mut kubectl = scene.cluster.kubectl().await.unwrap();
    kubectl.args(["scale", "deployment", "web", "--replicas=3", "--namespace", &scene.namespace]);
    assert!(kubectl.output().await.unwrap().status.success());
    scene.put("web", "again", "").await;

    let event = scene.event("web").await;
    assert!(event.starts_with("Warning ReconcileFailed") && event.contains(".spec.replicas"), "{event}");
    assert!(warnings(&scene)[0].contains(r#"conflict with \"kubectl\""#), "{:?}", warnings(&scene));
}

#[tokio::test]
async fn a_conflict_that_keeps_repeating_is_reported_until_a_pass_succeeds() {
    let scene = Scene::new().await;
    scene.put("cake", "conflict", "").await;
    let _controller = scene.start::<false>();
    let failures = async |count| {
        eventually("a failed pass", || async { scene.log.retries.lock().len() == count }).await;
    };
    // After two quick retries, only edits trigger passes. The runtime counts no attempt for those.
    failures(3).await;
    scene.put("cake", "conflict", "4").await;
    failures(4).await;
    assert!(scene.events("cake").await.is_empty() && warnings(&scene).is_empty());

    scene.put("cake", "conflict", "5").await;
    let event = scene.event("cake").await;
    assert!(event.starts_with("Warning ReconcileFailed: a write keeps meeting a conflict"), "{event}");
    assert!(warnings(&scene)[0].contains("the object has been modified"));

    scene.put("cake", "", "").await;
    scene.log.pass("cake apply completed").await;
    scene.put("cake", "conflict", "").await;
    failures(8).await;
    assert_eq!(warnings(&scene).len(), 1);
}

#[tokio::test]
async fn a_manager_of_any_name_publishes_events() {
    let scene = Scene::new().await;
    scene.put("cake", "announce", "").await;
    let _manager =
        Running::start(Manager::new("My Operator").add(scene.controller::<false>(&scene.client))).await;
    assert_eq!(scene.event("cake").await, "Normal Baked: ");
    assert_eq!(scene.events("cake").await[0].reporting_controller.as_deref(), Some("My-Operator"));
}

#[tokio::test]
async fn a_refused_event_names_its_cause_once() {
    let scene = Scene::new().await;
    let user = scene.cluster.user_in(&scene.namespace, []).await.unwrap();
    let recorder = scene.recorder(&user.client().await.unwrap());
    let error = recorder.publish(&scene.put("cake", "", "").await, &baked()).await.unwrap_err();
    assert_eq!(error.to_string().matches("is forbidden").count(), 1, "{error}");
    assert!(std::error::Error::source(&error).is_none());
}
