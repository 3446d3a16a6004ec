//! The operator under the test kit's convergence check.

use std::{error::Error, future::pending};

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube_client::{Api, Client, CustomResourceExt};
use kube_testkit::{ControlPlane, convergence::Check};

use super::{Bundle, Flags, NAME, Setup, bundle::BundleSpec, manager};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

const INSTALLED: &str = "
{ apiVersion: v1, kind: Secret, metadata: { name: key }, stringData: { key: one } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: app, annotations: { kube-runtime/stage: 1 } }, data: { version: '1' } }
";
const UPGRADED: &str = "
{ apiVersion: v1, kind: ServiceAccount, metadata: { name: app } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: app, annotations: { kube-runtime/stage: 1 } }, data: { version: '2' } }
";

async fn operator(client: Client) -> Outcome {
    let setup = Setup::new(client, Flags::default());
    let manager = manager(&setup).leader_election(setup.election(NAME));
    // Without a trigger of its own, the manager would take over the test process's signals.
    Ok(manager.shutdown_on(pending()).run().await?)
}

async fn put(client: Client, manifests: &str) -> Outcome {
    let bundle = Bundle::new("shop", BundleSpec { manifests: manifests.to_owned() });
    Api::default_namespaced(client).apply("test", &bundle).await?;
    Ok(())
}

#[tokio::test]
async fn the_operator_converges_after_each_fault() -> Result<(), kube_testkit::Error> {
    // A controller manager would add a ConfigMap and a ServiceAccount to each namespace.
    let cluster = ControlPlane::shared_local().await?;
    cluster.install_crd(&Bundle::crd()).await?;
    let report = Check::new(&cluster, operator)
        .step("install", |client| put(client, INSTALLED))
        .step("spoil the text", |client| put(client, "kind: ["))
        .step("upgrade to other kinds", |client| put(client, UPGRADED))
        .step("delete", |client| async move {
            Api::<Bundle>::default_namespaced(client).delete("shop", &Default::default()).await?;
            Ok(())
        })
        .invariant("the later stage never exists without the earlier", |objects| {
            let earlier = objects.all::<Secret>().len() + objects.all::<ServiceAccount>().len();
            objects.all::<ConfigMap>().len() <= earlier
        })
        .concurrency(24)
        .run()
        .await?;
    assert!(report.survived > report.not_reached, "{report}");
    Ok(())
}
