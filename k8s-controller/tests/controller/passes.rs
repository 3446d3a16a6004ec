//! Each phase and each outcome.

use std::{sync::Arc, time::Duration};

use http::Method;
use k8s_controller::{Context, Controller, Failure, Pass, ReconcileObserver, ReconcileRecord};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{
    Informer,
    backoff::ExponentialBackoff,
    controller::{Action, Config, ReconcileReason},
};
use kube_testkit::{Fault, FaultProxy, Match, eventually};
use serde_json::json;

use crate::scene::{FINALIZER, LOGGED, Scene, own_maps, spawn};

#[tokio::test]
async fn an_ok_is_completed_waiting_or_skipped_and_is_reported_once() {
    let scene = Scene::new().await;
    for name in ["none", "rest", "skip", "wait"] {
        scene.put(name, name, "").await;
    }
    let _controller = scene.start::<false>();
    let expected =
        ["none apply completed", "rest apply completed", "skip apply skipped", "wait apply waiting"];
    for summary in expected {
        let pass = scene.log.pass(summary).await;
        assert_eq!(pass.origin, format!("ConfigMap ConfigMap {} default", scene.namespace));
        assert_eq!(pass.reasons, [ReconcileReason::ObjectUpdated]);
    }
    assert_eq!((scene.log.summaries().len(), scene.log.steps.lock().len()), (4, 4));

    let logged = String::from_utf8(LOGGED.lock().clone()).unwrap();
    let line =
        logged.lines().find(|line| line.contains(&scene.namespace) && line.contains("outcome=waiting"));
    let span = r#"reconcile{controller="ConfigMap" event_type="apply" metadata={"method":"apply"}}"#;
    assert!(line.unwrap().contains(span), "{line:?}");
}

#[tokio::test]
async fn a_finalized_object_goes_through_init_apply_and_cleanup() {
    let scene = Scene::new().await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    let delay = Duration::from_millis(200);
    proxy.inject(Match::any().method(Method::PATCH), Fault::delay(delay));
    let _controller = spawn(scene.controller::<true>(&proxy.client().await.unwrap()).run());

    scene.put("cake", "", "").await;
    let apply = scene.log.pass("cake apply completed").await;
    assert!(apply.origin.starts_with(FINALIZER));
    assert_eq!(scene.maps.get("cake").await.unwrap().finalizers(), [FINALIZER]);
    scene.delete("cake").await;
    for with_a_write in ["cake init completed", "cake cleanup completed"] {
        assert!(scene.log.pass(with_a_write).await.duration >= delay);
    }
    assert!(scene.maps.get_opt("cake").await.unwrap().is_none());

    let passes = scene.log.summaries();
    assert_eq!(passes[..2], ["cake init completed", "cake apply completed"]);
    assert_eq!(scene.log.calls.lock().len(), passes.len() - 1, "init calls neither method");
}

#[tokio::test]
async fn a_new_object_whose_apply_fails_waits_out_its_delay() {
    let scene = Scene::new().await;
    let _controller = scene.start::<true>();
    scene.put("cake", "fail", "").await;
    eventually("two retries", || async { scene.log.retries.lock().contains(&2) }).await;
    // Events come in order, so a pass for the finalizer's would come before this one.
    scene.put("marker", "", "").await;
    scene.log.pass("marker apply completed").await;
    assert_eq!(*scene.log.retries.lock(), [0, 1, 2]);
    assert_eq!(scene.log.summaries()[..2], ["cake init completed", "cake apply failed"]);
}

/// Keeps a Secret in the namespace that the annotation `apply` names.
struct Exporter;

#[async_trait::async_trait]
impl Context for Exporter {
    type Resource = ConfigMap;
    type Error = Failure;

    async fn apply(&self, _: Client, map: &ConfigMap, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        let mut secret = Secret::default();
        secret.metadata.name = Some(map.name_any());
        pass.in_namespace(&map.annotations()["apply"]).children().apply(secret).await?;
        Ok(None)
    }
}

#[tokio::test]
async fn without_a_finalizer_of_its_own_a_context_has_its_far_children_removed_in_the_phase_delete() {
    let (scene, far) = (Scene::new().await, Scene::new().await);
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    let client = proxy.client().await.unwrap();
    let secrets = Api::<Secret>::namespaced(client.clone(), &far.namespace);
    let informer = Informer::new(secrets.metadata(), Default::default());
    let controller = Controller::namespaced(client, Exporter, &scene.namespace, own_maps())
        .with_field_manager("exporter")
        .manages_informer(&informer)
        .with_observer(scene.log.clone())
        .with_event_recorder(scene.recorder(&scene.client));
    let _controller = spawn(controller.run());
    scene.put("cake", &far.namespace, "").await;
    scene.log.pass("cake apply completed").await;

    proxy.inject(Match::any().method(Method::DELETE).times(1), Fault::status(403));
    scene.delete("cake").await;
    assert!(scene.event("cake").await.starts_with("Warning CleanupFailed: cannot remove the children"));
    scene.log.pass("cake delete completed").await;
    assert!(
        secrets.get_opt("cake").await.unwrap().is_none()
            && scene.maps.get_opt("cake").await.unwrap().is_none()
    );
}

#[tokio::test]
async fn a_cleanup_that_waits_or_fails_keeps_the_finalizer() {
    let scene = Scene::new().await;
    let _controller = scene.start::<true>();
    for (name, outcome) in [("wait", "waiting"), ("fail", "failed")] {
        scene.put(name, "", name).await;
        scene.log.pass(&format!("{name} apply completed")).await;
        scene.delete(name).await;
        scene.log.pass(&format!("{name} cleanup {outcome}")).await;
        assert_eq!(scene.maps.get(name).await.unwrap().finalizers(), [FINALIZER]);

        scene.put(name, "", "rest").await;
        eventually("the deletion", || async { scene.maps.get_opt(name).await.unwrap().is_none() }).await;
    }
    assert_eq!(
        scene.event("fail").await,
        "Warning CleanupFailed: cleanup failed: cannot bake: the oven is cold"
    );
}

#[tokio::test]
async fn an_object_that_only_others_hold_up_is_a_delete() {
    for finalized in [false, true] {
        let scene = Scene::new().await;
        scene.put("held", "", "").await;
        let hold = Patch::Merge(json!({ "metadata": { "finalizers": ["example.com/other"] } }));
        scene.maps.patch("held", &PatchParams::default(), &hold).await.unwrap();
        scene.delete("held").await;
        let _controller = if finalized { scene.start::<true>() } else { scene.start::<false>() };
        scene.log.pass("held delete completed").await;
        assert!(scene.log.calls.lock().is_empty());
    }
}

#[tokio::test]
async fn a_finalizer_that_cannot_be_added_fails_init() {
    let scene = Scene::new().await;
    let reader = [kube_testkit::allow("", &["configmaps"], &["list", "watch"])];
    let client = scene.cluster.user_in(&scene.namespace, reader).await.unwrap().client().await.unwrap();
    scene.put("cake", "", "").await;
    let _controller =
        spawn(scene.controller::<true>(&client).with_event_recorder(scene.recorder(&scene.client)).run());
    scene.log.pass("cake init failed").await;
    assert!(scene.event("cake").await.starts_with("Warning ReconcileFailed: cannot add the finalizer"));
    assert!(scene.log.calls.lock().is_empty());
}

#[tokio::test]
async fn an_error_fails_whatever_outcome_was_set_and_follows_the_error_action() {
    let scene = Scene::new().await;
    scene.put("cake", "fail", "").await;
    let _controller = scene.start::<false>();
    eventually("two retries", || async { *scene.log.retries.lock() == [0, 1, 2] }).await;
    assert_eq!(scene.log.summaries(), ["cake apply failed"; 3]);
    assert_eq!(*scene.log.steps.lock(), ["cake work abandoned"; 3]);
    assert_eq!(scene.event("cake").await, "Warning ReconcileFailed: cannot bake: the oven is cold");
    let [event] = &scene.events("cake").await[..] else { panic!("repeats are not one series") };
    assert_eq!(event.series.as_ref().unwrap().count, 3);
}

struct Clumsy;

impl ReconcileObserver for Clumsy {
    fn step_finished(&self, _: &k8s_controller::StepRecord<'_>) {
        panic!("in an observer");
    }

    fn reconciled(&self, _: &ReconcileRecord<'_>) {
        panic!("in an observer");
    }
}

#[tokio::test]
async fn a_panic_or_a_timeout_fails_and_is_retried() {
    for (name, note) in [("panic", "the reconciler panicked"), ("hold", "its time limit")] {
        let scene = Scene::new().await;
        scene.put(name, name, "").await;
        let limit = Config::default().reconcile_timeout(Duration::from_millis(500));
        let controller = scene.controller::<false>(&scene.client).with_config(limit);
        let controller = controller.with_observer(Arc::new(Clumsy));
        let _controller = spawn(controller.with_event_recorder(scene.recorder(&scene.client)).run());

        eventually("a retry", || async { scene.log.summaries().len() >= 2 }).await;
        assert!(scene.log.summaries().iter().all(|pass| *pass == format!("{name} apply failed")));
        assert_eq!(scene.log.steps.lock()[0], format!("{name} work abandoned"));
        let event = scene.event(name).await;
        assert!(event.starts_with("Warning ReconcileFailed") && event.ends_with(note), "{event}");
    }
}

#[tokio::test]
async fn a_pass_that_outlasts_a_shutdown_is_abandoned() {
    let scene = Scene::new().await;
    scene.put("cake", "hold", "").await;
    let log = scene.log.clone();
    let config =
        Config::default().shutdown_timeout(Duration::ZERO).reconcile_timeout(Duration::from_secs(600));
    let controller =
        scene.controller::<false>(&scene.client).with_event_recorder(scene.recorder(&scene.client));
    let started = async move { log.call("apply cake").await };
    controller.with_controller(|it| it.with_config(config).graceful_shutdown_on(started)).run().await;
    assert_eq!(scene.log.summaries(), ["cake apply abandoned"]);
    assert!(scene.events("cake").await.is_empty());
}

#[tokio::test]
async fn a_finalizer_that_admission_strips_or_puts_back_fails_the_pass() {
    let mut scene = Scene::new().await;
    scene.cluster = crate::admission::server_that_reverts_finalizers().await;
    scene.client = scene.cluster.client().await.unwrap();
    scene.namespace = scene.cluster.namespace().await.unwrap();
    scene.maps = Api::namespaced(scene.client.clone(), &scene.namespace);
    scene.put("stripped", "", "").await;
    let held = serde_json::from_value(json!({ "metadata": { "name": "held", "finalizers": [FINALIZER] } }));
    scene.maps.create(&Default::default(), &held.unwrap()).await.unwrap();
    scene.delete("held").await;
    let _controller = scene.start::<true>();

    let event = scene.event("stripped").await;
    assert!(
        event.starts_with("Warning ReconcileFailed") && event.contains("webhook or policy strips"),
        "{event}"
    );
    let event = scene.event("held").await;
    assert!(
        event.starts_with("Warning CleanupFailed") && event.contains("webhook or policy puts"),
        "{event}"
    );

    // Each write triggers a pass, so the retries wait out their delays only if the writes stop.
    eventually("a second retry", || async { scene.log.retries.lock().contains(&2) }).await;
    let expected = ["stripped init failed", "held cleanup failed"];
    assert!(scene.log.summaries().iter().all(|pass| expected.contains(&pass.as_str())));
}

#[tokio::test]
async fn the_controllers_backoff_governs_a_contexts_errors() {
    struct Failing;

    #[async_trait::async_trait]
    impl Context for Failing {
        type Resource = ConfigMap;
        type Error = Failure;

        async fn apply(
            &self,
            _: Client,
            _: &Self::Resource,
            _: &mut Pass,
        ) -> Result<Option<Action>, Self::Error> {
            Err("never".into())
        }
    }

    let scene = Scene::new().await;
    scene.put("cake", "", "").await;
    let quick = ExponentialBackoff::new(Duration::from_millis(1), Duration::from_millis(2));
    let controller = Controller::namespaced(scene.client.clone(), Failing, &scene.namespace, own_maps());
    let _running = spawn(
        controller.with_config(Config::default().backoff(quick)).with_observer(scene.log.clone()).run(),
    );
    // By default, twenty retries take an hour.
    eventually("twenty retries", || async { scene.log.summaries().len() > 20 }).await;
}
