//! The indexes at `/api` and `/apis`, which in their aggregated form describe every kind.

use http::{Request, header};
pub(super) use kube_core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2 as ACCEPT;
use kube_core::{
    GroupVersion,
    discovery::v2::{APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery},
};
use serde::Deserialize;

use super::{
    ApiCapabilities, ApiResource, IndexedGroup, IndexedVersion, Scope, ServedKind, documents, legacy,
};
use crate::{Client, Error, Result, decode::malformed};

/// An index in whichever form the server chose.
#[derive(Deserialize)]
pub(super) struct Index {
    /// The aggregated form.
    items: Option<Vec<APIGroupDiscovery>>,
    /// The legacy form of `/api`.
    versions: Option<Vec<String>>,
    /// The legacy form of `/apis`.
    groups: Option<Vec<documents::Group>>,
}

impl Client {
    /// The groups other than the core group, with all their kinds.
    pub async fn list_api_groups_aggregated(&self) -> Result<APIGroupDiscoveryList> {
        self.aggregated_index("/apis").await
    }

    /// The core group, with all its kinds.
    pub async fn list_core_api_versions_aggregated(&self) -> Result<APIGroupDiscoveryList> {
        self.aggregated_index("/api").await
    }

    async fn aggregated_index(&self, path: &str) -> Result<APIGroupDiscoveryList> {
        let request =
            Request::get(path).header(header::ACCEPT, ACCEPT).body(Vec::new()).map_err(Error::HttpError)?;
        let items = self
            .request::<Index>(request)
            .await?
            .items
            .ok_or_else(|| malformed("it is not aggregated discovery"))?;
        Ok(APIGroupDiscoveryList { metadata: None, items })
    }
}

impl Index {
    pub(super) fn groups(self) -> impl Iterator<Item = IndexedGroup> {
        let core = self.versions.map(|versions| legacy::indexed_by_name(String::new(), versions));
        let named = self.groups.into_iter().flatten().map(|group| legacy::indexed_group(group.into()));
        self.items.into_iter().flatten().map(indexed_group).chain(core).chain(named)
    }
}

fn indexed_group(group: APIGroupDiscovery) -> IndexedGroup {
    let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
    let versions = group.versions.into_iter().map(|entry| {
        let version = entry.version.unwrap_or_default();
        if entry.freshness.as_deref() == Some("Stale") {
            return (version, IndexedVersion::Stale);
        }
        let within = GroupVersion::gv(&name, &version);
        let kinds = entry.resources.into_iter().filter_map(|entry| served_kind(entry, &within));
        (version, IndexedVersion::Kinds(kinds.collect()))
    });
    IndexedGroup { versions: versions.collect(), name }
}

/// `None` for an entry that exists only to hold subresources.
fn served_kind(entry: APIResourceDiscovery, within: &GroupVersion) -> Option<ServedKind> {
    let kind = entry.response_kind?.kind.filter(|kind| !kind.is_empty())?;
    let scope = if entry.scope.as_deref() == Some("Namespaced") { Scope::Namespaced } else { Scope::Cluster };
    let capabilities =
        |operations, subresources| ApiCapabilities { scope: scope.clone(), subresources, operations };
    let subresources = entry.subresources.into_iter().map(|entry| {
        let response = entry.response_kind.unwrap_or_default();
        let [group, version, kind] =
            [response.group, response.version, response.kind].map(Option::unwrap_or_default);
        let group_version = if version.is_empty() { within.clone() } else { GroupVersion { group, version } };
        let name = entry.subresource.unwrap_or_default();
        (
            ApiResource::from_gvk_with_plural(&group_version.with_kind(&kind), &name),
            capabilities(entry.verbs, Vec::new()),
        )
    });
    Some(ServedKind {
        resource: ApiResource::from_gvk_with_plural(
            &within.clone().with_kind(&kind),
            &entry.resource.unwrap_or_default(),
        ),
        capabilities: capabilities(entry.verbs, subresources.collect()),
        singular: entry.singular_resource.unwrap_or_default(),
        short_names: entry.short_names,
    })
}
