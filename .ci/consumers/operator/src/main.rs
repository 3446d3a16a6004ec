//! An operator that marks ConfigMaps, with its own test.

use k8s_controller::{Context, Controller, TraceMetadata};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{controller::Action, watcher};

struct Marker;

#[async_trait::async_trait]
impl Context for Marker {
    type Resource = ConfigMap;
    type Error = kube_client::Error;

    async fn apply(
        &self,
        client: Client,
        object: &ConfigMap,
        _: &mut TraceMetadata,
    ) -> Result<Option<Action>, Self::Error> {
        let mark = Patch::Merge(serde_json::json!({ "data": { "seen": "yes" } }));
        let api = Api::<ConfigMap>::namespaced(client, &object.namespace().unwrap_or_default());
        api.patch(&object.name_any(), &PatchParams::default(), &mark).await?;
        Ok(None)
    }
}

async fn operate(client: Client, namespace: String) {
    Controller::namespaced(client, Marker, &namespace, watcher::Config::default()).run().await;
}

#[tokio::main]
async fn main() -> Result<(), kube_client::Error> {
    operate(Client::try_default().await?, "default".to_owned()).await;
    Ok(())
}

#[tokio::test]
async fn it_marks_config_maps() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = kube_testkit::ControlPlane::start().await?;
    let (client, namespace) = (cluster.client().await?, cluster.namespace().await?);
    tokio::spawn(operate(client.clone(), namespace.clone()));
    let api = Api::<ConfigMap>::namespaced(client, &namespace);
    api.create(&Default::default(), &serde_json::from_str(r#"{"metadata":{"name":"a"}}"#)?).await?;
    kube_testkit::eventually("the mark", || async { api.get("a").await.ok()?.data?.remove("seen") }).await;

    // The other consumer needs a server too.
    let listed = std::process::Command::new(std::env::var("LISTER")?)
        .env("KUBECONFIG", cluster.kubeconfig_path())
        .output()?;
    assert!(String::from_utf8(listed.stdout)?.lines().any(|name| name == namespace));
    Ok(())
}
