//! The whole operator, in a cluster where its workloads run.

use std::future::pending;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube_client::{Api, CustomResourceExt};
use kube_testkit::{Behavior, Pods, WholeCluster, eventually};

use super::{Bundle, Flags, Setup, bundle::BundleSpec, manager};

const MANIFESTS: &str = "
apiVersion: batch/v1
kind: Job
metadata: { name: migrate }
spec: { template: { spec: { restartPolicy: Never, containers: [{ name: main, image: migrate }] } } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, annotations: { kube-runtime/stage: 1 } }
spec:
  selector: { matchLabels: &labels { app: web } }
  template: { metadata: { labels: *labels }, spec: { containers: [{ name: main, image: web }] } }
";

#[tokio::test]
async fn a_bundle_is_ready_once_its_job_has_ended_and_its_pods_run() -> anyhow::Result<()> {
    let cluster = WholeCluster::start().await?;
    cluster.install_crd(&Bundle::crd()).await?;
    let client = cluster.client().await?;
    tokio::spawn(manager(&Setup::new(client.clone(), Flags::default())).shutdown_on(pending()).run());
    let bundles = Api::default_namespaced(client.clone());
    let reports = async |status: &str, text: &str| {
        eventually(text, || async {
            let bundle: Bundle = bundles.get("shop").await.ok()?;
            bundle
                .status?
                .conditions
                .pop()
                .filter(|ready| ready.status == status && ready.message.contains(text))
        })
        .await
    };

    cluster.pods(Pods::with_image("migrate"), Behavior::never_ready());
    bundles.apply("test", &Bundle::new("shop", BundleSpec { manifests: MANIFESTS.to_owned() })).await?;
    reports("False", "migrate").await;
    assert_eq!(Api::<Deployment>::default_namespaced(client.clone()).get_opt("web").await?, None);
    cluster.pods(Pods::with_image("migrate"), Behavior::exiting(0));
    reports("True", "all objects are ready").await;

    bundles.delete("shop", &Default::default()).await?;
    let pods = Api::<Pod>::default_namespaced(client);
    eventually("the pods to go", || async {
        pods.list(&Default::default()).await.is_ok_and(|it| it.items.is_empty())
    })
    .await;
    Ok(())
}
