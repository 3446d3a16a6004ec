//! A cluster tool: reads through the client, narrows an `Api`, and uses the rarer subresources.

use anyhow::Result;
use k8s_openapi::api::{
    certificates::v1::CertificateSigningRequest,
    core::v1::{ConfigMap, LocalObjectReference, Namespace as NamespaceObject, Pod},
};
use kube::{
    Api, Discovery, Error,
    api::{DynamicObject, ListParams, Patch, TypeMeta},
    client::scope::{Cluster, Namespace},
    core::response::reason,
    prelude::*,
};
use serde_json::json;

use super::{connect, object};

#[tokio::test]
async fn reads_without_an_api() -> Result<()> {
    let client = connect().await?;
    let name = client.default_namespace();
    let maps = Api::<ConfigMap>::all(client.clone()).constrain_default();
    let menu = maps.create(&Default::default(), &object(json!({ "metadata": { "name": "menu" } }))).await?;

    let namespace: NamespaceObject = client.get(name, &Cluster).await?;
    let here = Namespace::try_from(&namespace)?;
    assert_eq!(client.get::<ConfigMap>("menu", &here).await?, menu);
    let by_name = ListParams::default().fields("metadata.name=menu");
    assert_eq!(client.list::<ConfigMap>(&by_name, &Namespace::from(name)).await?.items.len(), 1);
    assert!(client.list::<ConfigMap>(&ListParams::default(), &Cluster).await?.items.contains(&menu));

    assert_eq!(client.fetch::<ConfigMap>(&menu.object_ref(&())).await?, menu);
    assert_eq!(client.fetch::<DynamicObject>(&menu.object_ref(&())).await?.uid(), menu.uid());
    assert_eq!(
        client.fetch::<NamespaceObject>(&namespace.owner_ref(&()).unwrap()).await?.uid(),
        namespace.uid()
    );
    assert_eq!(
        client.fetch::<ConfigMap>(&menu.owner_ref(&()).unwrap().within(menu.namespace())).await?,
        menu
    );
    let local = LocalObjectReference { name: "menu".into() };
    assert_eq!(client.fetch::<ConfigMap>(&local.within(name.to_owned())).await?, menu);

    assert!(maps.delete_opt("menu", &Default::default()).await?.is_some());
    assert!(maps.delete_opt("menu", &Default::default()).await?.is_none());
    assert!(maps.get_metadata_opt_with("menu", &Default::default()).await?.is_none());
    assert!(matches!(maps.get("menu").await, Err(Error::Api(status)) if status.reason == reason::NOT_FOUND));
    assert!(reason::is_known(reason::EXPIRED) && !reason::is_known(reason::UNKNOWN));
    Ok(())
}

#[tokio::test]
async fn finds_the_api_of_a_manifest() -> Result<()> {
    let client = connect().await?;
    let discovery = Discovery::new(client.clone()).filter(&["", "apps"]).run().await?;
    let manifest: DynamicObject =
        object(json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {} }));
    let (kind, capabilities) = discovery.resolve_object(&manifest).unwrap();
    let api = Api::<DynamicObject>::dynamic(client.clone(), &kind, &capabilities.scope)
        .constrain("a")
        .constrain("b");
    assert_eq!(api.resource_url(), "/apis/apps/v1/namespaces/b/deployments");
    assert_eq!(api.unconstrain().resource_url(), "/apis/apps/v1/deployments");

    let (kind, capabilities) =
        discovery.resolve_typemeta(&TypeMeta { api_version: "v1".into(), kind: "Node".into() }).unwrap();
    let nodes = Api::<DynamicObject>::dynamic(client.clone(), &kind, &capabilities.scope);
    assert_eq!(nodes.constrain("a").resource_url(), "/api/v1/nodes");

    let core = client.list_core_api_versions_aggregated().await?.items.remove(0).versions.remove(0);
    let pods = core.resources.iter().find(|kind| kind.resource.as_deref() == Some("pods")).unwrap();
    assert_eq!(
        (&pods.short_names[..], &pods.categories[..]),
        (&["po".to_owned()][..], &["all".to_owned()][..])
    );
    assert!(client.list_api_groups_aggregated().await?.items.len() > 10);
    Ok(())
}

#[tokio::test]
async fn adds_a_debugger_and_approves_a_certificate() -> Result<()> {
    let client = connect().await?;
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let container = |name: &str| json!({ "name": name, "image": "busybox" });
    let pod =
        object(json!({ "metadata": { "name": "shop" }, "spec": { "containers": [container("main")] } }));
    pods.create(&Default::default(), &pod).await?;
    let patch = Patch::Strategic(json!({ "spec": { "ephemeralContainers": [container("first")] } }));
    pods.patch_ephemeral_containers("shop", &Default::default(), &patch).await?;
    let mut pod = pods.get_ephemeral_containers("shop").await?;
    pod.spec.as_mut().unwrap().ephemeral_containers.as_mut().unwrap().push(object(container("second")));
    let pod = pods.replace_ephemeral_containers("shop", &Default::default(), &pod).await?;
    assert_eq!(pod.spec.unwrap().ephemeral_containers.unwrap().len(), 2);

    let (requests, name) =
        (Api::<CertificateSigningRequest>::all(client.clone()), client.default_namespace());
    let pem = rcgen::CertificateParams::default().serialize_request(&rcgen::KeyPair::generate()?)?.pem()?;
    let spec = json!({ "request": k8s_openapi::ByteString(pem.into()), "signerName": "example.com/a", "usages": ["client auth"] });
    requests
        .create(&Default::default(), &object(json!({ "metadata": { "name": name }, "spec": spec })))
        .await?;
    let approval =
        Patch::Merge(json!({ "status": { "conditions": [{ "type": "Approved", "status": "True" }] } }));
    requests.patch_approval(name, &Default::default(), &approval).await?;
    assert_eq!(requests.get_approval(name).await?.status.unwrap().conditions.unwrap()[0].type_, "Approved");
    Ok(())
}
