//! The status is written only if it differs, and by Kubernetes' conventions.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube_client::{
    CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_core::CustomResource;
use kube_runtime::Controller;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    scene::Scene,
    stepper::{Stepper, Turn},
};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "status.example.com", version = "v1", kind = "Oven", namespaced, status = "OvenStatus")]
struct OvenSpec {
    degrees: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct OvenStatus {
    observed_generation: Option<i64>,
    note: Option<String>,
    conditions: Vec<Condition>,
}

async fn oven(scene: &Scene) -> Stepper<Oven> {
    scene.plane.install_crd(&Oven::crd()).await.unwrap();
    scene.put::<Oven>("oven", json!({ "spec": { "degrees": 180 } })).await;
    Stepper::of(Controller::new(scene.api::<Oven>(), scene.config()))
}

fn condition(kind: &str, status: &str, second: i64) -> Condition {
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: "Measured".into(),
        message: String::new(),
        observed_generation: None,
        last_transition_time: Time(Timestamp::from_second(second).unwrap()),
    }
}

/// Sets `Ready` with a new time, as a program does that builds its conditions afresh. Gives the requests.
async fn report(scene: &Scene, turn: &Turn<Oven>, ready: &str, second: i64) -> Vec<String> {
    let edit = |status: &mut OvenStatus| {
        status.conditions.retain(|condition| condition.type_ != "Ready");
        status.conditions.push(condition("Ready", ready, second));
    };
    scene.requests_of(async { turn.pass.set_status(&*turn.object, edit).await.unwrap() }).await
}

async fn stored(scene: &Scene) -> OvenStatus {
    scene.direct_api::<Oven>().get("oven").await.unwrap().status.unwrap()
}

#[tokio::test]
async fn a_status_is_written_if_it_differs_and_causes_no_pass() {
    let scene = Scene::new().await;
    let mut stepper = oven(&scene).await;
    let turn = stepper.next().await;
    assert_eq!(report(&scene, &turn, "Unknown", 1).await, ["PATCH status"]);
    assert_eq!(report(&scene, &turn, "False", 2).await, ["PATCH status"], "it conflicted with its own write");
    assert!(report(&scene, &turn, "False", 3).await.is_empty());
    drop(turn);

    // Events come in order, so a pass for the status would come before this one.
    scene.put::<Oven>("marker", json!({ "spec": { "degrees": 0 } })).await;
    assert_eq!(stepper.next().await.object.name_any(), "marker");

    scene.put::<Oven>("oven", json!({ "spec": { "degrees": 200 } })).await;
    let turn = stepper.next().await;
    assert_eq!(report(&scene, &turn, "False", 4).await, ["GET oven", "PATCH status"]);
    let status = stored(&scene).await;
    let expected = Condition { observed_generation: Some(2), ..condition("Ready", "False", 2) };
    assert_eq!((status.observed_generation, status.conditions), (Some(2), vec![expected]));
    assert!(report(&scene, &stepper.again(turn).await, "False", 5).await.is_empty());
}

#[tokio::test]
async fn another_writers_change_survives_and_is_reconciled() {
    let scene = Scene::new().await;
    let mut stepper = oven(&scene).await;
    let turn = stepper.next().await;
    let theirs = condition("Inspected", "True", 1);
    let patch = Patch::Merge(json!({ "status": { "note": "theirs", "conditions": [theirs] } }));
    scene.direct_api::<Oven>().patch_status("oven", &PatchParams::default(), &patch).await.unwrap();
    scene.put::<Oven>("oven", json!({ "spec": { "degrees": 200 } })).await;

    assert_eq!(report(&scene, &turn, "True", 2).await, ["PATCH status", "GET oven", "PATCH status"]);
    let status = stored(&scene).await;
    assert_eq!((status.note.as_deref(), &status.conditions[0]), (Some("theirs"), &theirs));
    assert_eq!(status.observed_generation, Some(1), "the pass has not seen the new spec");
    drop(turn);
    assert_eq!(stepper.next().await.object.spec.degrees, 200);
}

#[tokio::test]
async fn an_object_that_has_gone_or_been_replaced_gets_no_status() {
    let scene = Scene::new().await;
    let mut stepper = oven(&scene).await;
    let turn = &stepper.next().await;
    scene.delete::<Oven>("oven").await;
    assert_eq!(report(&scene, turn, "True", 1).await, ["PATCH status", "GET oven"]);
    let successor = scene.put::<Oven>("oven", json!({ "spec": { "degrees": 180 } })).await;
    report(&scene, turn, "True", 1).await;
    assert!(scene.direct_api::<Oven>().get("oven").await.unwrap().status.is_none());
    let error = turn.pass.set_status(&successor, |_| {}).await.unwrap_err();
    assert!(error.to_string().contains("the object that is being reconciled"));
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "status.example.com", version = "v1", kind = "Stove", namespaced, status = "OvenStatus")]
struct StoveSpec {}

#[tokio::test]
async fn a_definition_without_the_status_subresource_is_named() {
    let scene = Scene::new().await;
    let mut crd = Stove::crd();
    crd.spec.versions[0].subresources = None;
    scene.plane.install_crd(&crd).await.unwrap();
    scene.put::<Stove>("stove", json!({ "spec": {} })).await;
    let mut stepper = Stepper::of(Controller::new(scene.api::<Stove>(), scene.config()));
    let turn = stepper.next().await;
    let error = turn.pass.set_status(&*turn.object, |_| {}).await.unwrap_err();
    assert_eq!(error.to_string(), "the definition of Stove has no status subresource");
}

#[tokio::test]
async fn a_status_that_a_pass_on_a_stale_cache_did_not_see_causes_another_pass() {
    let scene = Scene::new().await;
    scene.plane.install_crd(&Oven::crd()).await.unwrap();
    scene.put::<Oven>("oven", json!({ "spec": { "degrees": 180 } })).await;
    let hasty = kube_runtime::Config::default().wait_for_own_writes(false);
    let mut stepper = Stepper::of(Controller::new(scene.api::<Oven>(), scene.config()).with_config(hasty));
    let turn = stepper.next().await;
    let held = scene.hold_events("ovens").await;
    report(&scene, &turn, "False", 1).await;
    let stale = stepper.again(turn).await;
    assert!(stale.object.status.is_none());
    drop(stale);
    held.remove();
    assert!(stepper.next().await.object.status.is_some());
}
