//! The operator's API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_core::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The defaulter writes this into a Database, and the reconciler assumes it where no webhook runs.
pub(crate) const DEFAULT_REPLICAS: i32 = 1;

/// A replicated database, with a password, configuration and backups.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, KubeSchema)]
#[kube(group = "db.example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[kube(printcolumn = r#"{"name":"Image","type":"string","jsonPath":".spec.image"}"#)]
#[kube(printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".spec.replicas"}"#)]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
pub(crate) struct DatabaseSpec {
    /// The container image of the replicas and of the backups.
    #[schemars(length(min = 1))]
    pub(crate) image: String,
    /// The number of replicas, which is 1 by default. Each gets a ConfigMap of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1000))]
    pub(crate) replicas: Option<i32>,
    /// The name of a ConfigMap in this namespace, whose data each replica's ConfigMap holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<String>,
    /// Any text. Each new one starts one backup Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) backup: Option<String>,
    /// The storage engine, which the containers get as ENGINE. It cannot be changed, added or removed later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[x_kube(immutable)]
    pub(crate) engine: Option<String>,
}

impl DatabaseSpec {
    pub(crate) fn replicas(&self) -> i32 {
        self.replicas.unwrap_or(DEFAULT_REPLICAS)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DatabaseStatus {
    /// The generation that the conditions speak of.
    pub(crate) observed_generation: Option<i64>,
    pub(crate) conditions: Vec<Condition>,
}
