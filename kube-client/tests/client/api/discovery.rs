use http::Request;
use k8s_openapi::{api::apps::v1::Deployment, kube_aggregator::pkg::apis::apiregistration::v1::APIService};
use kube_client::{
    Api, Client, CustomResourceExt, Discovery, Error,
    api::{ApiResource, GroupVersionKind, PostParams},
    client::Body,
    discovery::{self, ApiCapabilities, DiscoveryError, Scope, verbs},
};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;

use super::{Gadget, Outcome, from_json, sandbox};

/// Every kind in every version, in an order that does not depend on the form of discovery.
fn kinds(found: &Discovery) -> Vec<(ApiResource, ApiCapabilities)> {
    let mut kinds: Vec<_> = found
        .groups()
        .flat_map(|group| group.versions().flat_map(|version| group.versioned_resources(version)))
        .collect();
    kinds.sort_by_key(|(resource, _)| (resource.api_version.clone(), resource.plural.clone()));
    for (_, capabilities) in &mut kinds {
        capabilities.subresources.sort_by_key(|(resource, _)| resource.plural.clone());
    }
    kinds
}

#[tokio::test]
async fn aggregated_and_legacy_discovery_agree() -> Outcome {
    let (client, _) = sandbox().await?;
    let groups = ["", "apps", "autoscaling", "api.example.com"];
    let start = |client: &Client| Discovery::new(client.clone()).filter(&groups);
    let legacy = eventually("the custom group to be listed", || async {
        start(&client).run().await.ok().filter(|found| found.has_group("api.example.com"))
    })
    .await;

    let inner = client.clone();
    let forward = move |strip_accept: bool| {
        let inner = inner.clone();
        let service = tower::service_fn(move |mut request: Request<Body>| {
            if strip_accept {
                request.headers_mut().remove("accept");
            }
            let inner = inner.clone();
            async move { inner.send(request).await }
        });
        Client::new(service, "default")
    };
    let (aggregated, counted) = eventually("the custom group to be aggregated", || async {
        let counted = forward(false);
        let found = start(&counted).run_aggregated().await.ok();
        found.filter(|found| found.resolve_name("gdg").is_some()).map(|found| (found, counted))
    })
    .await;
    assert_eq!(counted.stats().total(), 2);
    let fallen_back = start(&forward(true)).run_aggregated().await?;

    for found in [&legacy, &aggregated, &fallen_back] {
        assert_eq!(found.groups().map(|group| group.name()).collect::<Vec<_>>(), groups);
        for (own, other) in std::iter::zip(kinds(found), kinds(&legacy)) {
            assert_eq!(own, other);
        }
        assert_eq!(kinds(found).len(), kinds(&legacy).len());
        let autoscaling = found.get("autoscaling").ok_or("autoscaling is built in")?;
        assert_eq!(autoscaling.versions().collect::<Vec<_>>(), ["v2", "v1"]);
        assert_eq!(autoscaling.resources_by_stability(), autoscaling.recommended_resources());

        let resolved =
            |name| found.resolve_name(name).map(|(kind, _)| format!("{} {}", kind.api_version, kind.kind));
        for name in ["Deployment", "deployments", "deploy", "deployments.apps", "deployment.v1.apps"] {
            assert_eq!(resolved(name).as_deref(), Some("apps/v1 Deployment"), "{name}");
        }
        assert_eq!(resolved("hpa.v1.autoscaling").as_deref(), Some("autoscaling/v1 HorizontalPodAutoscaler"));
        assert_eq!(found.resolve_name("gdg").map(|(kind, _)| kind), Some(Gadget::api_resource()));
        assert_eq!((resolved("pods.apps"), resolved("")), (None, None));
    }
    Ok(())
}

#[tokio::test]
async fn one_kind_or_group_can_be_looked_up() -> Outcome {
    let (client, _) = sandbox().await?;
    let (resource, capabilities) =
        discovery::pinned_kind(&client, &GroupVersionKind::gvk("apps", "v1", "Deployment")).await?;
    assert_eq!((resource, &capabilities.scope), (ApiResource::erase::<Deployment>(&()), &Scope::Namespaced));
    assert!(capabilities.supports_operation(verbs::WATCH));
    assert!(
        capabilities
            .subresources
            .iter()
            .any(|(scale, _)| scale.plural == "scale" && scale.group == "autoscaling")
    );
    let (_, nodes) =
        discovery::group(&client, "").await?.recommended_kind("Node").ok_or("nodes are built in")?;
    assert_eq!(nodes.scope, Scope::Cluster);

    let kind = discovery::pinned_kind(&client, &GroupVersionKind::gvk("apps", "v1", "Absent")).await;
    assert!(matches!(kind, Err(Error::Discovery(DiscoveryError::MissingKind(_)))));
    let group = discovery::group(&client, "absent.example.com").await;
    assert!(matches!(group, Err(Error::Discovery(DiscoveryError::MissingApiGroup(_)))));
    assert_eq!(client.apiserver_version().await?.major, "1");
    Ok(())
}

#[tokio::test]
async fn a_broken_group_is_reported_and_the_rest_is_discovered() -> Outcome {
    let cluster = ControlPlane::start().await?;
    let client = cluster.client().await?;
    let without_a_backend = from_json::<APIService>(json!({
        "metadata": { "name": "v1.broken.example.com" },
        "spec": {
            "group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": { "namespace": "default", "name": "absent" },
        },
    }));
    let services = Api::<APIService>::all(client.clone());
    services.create(&PostParams::default(), &without_a_backend).await?;

    for aggregated in [false, true] {
        let found = eventually("the broken group to be listed", || async {
            let discovery = Discovery::new(client.clone());
            let found = if aggregated { discovery.run_aggregated().await } else { discovery.run().await };
            Some(found.expect("discovery as a whole succeeds")).filter(|found| !found.failures().is_empty())
        })
        .await;
        let [failure] = found.failures() else { panic!("{:?}", found.failures()) };
        assert_eq!(failure.group_version.api_version(), "broken.example.com/v1");
        assert!(!found.has_group("broken.example.com"));
        assert!(found.resolve_gvk(&GroupVersionKind::gvk("apps", "v1", "Deployment")).is_some());
    }
    Ok(())
}

/// Only an aggregated server sends such documents, and the control plane cannot reach one.
#[tokio::test]
async fn documents_are_read_whatever_type_they_claim() -> Outcome {
    for (kind, api_version) in
        [(json!(""), json!("v1alpha3")), (json!("List"), json!("")), (json!(null), json!(1))]
    {
        let version = json!({ "groupVersion": "odd.test/v1alpha3", "version": "v1alpha3" });
        let document = json!({
            "kind": kind, "apiVersion": api_version,
            "versions": ["v1"],
            "groups": [{ "kind": kind, "apiVersion": api_version, "name": "odd.test", "versions": [version] }],
            "groupVersion": "odd.test/v1alpha3",
            "resources": [
                { "name": "widgets", "kind": "Widget", "namespaced": true, "verbs": null },
                { "name": "widgets/console", "kind": "", "singularName": "", "verbs": null },
            ],
        });
        let service = tower::service_fn(move |_: Request<Body>| {
            let body = Body::from(document.to_string().into_bytes());
            std::future::ready(http::Response::builder().body(body))
        });
        let client = Client::new(service, "default");

        let list = client.list_api_group_resources("odd.test/v1alpha3").await?;
        let names: Vec<_> = list.resources.iter().map(|resource| &resource.name).collect();
        assert_eq!(names, ["widgets", "widgets/console"]);
        assert_eq!(list.group_version, "odd.test/v1alpha3");
        assert_eq!(client.list_core_api_resources("v1").await?, list);
        assert_eq!(client.list_core_api_versions().await?.versions, ["v1"]);
        assert_eq!(client.list_api_groups().await?.groups[0].versions[0].version, "v1alpha3");
        assert!(discovery::group(&client, "odd.test").await?.recommended_kind("Widget").is_some());
    }
    Ok(())
}

#[tokio::test]
async fn documents_are_returned_whole_and_a_version_cannot_name_another_path() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let client = cluster.client().await?;
    let get = |path| Request::get(path).body(Vec::new());
    assert_eq!(
        client.list_api_group_resources("apps/v1").await?,
        client.request(get("/apis/apps/v1")?).await?
    );
    assert_eq!(client.list_core_api_versions().await?, client.request(get("/api")?).await?);
    let apps = client.list_api_groups().await?.groups.into_iter().find(|group| group.name == "apps");
    assert_eq!(apps, Some(client.request(get("/apis/apps")?).await?));

    for api_version in ["apps/v1/deployments", "../v1", "apps/"] {
        let outcome = client.list_api_group_resources(api_version).await;
        assert!(matches!(outcome, Err(Error::BuildRequest(_))), "{api_version}: {outcome:?}");
    }
    Ok(())
}
