//! A controller of pod metadata that follows one edit to a pod, and one to its settings.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_client::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
};
use kube_runtime::{
    Controller, WatchStreamExt,
    controller::Action,
    metadata_watcher, predicates, reflector,
    settings::{Settings, Values},
    watcher,
};
use kube_testkit::ControlPlane;
use serde_json::json;
use tokio::sync::mpsc;

use super::{heading, step};

type PodMeta = PartialObjectMeta<Pod>;

#[derive(PartialEq, serde::Deserialize)]
struct Tuning {
    sidecar: String,
}

struct ReconcileContext {
    tuning: Settings<Tuning>,
    /// Each pod that was reconciled, with the sidecar image that it would have got.
    log: mpsc::UnboundedSender<(Arc<PodMeta>, String)>,
}

async fn reconcile(pod: Arc<PodMeta>, context: Arc<ReconcileContext>) -> Result<Action, Infallible> {
    let _ = context.log.send((pod, context.tuning.get().sidecar.clone()));
    Ok(Action::await_change())
}

pub(crate) async fn show(cluster: &ControlPlane, count: usize) -> Result<()> {
    let client = cluster.client().await?;
    let config_maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let default = Tuning { sidecar: "proxy:1".into() };
    let tuning =
        Settings::watch(config_maps.clone(), "tuning", Values::deserialize).or(default).start().await?;
    let (log, mut reconciled) = mpsc::unbounded_channel();

    let start = Instant::now();
    let (reader, writer) = reflector::store();
    let config = watcher::Config::default().without_managed_fields();
    let stream = reflector(writer, metadata_watcher(Api::<Pod>::all(client.clone()), config))
        .applied_objects()
        .predicate_filter(predicates::labels, Default::default());
    let runs = Controller::for_stream(stream, reader.clone()).reconcile_all_on(tuning.changes()).run(
        reconcile,
        |_, never, _| match *never {},
        Arc::new(ReconcileContext { tuning, log }),
    );
    let controller = tokio::spawn(runs.for_each(|_| async {}));

    let mut await_pods = async |count, wanted: &dyn Fn(&PodMeta, &str) -> bool| {
        let mut seen = HashSet::new();
        while seen.len() < count {
            let (pod, sidecar) =
                step("a reconcile", async { reconciled.recv().await.context("it ended") }).await?;
            seen.extend(pod.uid().filter(|_| wanted(&pod, &sidecar)));
        }
        anyhow::Ok(())
    };
    await_pods(count, &|_, _| true).await?;
    println!("listed and reconciled {count} pods in {:.0?}", start.elapsed());

    let pod = reader.find(|_| true).context("there is no pod")?;
    let pods = Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
    let (label, start) = (json!({ "metadata": { "labels": { "canary": "true" } } }), Instant::now());
    pods.patch_metadata(&pod.name_any(), &PatchParams::default(), &Patch::Merge(label)).await?;
    await_pods(1, &|pod, _| pod.labels().contains_key("canary")).await?;
    println!(
        "labelled {} canary=true: reconciled {:.0?} after the write began",
        pod.name_any(),
        start.elapsed()
    );

    heading("Live settings");
    let edit = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "tuning" }, "data": { "sidecar": "proxy:2" } });
    let start = Instant::now();
    config_maps.patch("tuning", &PatchParams::apply("demo"), &Patch::Apply(edit)).await?;
    await_pods(count, &|_, sidecar| sidecar == "proxy:2").await?;
    println!(
        "set sidecar=proxy:2 in a ConfigMap: all {count} pods reconciled with it in {:.0?}",
        start.elapsed()
    );
    controller.abort();
    Ok(())
}
