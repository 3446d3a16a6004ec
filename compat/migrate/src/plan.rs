//! Decides what takes the place of each crate.

use std::fmt;

use crate::{
    error::{Error, Result},
    graph::{Crate, Graph, Name, Origin},
    stand_in::StandIn,
};

/// Older versions have chrono's times in their API.
const OLDEST_KUBE: u64 = 3;

/// The crates that a workspace moves to.
pub(crate) struct Current {
    pub(crate) facade: Crate,
    pub(crate) open_api: Crate,
}

impl Current {
    pub(crate) fn in_graph(graph: Graph) -> Result<Self> {
        let find = |name, origin| {
            let found = graph.crates.iter().find(|found| (found.name, found.origin) == (name, origin));
            found.cloned().ok_or(Error::NoFacade)
        };
        Ok(Self { facade: find(Name::Kube, Origin::Ours)?, open_api: find(Name::OpenApi, Origin::CratesIo)? })
    }

    fn has_open_api(&self, found: &Crate) -> bool {
        let current = &self.open_api.version;
        (found.version.major, found.version.minor) == (current.major, current.minor)
    }
}

/// One entry of `[patch.crates-io]`.
pub(crate) struct Replacement {
    pub(crate) name: Name,
    pub(crate) package_id: String,
    description: String,
    /// Without one, the repository's crate of this name meets every requirement itself.
    pub(crate) stand_in: Option<StandIn>,
}

impl fmt::Display for Replacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.stand_in {
            Some(stand_in) => write!(f, "{} is now {}", self.description, stand_in.path()),
            None => write!(f, "{} is now the facade", self.description),
        }
    }
}

pub(crate) fn make(graph: &Graph, current: &Current) -> Result<Vec<Replacement>> {
    if graph.crates.iter().all(|found| found.name == Name::OpenApi) {
        return Err(Error::NoKube);
    }
    // A package's id is its source, a `#`, and more.
    let source = |found: &Crate| found.package_id.split('#').next().unwrap_or_default().to_owned();
    let facades =
        graph.crates.iter().filter(|found| (found.name, found.origin) == (Name::Kube, Origin::Ours));
    if let Some(other) =
        facades.map(source).find(|it| it.starts_with("git+") && *it != source(&current.facade))
    {
        return Err(Error::MovedElsewhere(other));
    }
    // A small library on an old kube may well compile. The workspace's own code hardly will.
    let mut used_directly =
        graph.crates.iter().filter(|found| found.is_kube_rs() && found.is_used_by_a_member());
    if let Some(found) = used_directly.find(|found| found.version.major < OLDEST_KUBE) {
        return Err(Error::TooOld(found.with_dependents()));
    }
    let deciding = deciding_open_api(graph, current)?;
    let mut plan = Vec::new();
    // A crate without dependents goes with the crate of kube-rs that uses it.
    for found in graph.crates.iter().filter(|found| !found.dependents.is_empty()) {
        let takes_facade =
            found.dependents.iter().all(|dependent| dependent.requirement.matches(&current.facade.version));
        let stand_in = match (found.origin, found.name) {
            (Origin::Ours, _) => continue,
            (Origin::Fork, _) => return Err(Error::OtherSource(found.with_dependents())),
            (_, Name::OpenApi) if current.has_open_api(found) => continue,
            (_, Name::OpenApi) => {
                let decides = deciding.is_none_or(|deciding| deciding.package_id == found.package_id);
                Some(StandIn::of_open_api(found, &current.open_api, decides))
            }
            (_, Name::Kube | Name::Derive) if takes_facade => None,
            _ => Some(StandIn::of_kube(found, &current.facade)),
        };
        let package_id = found.package_id.clone();
        plan.push(Replacement {
            name: found.name,
            package_id,
            description: found.with_dependents(),
            stand_in,
        });
    }
    Ok(plan)
}

/// The features of a k8s-openapi that choose a version of Kubernetes, such as `v1_34`.
pub(crate) fn is_kubernetes_version(feature: &str) -> bool {
    feature.starts_with("v1_")
}

fn kubernetes_versions(open_api: &Crate) -> Vec<&str> {
    open_api.enabled.iter().map(String::as_str).filter(|feature| is_kubernetes_version(feature)).collect()
}

/// The k8s-openapi whose version of Kubernetes the program keeps. All of them become one crate, which takes only one version.
/// It is `None` in a library, which leaves the choice to its users.
fn deciding_open_api<'a>(graph: &'a Graph, current: &Current) -> Result<Option<&'a Crate>> {
    let open_apis =
        graph.crates.iter().filter(|found| (found.name, found.origin) == (Name::OpenApi, Origin::CratesIo));
    let choosing = open_apis.filter(|found| !kubernetes_versions(found).is_empty());
    let Some(deciding) =
        choosing.max_by_key(|found| (current.has_open_api(found), found.is_used_by_a_member()))
    else {
        return Ok(None);
    };
    let wanted = kubernetes_versions(deciding);
    if !wanted.iter().any(|version| current.open_api.features.contains_key(*version)) {
        let offered = current.open_api.features.keys().filter(|feature| is_kubernetes_version(feature));
        let offered = offered.cloned().collect::<Vec<_>>().join(", ");
        return Err(Error::KubernetesVersion { wanted: wanted.join(", "), offered });
    }
    Ok(Some(deciding))
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::{graph::Dependent, manifest::Repository};

    /// `features` is as in `"latest=v1_35 +v1_35"`, where `+` enables one. The dependent `shop` is a member.
    pub(crate) fn release(name: Name, version: &str, features: &str, dependents: &[(&str, &str)]) -> Crate {
        let feature = |text: &str| {
            let mut parts = text.trim_start_matches('+').split('=').map(str::to_owned);
            (parts.next().unwrap(), parts.collect())
        };
        let dependent = |&(name, requirement): &(&str, &str)| Dependent {
            name: name.into(),
            is_member: name == "shop",
            requirement: requirement.parse().unwrap(),
        };
        let features = features.split_whitespace();
        Crate {
            name,
            version: version.parse().unwrap(),
            package_id: format!("{}@{version}", name.as_str()),
            origin: Origin::CratesIo,
            features: features.clone().map(feature).collect(),
            enabled: features.filter(|text| text.starts_with('+')).map(|text| feature(text).0).collect(),
            dependents: dependents.iter().map(dependent).collect(),
        }
    }

    pub(crate) fn plan_for(crates: impl Into<Vec<Crate>>) -> Result<Vec<Replacement>> {
        let current = Current {
            facade: release(Name::Kube, "5.3.0", "default derive runtime ws", &[]),
            open_api: release(Name::OpenApi, "0.29.0", "latest=v1_37 schemars v1_33 v1_35 v1_37", &[]),
        };
        make(&Graph { crates: crates.into() }, &current)
    }

    fn lines(crates: impl Into<Vec<Crate>>) -> Vec<String> {
        plan_for(crates).unwrap().iter().map(ToString::to_string).collect()
    }

    fn refusal(crates: impl Into<Vec<Crate>>) -> String {
        plan_for(crates).err().unwrap().to_string()
    }

    fn features_of(replacement: &Replacement) -> String {
        let manifest = replacement.stand_in.as_ref().unwrap().manifest(&Repository::at("url"));
        manifest.split_once("[features]\n").unwrap().1.replace('\n', " ")
    }

    #[test]
    fn the_facade_is_taken_directly_only_if_it_meets_every_requirement() {
        let kube = |dependents| {
            [release(Name::Kube, "5.0.0", "", dependents), release(Name::Core, "5.0.0", "", &[])]
        };
        assert_eq!(lines(kube(&[("shop", "5")])), ["kube 5.0.0 (used by shop) is now the facade"]);
        assert_eq!(
            lines(kube(&[("shop", "5"), ("pinned", "=5.0.0")])),
            ["kube 5.0.0 (used by pinned, shop) is now kube-stand-ins/kube-5"]
        );
    }

    #[test]
    fn a_workspace_keeps_its_version_of_kubernetes_whatever_its_libraries_chose() {
        let plan = plan_for([
            release(Name::Kube, "3.1.0", "derive gone", &[("shop", "3")]),
            release(Name::OpenApi, "0.27.1", "+latest=v1_35 schemars v1_31 +v1_35", &[("shop", "0.27")]),
            release(Name::OpenApi, "0.28.0", "earliest=v1_33 +v1_33", &[("library", "0.28")]),
        ]);
        let features: Vec<_> = plan.unwrap().iter().map(features_of).collect();
        let expected = [
            r#"derive = ["current/derive"] gone = [] "#,
            r#"latest = ["v1_35"] schemars = ["current/schemars"] v1_31 = [] v1_35 = ["current/v1_35"] "#,
            r#"earliest = ["v1_33"] v1_33 = [] "#,
        ];
        assert_eq!(features, expected);
    }

    #[test]
    fn what_cannot_be_moved_is_refused_with_the_step_to_take() {
        let old = |dependent| [release(Name::Kube, "2.0.1", "", &[(dependent, "2")])];
        assert!(
            refusal(old("shop")).starts_with("kube 2.0.1 (used by shop) is too old. First upgrade to kube 3")
        );
        assert_eq!(lines(old("library")).len(), 1);

        let kube = release(Name::Kube, "3.1.0", "", &[("shop", "3")]);
        let open_api = release(Name::OpenApi, "0.27.1", "+v1_31", &[("shop", "0.27")]);
        assert!(refusal([kube.clone(), open_api.clone()]).ends_with("one of v1_33, v1_35, v1_37"));
        assert!(
            refusal([Crate { origin: Origin::Fork, ..kube.clone() }])
                .contains("does not come from crates.io")
        );
        let moved = Crate { origin: Origin::Ours, package_id: "git+url?rev=1#kube@5.3.0".into(), ..kube };
        assert!(refusal([moved]).starts_with("the workspace was moved to git+url?rev=1."));
        assert_eq!(refusal([open_api]), "the workspace does not use kube-rs");
    }
}
