use k8s_controller::{Context, Controller, Failure, Pass};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube_client::{Client, ResourceExt};
use kube_runtime::controller::Action;
use serde_json::{from_value, json};

use crate::site::Site;

pub(crate) fn controller(client: Client) -> Controller<Publisher> {
    let sites = Controller::namespaced_all(client, Publisher, Default::default());
    sites.with_name("sites").manages::<ConfigMap>().manages::<Deployment>()
}

pub(crate) struct Publisher;

#[async_trait::async_trait]
impl Context for Publisher {
    type Resource = Site;
    type Error = Failure;
    const CAN_BE_PLANNED: bool = true;

    async fn apply(&self, client: Client, site: &Site, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        pass.children().apply(page(site)?).await?;
        let servers = pass.children().apply(servers(site)?).await?;
        crate::directory::add(client, site).await?;

        let ready_replicas = servers.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        pass.set_status(site, |status| status.ready_replicas = ready_replicas).await?;
        Ok(None)
    }

    const FINALIZER_NAME: Option<&'static str> = Some("example.com/directory");

    async fn cleanup(&self, client: Client, site: &Site, _: &mut Pass) -> Result<Option<Action>, Failure> {
        crate::directory::remove(client, site).await?;
        Ok(None)
    }
}

fn page(site: &Site) -> serde_json::Result<ConfigMap> {
    from_value(json!({
        "metadata": { "name": format!("{}-page", site.name_any()) },
        "data": { "index.html": site.spec.html },
    }))
}

fn servers(site: &Site) -> serde_json::Result<Deployment> {
    let name = site.name_any();
    from_value(json!({
        "metadata": { "name": name },
        "spec": {
            "selector": { "matchLabels": { "site": name } },
            "template": {
                "metadata": { "labels": { "site": name } },
                "spec": {
                    "containers": [{
                        "name": "nginx",
                        "image": "nginx:1.29",
                        "volumeMounts": [{ "name": "page", "mountPath": "/usr/share/nginx/html" }],
                    }],
                    "volumes": [{ "name": "page", "configMap": { "name": format!("{name}-page") } }],
                },
            },
        },
    }))
}
