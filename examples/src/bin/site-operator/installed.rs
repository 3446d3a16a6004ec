use k8s_controller::cli::Setup;
use kube_client::{Api, Client};
use kube_testkit::{ControlPlane, eventually};

use crate::{manager, operator, tests::site, webhook};

#[tokio::test]
async fn the_installed_operator_refuses_a_host_that_is_taken() -> anyhow::Result<()> {
    let cluster = ControlPlane::start().await?;
    let offline = operator(Setup::new(Client::offline("sites-system"), ())).await?;
    let manifests = offline.manifests("sites-system", "site-operator:1", ["run"])?;
    let installation = cluster.install(&manifests.to_yaml()?).await?;

    // This client has only the rights that the manifests grant. A free port on loopback replaces the pod's.
    let client = installation.client().await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    installation.add_endpoint(listener.local_addr()?);
    let server = webhook::server(Setup::new(client.clone(), ()))?.listen_on(listener);
    tokio::spawn(manager(client).webhooks(server).shutdown_on(std::future::pending()).run());

    let (sites, shop) = (Api::default_namespaced(cluster.client().await?), site("shop", "Open"));
    eventually("the webhook to answer", || sites.apply("test", &shop)).await;
    eventually("a status", || async { sites.get("shop").await.ok()?.status }).await;
    let refusal = sites.apply("test", &site("rival", "Also open")).await.unwrap_err();
    assert!(refusal.to_string().contains("is taken by the Site shop"), "{refusal}");
    Ok(())
}
