//! Derived CRDs on the real server.

use std::{collections::BTreeMap, fmt::Debug};

use k8s_openapi::{
    api::{batch::v1::JobSpec, core::v1::ConfigMap},
    apimachinery::pkg::{apis::meta::v1::Condition, util::intstr::IntOrString},
};
use kube_client::{
    Api, Client, CustomResourceExt, Error,
    api::{DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use kube_core::{CustomResource, Resource, crd::merge_crds, object::HasSpec};
use kube_testkit::{ControlPlane, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Gives each item the derives that a part of a spec needs.
macro_rules! shapes {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)] $item)* };
}

// These use the macro above.
mod rules;
mod scalars;
mod serde_attributes;
mod shapes;
mod variant_rules;

struct Installed<K> {
    cluster: ControlPlane,
    client: Client,
    namespace: String,
    untyped: Api<DynamicObject>,
    kind: std::marker::PhantomData<K>,
}

impl<K: CustomResourceExt + HasSpec<Spec: Serialize + DeserializeOwned + PartialEq + Debug>> Installed<K> {
    async fn new() -> Self {
        let cluster = ControlPlane::shared().await.unwrap();
        cluster.install_crd(&K::crd()).await.unwrap();
        let (client, namespace) = (cluster.client().await.unwrap(), cluster.namespace().await.unwrap());
        let untyped = Api::namespaced_with(client.clone(), &namespace, &K::api_resource());
        Self { cluster, client, namespace, untyped, kind: std::marker::PhantomData }
    }

    /// What the server would store for this spec, or why it is invalid.
    async fn stored(&self, spec: &Value) -> Result<Value, String> {
        let object = DynamicObject::new("a", &K::api_resource()).data(json!({ "spec": spec }));
        match self.untyped.create(&PostParams { dry_run: true, ..Default::default() }, &object).await {
            Ok(mut created) => Ok(created.data["spec"].take()),
            Err(Error::Api(status)) if status.code == 422 => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    }

    /// Both as a person writes it and as the type does, the spec comes back equal.
    async fn round_trips(&self, written: &Value) {
        let spec: K::Spec = serde_json::from_value(written.clone()).unwrap();
        for sent in [written, &json!(spec)] {
            let stored = self.stored(sent).await.unwrap_or_else(|refusal| panic!("{sent}: {refusal}"));
            assert_eq!(serde_json::from_value::<K::Spec>(stored).unwrap(), spec);
        }
    }

    /// The spec round-trips, and the server stores no damaged copy of it that the type cannot read.
    async fn is_exact_for(&self, written: Value) {
        self.round_trips(&written).await;
        for damaged in damage(&written) {
            if let Ok(stored) = self.stored(&damaged).await {
                let decoded = serde_json::from_value::<K::Spec>(stored);
                assert!(decoded.is_ok(), "the server accepts {damaged}, but: {decoded:?}");
            }
        }
    }
}

/// Copies of `value` in which one part is missing or something else.
fn damage(value: &Value) -> Vec<Value> {
    let mut copies = vec![json!(true), json!(-5_000_000_000_i64), json!("?"), json!([]), json!({})];
    for (key, part) in value.as_object().into_iter().flatten() {
        for replacement in damage(part).into_iter().chain([Value::Null]) {
            copies.push(value.clone());
            copies.last_mut().unwrap()[key] = replacement;
        }
    }
    if let Some(first) = value.get(0) {
        copies.extend(damage(first).into_iter().map(|item| json!([item])));
    }
    copies
}

shapes! {
    enum Colour {
        Red,
        Green,
    }
}

fn three() -> u8 {
    3
}

shapes! {
    #[derive(Default)]
    struct Limits {
        soft: u32,
        colour: Option<Colour>,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Player", namespaced, selectable = ".spec.team")]
    struct PlayerSpec {
        team: String,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
    #[kube(shortname = "wdg", category = "shapes")]
    #[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicas"))]
    #[kube(printcolumn(name = "Team", type_ = "string", json_path = ".spec.team"))]
    struct WidgetSpec {
        #[serde(default)]
        replicas: u32,
        #[serde(default = "three")]
        #[schemars(range(min = 1, max = 5))]
        copies: u8,
        #[serde(default)]
        limits: Limits,
        #[serde(default)]
        team: Option<String>,
    }

    struct WidgetStatus {
        replicas: Option<u32>,
        #[serde(default)]
        conditions: Vec<Condition>,
    }
}

async fn widget(kind: &Installed<Widget>, name: &str, spec: Value) -> Api<Widget> {
    let widgets = Api::<Widget>::namespaced(kind.client.clone(), &kind.namespace);
    widgets
        .create(&PostParams::default(), &Widget::new(name, serde_json::from_value(spec).unwrap()))
        .await
        .unwrap();
    widgets
}

#[tokio::test]
async fn the_server_fills_in_defaults() {
    let stored = Installed::<Widget>::new().await.stored(&json!({})).await.unwrap();
    assert_eq!(stored, json!({ "replicas": 0, "copies": 3, "limits": { "soft": 0, "colour": null } }));
}

#[tokio::test]
async fn the_server_refuses_an_integer_that_the_field_cannot_hold() {
    let kind = Installed::<Widget>::new().await;
    kind.round_trips(&json!({ "limits": { "soft": u32::MAX } })).await;
    for (spec, field) in [
        (json!({ "limits": { "soft": 5_000_000_000_u64 } }), "spec.limits.soft"),
        (json!({ "limits": { "soft": -1 } }), "spec.limits.soft"),
        (json!({ "copies": 6 }), "spec.copies"),
        (json!({ "copies": 0 }), "spec.copies"),
    ] {
        let refusal = kind.stored(&spec).await.unwrap_err();
        assert!(refusal.contains(field), "{refusal}");
    }
}

#[tokio::test]
async fn two_controllers_that_apply_different_conditions_settle() {
    let widgets = widget(&Installed::new().await, "a", json!({})).await;
    let mut versions = Vec::new();
    for manager in ["Ready", "Synced", "Ready", "Synced"] {
        let condition = json!({
            "type": manager, "status": "True", "reason": "Done", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let patch = json!({ "apiVersion": "shapes.example.com/v1", "kind": "Widget", "status": { "conditions": [condition] } });
        let written =
            widgets.patch_status("a", &PatchParams::apply(manager), &Patch::Apply(patch)).await.unwrap();
        versions.push(written.metadata.resource_version);
    }
    assert_eq!(versions[1], versions[3], "the second round changed something");
    let conditions = widgets.get("a").await.unwrap().status.unwrap().conditions;
    assert_eq!(conditions.iter().map(|condition| &condition.type_).collect::<Vec<_>>(), ["Ready", "Synced"]);
}

shapes! {
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Batch", namespaced, status = "BatchStatus")]
    struct BatchSpec {
        job: JobSpec,
        conditions: Vec<Requirement>,
    }

    struct Requirement {
        r#type: String,
        status: String,
    }

    struct BatchStatus {
        started: JobSpec,
        stages: Vec<Stage>,
    }

    struct Stage {
        conditions: Vec<Requirement>,
    }
}

#[tokio::test]
async fn only_the_conditions_of_a_status_must_differ_in_type() {
    let kind = Installed::<Batch>::new().await;
    let twice = json!([{ "type": "Ready", "status": "False" }, { "type": "Ready", "status": "Unknown" }]);
    let policy = json!({ "rules": [{ "action": "Ignore", "onPodConditions": twice }] });
    let job = json!({ "template": {}, "podFailurePolicy": policy });
    let spec = serde_json::from_value(json!({ "job": job, "conditions": twice })).unwrap();
    let batches = Api::<Batch>::namespaced(kind.client, &kind.namespace);
    batches.create(&PostParams::default(), &Batch::new("a", spec)).await.unwrap();

    let params = PatchParams::default();
    let copy_of_job = Patch::Merge(json!({ "status": { "started": job, "stages": [] } }));
    batches.patch_status("a", &params, &copy_of_job).await.unwrap();
    let duplicates = Patch::Merge(json!({ "status": { "stages": [{ "conditions": twice }] } }));
    let refusal = batches.patch_status("a", &params, &duplicates).await.unwrap_err().to_string();
    assert!(refusal.contains("Duplicate value"), "{refusal}");
}

shapes! {
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Gate", namespaced)]
    struct GateSpec {
        conditions: Vec<Requirement>,
        fixed_conditions: Vec<FixedRequirement>,
        port: Option<IntOrString>,
    }

    struct FixedRequirement {
        r#type: String,
        #[schemars(extend("x-kubernetes-validations" = [{ "rule": "self == oldSelf" }]))]
        status: bool,
    }
}

#[tokio::test]
async fn a_crd_applies_over_one_that_keyed_a_specs_conditions_and_had_no_bounds() {
    let mut earlier = json!(Gate::crd());
    let fields =
        &mut earlier["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields["conditions"]["x-kubernetes-list-type"] = json!("map");
    fields["conditions"]["x-kubernetes-list-map-keys"] = json!(["type"]);
    fields["port"] = json!({ "x-kubernetes-int-or-string": true, "nullable": true });
    let cluster = ControlPlane::shared().await.unwrap();
    cluster.install_crd(&serde_json::from_value(earlier).unwrap()).await.unwrap();

    let kind = Installed::<Gate>::new().await;
    let ready = json!({ "type": "Ready", "status": "True" });
    let spec = json!({ "conditions": [ready, ready], "fixed_conditions": [] });
    eventually("the new schema to be in force", || async { kind.stored(&spec).await.is_ok() }).await;
}

shapes! {
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Paint", namespaced)]
    struct PaintSpec {
        /// The top coat.
        colour: Option<Colour>,
        primers: Vec<Option<Colour>>,
    }
}

#[tokio::test]
async fn kubectl_explains_an_optional_enum_as_a_string_with_its_values() {
    let kind = Installed::<Paint>::new().await;
    kind.is_exact_for(json!({ "colour": null, "primers": ["Red", null] })).await;

    let text = eventually("the server to publish the schema", || async {
        let cache = tempfile::tempdir().unwrap();
        let mut kubectl = kind.cluster.kubectl().await.unwrap();
        kubectl.env("KUBECACHEDIR", cache.path()).args(["explain", "paints.spec"]);
        let output = kubectl.output().await.unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    })
    .await;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains(r#"colour <string> The top coat. One of "Red", "Green"."#), "{text}");
    assert!(text.contains("primers <[]string>"), "{text}");
}

#[tokio::test]
async fn a_selectable_field_selects() {
    let cluster = ControlPlane::builder().kubernetes_at_least("1.31").start().await.unwrap();
    cluster.install_crd(&Player::crd()).await.unwrap();
    let players = Api::default_namespaced(cluster.client().await.unwrap());
    for (name, team) in [("a", "red"), ("b", "blue")] {
        players.apply("test", &Player::new(name, PlayerSpec { team: team.into() })).await.unwrap();
    }
    let blue = players.list(&ListParams::default().fields("spec.team=blue")).await.unwrap();
    assert_eq!(Vec::from_iter(blue.iter().map(|player| player.metadata.name.as_deref())), [Some("b")]);
}

#[tokio::test]
async fn scale_short_names_and_columns_work() {
    let kind = Installed::new().await;
    widget(&kind, "a", json!({ "team": "red" })).await;
    let widgets = widget(&kind, "b", json!({ "team": "blue" })).await;
    let scale = Patch::Merge(json!({ "spec": { "replicas": 4 } }));
    widgets.patch_scale("b", &PatchParams::default(), &scale).await.unwrap();
    assert_eq!(widgets.get("b").await.unwrap().spec.replicas, 4);

    let cache = tempfile::tempdir().unwrap();
    let mut kubectl = kind.cluster.kubectl().await.unwrap();
    kubectl.env("KUBECACHEDIR", cache.path()).args(["get", "wdg", "--namespace", &kind.namespace]);
    let table = String::from_utf8(kubectl.output().await.unwrap().stdout).unwrap();
    assert_eq!(table.split_whitespace().collect::<Vec<_>>(), ["NAME", "TEAM", "a", "red", "b", "blue"]);
}

shapes! {
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1beta1", kind = "Policy", root = "OldPolicy", namespaced)]
    #[kube(deprecated = "use v1")]
    struct OldPolicySpec {
        name: String,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Policy", namespaced)]
    struct PolicySpec {
        name: String,
        weight: Option<u8>,
    }
}

#[tokio::test]
async fn merged_versions_serve_the_same_objects() {
    let cluster = ControlPlane::shared().await.unwrap();
    cluster.install_crd(&merge_crds(vec![OldPolicy::crd(), Policy::crd()], "v1").unwrap()).await.unwrap();
    let (client, namespace) = (cluster.client().await.unwrap(), cluster.namespace().await.unwrap());
    let old = OldPolicy::new("a", OldPolicySpec { name: "kept".into() });
    Api::namespaced(client.clone(), &namespace).create(&PostParams::default(), &old).await.unwrap();
    let new: Policy = Api::namespaced(client, &namespace).get("a").await.unwrap();
    assert_eq!(new.spec, PolicySpec { name: "kept".into(), weight: None });
}

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "shapes.example.com", version = "v1", kind = "Unchecked", namespaced, schema = "disabled")]
struct UncheckedSpec {
    text: String,
}

#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "shapes.example.com", version = "v1", kind = "Handmade", namespaced, schema = "manual")]
struct HandmadeSpec {
    text: Option<String>,
    port: Option<IntOrString>,
}

impl JsonSchema for Handmade {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Handmade".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let spec = json!({
            "type": "object",
            "properties": {
                "text": { "type": "string", "nullable": true, "x-kubernetes-validations": [{ "rule": "self != 'no'" }] },
                "port": { "x-kubernetes-int-or-string": true, "anyOf": [{ "type": "integer" }, { "type": "string" }] },
            },
            "anyOf": [{ "required": ["text"] }, { "required": ["port"] }],
        });
        let metadata = generator.subschema_for::<ObjectMeta>();
        schemars::json_schema!({ "type": "object", "properties": { "metadata": metadata, "spec": spec } })
    }
}

#[tokio::test]
async fn disabled_and_manual_schemas() {
    Installed::<Unchecked>::new().await.round_trips(&json!({ "text": "kept" })).await;
    let kind = Installed::<Handmade>::new().await;
    kind.round_trips(&json!({ "text": "yes" })).await;
    kind.round_trips(&json!({ "port": 80 })).await;
    assert!(kind.stored(&json!({ "text": "no" })).await.unwrap_err().contains("self != 'no'"));
    assert!(kind.stored(&json!({})).await.is_err());
}

#[derive(Resource, Clone, Debug, Deserialize, Serialize)]
#[resource(inherit = ConfigMap)]
struct Motto {
    metadata: ObjectMeta,
    data: BTreeMap<String, Colour>,
}

#[tokio::test]
async fn a_derived_view_is_stored_as_the_kind_it_inherits() {
    let cluster = ControlPlane::shared().await.unwrap();
    let (client, namespace) = (cluster.client().await.unwrap(), cluster.namespace().await.unwrap());
    let metadata = ObjectMeta { name: Some("a".into()), ..Default::default() };
    let motto = Motto { metadata, data: [("sky".into(), Colour::Red)].into() };
    Api::namespaced(client.clone(), &namespace).create(&PostParams::default(), &motto).await.unwrap();
    let stored: ConfigMap = Api::namespaced(client, &namespace).get("a").await.unwrap();
    assert_eq!(stored.data.unwrap()["sky"], "Red");
}
