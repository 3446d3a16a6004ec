//! The CRD is newer than the program's type, as it is during every upgrade.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube_client::{
    Api, CustomResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use kube_core::CustomResource;
use kube_runtime::Controller;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{scene::Scene, stepper::Stepper};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "newer.example.com", version = "v1", kind = "Volume", namespaced, status = "VolumeStatus")]
#[kube(schema = "disabled", derive = "Default")]
struct VolumeSpec {
    size: u32,
    mounts: Vec<Mount>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Mount {
    name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct VolumeStatus {
    conditions: Vec<Condition>,
}

async fn start(scene: &Scene, status: Value) -> (Api<DynamicObject>, Stepper<Volume>) {
    scene.plane.install_crd(&Volume::crd()).await.unwrap();
    scene.put::<Volume>("owner", json!({ "spec": { "size": 1, "mounts": [] } })).await;
    let whole = Api::namespaced_with(scene.direct.clone(), &scene.namespace, &Volume::api_resource());
    whole
        .patch_status("owner", &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
        .await
        .unwrap();
    let controller = Controller::new(scene.api(), scene.config().fields("metadata.name=owner"));
    (whole, Stepper::of(controller.manages::<Volume>()))
}

#[tokio::test]
async fn create_or_update_keeps_what_the_type_lacks() {
    let scene = Scene::new().await;
    let (whole, mut stepper) = start(&scene, Value::Null).await;
    let turn = stepper.next().await;
    turn.pass.children().create_or_update("child", |child: &mut Volume| child.spec.size = 1).await.unwrap();
    let mounts = json!([{ "name": "a", "mode": "ro" }, { "name": "b", "mode": "rw" }]);
    let added = Patch::Merge(json!({ "spec": { "deletionProtection": true, "mounts": mounts } }));
    whole.patch("child", &PatchParams::default(), &added).await.unwrap();

    let turn = stepper.again(turn).await;
    let edit = |child: &mut Volume| {
        child.spec.size = 2;
        child.spec.mounts.retain(|mount| mount.name != "a");
    };
    turn.pass.children().create_or_update("child", edit).await.unwrap();
    let expected = json!({ "size": 2, "deletionProtection": true, "mounts": [mounts[1]] });
    assert_eq!(whole.get("child").await.unwrap().data["spec"], expected);

    let turn = stepper.again(turn).await;
    let idle = async { drop(turn.pass.children().create_or_update("child", edit).await.unwrap()) };
    assert_eq!(scene.requests_of(idle).await, [""; 0]);
}

#[tokio::test]
async fn set_status_leaves_other_items_as_they_are() {
    let scene = Scene::new().await;
    let condition = |kind: &str| {
        let time = Timestamp::UNIX_EPOCH.to_string();
        json!({ "type": kind, "status": "False", "reason": "A", "message": "", "lastTransitionTime": time, "severity": kind })
    };
    let conditions = json!([condition("Gone"), condition("Theirs"), condition("Ready")]);
    let (whole, mut stepper) = start(&scene, json!({ "conditions": conditions, "phase": "New" })).await;
    let (turn, mut calls) = (stepper.next().await, 0);
    let edit = |status: &mut VolumeStatus| {
        calls += 1;
        status.conditions.remove(0);
        status.conditions[1].status = "True".into();
    };
    turn.pass.set_status(&*turn.object, edit).await.unwrap();

    let status = whole.get("owner").await.unwrap().data["status"].take();
    assert_eq!((&status["conditions"][0], &status["phase"], calls), (&conditions[1], &json!("New"), 1));
    let ready = &status["conditions"][1];
    assert_eq!((&ready["status"], &ready["severity"]), (&json!("True"), &json!("Ready")));
}
