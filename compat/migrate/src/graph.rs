//! What a workspace resolves to, as far as kube-rs and k8s-openapi go.

use std::collections::{BTreeMap, BTreeSet};

use cargo_metadata::{
    Metadata, Package,
    semver::{Version, VersionReq},
};

/// The crates that have to be the same throughout a program, as their types appear in each other's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Kube,
    Client,
    Core,
    Derive,
    Runtime,
    OpenApi,
}

impl Name {
    fn of(package: &Package) -> Option<Self> {
        let all = [Self::Kube, Self::Client, Self::Core, Self::Derive, Self::Runtime, Self::OpenApi];
        all.into_iter().find(|name| package.name == name.as_str())
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Kube => "kube",
            Self::Client => "kube-client",
            Self::Core => "kube-core",
            Self::Derive => "kube-derive",
            Self::Runtime => "kube-runtime",
            Self::OpenApi => "k8s-openapi",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    CratesIo,
    /// kube-rs from a git repository, a path or another registry.
    Fork,
    /// One of this project's crates, or a stand-in.
    Ours,
}

impl Origin {
    fn of(package: &Package) -> Self {
        if package.source.as_ref().is_some_and(|source| source.is_crates_io()) {
            Self::CratesIo
        } else if package.repository.as_ref().is_some_and(|url| url.contains("kube-rs/kube")) {
            Self::Fork
        } else {
            Self::Ours
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Crate {
    pub(crate) name: Name,
    pub(crate) version: Version,
    pub(crate) package_id: String,
    pub(crate) origin: Origin,
    /// Each feature, with what it turns on.
    pub(crate) features: BTreeMap<String, Vec<String>>,
    pub(crate) enabled: BTreeSet<String>,
    /// Without kube-rs's own crates, which are about to go.
    pub(crate) dependents: Vec<Dependent>,
}

#[derive(Clone, Debug)]
pub(crate) struct Dependent {
    pub(crate) name: String,
    pub(crate) is_member: bool,
    pub(crate) requirement: VersionReq,
}

impl Crate {
    pub(crate) fn is_kube_rs(&self) -> bool {
        self.name != Name::OpenApi && self.origin != Origin::Ours
    }

    pub(crate) fn is_used_by_a_member(&self) -> bool {
        self.dependents.iter().any(|dependent| dependent.is_member)
    }

    /// As in `kube 4.2.0 (used by gateway-api, shop)`.
    pub(crate) fn with_dependents(&self) -> String {
        let names: BTreeSet<_> = self.dependents.iter().map(|dependent| dependent.name.as_str()).collect();
        let itself = format!("{} {}", self.name.as_str(), self.version);
        if names.is_empty() {
            itself
        } else {
            format!("{itself} (used by {})", Vec::from_iter(names).join(", "))
        }
    }
}

pub(crate) struct Graph {
    /// In order of name, and then of version.
    pub(crate) crates: Vec<Crate>,
}

impl Graph {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let nodes = metadata.resolve.iter().flat_map(|resolve| &resolve.nodes);
        let mut crates: Vec<_> = nodes
            .filter_map(|node| {
                let package = &metadata[&node.id];
                Some(Crate {
                    name: Name::of(package)?,
                    version: package.version.clone(),
                    package_id: package.id.repr.clone(),
                    origin: Origin::of(package),
                    features: package.features.clone(),
                    enabled: node.features.iter().map(ToString::to_string).collect(),
                    dependents: dependents_of(package, metadata),
                })
            })
            .collect();
        crates.sort_by(|a, b| (a.name, &a.version).cmp(&(b.name, &b.version)));
        Self { crates }
    }
}

fn dependents_of(package: &Package, metadata: &Metadata) -> Vec<Dependent> {
    let nodes = metadata.resolve.iter().flat_map(|resolve| &resolve.nodes);
    let users = nodes.filter(|node| node.dependencies.contains(&package.id)).map(|node| &metadata[&node.id]);
    let mut dependents = Vec::new();
    for user in users.filter(|user| Name::of(user).is_none()) {
        // A package may depend on several versions of one crate, under other names.
        let wanted = user.dependencies.iter().filter(|wanted| package.name == wanted.name.as_str());
        dependents.extend(wanted.filter(|wanted| wanted.req.matches(&package.version)).map(|wanted| {
            Dependent {
                name: user.name.to_string(),
                is_member: metadata.workspace_members.contains(&user.id),
                requirement: wanted.req.clone(),
            }
        }));
    }
    dependents
}
