//! An operator with a classic fault, which the convergence check catches. Then the mended one explains an object.

use std::{future::pending, time::Duration};

use anyhow::{Result, bail, ensure};
use k8s_controller::{Context, Controller, Failure, Manager, Outcome, Pass};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use kube_runtime::controller::Action;
use kube_testkit::{ControlPlane, Error, convergence::Check};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{heading, step};

/// Issues one ticket, a Secret, for each ConfigMap.
struct Issuer {
    is_mended: bool,
}

#[async_trait::async_trait]
impl Context for Issuer {
    type Resource = ConfigMap;
    type Error = Failure;

    async fn apply(
        &self,
        client: Client,
        order: &ConfigMap,
        pass: &mut Pass,
    ) -> Result<Option<Action>, Failure> {
        let metadata = ObjectMeta { generate_name: Some("ticket-".into()), ..Default::default() };
        let ticket = Secret { metadata, ..Default::default() };
        let step = pass.step("issue");
        if self.is_mended {
            pass.children().create_once("ticket", || ticket).await?;
        } else if !order.annotations().contains_key("issued") {
            // The fault: whatever comes between these two writes leads to a second ticket.
            Api::default_namespaced(client.clone()).create(&Default::default(), &ticket).await?;
            let issued = Patch::Merge(json!({ "metadata": { "annotations": { "issued": "true" } } }));
            let orders = Api::<ConfigMap>::default_namespaced(client);
            orders.patch(&order.name_any(), &PatchParams::default(), &issued).await?;
        }
        step.finish(Outcome::Completed);
        Ok(None)
    }
}

fn controller(client: Client, issuer: Issuer) -> Controller<Issuer> {
    let namespace = client.default_namespace().to_owned();
    Controller::namespaced(client, issuer, &namespace, Default::default())
        .with_name("issuer")
        .with_field_manager("issuer")
        .manages::<Secret>()
}

async fn order(client: Client) -> kube_client::Result<()> {
    let metadata = ObjectMeta { name: Some("opera".into()), ..Default::default() };
    let order = ConfigMap { metadata, ..Default::default() };
    Api::default_namespaced(client).create(&Default::default(), &order).await.map(drop)
}

pub(crate) async fn show(cluster: &ControlPlane) -> Result<()> {
    println!("this operator creates a Secret with generateName, and then notes on its ConfigMap that it has");
    let faulty = |client| async {
        controller(client, Issuer { is_mended: false }).run().await;
        Ok(())
    };
    let check = Check::new(cluster, faulty).step("order", |client| async { Ok(order(client).await?) });
    match check.run().await {
        Err(Error::Convergence(failure)) if failure.fault().is_some() => println!("{failure}"),
        Err(other) => return Err(other.into()),
        Ok(report) => bail!("the check has missed the fault: {report}"),
    }

    heading("Why the mended operator reconciled");
    explain(cluster).await
}

async fn explain(cluster: &ControlPlane) -> Result<()> {
    let namespace = cluster.namespace().await?;
    let client = cluster.client().await?.with_default_namespace(&namespace);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    // It is meant for API servers, and makes any other GET just as well.
    let browser =
        Client::try_from(kube_client::Config::new(format!("http://{}", listener.local_addr()?).parse()?))?;
    let manager = Manager::new("tickets").serve_on(listener).explain(true).shutdown_on(pending());
    let manager = manager.add(controller(client.clone(), Issuer { is_mended: true }));
    let manager = AbortOnDropHandle::new(tokio::spawn(manager.run()));
    order(client).await?;

    let path = format!("/debug/objects/issuer/{namespace}/opera");
    let page = step("the object to come to rest", async {
        loop {
            ensure!(!manager.is_finished(), "the manager has ended");
            let page = browser.request_text(http::Request::get(&path).body(Vec::new())?).await;
            // The second pass is for the new Secret.
            match page {
                Ok(page) if page.contains("for its requeue") && page.contains("for: Secret") => {
                    return Ok(page);
                }
                _ => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    });
    print!("GET {path}\n{}", page.await?);
    Ok(())
}
