//! Installing and removing the manifests touches nothing of the user's.

use k8s_controller::{
    Controller, Manager,
    manifests::{Manifests, offline_client},
    webhook::{Certificates, Conversion, Server, Webhooks},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, PodTemplateSpec, ServiceAccount},
};
use kube_client::{
    Api, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_core::CustomResource;
use kube_runtime::Informer;
use kube_testkit::{ControlPlane, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    scene::{Running, Scene, Script},
    webhook::Scripted,
};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "installing.example.com", version = "v1", kind = "Batch", namespaced)]
struct BatchSpec {
    loaves: u32,
    /// Their schemas are more than an annotation holds.
    baker: Option<PodTemplateSpec>,
    packer: Option<PodTemplateSpec>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "installing.example.com", version = "v1alpha1", kind = "Batch", root = "OldBatch", namespaced)]
struct OldBatchSpec {
    count: u32,
}

impl From<OldBatch> for Batch {
    fn from(OldBatch { metadata, spec }: OldBatch) -> Self {
        Self { metadata, spec: BatchSpec { loaves: spec.count, baker: None, packer: None } }
    }
}

impl From<Batch> for OldBatch {
    fn from(Batch { metadata, spec }: Batch) -> Self {
        Self { metadata, spec: OldBatchSpec { count: spec.loaves } }
    }
}

fn server(namespace: &str, client: kube_client::Client) -> Server {
    let webhooks = Webhooks::new().convert(Conversion::<Batch>::new().with::<OldBatch>()).unwrap();
    Server::new(
        namespace,
        "bakery",
        webhooks.add(Scripted::default().hook()).unwrap(),
        Certificates::managed(client),
    )
}

fn manifests(namespace: &str) -> Manifests {
    let (client, script) = (offline_client(namespace), Script::<true, Batch>::new(&Default::default()));
    let controller = Controller::namespaced(client.clone(), script, namespace, Default::default());
    let manager = Manager::new("bakery").add(controller).webhooks(server(namespace, client));
    manager.manifests(namespace, "bakery:1", ["run"]).unwrap()
}

async fn kubectl(cluster: &ControlPlane, arguments: &[&str], text: String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let output =
        cluster.kubectl().await.unwrap().args(arguments).arg("-f").arg(file.path()).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_namespace_and_the_custom_resources_outlast_the_operator() {
    let cluster = ControlPlane::start().await.unwrap();
    let (client, namespace) = (cluster.client().await.unwrap(), cluster.namespace().await.unwrap());
    let namespaces = Api::<Namespace>::all(client.clone());
    let label = Patch::Merge(
        json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } }),
    );
    let before = namespaces.patch(&namespace, &PatchParams::default(), &label).await.unwrap();
    // An earlier release stored the old version.
    cluster.install_crd(&OldBatch::crd()).await.unwrap();
    for (name, finalizers) in [("plain", None), ("finalized", Some(vec![crate::scene::FINALIZER.to_owned()]))]
    {
        let mut old = OldBatch::new(name, OldBatchSpec { count: 7 });
        old.metadata.finalizers = finalizers;
        Api::namespaced(client.clone(), &namespace).create(&Default::default(), &old).await.unwrap();
    }

    let manifests = manifests(&namespace);
    let installation = cluster.install(&manifests.to_yaml().unwrap()).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    installation.add_endpoint(listener.local_addr().unwrap());
    let server = server(&namespace, installation.client().await.unwrap()).listen_on(listener);
    let operator = Running::start(Manager::new("bakery").webhooks(server)).await;
    let batches = Api::<Batch>::namespaced(client.clone(), &namespace);
    eventually("a conversion", || batches.get("plain")).await;

    for _ in 0..2 {
        manifests.uninstall(&client).await.unwrap();
    }
    drop(operator);
    let left = eventually("a list", || async { batches.list(&Default::default()).await }).await;
    assert_eq!(Vec::from_iter(left.iter().map(|batch| batch.spec.loaves)), [7, 7]);
    batches.delete("finalized", &Default::default()).await.unwrap();
    assert!(batches.get_opt("finalized").await.unwrap().is_none());
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &namespace);
    assert!(accounts.get_opt("bakery").await.unwrap().is_none());

    // The documented commands, of which only the first has anything to take over.
    kubectl(&cluster, &["apply", "--server-side", "--force-conflicts"], manifests.to_yaml().unwrap()).await;
    kubectl(&cluster, &["apply", "--server-side"], manifests.to_yaml().unwrap()).await;
    kubectl(&cluster, &["delete"], manifests.to_uninstall_yaml().unwrap()).await;
    assert!(Api::<Deployment>::namespaced(client, &namespace).get_opt("bakery").await.unwrap().is_none());
    assert_eq!(batches.get("plain").await.unwrap().name_any(), "plain");
    let after = namespaces.get(&namespace).await.unwrap();
    assert_eq!((after.labels(), &after.status), (before.labels(), &before.status));
}

#[tokio::test(start_paused = true)]
async fn an_informer_on_the_offline_client_has_nothing_to_log() {
    let client = offline_client("home");
    let informer = Informer::new(Api::<ConfigMap>::all(client), Default::default());
    tokio::time::sleep(std::time::Duration::from_secs(600)).await;
    assert!(informer.health().iter().all(|watch| watch.errors == 0), "{:?}", informer.health());
}

#[tokio::test]
async fn the_pod_leaves_its_user_to_the_cluster_and_listens_in_both_families() {
    let scene = Scene::new().await;
    let pod =
        manifests(&scene.namespace).deployment.spec.unwrap().template.spec.unwrap().security_context.unwrap();
    assert_eq!((pod.run_as_non_root, pod.run_as_user, pod.run_as_group), (Some(true), None, None));

    let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
    let manager =
        Manager::new("bakery").serve(([0, 0, 0, 0], port).into()).shutdown_on(std::future::pending());
    let _running = crate::scene::spawn(manager.run());
    eventually("IPv4", || TcpStream::connect(("127.0.0.1", port))).await;
    let has_ipv6 = TcpListener::bind("[::1]:0").await.is_ok();
    assert_eq!(TcpStream::connect(("::1", port)).await.is_ok(), has_ipv6);
}
