//! What a pass has read reconciles its object when it changes, appears or goes.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, ResourceExt,
    core::{PartialObjectMeta, Selector},
};
use kube_runtime::{
    Controller, Informer,
    controller::{Failure, ReconcileReason},
    pass::{Error, Pass},
};
use serde_json::json;

use crate::{
    scene::Scene,
    stepper::{Stepper, Turn},
};

async fn reader(scene: &Scene) -> Stepper<ConfigMap> {
    scene.put_state("reader", "").await;
    Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()).reads::<Secret>())
}

async fn put(scene: &Scene, name: &str, tier: &str, text: &str) {
    let secret = json!({ "metadata": { "labels": { "tier": tier } }, "stringData": { "text": text } });
    scene.put::<Secret>(name, secret).await;
}

fn text(secret: &Secret) -> String {
    String::from_utf8(secret.data.as_ref().unwrap()["text"].0.clone()).unwrap()
}

async fn read(turn: &Turn<ConfigMap>, name: &str) -> Option<String> {
    turn.pass.read::<Secret>(name).await.unwrap().as_ref().map(text)
}

/// The names of the objects whose changes caused a reconcile.
fn causes(turn: &Turn<ConfigMap>) -> Vec<String> {
    let name = |reason: &ReconcileReason| match reason {
        ReconcileReason::RelatedObjectUpdated { obj_ref } => obj_ref.name.clone(),
        other => other.to_string(),
    };
    turn.reasons.iter().map(name).collect()
}

#[tokio::test]
async fn a_read_by_name_follows_an_object_that_appears_changes_and_goes() {
    let scene = Scene::new().await;
    let mut stepper = reader(&scene).await;
    let mut turn = stepper.next().await;
    assert!(scene.requests_of(async { assert_eq!(read(&turn, "key").await, None) }).await.is_empty());

    for version in ["first", "second"] {
        drop(turn);
        put(&scene, "unread", "", version).await;
        put(&scene, "key", "", version).await;
        turn = stepper.next().await;
        assert_eq!(causes(&turn), ["key"]);
        let twice = async {
            assert_eq!(
                [read(&turn, "key").await, read(&turn, "key").await].map(Option::unwrap),
                [version; 2]
            );
            assert!(turn.pass.read::<PartialObjectMeta<Secret>>("key").await.unwrap().is_some());
        };
        assert_eq!(scene.requests_of(twice).await, ["GET key"]);
    }
    drop(turn);
    scene.delete::<Secret>("key").await;
    assert_eq!(read(&stepper.next().await, "key").await, None);

    let watches = scene.proxy.requests().into_iter().filter(|it| it.uri.path().ends_with("secrets"));
    assert!(watches.into_iter().all(|request| request.accept.contains("as=PartialObjectMetadata")));
}

#[tokio::test]
async fn a_success_replaces_the_reads_and_a_failure_keeps_them() {
    let scene = Scene::new().await;
    let mut stepper = reader(&scene).await;
    let turn = stepper.next().await;
    read(&turn, "first").await;
    stepper.again(turn).await.end(Err(Failure::terminal("it stopped before its read")));

    put(&scene, "first", "", "a").await;
    let turn = stepper.next().await;
    read(&turn, "second").await;
    let turn = stepper.again(turn).await;
    read(&turn, "second").await;
    drop(turn);
    put(&scene, "first", "", "b").await;
    put(&scene, "second", "", "b").await;
    assert_eq!(causes(&stepper.next().await), ["second"]);
}

#[tokio::test]
async fn a_read_by_selector_follows_objects_that_enter_change_and_leave() {
    let scene = Scene::new().await;
    for number in 0..6 {
        put(&scene, &format!("gold-{number}"), "gold", "old").await;
    }
    put(&scene, "other", "lead", "old").await;
    let mut stepper = reader(&scene).await;
    let gold: Selector = "tier=gold".parse().unwrap();
    let mut expect = async |count: usize, last: (&str, &str), requests: &[&str]| {
        let turn = stepper.next().await;
        let read = async {
            let secrets = turn.pass.read_all::<Secret>(&gold).await.unwrap();
            assert_eq!(
                (secrets.len(), (&*secrets[count - 1].name_any(), &*text(&secrets[count - 1]))),
                (count, last)
            );
        };
        assert_eq!(scene.requests_of(read).await, requests);
        causes(&turn)
    };
    expect(6, ("gold-5", "old"), &["GET secrets"]).await;
    put(&scene, "other", "lead", "new").await;
    put(&scene, "gold-5", "gold", "new").await;
    assert_eq!(expect(6, ("gold-5", "new"), &["GET gold-5"]).await, ["gold-5"]);
    put(&scene, "other", "gold", "new").await;
    expect(7, ("other", "new"), &["GET other"]).await;
    put(&scene, "other", "lead", "new").await;
    expect(6, ("gold-5", "new"), &[]).await;
    scene.delete::<Secret>("gold-5").await;
    expect(5, ("gold-4", "old"), &[]).await;
}

#[tokio::test]
async fn an_informer_declares_reads_in_another_namespace_and_an_undeclared_read_says_so() {
    let (scene, elsewhere) = (Scene::new().await, Scene::new().await);
    scene.put_state("reader", "").await;
    let shared = Api::<PartialObjectMeta<Secret>>::namespaced(scene.proxied.clone(), &elsewhere.namespace);
    let controller = Controller::new(scene.api::<ConfigMap>(), scene.config());
    let mut stepper = Stepper::of(controller.reads_informer(&Informer::new(shared, Default::default())));
    let turn = stepper.next().await;
    let error = turn.pass.read::<Secret>("key").await.unwrap_err().to_string();
    assert!(error.contains(&scene.namespace) && error.contains("`reads::<Secret>()`"), "{error}");
    assert!(matches!(Pass::default().read::<Secret>("key").await, Err(Error::Usage(_))));

    let view = turn.pass.in_namespace(&elsewhere.namespace);
    assert!(view.read::<Secret>("key").await.unwrap().is_none());
    drop(turn);
    put(&elsewhere, "key", "", "far").await;
    let view = stepper.next().await.pass.in_namespace(&elsewhere.namespace);
    assert_eq!(text(&view.read("key").await.unwrap().unwrap()), "far");
}
