use kube_core::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

/// A web page, and the servers for it.
#[derive(CustomResource, KubeSchema, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"))]
pub(crate) struct SiteSpec {
    /// The host name under which the page is published.
    #[x_kube(immutable)]
    pub(crate) host: String,
    /// The page.
    pub(crate) html: String,
}

#[derive(KubeSchema, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SiteStatus {
    pub(crate) observed_generation: Option<i64>,
    pub(crate) ready_replicas: i32,
}
