//! The operator under the test kit's convergence check, with faults in the hub and in a spoke.

use std::{error::Error, future::pending};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, CustomResourceExt};
use kube_runtime::{
    Clusters,
    clusters::{ManualProvider, Member},
};
use kube_testkit::{ControlPlane, convergence::Check};
use serde_json::{from_value, json};

use super::{NAME, Setup, Spread, manager};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

async fn operator([hub, east]: [Client; 2]) -> Outcome {
    let spokes = ManualProvider::new();
    spokes.add(Member::new("east", east));
    let namespace = hub.default_namespace().to_owned();
    let election = Setup::new(hub.clone(), ()).election(NAME);
    let manager = manager(hub, &namespace, Clusters::new("spokes", spokes)).await?.leader_election(election);
    // Without a trigger of its own, the manager would take over the test process's signals.
    Ok(manager.shutdown_on(pending()).run().await?)
}

async fn put_source(hub: Client, name: &str, text: &str) -> Outcome {
    let source = json!({ "metadata": { "name": name }, "data": { "text": text } });
    Api::<ConfigMap>::default_namespaced(hub).apply("test", &from_value(source)?).await?;
    Ok(())
}

async fn spread(hub: Client, source: &str) -> Outcome {
    put_source(hub.clone(), source, "soup").await?;
    let spread = Spread::new("news", from_value(json!({ "source": source }))?);
    Api::default_namespaced(hub).apply("test", &spread).await?;
    Ok(())
}

#[tokio::test]
async fn the_operator_converges_after_each_fault() -> Result<(), kube_testkit::Error> {
    let (hub, east) = tokio::try_join!(ControlPlane::shared(), ControlPlane::start())?;
    hub.install_crd(&Spread::crd()).await?;
    let report = Check::across([&hub, &east], operator)
        .step("spread", |[hub, _]| spread(hub, "menu"))
        .step("edit the source", |[hub, _]| put_source(hub, "menu", "stew"))
        .step("choose another source", |[hub, _]| spread(hub, "specials"))
        .step("delete", |[hub, _]| async move {
            Api::<Spread>::default_namespaced(hub).delete("news", &Default::default()).await?;
            Ok(())
        })
        .invariant("no copy outlives its Spread", |objects| {
            !objects.all::<Spread>().is_empty() || objects.in_cluster(1).all::<ConfigMap>().is_empty()
        })
        .concurrency(24)
        .run()
        .await?;
    assert!(report.survived > report.not_reached, "{report}");
    Ok(())
}
