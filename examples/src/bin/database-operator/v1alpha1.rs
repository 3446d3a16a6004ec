//! The first version of the API, in which `replicas` is called `size`.

use kube_core::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::database::{self as v1, DatabaseStatus};

/// A replicated database, with a password, configuration and backups.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, KubeSchema)]
#[kube(
    group = "db.example.com",
    version = "v1alpha1",
    kind = "Database",
    namespaced,
    status = "DatabaseStatus"
)]
pub(crate) struct DatabaseSpec {
    /// The container image of the replicas and of the backups.
    #[schemars(length(min = 1))]
    image: String,
    /// The number of replicas, which is 1 by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1000))]
    size: Option<i32>,
    /// The name of a ConfigMap in this namespace, whose data each replica's ConfigMap holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    config: Option<String>,
    /// Any text. Each new one starts one backup Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    backup: Option<String>,
    /// The storage engine. It cannot be changed, added or removed later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    // The server checks a request against the rules of its own version alone.
    #[x_kube(immutable)]
    engine: Option<String>,
}

impl From<Database> for v1::Database {
    fn from(Database { metadata, spec, status }: Database) -> Self {
        let DatabaseSpec { image, size, config, backup, engine } = spec;
        Self { metadata, spec: v1::DatabaseSpec { image, replicas: size, config, backup, engine }, status }
    }
}

impl From<v1::Database> for Database {
    fn from(v1::Database { metadata, spec, status }: v1::Database) -> Self {
        let v1::DatabaseSpec { image, replicas, config, backup, engine } = spec;
        Self { metadata, spec: DatabaseSpec { image, size: replicas, config, backup, engine }, status }
    }
}
