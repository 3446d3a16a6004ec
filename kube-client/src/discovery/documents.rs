//! The documents of legacy discovery, read without their `kind` and `apiVersion`.
//!
//! k8s-openapi's own types insist on the right values there. Aggregated servers send others, such as their own version or
//! an empty kind, and kubectl ignores them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceList {
    group_version: Option<String>,
    resources: Option<Vec<meta::APIResource>>,
}

impl From<ResourceList> for meta::APIResourceList {
    fn from(list: ResourceList) -> Self {
        Self {
            group_version: list.group_version.unwrap_or_default(),
            resources: list.resources.unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct GroupList {
    groups: Option<Vec<Group>>,
}

impl From<GroupList> for meta::APIGroupList {
    fn from(list: GroupList) -> Self {
        Self { groups: list.groups.into_iter().flatten().map(Into::into).collect() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Group {
    name: Option<String>,
    versions: Option<Vec<meta::GroupVersionForDiscovery>>,
    preferred_version: Option<meta::GroupVersionForDiscovery>,
    #[serde(rename = "serverAddressByClientCIDRs")]
    addresses: Option<Vec<meta::ServerAddressByClientCIDR>>,
}

impl From<Group> for meta::APIGroup {
    fn from(group: Group) -> Self {
        Self {
            name: group.name.unwrap_or_default(),
            versions: group.versions.unwrap_or_default(),
            preferred_version: group.preferred_version,
            server_address_by_client_cidrs: group.addresses,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct CoreVersions {
    versions: Option<Vec<String>>,
    #[serde(rename = "serverAddressByClientCIDRs")]
    addresses: Option<Vec<meta::ServerAddressByClientCIDR>>,
}

impl From<CoreVersions> for meta::APIVersions {
    fn from(core: CoreVersions) -> Self {
        Self {
            versions: core.versions.unwrap_or_default(),
            server_address_by_client_cidrs: core.addresses.unwrap_or_default(),
        }
    }
}
