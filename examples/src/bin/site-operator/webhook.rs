use k8s_controller::{
    cli::Setup,
    webhook::{Admission, Certificates, Hook, Server, Validator, Webhooks},
};
use kube_client::{Client, Result};

use crate::{directory, site::Site};

pub(crate) fn server(Setup { client, namespace, .. }: Setup) -> anyhow::Result<Server> {
    let hook = Hook::validator("hosts.sites.example.com", UnusedHosts(client.clone()));
    Ok(Server::new(&namespace, "site-operator", Webhooks::new().add(hook)?, Certificates::managed(client)))
}

struct UnusedHosts(Client);

#[async_trait::async_trait]
impl Validator for UnusedHosts {
    type Resource = Site;
    type Error = kube_client::Error;

    async fn create(&self, site: &Site, admission: &mut Admission) -> Result<()> {
        let hosts = directory::hosts(self.0.clone(), site).await?;
        if let Some((owner, _)) = hosts.iter().find(|(_, host)| **host == site.spec.host) {
            admission.deny_field("spec.host", format!("is taken by the Site {owner}"));
        }
        Ok(())
    }

    /// The host is immutable. By default an update is judged like a create, and would find its own entry.
    async fn update(&self, _: &Site, _: &Site, _: &mut Admission) -> Result<()> {
        Ok(())
    }
}
