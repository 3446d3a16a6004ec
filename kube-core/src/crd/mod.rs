//! Custom resource definitions.
//!
//! With the `derive` feature, the type of a spec gives both a Rust type for the objects and their CRD:
//!
//! ```
//! # #[cfg(feature = "derive")] {
//! use kube_core::{CustomResource, CustomResourceExt};
//! use schemars::JsonSchema;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Backup", namespaced)]
//! struct BackupSpec {
//!     schedule: String,
//!     keep: Option<u32>,
//! }
//!
//! let nightly = Backup::new("nightly", BackupSpec { schedule: "@daily".into(), keep: Some(7) });
//! assert_eq!(Backup::crd().spec.names.plural, "backups");
//! # }
//! ```

mod compatibility;
mod narrowing;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

pub use self::compatibility::{BreakingChange, breaking_changes, fields_lost_in_storage};
use crate::ApiResource;

/// This module's items under the path that names the version of `apiextensions.k8s.io`.
pub mod v1 {
    pub use super::{CustomResourceExt, MergeError, merge_crds};
}

/// A kind that can give its own definition. `#[derive(CustomResource)]` implements it.
pub trait CustomResourceExt {
    /// The definition to install in a cluster, with this one version.
    ///
    /// # Panics
    ///
    /// The derived one panics if a hand-written schema gives a keyword a value of the wrong JSON type, or if an
    /// immutable field is free-form JSON, which the server cannot compare.
    fn crd() -> CustomResourceDefinition;

    /// The definition's name, such as `backups.example.com`.
    fn crd_name() -> &'static str;

    /// The kind's description for dynamic APIs.
    fn api_resource() -> ApiResource;

    /// The short names that kubectl accepts for the kind.
    fn shortnames() -> &'static [&'static str];
}

/// Why definitions could not be merged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MergeError {
    /// No definition was given.
    #[error("there are no CRDs to merge")]
    MissingCrds,
    /// No definition has the version that is to be stored.
    #[error("none of the CRDs has the storage version {0}")]
    MissingStoredApi(String),
    /// Two definitions have this version.
    #[error("version {0} is defined twice")]
    DuplicateVersion(String),
    /// The definitions differ in this property, so they are not of one kind.
    #[error("the CRDs differ in their {0}")]
    PropertyMismatch(String),
}

/// Joins the definitions of one kind's versions into one, which stores objects as `stored_version`.
///
/// That version comes first, and its definition supplies what all versions share, such as short names
/// and labels. The server converts between versions by changing `apiVersion` alone, unless you set
/// `spec.conversion` on the result.
pub fn merge_crds(
    mut crds: Vec<CustomResourceDefinition>,
    stored_version: &str,
) -> Result<CustomResourceDefinition, MergeError> {
    if crds.is_empty() {
        return Err(MergeError::MissingCrds);
    }
    let stored = crds.iter().position(|crd| crd.spec.versions.iter().any(|it| it.name == stored_version));
    let stored = stored.ok_or_else(|| MergeError::MissingStoredApi(stored_version.into()))?;
    let mut merged = crds.remove(stored);
    let ours = &mut merged.spec;
    for CustomResourceDefinition { spec: theirs, .. } in crds {
        let shared = [
            ("group", ours.group == theirs.group),
            ("kind", ours.names.kind == theirs.names.kind),
            ("plural", ours.names.plural == theirs.names.plural),
            ("scope", ours.scope == theirs.scope),
        ];
        if let Some((property, _)) = shared.into_iter().find(|(_, same)| !same) {
            return Err(MergeError::PropertyMismatch(property.into()));
        }
        for version in theirs.versions {
            if ours.versions.iter().any(|known| known.name == version.name) {
                return Err(MergeError::DuplicateVersion(version.name));
            }
            ours.versions.push(version);
        }
    }
    for version in &mut ours.versions {
        version.storage = version.name == stored_version;
    }
    ours.versions.sort_by_key(|version| !version.storage);
    Ok(merged)
}
