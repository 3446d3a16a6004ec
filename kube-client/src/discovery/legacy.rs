//! The form of discovery that has a document for each version of each group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, APIResource};
use kube_core::{GroupVersion, GroupVersionKind, Request, params::GetParams};

use super::{
    ApiCapabilities, ApiResource, IndexedGroup, IndexedVersion, Scope, ServedKind,
    documents::{CoreVersions, GroupList, ResourceList},
};
use crate::{Client, Result};

/// The documents of discovery, as the server sends them. [`Discovery`](super::Discovery) joins them.
impl Client {
    /// The groups other than the core group, with their versions.
    pub async fn list_api_groups(&self) -> Result<meta::APIGroupList> {
        self.get_path::<GroupList>("/apis").await.map(Into::into)
    }

    /// The versions of the core group.
    pub async fn list_core_api_versions(&self) -> Result<meta::APIVersions> {
        self.get_path::<CoreVersions>("/api").await.map(Into::into)
    }

    /// The resources of one version of a group, such as `apps/v1`.
    pub async fn list_api_group_resources(&self, api_version: &str) -> Result<meta::APIResourceList> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        resource_list(self, group, version).await
    }

    /// The resources of one version of the core group, such as `v1`.
    pub async fn list_core_api_resources(&self, version: &str) -> Result<meta::APIResourceList> {
        resource_list(self, "", version).await
    }
}

async fn resource_list(client: &Client, group: &str, version: &str) -> Result<meta::APIResourceList> {
    // The group and the version each go through `Request::get` as a name, which keeps it within one segment of the path.
    let get = |parent: &str, name| Request::new(parent).get(name, &GetParams::default());
    let request = match group {
        "" => get("/api", version)?,
        group => get(get("/apis", group)?.uri().path(), version)?,
    };
    client.request::<ResourceList>(request).await.map(Into::into)
}

pub(super) fn indexed_by_name(name: String, versions: Vec<String>) -> IndexedGroup {
    IndexedGroup {
        name,
        versions: versions.into_iter().map(|version| (version, IndexedVersion::NameOnly)).collect(),
    }
}

pub(super) fn indexed_group(group: meta::APIGroup) -> IndexedGroup {
    let mut versions = group.versions;
    // The sort is stable, so it only moves the preferred version to the front.
    versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
    indexed_by_name(group.name, versions.into_iter().map(|version| version.version).collect())
}

pub(super) async fn kinds(client: &Client, version: &GroupVersion) -> Result<Vec<ServedKind>> {
    let all = resource_list(client, &version.group, &version.version).await?.resources;
    let kind = |parent: &APIResource| {
        let (resource, mut capabilities) = describe(version, parent, &parent.name);
        for child in &all {
            if let Some((parent_name, name)) = child.name.split_once('/')
                && parent_name == parent.name
            {
                capabilities.subresources.push(describe(version, child, name));
            }
        }
        let short_names = parent.short_names.clone().unwrap_or_default();
        ServedKind { resource, capabilities, singular: parent.singular_name.clone(), short_names }
    };
    Ok(all.iter().filter(|resource| !resource.name.contains('/')).map(kind).collect())
}

fn describe(within: &GroupVersion, entry: &APIResource, plural: &str) -> (ApiResource, ApiCapabilities) {
    // A subresource may answer with a kind of another group, as `scale` does.
    let (group, version) = match &entry.version {
        Some(version) if plural != entry.name => (entry.group.as_deref().unwrap_or_default(), version),
        _ => (within.group.as_str(), &within.version),
    };
    let resource =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, &entry.kind), plural);
    let scope = if entry.namespaced { Scope::Namespaced } else { Scope::Cluster };
    (resource, ApiCapabilities { scope, subresources: Vec::new(), operations: entry.verbs.clone() })
}
