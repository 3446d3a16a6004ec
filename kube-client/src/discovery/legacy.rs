//! The form of discovery that has a document for each version of each group.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self as meta, APIResource};
use kube_core::{GroupVersion, GroupVersionKind, Request, params::GetParams};
use serde::Deserialize;

use super::{ApiCapabilities, ApiResource, Kind, Listed, Listing, Scope};
use crate::{Client, Result};

/// Aggregated servers do not all fill in the `kind` and `apiVersion` of this document as they should.
#[derive(Deserialize)]
struct ResourceList {
    resources: Option<Vec<APIResource>>,
}

pub(super) fn listed(name: String, versions: Vec<String>) -> Listed {
    Listed { name, versions: versions.into_iter().map(|version| (version, Listing::NameOnly)).collect() }
}

pub(super) fn listed_group(group: meta::APIGroup) -> Listed {
    let mut versions = group.versions;
    versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
    listed(group.name, versions.into_iter().map(|version| version.version).collect())
}

pub(super) async fn kinds(client: &Client, version: &GroupVersion) -> Result<Vec<Kind>> {
    // The builders keep each name inside its own segment of the path.
    let request = match version.group.as_str() {
        "" => Request::new("/api").get(&version.version, &GetParams::default()),
        group => Request::new("/apis").get_subresource(&version.version, group),
    };
    let all = client.request::<ResourceList>(request?).await?.resources.unwrap_or_default();
    let kind = |parent: &APIResource| {
        let (resource, mut capabilities) = describe(version, parent, &parent.name);
        for child in &all {
            if let Some((_, name)) = child.name.split_once('/').filter(|(of, _)| *of == parent.name) {
                capabilities.subresources.push(describe(version, child, name));
            }
        }
        let short_names = parent.short_names.clone().unwrap_or_default();
        Kind { resource, capabilities, singular: parent.singular_name.clone(), short_names }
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
