//! A small kubectl: finds kinds by discovery, and handles objects that it has no type for.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use serde::Deserialize;
use serde_json::json;

use super::{connect, kube};
use kube::{
    Api, Client, Discovery, ResourceExt,
    api::{
        ApiResource, DynamicObject, GroupVersionKind, ListParams, NotUsed, Object, Patch, PatchParams,
        TypeMeta,
    },
    discovery::{self, ApiCapabilities, ApiGroup, Scope, verbs},
};

fn api_for(client: Client, resource: &ApiResource, capabilities: &ApiCapabilities) -> Api<DynamicObject> {
    match capabilities.scope {
        Scope::Cluster => Api::all_with(client, resource),
        Scope::Namespaced => Api::default_namespaced_with(client, resource),
    }
}

fn listable(group: &ApiGroup) -> Vec<String> {
    let resources = group.recommended_resources().into_iter();
    resources.filter(|(_, can)| can.supports_operation(verbs::LIST)).map(|(it, _)| it.plural).collect()
}

#[derive(Clone, Debug, Deserialize)]
struct Ports {
    ports: Vec<serde_json::Value>,
}

#[tokio::test]
async fn applies_a_manifest_of_any_kind() -> Result<()> {
    let client = connect().await?;
    let manifest: DynamicObject = serde_json::from_value(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web" },
        "spec": { "ports": [{ "port": 80 }] },
    }))?;
    let types: &TypeMeta = manifest.types.as_ref().context("no kind")?;
    let gvk = GroupVersionKind::try_from(types)?;
    assert_eq!(gvk, GroupVersionKind::gvk("", "v1", "Service"));

    let found = Discovery::new(client.clone()).run_aggregated().await?;
    let (resource, capabilities) = found.resolve_gvk(&gvk).context("unknown kind")?;
    assert_eq!(resource, ApiResource::erase::<Service>(&()));
    let api = api_for(client.clone(), &resource, &capabilities);
    let applied =
        api.patch(&manifest.name_any(), &PatchParams::apply("ctl"), &Patch::Apply(&manifest)).await?;
    assert_eq!(applied.data["spec"]["ports"][0]["protocol"], "TCP");
    assert_eq!(applied.try_parse::<Service>()?.name_any(), "web");

    let namespace = client.default_namespace();
    let services = Api::<Object<Ports, NotUsed>>::namespaced_with(client.clone(), namespace, &resource);
    assert_eq!(services.get("web").await?.spec.ports[0]["port"], 80);

    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "ConfigMap"));
    let map = DynamicObject::new("made", &resource).within(namespace).data(json!({ "data": { "a": "b" } }));
    Api::namespaced_with(client.clone(), namespace, &resource).create(&Default::default(), &map).await?;
    assert_eq!(Api::<ConfigMap>::default_namespaced(client).get("made").await?.data.unwrap()["a"], "b");
    Ok(())
}

#[tokio::test]
async fn lists_what_the_server_offers() -> Result<()> {
    let client = connect().await?;
    let found = Discovery::new(client.clone()).filter(&["apps", ApiGroup::CORE_GROUP]).run().await?;
    assert_eq!(found.groups().count(), 2);
    let core = found.groups().find(|group| group.name().is_empty()).unwrap();
    assert!(listable(core).contains(&"pods".into()) && !listable(core).contains(&"bindings".into()));
    let apps = found.get("apps").unwrap().resources_by_stability();
    assert!(apps.iter().any(|(it, _)| it.kind == "Deployment" && it.api_version == "apps/v1"));

    let gvk = GroupVersionKind::gvk("", "v1", "Namespace");
    let (resource, capabilities) = discovery::pinned_kind(&client, &gvk).await?;
    assert_eq!(discovery::oneshot::pinned_kind(&client, &gvk).await?.0, resource);
    let namespaces = api_for(client.clone(), &resource, &capabilities).list(&ListParams::default()).await?;
    assert!(namespaces.iter().any(|namespace| namespace.name_any() == client.default_namespace()));
    Ok(())
}

#[tokio::test]
async fn reads_the_discovery_documents() -> Result<()> {
    let client = connect().await?;
    assert!(client.list_api_groups().await?.groups.iter().any(|group| group.name == "batch"));
    assert!(client.list_api_group_resources("batch/v1").await?.resources.iter().any(|it| it.name == "jobs"));
    assert_eq!(client.list_core_api_versions().await?.versions, ["v1"]);
    assert!(client.list_core_api_resources("v1").await?.resources.iter().any(|it| it.name == "pods/log"));
    Ok(())
}
