//! Whole objects that the real server sends as protobuf equal those that it sends as JSON.

use std::{collections::BTreeSet, fmt::Debug};

use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::{
    api::{
        self,
        core::v1::{ComponentStatus, ConfigMap},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api, Client, Discovery, Resource, ResourceExt,
    api::{
        ApiResource, DeserializeGuard, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch,
        PatchParams, WatchEvent,
    },
    client::ClientBuilder,
    discovery::{Scope, verbs},
};
use kube_testkit::{ControlPlane, FaultProxy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{Gadget, Outcome, config_map, from_the_start, next_change, sandbox};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const LABEL: &str = "fixture";
const NAMESPACE: &str = "default";

/// Creates the objects of the fixture, with their statuses.
async fn load_every_kind(client: &Client, discovery: &Discovery) -> Outcome {
    let objects: Vec<DynamicObject> = serde_saphyr::from_str(include_str!("../../fixtures/every-kind.yaml"))?;
    let mut refusals = Vec::new();
    for mut object in objects {
        let gvk = GroupVersionKind::try_from(object.types.as_ref().ok_or("an object has no kind")?)?;
        let (resource, capabilities) = discovery.resolve_gvk(&gvk).ok_or(format!("{gvk:?} is not served"))?;
        let namespace = (capabilities.scope == Scope::Namespaced).then_some(NAMESPACE);
        let api = Api::<DynamicObject>::in_scope(client.clone(), namespace, &resource)
            .with_field_validation(kube_client::api::ValidationDirective::Strict);
        object.labels_mut().insert(LABEL.into(), String::new());
        let mut written = api.create(&Default::default(), &object).await;
        if let (Ok(_), Some(status)) = (&written, object.data.get("status")) {
            let patch = Patch::Merge(json!({ "status": status }));
            written = api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await;
        }
        refusals.extend(written.err().map(|error| format!("{}: {error}", gvk.kind)));
    }
    assert!(refusals.is_empty(), "{refusals:#?}");
    Ok(())
}

struct Clients {
    protobuf: Client,
    json: Client,
}

/// Compares list, get and watch with the list in JSON. Gives the number of objects.
async fn compare<K>(clients: &Clients) -> Outcome<usize>
where
    K: Resource<DynamicType = ()> + DeserializeOwned + PartialEq + Debug + 'static,
{
    let api = |client: &Client| Api::<K>::in_scope(client.clone(), Some(NAMESPACE), &());
    let (protobuf, json) = (api(&clients.protobuf), api(&clients.json));
    let selection = ListParams::default().labels(LABEL);
    loop {
        let expected = json.list(&selection).await?.items;
        let listed = protobuf.list(&selection).await?.items;
        let (mut got, mut watched) = (Vec::new(), Vec::new());
        for object in &expected {
            got.push(protobuf.get(&object.name_any()).await?);
            watched.push(watch_until_it_reaches(&protobuf, object).await?);
        }
        // The server's own controllers write to a few kinds.
        if json.list(&selection).await?.items == expected {
            assert_eq!(listed, expected);
            assert_eq!(got, expected);
            assert_eq!(watched, expected);
            return Ok(expected.len());
        }
    }
}

/// The server's cache may lag, so older states can come first.
async fn watch_until_it_reaches<K: Resource + DeserializeOwned>(api: &Api<K>, state: &K) -> Outcome<K> {
    let version = |object: &K| object.resource_version().unwrap_or_default().parse::<u64>();
    let mut events = api.watch(&from_the_start().labels(LABEL), "0").await?;
    loop {
        if let WatchEvent::Added(seen) | WatchEvent::Modified(seen) = next_change(&mut events).await?
            && seen.uid() == state.uid()
            && version(&seen)? >= version(state)?
        {
            return Ok(seen);
        }
    }
}

type Comparison = for<'a> fn(&'a Clients) -> LocalBoxFuture<'a, Outcome<usize>>;

fn comparison_for(resource: &ApiResource) -> Option<Comparison> {
    macro_rules! among {
        ($($group:ident::$version:ident::{$($kind:ident),+})+) => {$($(
            if *resource == ApiResource::erase::<api::$group::$version::$kind>(&()) {
                return Some(|clients| compare::<api::$group::$version::$kind>(clients).boxed_local());
            }
        )+)+};
    }
    among! {
        admissionregistration::v1::{
            MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
            ValidatingWebhookConfiguration
        }
        apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet}
        autoscaling::v1::{HorizontalPodAutoscaler}
        autoscaling::v2::{HorizontalPodAutoscaler}
        batch::v1::{CronJob, Job}
        certificates::v1::{CertificateSigningRequest}
        coordination::v1::{Lease}
        core::v1::{
            ConfigMap, Endpoints, Event, LimitRange, Namespace, Node, PersistentVolume,
            PersistentVolumeClaim, Pod, PodTemplate, ReplicationController, ResourceQuota, Secret, Service,
            ServiceAccount
        }
        discovery::v1::{EndpointSlice}
        events::v1::{Event}
        flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration}
        networking::v1::{IPAddress, Ingress, IngressClass, NetworkPolicy, ServiceCIDR}
        node::v1::{RuntimeClass}
        policy::v1::{PodDisruptionBudget}
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding}
        resource::v1::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice}
        scheduling::v1::{PriorityClass}
        storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment, VolumeAttributesClass}
    }
    None
}

#[tokio::test]
async fn every_kind_that_the_server_serves_reads_the_same_in_both_formats() -> Outcome {
    // The objects are of every scope, and some change what a server admits. They have the newest fields.
    let cluster = ControlPlane::builder().kubernetes_at_least("1.34").start().await?;
    let mut without_protobuf = cluster.config().await?;
    without_protobuf.disable_protobuf = true;
    let proxy = FaultProxy::start(&cluster).await?;
    let clients = Clients { protobuf: proxy.client().await?, json: without_protobuf.try_into()? };
    let discovery = Discovery::new(clients.json.clone()).run().await?;
    load_every_kind(&clients.json, &discovery).await?;

    let mut on_json = BTreeSet::new();
    for group in discovery.groups() {
        for (resource, capabilities) in
            group.versions().flat_map(|version| group.versioned_resources(version))
        {
            if !capabilities.supports_operation(verbs::WATCH) {
                continue;
            }
            let Some(compare) = comparison_for(&resource) else {
                on_json.insert(resource.kind);
                continue;
            };
            let objects = compare(&clients).await?;
            assert!(objects > 0, "the fixture has no {}", resource.kind);
        }
    }
    assert_eq!(Vec::from_iter(on_json), ["APIService", "CustomResourceDefinition"]);
    // The one kind that cannot be watched. A list of it would have the server probe ports that are not the test's.
    let etcd_status = async |client: Client| Api::<ComponentStatus>::all(client).get("etcd-0").await;
    assert_eq!(etcd_status(clients.protobuf).await?, etcd_status(clients.json).await?);
    for request in proxy.requests() {
        assert!(request.content_type.starts_with(PROTOBUF), "{request:?}");
    }
    Ok(())
}

#[tokio::test]
async fn other_types_stay_on_json_and_one_setting_turns_protobuf_off() -> Outcome {
    #[derive(Debug, Deserialize, kube_core::Resource)]
    #[resource(inherit = ConfigMap)]
    struct OwnConfigMap {
        metadata: ObjectMeta,
    }

    let (direct, namespace) = sandbox().await?;
    Api::namespaced(direct, &namespace).create(&Default::default(), &config_map("a")).await?;
    let proxy = FaultProxy::start(&ControlPlane::shared().await?).await?;
    let (client, all) = (proxy.client().await?, ListParams::default());
    Api::<OwnConfigMap>::namespaced(client.clone(), &namespace).get("a").await?;
    Api::<DeserializeGuard<ConfigMap>>::namespaced(client.clone(), &namespace).get("a").await?;
    let resource = ApiResource::erase::<ConfigMap>(&());
    Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource).get("a").await?;
    Api::<Gadget>::namespaced(client.clone(), &namespace).list(&all).await?;
    Api::<CustomResourceDefinition>::all(client).list(&all.clone().labels("absent")).await?;

    let mut config = proxy.config().await?;
    let built = ClientBuilder::try_from(config.clone())?.disable_protobuf().build();
    config.disable_protobuf = true;
    for client in [built, config.try_into()?] {
        let maps = Api::<ConfigMap>::namespaced(client, &namespace);
        assert_eq!(maps.get("a").await?.data, config_map("a").data);
        assert_eq!(maps.list_metadata(&all.clone().fields(super::OWN_OBJECTS)).await?.items.len(), 1);
    }
    let requests = proxy.requests();
    assert!(requests.len() >= 9);
    assert!(requests.iter().all(|request| !request.accept.contains(PROTOBUF)), "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn writes_are_answered_in_protobuf_with_the_object_that_json_gives() -> Outcome {
    let (_, namespace) = sandbox().await?;
    let cluster = ControlPlane::shared().await?;
    let mut without_protobuf = cluster.config().await?;
    without_protobuf.disable_protobuf = true;
    let json = Api::<ConfigMap>::namespaced(without_protobuf.try_into()?, &namespace);
    let proxy = FaultProxy::start(&cluster).await?;
    let protobuf = Api::<ConfigMap>::namespaced(proxy.client().await?, &namespace);

    let mut created = protobuf.create(&Default::default(), &config_map("a")).await?;
    assert_eq!(created, json.get("a").await?);
    created.labels_mut().insert(LABEL.into(), "replaced".into());
    assert_eq!(protobuf.replace("a", &Default::default(), &created).await?, json.get("a").await?);
    let patch = Patch::Merge(json!({ "data": { "patched": "yes" } }));
    assert_eq!(protobuf.patch("a", &Default::default(), &patch).await?, json.get("a").await?);

    let requests = proxy.requests();
    assert_eq!(requests.len(), 3);
    assert!(requests.iter().all(|request| request.content_type.starts_with(PROTOBUF)), "{requests:?}");
    Ok(())
}

#[tokio::test]
async fn a_large_list_is_compressed_and_a_large_object_is_not() -> Outcome {
    let (_, namespace) = sandbox().await?;
    let proxy = FaultProxy::start(&ControlPlane::shared().await?).await?;
    let maps = Api::<ConfigMap>::namespaced(proxy.client().await?, &namespace);
    // The server compresses only an answer of more than 128 KiB.
    let large = ConfigMap { data: Some([("text".into(), "soup".repeat(100_000))].into()), ..config_map("a") };
    maps.create(&Default::default(), &large).await?;
    maps.get("a").await?;
    maps.list(&Default::default()).await?;
    let encodings: Vec<_> = proxy.requests().into_iter().map(|request| request.content_encoding).collect();
    assert_eq!(encodings, ["", "", "gzip"]);
    Ok(())
}
