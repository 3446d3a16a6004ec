//! The documents of aggregated discovery, in which one reply describes every kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::nullable::null_as_default;

/// The `Accept` header that asks `/api` or `/apis` for these documents, or else for the legacy ones.
pub const ACCEPT_AGGREGATED_DISCOVERY_V2: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// The groups under `/api` or `/apis`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct APIGroupDiscoveryList {
    /// The list's metadata, which is empty.
    pub metadata: Option<ListMeta>,
    /// The groups, in the server's order of priority.
    #[serde(deserialize_with = "null_as_default")]
    pub items: Vec<APIGroupDiscovery>,
}

/// One group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct APIGroupDiscovery {
    /// It holds the group's name, which the core group lacks.
    pub metadata: Option<ObjectMeta>,
    /// The versions, of which the first is preferred.
    #[serde(deserialize_with = "null_as_default")]
    pub versions: Vec<APIVersionDiscovery>,
}

/// One version of a group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct APIVersionDiscovery {
    /// Its name, such as `v1`.
    pub version: Option<String>,
    /// Its kinds.
    #[serde(deserialize_with = "null_as_default")]
    pub resources: Vec<APIResourceDiscovery>,
    /// `Current`, or `Stale` if the server behind it did not answer.
    pub freshness: Option<String>,
}

/// One kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct APIResourceDiscovery {
    /// Its plural.
    pub resource: Option<String>,
    /// What it answers with. An entry that only holds subresources has none.
    pub response_kind: Option<GroupVersionKind>,
    /// `Cluster` or `Namespaced`.
    pub scope: Option<String>,
    /// Its singular.
    pub singular_resource: Option<String>,
    /// What can be done with it.
    #[serde(deserialize_with = "null_as_default")]
    pub verbs: Vec<String>,
    /// Its abbreviations.
    #[serde(deserialize_with = "null_as_default")]
    pub short_names: Vec<String>,
    /// The names under which kubectl lists it with others, such as `all`.
    #[serde(deserialize_with = "null_as_default")]
    pub categories: Vec<String>,
    /// Its subresources.
    #[serde(deserialize_with = "null_as_default")]
    pub subresources: Vec<APISubresourceDiscovery>,
}

/// One subresource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct APISubresourceDiscovery {
    /// Its name, such as `status`.
    pub subresource: Option<String>,
    /// What it answers with.
    pub response_kind: Option<GroupVersionKind>,
    /// The kinds that can be sent to it.
    #[serde(deserialize_with = "null_as_default")]
    pub accepted_types: Vec<GroupVersionKind>,
    /// What can be done with it.
    #[serde(deserialize_with = "null_as_default")]
    pub verbs: Vec<String>,
}

/// A kind. An empty group and version stand for those of the entry around it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupVersionKind {
    /// The group.
    pub group: Option<String>,
    /// The version.
    pub version: Option<String>,
    /// The kind.
    pub kind: Option<String>,
}
