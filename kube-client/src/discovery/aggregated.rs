//! The indexes at `/api` and `/apis`, which in their aggregated form describe every kind.

use kube_core::{GroupVersion, ObjectMeta};
use serde::Deserialize;

use super::{
    ApiCapabilities, ApiResource, IndexedGroup, IndexedVersion, Scope, ServedKind, documents, legacy,
};

pub(super) const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// An index in whichever form the server chose.
#[derive(Deserialize)]
pub(super) struct Index {
    /// The aggregated form.
    items: Option<Vec<Group>>,
    /// The legacy form of `/api`.
    versions: Option<Vec<String>>,
    /// The legacy form of `/apis`.
    groups: Option<Vec<documents::Group>>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Option<ObjectMeta>,
    versions: Option<Vec<Version>>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    resources: Option<Vec<ResourceEntry>>,
    freshness: Option<String>,
}

/// A resource or a subresource.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ResourceEntry {
    #[serde(alias = "subresource")]
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    singular_resource: String,
    verbs: Option<Vec<String>>,
    short_names: Option<Vec<String>>,
    subresources: Option<Vec<ResourceEntry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    group: String,
    version: String,
    kind: String,
}

impl Index {
    pub(super) fn groups(self) -> impl Iterator<Item = IndexedGroup> {
        let core = self.versions.map(|versions| legacy::indexed_by_name(String::new(), versions));
        let named = self.groups.into_iter().flatten().map(|group| legacy::indexed_group(group.into()));
        self.items.into_iter().flatten().map(Group::into_indexed).chain(core).chain(named)
    }
}

impl Group {
    fn into_indexed(self) -> IndexedGroup {
        let name = self.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        let versions = self.versions.into_iter().flatten().map(|version| {
            if version.freshness.as_deref() == Some("Stale") {
                return (version.version, IndexedVersion::Stale);
            }
            let within = GroupVersion::gv(&name, &version.version);
            let kinds = version.resources.into_iter().flatten().filter_map(|entry| entry.into_kind(&within));
            (version.version, IndexedVersion::Kinds(kinds.collect()))
        });
        IndexedGroup { versions: versions.collect(), name }
    }
}

impl ResourceEntry {
    /// `None` for an entry that exists only to hold subresources.
    fn into_kind(self, within: &GroupVersion) -> Option<ServedKind> {
        let kind = self.response_kind.filter(|response| !response.kind.is_empty())?.kind;
        let scope = if self.scope == "Namespaced" { Scope::Namespaced } else { Scope::Cluster };
        let capabilities = |verbs: Option<_>, subresources| ApiCapabilities {
            scope: scope.clone(),
            subresources,
            operations: verbs.unwrap_or_default(),
        };
        let subresources = self.subresources.into_iter().flatten().map(|entry| {
            let ResponseKind { group, version, kind } = entry.response_kind.unwrap_or_default();
            let group_version =
                if version.is_empty() { within.clone() } else { GroupVersion { group, version } };
            let resource =
                ApiResource::from_gvk_with_plural(&group_version.with_kind(&kind), &entry.resource);
            (resource, capabilities(entry.verbs, Vec::new()))
        });
        Some(ServedKind {
            resource: ApiResource::from_gvk_with_plural(&within.clone().with_kind(&kind), &self.resource),
            capabilities: capabilities(self.verbs, subresources.collect()),
            singular: self.singular_resource,
            short_names: self.short_names.unwrap_or_default(),
        })
    }
}
