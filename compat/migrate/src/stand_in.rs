//! The files of a crate that has an old name and version, and re-exports the current crate.

use std::collections::BTreeMap;

use cargo_metadata::semver::Version;
use toml_edit::{Array, DocumentMut, InlineTable, table, value};

use crate::{
    graph::{Crate, Name},
    manifest::Repository,
    plan::is_kubernetes_version,
};

pub(crate) const FOLDER: &str = "kube-stand-ins";
const NOTICE: &str =
    "Written by kube-migrate. It can go, with its entry in [patch.crates-io], once cargo calls that unused.";

pub(crate) struct StandIn {
    name: Name,
    version: Version,
    /// The version of k8s-openapi that it re-exports. Any other stand-in re-exports the facade.
    open_api: Option<Version>,
    /// Every feature of the original, since cargo refuses a dependency that names an unknown one.
    features: BTreeMap<String, Vec<String>>,
}

impl StandIn {
    pub(crate) fn of_kube(original: &Crate, facade: &Crate) -> Self {
        let features = original.features.keys().map(|feature| {
            let in_facade = match (original.name, feature.as_str()) {
                (Name::Core, "schema") => "derive",
                // Of kube-core's features, none should bring in the client.
                (Name::Core | Name::Derive, _) => return (feature.clone(), Vec::new()),
                (_, feature) => feature,
            };
            (feature.clone(), forward(in_facade, facade))
        });
        Self {
            name: original.name,
            version: original.version.clone(),
            open_api: None,
            features: features.collect(),
        }
    }

    /// Only the k8s-openapi that `decides` passes its version of Kubernetes on.
    pub(crate) fn of_open_api(original: &Crate, current: &Crate, decides: bool) -> Self {
        let features = original.features.iter().map(|(feature, turns_on)| {
            let turns_on = match feature.as_str() {
                // These mean another version in each release.
                "earliest" | "latest" => turns_on.clone(),
                feature if is_kubernetes_version(feature) && !decides => Vec::new(),
                feature => forward(feature, current),
            };
            (feature.clone(), turns_on)
        });
        let open_api = Some(current.version.clone());
        Self {
            name: original.name,
            version: original.version.clone(),
            open_api,
            features: features.collect(),
        }
    }

    /// As in `kube-4` and `k8s-openapi-0_28`. Cargo allows one version of a crate for each such name.
    pub(crate) fn key(&self) -> String {
        match &self.version {
            Version { major: 0, minor, .. } => format!("{}-0_{minor}", self.name.as_str()),
            Version { major, .. } => format!("{}-{major}", self.name.as_str()),
        }
    }

    /// From the workspace's root.
    pub(crate) fn path(&self) -> String {
        format!("{FOLDER}/{}", self.key())
    }

    pub(crate) fn manifest(&self, repository: &Repository) -> String {
        let mut manifest = DocumentMut::new();
        for section in ["package", "lib", "dependencies", "features"] {
            manifest[section] = table();
        }
        manifest["package"]["name"] = value(self.name.as_str());
        manifest["package"]["version"] = value(self.version.to_string());
        manifest["package"]["edition"] = value("2021");
        manifest["package"]["publish"] = value(false);
        manifest["lib"]["path"] = value("lib.rs");
        manifest["dependencies"]["current"] = value(self.dependency(repository));
        for (feature, turns_on) in &self.features {
            manifest["features"][feature] = value(Array::from_iter(turns_on));
        }
        format!("# {NOTICE}\n{manifest}")
    }

    pub(crate) fn source(&self) -> String {
        let items = match self.name {
            Name::Kube | Name::Client | Name::OpenApi => "*",
            Name::Core => "core::*",
            Name::Derive => "{CustomResource, KubeSchema, Resource}",
            Name::Runtime => "runtime::*",
        };
        format!("// {NOTICE}\npub use current::{items};\n")
    }

    /// The facade is named by its repository, and not through the patch, where a stand-in may have its place.
    fn dependency(&self, repository: &Repository) -> InlineTable {
        let (package, mut dependency) = match &self.open_api {
            Some(version) => (Name::OpenApi, InlineTable::from_iter([("version", version.to_string())])),
            None => (Name::Kube, repository.dependency()),
        };
        dependency.insert("package", package.as_str().into());
        dependency.insert("default-features", false.into());
        let needed = match self.name {
            Name::Client => "client",
            Name::Derive => "derive",
            Name::Runtime => "runtime",
            Name::Kube | Name::Core | Name::OpenApi => return dependency,
        };
        dependency.insert("features", Array::from_iter([needed]).into());
        dependency
    }
}

/// A feature that the current crate lacks does nothing.
fn forward(feature: &str, current: &Crate) -> Vec<String> {
    Vec::from_iter(current.features.contains_key(feature).then(|| format!("current/{feature}")))
}
