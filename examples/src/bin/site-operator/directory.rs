use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, ResourceExt, Result, api::Patch};
use serde_json::json;

use crate::site::Site;

const NAME: &str = "directory";

fn api(client: Client, site: &Site) -> Api<ConfigMap> {
    Api::namespaced(client, &site.namespace().unwrap_or_default())
}

/// The host of each Site in the namespace of `site`, by the Site's name.
pub(crate) async fn hosts(client: Client, site: &Site) -> Result<BTreeMap<String, String>> {
    let directory = api(client, site).get_opt(NAME).await?;
    Ok(directory.and_then(|directory| directory.data).unwrap_or_default())
}

pub(crate) async fn add(client: Client, site: &Site) -> Result<()> {
    let mut entry = ConfigMap::default();
    entry.metadata.name = Some(NAME.to_owned());
    entry.data = Some([(site.name_any(), site.spec.host.clone())].into());
    // Each Site applies under a field manager of its own, so the other entries stay.
    api(client, site).apply(&site.name_any(), &entry).await?;
    Ok(())
}

pub(crate) async fn remove(client: Client, site: &Site) -> Result<()> {
    if hosts(client.clone(), site).await?.contains_key(&site.name_any()) {
        let removal = Patch::Merge(json!({ "data": { site.name_any(): null } }));
        api(client, site).patch(NAME, &Default::default(), &removal).await?;
    }
    Ok(())
}
