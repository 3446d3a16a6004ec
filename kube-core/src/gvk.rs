//! Names of API groups, kinds and resources.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::TypeMeta;

pub(crate) fn join_api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") }
}

/// The text is no `apiVersion`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is neither a version nor group/version")]
pub struct ParseGroupVersionError(pub String);

/// One version of an API group. It parses from an `apiVersion`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupVersion {
    /// The group, which is empty for the core group.
    pub group: String,
    /// The version.
    pub version: String,
}

impl GroupVersion {
    /// Names a version of a group.
    pub fn gv(group: &str, version: &str) -> Self {
        Self { group: group.to_owned(), version: version.to_owned() }
    }

    /// Names a kind in this version.
    pub fn with_kind(self, kind: &str) -> GroupVersionKind {
        GroupVersionKind { group: self.group, version: self.version, kind: kind.to_owned() }
    }

    /// The `apiVersion`, such as `apps/v1` or `v1`.
    pub fn api_version(&self) -> String {
        join_api_version(&self.group, &self.version)
    }
}

impl FromStr for GroupVersion {
    type Err = ParseGroupVersionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (group, version) = text.split_once('/').unwrap_or(("", text));
        if version.is_empty() || version.contains('/') {
            return Err(ParseGroupVersionError(text.to_owned()));
        }
        Ok(Self::gv(group, version))
    }
}

/// A kind in one version of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupVersionKind {
    /// The group, which is empty for the core group.
    pub group: String,
    /// The version.
    pub version: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
}

impl GroupVersionKind {
    /// Names a kind.
    pub fn gvk(group: &str, version: &str, kind: &str) -> Self {
        GroupVersion::gv(group, version).with_kind(kind)
    }

    /// The `apiVersion`, such as `apps/v1` or `v1`.
    pub fn api_version(&self) -> String {
        join_api_version(&self.group, &self.version)
    }
}

impl TryFrom<&TypeMeta> for GroupVersionKind {
    type Error = ParseGroupVersionError;

    fn try_from(types: &TypeMeta) -> Result<Self, Self::Error> {
        Ok(types.api_version.parse::<GroupVersion>()?.with_kind(&types.kind))
    }
}

impl TryFrom<TypeMeta> for GroupVersionKind {
    type Error = ParseGroupVersionError;

    fn try_from(types: TypeMeta) -> Result<Self, Self::Error> {
        Self::try_from(&types)
    }
}

/// A collection in one version of a group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupVersionResource {
    /// The group, which is empty for the core group.
    pub group: String,
    /// The version.
    pub version: String,
    /// The plural name, such as `deployments`.
    pub resource: String,
}

impl GroupVersionResource {
    /// Names a collection.
    pub fn gvr(group: &str, version: &str, resource: &str) -> Self {
        Self { group: group.to_owned(), version: version.to_owned(), resource: resource.to_owned() }
    }
}
