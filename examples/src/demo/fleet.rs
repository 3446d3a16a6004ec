//! An observed controller that copies a ConfigMap from a hub to each spoke, while one spoke joins.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use futures::StreamExt;
use k8s_controller::{Context, Controller, Outcome, TraceMetadata};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::PartialObjectMeta,
};
use kube_runtime::{
    Cluster, Clusters,
    clusters::KubeconfigSecrets,
    controller::Action,
    owner::{OwnerStamp, StampError},
    wait::await_condition,
    watcher,
};
use kube_testkit::ControlPlane;
use serde_json::json;

use super::{heading, step, tally::Tally};

const NAME: &str = "greeting";
const LABEL: &str = "demo.example.com/spread";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] kube_client::Error),
    #[error(transparent)]
    Stamp(#[from] StampError),
}

struct Copier {
    hub: Cluster,
    spokes: Clusters,
}

fn config_maps(client: Client) -> Api<ConfigMap> {
    Api::default_namespaced(client)
}

#[async_trait::async_trait]
impl Context for Copier {
    type Error = Error;
    type Resource = ConfigMap;

    const FINALIZER_NAME: Option<&'static str> = Some("demo.example.com/copies");

    async fn apply(
        &self,
        _: Client,
        source: &ConfigMap,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Error> {
        let labels = Some(source.labels().clone());
        let mut metadata = ObjectMeta { name: Some(source.name_any()), labels, ..ObjectMeta::default() };
        OwnerStamp::new(&self.hub, source)?.apply_to(&mut metadata);
        let copy = Patch::Apply(ConfigMap { metadata, data: source.data.clone(), ..ConfigMap::default() });
        for spoke in self.spokes.iter() {
            let step = trace.step("copy");
            config_maps(spoke.client()).patch(&source.name_any(), &PatchParams::apply("demo"), &copy).await?;
            step.finish(Outcome::Completed);
        }
        Ok(None)
    }

    async fn cleanup(
        &self,
        _: Client,
        source: &ConfigMap,
        trace: &mut TraceMetadata,
    ) -> Result<Option<Action>, Error> {
        for spoke in self.spokes.iter() {
            let step = trace.step("remove");
            match config_maps(spoke.client()).delete(&source.name_any(), &DeleteParams::default()).await {
                Ok(_) => step.finish(Outcome::Completed),
                Err(kube_client::Error::Api(status)) if status.is_not_found() => {
                    step.finish(Outcome::Skipped)
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(None)
    }
}

/// Waits until the ConfigMap is in a cluster, or is not.
async fn await_presence(cluster: &ControlPlane, present: bool) -> Result<()> {
    let is_so = move |object: Option<&ConfigMap>| object.is_some() == present;
    let api = config_maps(cluster.client().await?);
    step("the copy", async { Ok(await_condition(api, NAME, is_so).await.map(drop)?) }).await
}

pub(crate) async fn show(hub: &ControlPlane) -> Result<()> {
    let (east, west) = tokio::try_join!(ControlPlane::start(), ControlPlane::start())?;
    let client = hub.client().await?;
    let secrets = Api::<Secret>::default_namespaced(client.clone());
    let register = async |name: &str, spoke: &ControlPlane| {
        let metadata = json!({ "name": name, "labels": { LABEL: "true" } });
        let secret = json!({ "metadata": metadata, "stringData": { "kubeconfig": spoke.kubeconfig() } });
        anyhow::Ok(secrets.create(&PostParams::default(), &serde_json::from_value(secret)?).await?)
    };
    register("east", &east).await?;

    let home = Clusters::new("hub", client.clone());
    let spokes = Clusters::new("spokes", KubeconfigSecrets::new(secrets.clone(), LABEL));
    spokes.wait_until_synced().await;
    let labelled = || watcher::Config::default().labels(LABEL);
    let copies = spokes.informer::<PartialObjectMeta<ConfigMap>>(labelled());
    let (tally, joins) = (Arc::new(Tally::default()), spokes.changes().map(drop));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let controller =
        Controller::for_informer(&home.informer(labelled()), Copier { hub: home.get("hub")?, spokes })
            .with_observer(tally.clone())
            .with_controller(|controller| {
                controller
                    .owns_informer(&copies)
                    .reconcile_all_on(joins)
                    .graceful_shutdown_on(async { drop(stopped.await) })
            });
    let controller = tokio::spawn(controller.run());

    let source =
        json!({ "metadata": { "name": NAME, "labels": { LABEL: "true" } }, "data": { "text": "hello" } });
    let start = Instant::now();
    config_maps(client.clone()).create(&PostParams::default(), &serde_json::from_value(source)?).await?;
    await_presence(&east, true).await?;
    println!("created a ConfigMap in the hub: copied to spokes/east in {:.0?}", start.elapsed());

    let start = Instant::now();
    register("west", &west).await?;
    await_presence(&west, true).await?;
    println!("spokes/west joined through a Secret: it had its copy in {:.0?}", start.elapsed());

    step("the spokes' caches", async { Ok(copies.wait_until_ready().await?) }).await?;
    let start = Instant::now();
    config_maps(east.client().await?).delete(NAME, &DeleteParams::default()).await?;
    await_presence(&east, true).await?;
    println!("deleted the copy in spokes/east: repaired in {:.0?}", start.elapsed());

    config_maps(client).delete(NAME, &DeleteParams::default()).await?;
    for cluster in [hub, &east, &west] {
        await_presence(cluster, false).await?;
    }
    println!("deleted the original: its finalizer removed both copies");
    drop(stop);
    controller.await?;

    heading("What those reconciles did");
    tally.print();
    Ok(())
}
