//! Asks a server which kinds it serves.

mod aggregated;
mod documents;
mod group;
mod legacy;

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use http::{Request, header::ACCEPT};
pub use kube_core::discovery::{ApiCapabilities, ApiResource, Scope, verbs};
use kube_core::{GroupVersion, GroupVersionKind, error_chain::ErrorChain};
use serde::de::DeserializeOwned;

pub use self::group::ApiGroup;
use self::group::{ServedKind, ServedVersion};
use crate::{Client, Error, Result};

/// The functions that discover one group or kind, under the path that kube-rs also has for them.
pub mod oneshot {
    pub use super::{group, pinned_group, pinned_kind};
}

/// The most requests that one discovery has in flight.
const CONCURRENCY: usize = 16;

/// The server does not serve what was asked for.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoveryError {
    /// There is no such group.
    #[error("the server has no API group {0:?}")]
    MissingApiGroup(String),
    /// The group and version have no such kind.
    #[error("the server has no kind {0}")]
    MissingKind(String),
    /// The server cannot reach the aggregated API server behind this `apiVersion`.
    #[error("the server behind {0} is unavailable")]
    Unavailable(String),
}

impl DiscoveryError {
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::MissingApiGroup(group) => Self::MissingApiGroup(group.clone()),
            Self::MissingKind(kind) => Self::MissingKind(kind.clone()),
            Self::Unavailable(api_version) => Self::Unavailable(api_version.clone()),
        }
    }
}

/// A version of a group that could not be discovered.
#[derive(Debug)]
#[non_exhaustive]
pub struct GroupFailure {
    /// The group and version.
    pub group_version: GroupVersion,
    /// What went wrong.
    pub error: Error,
}

/// The groups and kinds that a server had when it was asked.
///
/// A broken group, such as that of a metrics server that is down, does not fail the rest. It is left out,
/// logged, and listed in [`failures`](Self::failures).
///
/// ```no_run
/// # async fn example(client: kube_client::Client) -> kube_client::Result<()> {
/// let discovery = kube_client::Discovery::new(client).run_aggregated().await?;
/// for (resource, _) in discovery.groups().flat_map(|group| group.recommended_resources()) {
///     println!("{} {}", resource.api_version, resource.kind);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Discovery {
    client: Client,
    only: Option<Vec<String>>,
    excluded: Vec<String>,
    /// In the server's order of priority.
    groups: Vec<ApiGroup>,
    failures: Vec<GroupFailure>,
}

/// A group as the server's index lists it, with its preferred version first.
struct IndexedGroup {
    name: String,
    versions: Vec<(String, IndexedVersion)>,
}

/// What the index says about a version.
enum IndexedVersion {
    Kinds(Vec<ServedKind>),
    Stale,
    /// The index is of the legacy form, so the kinds take a request of their own.
    NameOnly,
}

impl Discovery {
    /// Prepares a discovery, which knows nothing until it is run.
    #[must_use]
    pub fn new(client: Client) -> Self {
        Self { client, only: None, excluded: Vec::new(), groups: Vec::new(), failures: Vec::new() }
    }

    /// Looks at these groups only.
    #[must_use]
    pub fn filter(self, groups: &[&str]) -> Self {
        Self { only: Some(groups.iter().map(ToString::to_string).collect()), ..self }
    }

    /// Leaves these groups out.
    #[must_use]
    pub fn exclude(self, groups: &[&str]) -> Self {
        Self { excluded: groups.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Asks the server in the legacy way, with a request for each version of each group.
    pub async fn run(self) -> Result<Self> {
        self.discover("application/json").await
    }

    /// Asks the server in two requests. One without aggregated discovery is asked as by [`run`](Self::run).
    pub async fn run_aggregated(self) -> Result<Self> {
        self.discover(aggregated::ACCEPT).await
    }

    fn wants(&self, group: &str) -> bool {
        let among = |names: &Vec<String>| names.iter().any(|name| name == group);
        self.only.as_ref().is_none_or(among) && !among(&self.excluded)
    }

    async fn discover(mut self, accept: &'static str) -> Result<Self> {
        let index = |path| get::<aggregated::Index>(&self.client, path, accept);
        let (core, named) = futures::try_join!(index("/api"), index("/apis"))?;
        let mut versions = Vec::new();
        for group in core.groups().chain(named.groups()).filter(|group| self.wants(&group.name)) {
            for (version, indexed) in group.versions {
                versions.push(resolve(self.client.clone(), GroupVersion::gv(&group.name, &version), indexed));
            }
        }
        let versions: Vec<_> = stream::iter(versions).buffered(CONCURRENCY).collect().await;

        self.groups.clear();
        self.failures.clear();
        for (group_version, kinds) in versions {
            match kinds {
                Ok(kinds) => self.add(group_version, kinds),
                Err(error) => {
                    tracing::warn!(api_version = group_version.api_version(), error = %ErrorChain(&error), "an API group could not be discovered");
                    self.failures.push(GroupFailure { group_version, error });
                }
            }
        }
        Ok(self)
    }

    fn add(&mut self, GroupVersion { group, version }: GroupVersion, kinds: Vec<ServedKind>) {
        let version = ServedVersion { name: version, kinds };
        match self.groups.last_mut() {
            Some(last) if last.name() == group => last.add(version),
            _ => self.groups.push(ApiGroup::new(group, version)),
        }
    }

    /// The groups, in the server's order of priority.
    pub fn groups(&self) -> impl Iterator<Item = &ApiGroup> {
        self.groups.iter()
    }

    /// The groups, by name.
    pub fn groups_alphabetical(&self) -> Vec<&ApiGroup> {
        let by_name: BTreeMap<_, _> = self.groups().map(|group| (group.name(), group)).collect();
        by_name.into_values().collect()
    }

    /// The group of this name.
    pub fn get(&self, group: &str) -> Option<&ApiGroup> {
        self.groups().find(|candidate| candidate.name() == group)
    }

    /// Whether the server has this group.
    pub fn has_group(&self, group: &str) -> bool {
        self.get(group).is_some()
    }

    /// The versions of groups that were left out because they are broken.
    pub fn failures(&self) -> &[GroupFailure] {
        &self.failures
    }

    /// Looks up a kind.
    pub fn resolve_gvk(&self, gvk: &GroupVersionKind) -> Option<(ApiResource, ApiCapabilities)> {
        self.get(&gvk.group)?
            .versioned_resources(&gvk.version)
            .into_iter()
            .find(|(found, _)| found.kind == gvk.kind)
    }

    /// Looks up the kind that an `apiVersion` and a `kind` name.
    pub fn resolve_typemeta(&self, types: &kube_core::TypeMeta) -> Option<(ApiResource, ApiCapabilities)> {
        self.resolve_gvk(&types.try_into().ok()?)
    }

    /// Looks up the kind of an object, such as one from a manifest.
    pub fn resolve_object(
        &self,
        object: &kube_core::DynamicObject,
    ) -> Option<(ApiResource, ApiCapabilities)> {
        self.resolve_typemeta(object.types.as_ref()?)
    }

    /// Looks up a name as kubectl does: a kind, plural, singular or short name in any case, which `.group` or
    /// `.version.group` may follow. Among several matches, the server's order of priority decides.
    pub fn resolve_name(&self, name: &str) -> Option<(ApiResource, ApiCapabilities)> {
        let name = name.to_ascii_lowercase();
        let (name, qualifier) =
            name.split_once('.').map_or((&*name, None), |(name, rest)| (name, Some(rest)));
        let candidates = || {
            self.groups()
                .flat_map(ApiGroup::kinds)
                .filter(|kind| qualifier.is_none_or(|rest| kind.is_within(rest)))
        };
        let by_full_name = candidates().find(|kind| kind.is_called(name));
        by_full_name
            .or_else(|| candidates().find(|kind| kind.short_names.iter().any(|short| short == name)))
            .map(ServedKind::pair)
    }
}

async fn resolve(
    client: Client,
    version: GroupVersion,
    indexed: IndexedVersion,
) -> (GroupVersion, Result<Vec<ServedKind>>) {
    let kinds = match indexed {
        IndexedVersion::Kinds(kinds) => Ok(kinds),
        IndexedVersion::Stale => Err(DiscoveryError::Unavailable(version.api_version()).into()),
        IndexedVersion::NameOnly => legacy::kinds(&client, &version).await,
    };
    (version, kinds)
}

async fn get<T: DeserializeOwned>(client: &Client, path: &str, accept: &str) -> Result<T> {
    let request = Request::get(path).header(ACCEPT, accept).body(Vec::new()).map_err(Error::HttpError)?;
    client.request(request).await
}

/// Discovers every version of one group. It fails only if none of them can be read.
pub async fn group(client: &Client, name: &str) -> Result<ApiGroup> {
    let mut found = Discovery::new(client.clone()).filter(&[name]).run().await?;
    found.groups.pop().ok_or_else(|| match found.failures.pop() {
        Some(failure) => failure.error,
        None => DiscoveryError::MissingApiGroup(name.to_owned()).into(),
    })
}

/// Discovers one version of one group, in one request.
pub async fn pinned_group(client: &Client, version: &GroupVersion) -> Result<ApiGroup> {
    let kinds = legacy::kinds(client, version).await?;
    Ok(ApiGroup::new(version.group.clone(), ServedVersion { name: version.version.clone(), kinds }))
}

/// Discovers one kind, in one request.
pub async fn pinned_kind(client: &Client, gvk: &GroupVersionKind) -> Result<(ApiResource, ApiCapabilities)> {
    let group = pinned_group(client, &GroupVersion::gv(&gvk.group, &gvk.version)).await?;
    let missing = || DiscoveryError::MissingKind(format!("{} in {}", gvk.kind, gvk.api_version())).into();
    group.recommended_kind(&gvk.kind).ok_or_else(missing)
}
