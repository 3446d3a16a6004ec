//! One entry of a webhook configuration, with the handler behind it.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube_client::{
    Resource,
    core::{ApiResource, Expression, Selector, admission::Operation},
};
use kube_runtime::Informer;
use serde_json::{Value, json};

use super::{
    Defaulter, DeleteValidator, SharedCache, Validator,
    handlers::{Defaulting, Handler, Validating, ValidatingDeletes},
};
use crate::{
    manifests::is_dns_label,
    permissions::{Need, needs_to_watch},
    webhook::Error,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const WRITES: &[Operation] = &[Operation::Create, Operation::Update];
/// The server puts this label on every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The API server calls all mutating webhooks, and then all validating ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::webhook) enum Phase {
    Mutating,
    Validating,
}

/// A handler, with the name and the settings under which the API server calls it.
///
/// The name is a DNS name of three or more parts, such as `images.db.example.com`. Users see it in denials, and it is the
/// hook's path and its label in metrics.
#[must_use]
pub struct Hook {
    pub(in crate::webhook) name: String,
    pub(in crate::webhook) phase: Phase,
    pub(in crate::webhook) timeout: Duration,
    pub(in crate::webhook) kind: ApiResource,
    pub(in crate::webhook) caches: Vec<SharedCache>,
    pub(super) operations: Vec<Operation>,
    /// Those that the handler can take.
    possible_operations: &'static [Operation],
    pub(in crate::webhook) ignores_failures: bool,
    pub(super) handler: Box<dyn Handler>,
    namespaces: Option<Selector>,
    pub(in crate::webhook) objects: Selector,
}

impl Hook {
    /// Validates creates and updates. Those include scaling, and a Pod's ephemeral containers and resizes.
    pub fn validator<V: Validator>(name: impl Into<String>, validator: V) -> Self {
        Self::new::<V::Resource>(name.into(), Phase::Validating, WRITES, Validating(validator))
    }

    /// Validates deletes.
    pub fn delete_validator<V: DeleteValidator>(name: impl Into<String>, validator: V) -> Self {
        Self::new::<V::Resource>(
            name.into(),
            Phase::Validating,
            &[Operation::Delete],
            ValidatingDeletes(validator),
        )
    }

    /// Changes objects in creates and updates. For Pods, most of which cannot change, it covers only creates.
    pub fn defaulter<D: Defaulter>(name: impl Into<String>, defaulter: D) -> Self {
        let hook = Self::new::<D::Resource>(name.into(), Phase::Mutating, WRITES, Defaulting(defaulter));
        if hook.is_for_pods() { hook.operations([Operation::Create]) } else { hook }
    }

    fn new<K: Resource<DynamicType: Default>>(
        name: String,
        phase: Phase,
        operations: &'static [Operation],
        handler: impl Handler + 'static,
    ) -> Self {
        Self {
            name,
            phase,
            timeout: DEFAULT_TIMEOUT,
            kind: ApiResource::erase::<K>(&K::DynamicType::default()),
            caches: Vec::new(),
            operations: operations.to_vec(),
            possible_operations: operations,
            ignores_failures: false,
            handler: Box::new(handler),
            namespaces: None,
            objects: Selector::default(),
        }
    }

    /// Sets the `namespaceSelector`, so that the hook covers the namespaces whose labels match.
    ///
    /// By default it covers all. A hook for one of Kubernetes' own kinds leaves out `kube-system` and the operator's
    /// namespace, or it could block the very pods that serve it. To cover those two, select them by the label
    /// `kubernetes.io/metadata.name`.
    pub fn namespaces(mut self, selector: Selector) -> Self {
        self.namespaces = Some(selector);
        self
    }

    /// Chooses among creates and updates, for a validator or a defaulter.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.operations = operations.into_iter().collect();
        self
    }

    /// Says that the handler reads this informer. The server is then not ready, and calls no handler, until it has synced.
    /// The manifests grant its watch.
    pub fn reads<K: Resource + Send + Sync + 'static>(mut self, informer: &Informer<K>) -> Self {
        self.caches.push(Arc::new(informer.clone()));
        self
    }

    /// Limits the hook to the objects whose labels match, before or after the change.
    pub fn objects(mut self, selector: Selector) -> Self {
        self.objects = selector;
        self
    }

    /// Lets a request through when the hook cannot be reached or cannot decide. By default the request fails.
    pub fn ignore_failures(mut self) -> Self {
        self.ignores_failures = true;
        self
    }

    /// How long the API server waits: 1 to 30 whole seconds, and 10 by default. The handler gets nine tenths of it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub(in crate::webhook) fn validate(&self) -> Result<(), Error> {
        let name = &self.name;
        if name.len() > 253 || name.split('.').count() < 3 || !name.split('.').all(is_dns_label) {
            let expected = "a lower-case DNS name of three or more parts, such as images.db.example.com";
            return Err(Error::invalid("a hook's name", name, expected));
        }
        if !(1..=30).contains(&self.timeout.as_secs()) || self.timeout.subsec_nanos() != 0 {
            return Err(Error::invalid("a hook's timeout", self.timeout, "1 to 30 whole seconds"));
        }
        let is_possible = |operation| self.possible_operations.contains(operation);
        if self.operations.is_empty() || !self.operations.iter().all(is_possible) {
            let expected = "creates, updates or both, or for a delete validator deletes";
            return Err(Error::invalid("a hook's operations", &self.operations, expected));
        }
        Ok(())
    }

    fn is_for_pods(&self) -> bool {
        self.kind.group.is_empty() && self.kind.plural == "pods"
    }

    pub(super) fn covers_updates(&self) -> bool {
        self.operations.contains(&Operation::Update)
    }

    /// `crds` are the operator's own.
    pub(in crate::webhook) fn needs(&self, crds: &[CustomResourceDefinition]) -> Vec<Need> {
        let watches = self.caches.iter().flat_map(|cache| needs_to_watch(&cache.access()));
        watches.chain(self.judges_scale(crds).then(|| self.needs_for_scale()).into_iter().flatten()).collect()
    }

    /// `home` is the operator's namespace.
    fn namespace_selector(&self, home: &str) -> Selector {
        let mut selector = self.namespaces.clone().unwrap_or_default();
        let is_chosen = |name: &String| {
            selector.clone().into_iter().any(|expression| match expression {
                Expression::Equal(key, value) => key == NAMESPACE_NAME && value == *name,
                Expression::In(key, values) => key == NAMESPACE_NAME && values.contains(name),
                _ => false,
            })
        };
        let spared = BTreeSet::from_iter(
            ["kube-system", home].map(str::to_owned).into_iter().filter(|it| !is_chosen(it)),
        );
        if is_built_in(&self.kind.group) && !spared.is_empty() {
            selector.extend([Expression::NotIn(NAMESPACE_NAME.to_owned(), spared)]);
        }
        selector
    }

    /// The entries under `webhooks`, which are alike in both kinds of configuration.
    pub(in crate::webhook) fn registrations(
        &self,
        home: &str,
        client_config: &Value,
        crds: &[CustomResourceDefinition],
    ) -> Vec<Value> {
        let ApiResource { group, version, plural, .. } = &self.kind;
        let rule = |resources: &[&str], operations: &[Operation]| {
            json!({
                "apiGroups": [group],
                "apiVersions": [version],
                "resources": resources,
                "operations": operations,
                // The server's default. The list is atomic, so a second server-side apply would conflict without it.
                "scope": "*",
            })
        };
        let mut resources = vec![plural.as_str()];
        if self.is_for_pods() && self.phase == Phase::Validating && self.covers_updates() {
            resources.extend(["pods/ephemeralcontainers", "pods/resize"]);
        }
        let own = json!({
            "name": self.name,
            "clientConfig": client_config,
            "rules": [rule(&resources, &self.operations)],
            // Requests in other versions are converted to the handler's.
            "matchPolicy": "Equivalent",
            "namespaceSelector": LabelSelector::from(self.namespace_selector(home)),
            "objectSelector": LabelSelector::from(self.objects.clone()),
            "failurePolicy": if self.ignores_failures { "Ignore" } else { "Fail" },
            "timeoutSeconds": self.timeout.as_secs(),
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        });
        // A Scale has no labels, so its entry has no `objectSelector`.
        let of_scale = self.judges_scale(crds).then(|| {
            let mut entry = own.clone();
            entry["name"] = format!("scale.{}", self.name).into();
            entry["rules"] = json!([rule(&[&format!("{plural}/scale")], &[Operation::Update])]);
            entry["objectSelector"] = json!({});
            entry
        });
        [own].into_iter().chain(of_scale).collect()
    }
}

pub(super) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io") && !group.starts_with("gateway.")
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook")
            .field("name", &self.name)
            .field("kind", &self.kind.kind)
            .finish_non_exhaustive()
    }
}
