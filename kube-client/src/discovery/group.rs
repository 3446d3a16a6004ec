//! What was discovered about one group.

use std::{cmp::Reverse, collections::HashSet};

use kube_core::Version;

use super::{ApiCapabilities, ApiResource};

/// A kind in one version, with its other names.
#[derive(Clone, Debug)]
pub(super) struct ServedKind {
    pub(super) resource: ApiResource,
    pub(super) capabilities: ApiCapabilities,
    pub(super) singular: String,
    pub(super) short_names: Vec<String>,
}

impl ServedKind {
    pub(super) fn pair(&self) -> (ApiResource, ApiCapabilities) {
        (self.resource.clone(), self.capabilities.clone())
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        let names = [&self.resource.plural, &self.resource.kind, &self.singular];
        !name.is_empty() && names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether `qualifier` is this kind's `group` or `version.group`.
    pub(super) fn is_within(&self, qualifier: &str) -> bool {
        let ApiResource { group, version, .. } = &self.resource;
        qualifier == group || qualifier.split_once('.') == Some((version, group))
    }
}

#[derive(Clone, Debug)]
pub(super) struct ServedVersion {
    pub(super) name: String,
    pub(super) kinds: Vec<ServedKind>,
}

/// An API group, with the kinds in each of its versions.
#[derive(Clone, Debug)]
pub struct ApiGroup {
    name: String,
    preferred: String,
    /// The most stable first.
    versions: Vec<ServedVersion>,
}

impl ApiGroup {
    /// The name of the group that holds pods and services.
    pub const CORE_GROUP: &'static str = "";

    pub(super) fn new(name: String, preferred: ServedVersion) -> Self {
        Self { name, preferred: preferred.name.clone(), versions: vec![preferred] }
    }

    pub(super) fn add(&mut self, version: ServedVersion) {
        let rank = |version: &ServedVersion| Reverse(Version::parse(&version.name).priority());
        let at = self.versions.partition_point(|other| rank(other) <= rank(&version));
        self.versions.insert(at, version);
    }

    /// The kinds of every version, beginning with the preferred one.
    pub(super) fn kinds(&self) -> impl Iterator<Item = &ServedKind> {
        let (preferred, others): (Vec<_>, Vec<_>) =
            self.versions.iter().partition(|version| version.name == self.preferred);
        preferred.into_iter().chain(others).flat_map(|version| &version.kinds)
    }

    /// The group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The versions, the most stable first.
    pub fn versions(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().map(|version| version.name.as_str())
    }

    /// The version that the server prefers, among those that could be discovered.
    pub fn preferred_version(&self) -> Option<&str> {
        Some(&self.preferred)
    }

    /// Like [`preferred_version`](Self::preferred_version), without the `Option`.
    pub fn preferred_version_or_latest(&self) -> &str {
        &self.preferred
    }

    /// The kinds in one version.
    pub fn versioned_resources(&self, version: &str) -> Vec<(ApiResource, ApiCapabilities)> {
        self.kinds().filter(|kind| kind.resource.version == version).map(ServedKind::pair).collect()
    }

    /// The kinds in the preferred version. Kinds that only other versions have are left out.
    pub fn recommended_resources(&self) -> Vec<(ApiResource, ApiCapabilities)> {
        self.versioned_resources(&self.preferred)
    }

    /// One kind in the preferred version.
    pub fn recommended_kind(&self, kind: &str) -> Option<(ApiResource, ApiCapabilities)> {
        self.recommended_resources().into_iter().find(|(resource, _)| resource.kind == kind)
    }

    /// Every kind of the group once, in the most stable version that has it.
    pub fn resources_by_stability(&self) -> Vec<(ApiResource, ApiCapabilities)> {
        let mut seen = HashSet::new();
        let kinds = self.versions.iter().flat_map(|version| &version.kinds);
        kinds.filter(|kind| seen.insert(&kind.resource.plural)).map(ServedKind::pair).collect()
    }
}
