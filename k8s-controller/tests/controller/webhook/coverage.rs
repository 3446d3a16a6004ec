//! Which requests a hook covers, and which it lets pass.

use std::convert::Infallible;

use k8s_controller::webhook::{Admission, Certificates, Defaulter, Hook, Validator, Webhooks};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Secret},
};
use kube_client::{
    Api, CustomResourceExt, Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    core::{ApiResource, Expression, admission::Operation},
};
use kube_core::CustomResource;
use kube_runtime::Informer;
use kube_testkit::{Fault, FaultProxy, Match, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Scripted, Site};
use crate::scene::Scene;

/// Denies the objects whose JSON breaks a rule.
struct Rule<K>(fn(&Value) -> bool, std::marker::PhantomData<K>);

fn rule<K>(name: &str, is_broken: fn(&Value) -> bool) -> Hook
where
    Rule<K>: Validator,
{
    Hook::validator(format!("{name}.bakery.example.com"), Rule::<K>(is_broken, Default::default()))
}

#[async_trait::async_trait]
impl<K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Send + Sync + 'static> Validator
    for Rule<K>
{
    type Resource = K;
    type Error = Infallible;

    async fn create(&self, object: &K, admission: &mut Admission) -> Result<(), Infallible> {
        if self.0(&json!(object)) {
            admission.deny("it breaks the rule");
        }
        Ok(())
    }
}

fn untyped<K: Resource<DynamicType = ()>>(scene: &Scene) -> (Api<DynamicObject>, ApiResource) {
    let kind = ApiResource::erase::<K>(&());
    (Api::namespaced_with(scene.client.clone(), &scene.namespace, &kind), kind)
}

async fn put<K: Resource<DynamicType = ()>>(scene: &Scene, mut object: Value) -> Api<DynamicObject> {
    let (api, kind) = untyped::<K>(scene);
    (object["apiVersion"], object["kind"]) = (kind.api_version.into(), kind.kind.into());
    api.apply("test", &serde_json::from_value(object).unwrap()).await.unwrap();
    api
}

fn here(scene: &Scene, hooks: impl IntoIterator<Item = Hook>) -> Webhooks {
    let here = Expression::Equal("kubernetes.io/metadata.name".into(), scene.namespace.clone());
    let hooks = hooks.into_iter().chain([Scripted::default().hook()]);
    hooks.map(|hook| hook.namespaces(here.clone().into())).try_fold(Webhooks::new(), Webhooks::add).unwrap()
}

async fn merge(api: &Api<DynamicObject>, name: &str, patch: Value) -> Result<DynamicObject, String> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(|error| error.to_string())
}

struct Sidecar;

#[async_trait::async_trait]
impl Defaulter for Sidecar {
    type Resource = Pod;
    type Error = Infallible;

    async fn set_defaults(&self, pod: &mut Pod, _: &mut Admission) -> Result<(), Infallible> {
        let containers = &mut pod.spec.as_mut().unwrap().containers;
        if containers.len() == 1 {
            containers.push(serde_json::from_value(json!({ "name": "sidecar", "image": "b" })).unwrap());
        }
        Ok(())
    }
}

fn pod(name: &str) -> Value {
    json!({
        "metadata": { "name": name, "finalizers": ["example.com/a", "example.com/b"] },
        "spec": { "containers": [{ "name": "a", "image": "a" }] },
    })
}

#[tokio::test]
async fn an_object_from_before_a_hook_can_still_be_deleted() {
    let scene = Scene::local().await;
    let pods = put::<Pod>(&scene, pod("old")).await;
    let webhooks = here(
        &scene,
        [
            rule::<Pod>("sidecars", |pod| pod["spec"]["containers"][1].is_null()),
            Hook::defaulter("always.bakery.example.com", Sidecar)
                .operations([Operation::Create, Operation::Update]),
        ],
    );
    let site = Site::install(scene, webhooks).await;
    let _replica = site.serve().await;
    let only_b = json!({ "metadata": { "finalizers": ["example.com/b"] } });
    merge(&pods, "old", only_b.clone()).await.unwrap_err();
    pods.delete("old", &Default::default()).await.unwrap();
    merge(&pods, "old", json!({ "metadata": { "finalizers": [], "labels": { "a": "b" } } }))
        .await
        .unwrap_err();
    merge(&pods, "old", only_b).await.unwrap();
    merge(&pods, "old", json!({ "metadata": { "finalizers": null } })).await.unwrap();
    assert!(pods.get_opt("old").await.unwrap().is_none());
}

#[tokio::test]
async fn a_pod_is_defaulted_only_as_it_is_created_and_validated_in_its_ephemeral_containers_too() {
    let scene = Scene::local().await;
    let pods = put::<Pod>(&scene, pod("old")).await;
    let no_debugging = rule::<Pod>("debugging", |pod| pod["spec"]["ephemeralContainers"].is_array());
    let webhooks = here(&scene, [Hook::defaulter("sidecars.bakery.example.com", Sidecar), no_debugging]);
    let site = Site::install(scene, webhooks).await;
    let _replica = site.serve().await;
    merge(&pods, "old", json!({ "metadata": { "finalizers": null } })).await.unwrap();
    put::<Pod>(&site.scene, pod("new")).await;
    assert_eq!(pods.get("new").await.unwrap().data["spec"]["containers"][1]["name"], "sidecar");

    let debug = Patch::Merge(json!({ "spec": { "ephemeralContainers": [{ "name": "sh", "image": "sh" }] } }));
    let refusal = pods.patch_subresource("ephemeralcontainers", "new", &PatchParams::default(), &debug).await;
    assert!(refusal.unwrap_err().to_string().contains("it breaks the rule"));

    let deletes = Hook::defaulter("a.b.c", Sidecar).operations([Operation::Delete]);
    assert!(Webhooks::new().add(deletes).unwrap_err().to_string().contains("operations"));
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "coverage.example.com", version = "v1", kind = "Shift", namespaced)]
#[kube(scale(spec_replicas_path = ".spec.bakers", status_replicas_path = ".status.bakers"))]
struct ShiftSpec {
    bakers: u32,
}

#[tokio::test]
async fn scaling_is_validated_as_an_update_of_the_parent() {
    let scene = Scene::local().await;
    scene.cluster.install_crd(&Shift::crd()).await.unwrap();
    let is_out_of_range = |object: &Value| {
        !matches!(object["spec"]["bakers"].as_u64().or(object["spec"]["replicas"].as_u64()), Some(1..=5))
    };
    let checked = || Expression::Exists("checked".into()).into();
    let hooks =
        [rule::<Shift>("shifts", is_out_of_range), rule::<Deployment>("deployments", is_out_of_range)];
    let webhooks = here(&scene, hooks.map(|hook| hook.objects(checked())));
    let site = Site::install(scene, webhooks).await;
    let _replica = site.serve().await;

    for (name, is_checked) in [("checked", true), ("free", false)] {
        let metadata = json!({ "name": name, "labels": { name: "" } });
        let template = json!({ "metadata": { "labels": { "a": "b" } }, "spec": pod("")["spec"] });
        let spec =
            json!({ "replicas": 1, "selector": { "matchLabels": { "a": "b" } }, "template": template });
        for api in [
            put::<Shift>(&site.scene, json!({ "metadata": metadata, "spec": { "bakers": 1 } })).await,
            put::<Deployment>(&site.scene, json!({ "metadata": metadata, "spec": spec })).await,
        ] {
            for (replicas, is_allowed) in [(5, true), (50, false), (0, false)] {
                let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
                match api.patch_scale(name, &PatchParams::default(), &patch).await {
                    Ok(_) => assert!(is_allowed || !is_checked, "{name} got {replicas}"),
                    Err(error) => {
                        assert!(!is_allowed && error.to_string().contains("breaks the rule"), "{error}")
                    }
                }
            }
        }
    }
}

struct NoSecretOfThatName(Informer<Secret>);

#[async_trait::async_trait]
impl Validator for NoSecretOfThatName {
    type Resource = ConfigMap;
    type Error = kube_runtime::informer::ReadError;

    async fn create(&self, map: &ConfigMap, admission: &mut Admission) -> Result<(), Self::Error> {
        if self.0.store()?.state().iter().any(|secret| secret.name_any() == map.name_any()) {
            admission.deny("a Secret has that name");
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_hook_waits_for_the_caches_that_it_reads() {
    let scene = Scene::local().await;
    put::<Secret>(&scene, json!({ "metadata": { "name": "taken" } })).await;
    let proxy = FaultProxy::start(&scene.cluster).await.unwrap();
    let outage = proxy.inject(Match::any(), Fault::status(503));
    let secrets =
        Informer::new(Api::namespaced(proxy.client().await.unwrap(), &scene.namespace), Default::default());
    let hook =
        Hook::validator("names.bakery.example.com", NoSecretOfThatName(secrets.clone())).reads(&secrets);
    let webhooks = here(&scene, [hook]);
    let site = Site::install(scene, webhooks).await;
    let granted = Api::<Secret>::namespaced(site.client().await, &site.scene.namespace);
    granted.list(&Default::default()).await.unwrap();

    let replica = site.start(Certificates::managed(site.client().await)).await;
    replica.manager.shows("/readyz", 503, "Secret").await;
    outage.remove();
    replica.manager.shows("/readyz", 200, "ok").await;
    site.installation.add_endpoint(replica.address);
    eventually("a denial", || async {
        site.dry_run("taken").await.is_err_and(|it| it.contains("a Secret has"))
    })
    .await;
}
