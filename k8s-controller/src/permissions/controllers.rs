//! The permissions that follow from what a controller reconciles, watches, manages and reads.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{api::ListParams, core::ApiResource};
use kube_runtime::{
    controller::{Access, Usage},
    owner::RECORD_PREFIX,
};

use super::Need;

const EVENTS: (&str, &str) = ("events.k8s.io", "events");
const EVENT_VERBS: &[&str] = &["create", "patch"];

pub(crate) struct ControllerUsage {
    /// That of the controller's own kind is first.
    pub(crate) accesses: Vec<Access>,
    /// Also if their kinds are not among the accesses.
    pub(crate) manages_children: bool,
    pub(crate) finalizer: Option<&'static str>,
    pub(crate) field_manager: Option<String>,
}

/// A finalizer that the operator puts on the objects of a kind.
#[derive(Clone, Debug)]
pub(crate) struct Finalizer {
    pub(crate) kind: ApiResource,
    /// Where the operator reconciles that kind. `None` stands for all namespaces.
    pub(crate) namespace: Option<String>,
    /// Other objects of the kind may be those of another installation.
    pub(crate) selectors: ListParams,
    pub(crate) name: String,
}

/// Whether the controller is sure to use a permission.
#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Sure,
    Possible,
}

impl ControllerUsage {
    /// `crds` are the operator's own. It is taken to write the status of those kinds, and of no other.
    pub(crate) fn needs(&self, crds: &[CustomResourceDefinition]) -> Vec<Need> {
        use Certainty::{Possible, Sure};

        let mut needs = Vec::new();
        for access in &self.accesses {
            let kind = (access.kind.group.as_str(), access.kind.plural.as_str());
            let mut add = |certainty, resource, verbs: &[&str]| {
                needs.extend(wherever_used(access, certainty, resource, verbs));
            };
            add(Sure, kind, &["list", "watch"]);
            match access.usage {
                Usage::Watched => {}
                Usage::Read => add(Sure, kind, &["get"]),
                Usage::Managed => {
                    add(Sure, kind, &["get", "create", "patch", "delete"]);
                    // `create_or_update` needs it, and it allows nothing that `patch` does not.
                    add(Possible, kind, &["update"]);
                }
                Usage::Reconciled => {
                    // To recover from a conflict. It shows nothing that `list` does not.
                    add(Possible, kind, &["get"]);
                    // An owner holds the record of its children.
                    if self.finalizer.is_some() || self.manages_children {
                        add(Sure, kind, &["patch"]);
                    }
                    // Only some clusters ask for it before an owner reference may have `blockOwnerDeletion`.
                    let finalizers = format!("{}/finalizers", kind.1);
                    if self.manages_children {
                        add(Possible, (kind.0, &finalizers), &["update"]);
                    }
                    let status = format!("{}/status", kind.1);
                    if crds.iter().any(|crd| has_status(crd, kind)) {
                        add(Sure, (kind.0, &status), &["patch"]);
                    }
                    let mut events = wherever_used(access, Sure, EVENTS, EVENT_VERBS);
                    if access.is_cluster_scoped {
                        events.iter_mut().for_each(|need| need.namespace = Some("default".to_owned()));
                    }
                    needs.extend(events);
                }
            }
        }
        needs
    }

    /// The finalizers that the controller may put on objects in the operator's own cluster.
    pub(crate) fn finalizers(&self) -> Vec<Finalizer> {
        let Some(own) = self.accesses.first().filter(|own| own.is_stream() || !own.clients().is_empty())
        else {
            return Vec::new();
        };
        let of_children = self.field_manager.as_ref().filter(|_| self.manages_children);
        let names = self
            .finalizer
            .map(str::to_owned)
            .into_iter()
            .chain(of_children.map(|it| format!("{RECORD_PREFIX}{it}")));
        let in_each_namespace = |name: String| {
            namespaces_of(own).into_iter().map(move |namespace| Finalizer {
                kind: own.kind.clone(),
                namespace: namespace.map(str::to_owned),
                selectors: own.selectors(),
                name: name.clone(),
            })
        };
        names.flat_map(in_each_namespace).collect()
    }

    /// The field manager under which both would take each other's children, and records, for their own.
    pub(crate) fn shared_field_manager(&self, other: &Self) -> Option<&str> {
        let have_same_owners = self.accesses.first()?.may_overlap(other.accesses.first()?);
        let is_shared =
            self.field_manager == other.field_manager && self.manages_children && other.manages_children;
        self.field_manager.as_deref().filter(|_| have_same_owners && is_shared)
    }
}

#[cfg(feature = "webhook")]
pub(crate) fn needs_to_watch(access: &Access) -> Vec<Need> {
    wherever_used(access, Certainty::Sure, (&access.kind.group, &access.kind.plural), &["list", "watch"])
}

/// `None` stands for all.
fn namespaces_of(access: &Access) -> Vec<Option<&str>> {
    match access.namespaces() {
        Some(namespaces) => namespaces.iter().map(|namespace| Some(namespace.as_str())).collect(),
        None => vec![None],
    }
}

/// The rule in each namespace of `access`, unless that lies wholly in the clusters of a provider.
fn wherever_used(access: &Access, certainty: Certainty, resource: (&str, &str), verbs: &[&str]) -> Vec<Need> {
    if access.is_stream() {
        return vec![Need::new(None, None, resource, verbs)];
    }
    let namespaces = namespaces_of(access);
    let mut needs = Vec::new();
    for client in access.clients() {
        let client = (certainty == Certainty::Sure).then_some(&client);
        needs.extend(namespaces.iter().map(|&namespace| Need::new(client, namespace, resource, verbs)));
    }
    needs
}

fn has_status(crd: &CustomResourceDefinition, (group, plural): (&str, &str)) -> bool {
    let mut subresources = crd.spec.versions.iter().filter_map(|version| version.subresources.as_ref());
    crd.spec.group == group && crd.spec.names.plural == plural && subresources.any(|it| it.status.is_some())
}
