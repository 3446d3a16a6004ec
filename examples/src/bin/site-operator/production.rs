use k8s_controller::{
    LeaderElection, Manager,
    manifests::offline_client,
    webhook::{Certificates, Hook, Server, Webhooks},
};
use kube_client::Client;

use crate::webhook::UnusedHosts;

const NAME: &str = "site-operator";
const NAMESPACE: &str = "sites-system";

fn webhook_server(client: Client) -> anyhow::Result<Server> {
    let hook = Hook::validator("hosts.sites.example.com", UnusedHosts(client.clone()));
    Ok(Server::new(NAMESPACE, NAME, Webhooks::new().add(hook)?, Certificates::managed(client)))
}

fn replica(client: Client, pod_name: &str) -> anyhow::Result<Manager> {
    Ok(crate::manager(client.clone())
        .leader_election(LeaderElection::new(client.clone(), NAMESPACE, NAME, pod_name))
        .webhooks(webhook_server(client)?)
        .serve("0.0.0.0:8080".parse()?))
}

pub(crate) fn manifests(image: &str) -> anyhow::Result<String> {
    Ok(replica(offline_client(NAMESPACE), "unused")?.manifests(NAMESPACE, image, ["run"])?.to_yaml()?)
}

pub(crate) async fn uninstall() -> anyhow::Result<()> {
    let manifests = replica(offline_client(NAMESPACE), "unused")?.manifests(NAMESPACE, "unused", ["run"])?;
    Ok(manifests.uninstall(&Client::try_default().await?).await?)
}

pub(crate) async fn run() -> anyhow::Result<()> {
    // In a pod, the host name is the pod's name.
    let pod_name = std::env::var("HOSTNAME")?;
    Ok(replica(Client::try_default().await?, &pod_name)?.run().await?)
}

#[tokio::test]
async fn the_installed_operator_refuses_a_host_that_is_taken() -> anyhow::Result<()> {
    use kube_testkit::{ControlPlane, eventually};

    use crate::tests::site;

    let cluster = ControlPlane::start().await?;
    let installation = cluster.install(&manifests("site-operator:1")?).await?;
    // This client has only the rights that the manifests grant. Free ports on loopback replace the pod's.
    let client = installation.client().await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    installation.add_endpoint(listener.local_addr()?);
    let manager = replica(client.clone(), "pod-1")?
        .webhooks(webhook_server(client)?.listen_on(listener))
        .serve("127.0.0.1:0".parse()?);
    tokio::spawn(manager.shutdown_on(std::future::pending()).run());

    let (sites, shop) = (kube_client::Api::default_namespaced(cluster.client().await?), site("shop", "Open"));
    eventually("the webhook to answer", || sites.apply("test", &shop)).await;
    eventually("a status", || async { sites.get("shop").await.ok()?.status }).await;
    let refusal = sites.apply("test", &site("rival", "Also open")).await.unwrap_err();
    assert!(refusal.to_string().contains("is taken by the Site shop"), "{refusal}");
    Ok(())
}
