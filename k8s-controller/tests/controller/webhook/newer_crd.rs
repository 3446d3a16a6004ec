//! Conversions under a CRD that is newer than their types, and of objects that lack required fields.

use k8s_controller::webhook::{Conversion, Webhooks};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use kube_core::{CustomResource, Duration};
use kube_testkit::eventually;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Site;
use crate::scene::Scene;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "newer.example.com", version = "v1", kind = "Vault", namespaced)]
struct VaultSpec {
    period: Duration,
    drawers: Vec<Drawer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plate: Option<Plate>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "newer.example.com", version = "v1alpha1", kind = "Vault", root = "OldVault", namespaced)]
struct OldVaultSpec {
    every: Duration,
    boxes: Vec<Drawer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plate: Option<Plate>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Drawer {
    name: String,
}

/// Its schema allows any field, and does not name the one that the type has.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
struct Plate {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    lit: bool,
}

impl From<OldVault> for Vault {
    fn from(OldVault { metadata, spec }: OldVault) -> Self {
        Self { metadata, spec: VaultSpec { period: spec.every, drawers: spec.boxes, plate: spec.plate } }
    }
}

impl From<Vault> for OldVault {
    fn from(Vault { metadata, spec }: Vault) -> Self {
        Self { metadata, spec: OldVaultSpec { every: spec.period, boxes: spec.drawers, plate: spec.plate } }
    }
}

/// Gives v1 the fields `encrypt` and `drawers[].lock`, and both versions `tier`.
async fn upgrade_crd(site: &Site) {
    let add = |version: usize, path: &str, kind: &str| {
        let path =
            format!("/spec/versions/{version}/schema/openAPIV3Schema/properties/spec/properties/{path}");
        json!({ "op": "add", "path": path, "value": { "type": kind } })
    };
    let operations = json!([
        { "op": "test", "path": "/spec/versions/0/name", "value": "v1" },
        add(0, "encrypt", "boolean"),
        add(0, "drawers/items/properties/lock", "string"),
        add(0, "tier", "string"),
        add(1, "tier", "string"),
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(operations).unwrap());
    let crds = Api::<CustomResourceDefinition>::all(site.scene.client.clone());
    crds.patch(Vault::crd_name(), &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn fields_that_the_types_lack_survive_a_write_in_another_version() {
    let conversion = Conversion::<Vault>::new().with::<OldVault>();
    let site = Site::install(Scene::local().await, Webhooks::new().convert(conversion).unwrap()).await;
    let _replica = site.serve().await;
    let api = |kind: &ApiResource| {
        Api::<DynamicObject>::namespaced_with(site.scene.client.clone(), &site.scene.namespace, kind)
    };
    let (new_kind, old_kind) = (Vault::api_resource(), OldVault::api_resource());
    let (new, old) = (api(&new_kind), api(&old_kind));
    let object = |kind, spec: &Value| DynamicObject::new("a", kind).data(json!({ "spec": spec }));

    // The second apply makes the server convert an object without the required duration.
    let first = object(&old_kind, &json!({ "every": "1h", "boxes": [] }));
    eventually("a conversion", || old.apply("first", &first)).await;
    for period in ["2h0m0s", "3h0m0s"] {
        new.apply("second", &object(&new_kind, &json!({ "period": period, "drawers": [] }))).await.unwrap();
    }

    upgrade_crd(&site).await;
    let mut spec = json!({
        "period": "3h0m0s", "encrypt": true, "tier": "gold",
        "plate": { "lit": false, "bolted": false, "screws": 0 },
        "drawers": [{ "name": "a", "lock": "1" }, { "name": "b", "lock": "2" }],
    });
    eventually("the new schema", || async {
        let stored =
            new.apply("second", &object(&new_kind, &spec)).await.map(|stored| stored.data["spec"].clone());
        if stored.as_ref().is_ok_and(|stored| *stored == spec) { Ok(()) } else { Err(format!("{stored:?}")) }
    })
    .await;
    let write_old = async |patch: Value| {
        old.patch("a", &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
        new.get("a").await.unwrap()
    };
    let stored = write_old(json!({ "metadata": { "labels": { "a": "b" } } })).await;
    assert_eq!((&stored.data["spec"], stored.annotations().len()), (&spec, 0));

    let stored = write_old(json!({ "spec": { "every": "5h" } })).await;
    spec["period"] = "5h0m0s".into();
    assert_eq!((&stored.data["spec"], stored.annotations().len()), (&spec, 0));
    let stored = write_old(json!({ "spec": { "boxes": [{ "name": "b" }, { "name": "c" }] } })).await;
    assert_eq!(stored.data["spec"]["drawers"], json!([spec["drawers"][1], { "name": "c" }]));

    let stored = write_old(json!({ "spec": { "plate": { "lit": true } } })).await;
    assert_eq!(stored.data["spec"]["plate"], json!({ "lit": true, "bolted": false, "screws": 0 }));
    let stored = write_old(json!({ "spec": { "plate": { "lit": false } } })).await;
    assert_eq!(stored.data["spec"]["plate"], json!({ "bolted": false, "screws": 0 }));

    let unknown = Patch::Merge(json!({ "spec": { "tier": "tin" } }));
    let refusal = old.patch("a", &PatchParams::default(), &unknown).await.unwrap_err();
    assert!(refusal.to_string().contains("does not know the field /spec/tier"), "{refusal}");
}
