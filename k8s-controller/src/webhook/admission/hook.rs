//! One entry of a webhook configuration, with the handler behind it.

use std::{fmt, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_client::{
    Resource,
    core::{ApiResource, Expression, Selector, admission::Operation},
};
use serde_json::{Value, json};

use super::{
    Defaulter, DeleteValidator, Validator,
    handlers::{Defaulting, Handler, Validating, ValidatingDeletes},
};
use crate::{manifests::is_dns_label, webhook::Error};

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
    pub(super) kind: ApiResource,
    pub(super) operations: &'static [Operation],
    pub(super) ignores_failures: bool,
    pub(super) handler: Box<dyn Handler>,
    namespaces: Option<Selector>,
    objects: Selector,
}

impl Hook {
    /// Validates creates and updates.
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

    /// Changes objects in creates and updates.
    pub fn defaulter<D: Defaulter>(name: impl Into<String>, defaulter: D) -> Self {
        Self::new::<D::Resource>(name.into(), Phase::Mutating, WRITES, Defaulting(defaulter))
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
            operations,
            ignores_failures: false,
            handler: Box::new(handler),
            namespaces: None,
            objects: Selector::default(),
        }
    }

    /// Sets the `namespaceSelector`, so that the hook covers the namespaces whose labels match.
    ///
    /// By default it covers all, but a hook for one of Kubernetes' own kinds leaves out `kube-system` and the operator's
    /// namespace. **A selector replaces that default.** Exclude those two yourself, or the hook could block the very
    /// pods that serve it.
    pub fn namespaces(mut self, selector: Selector) -> Self {
        self.namespaces = Some(selector);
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
        Ok(())
    }

    /// The entry under `webhooks`, which is alike in both kinds of configuration. `home` is the operator's namespace.
    pub(in crate::webhook) fn registration(&self, home: &str, client_config: Value) -> Value {
        let ApiResource { group, version, plural, .. } = &self.kind;
        let namespaces = self.namespaces.clone().unwrap_or_else(|| {
            let spared = ["kube-system", home].map(str::to_owned).into();
            let is_built_in =
                !group.contains('.') || group.ends_with(".k8s.io") && !group.starts_with("gateway.");
            Selector::from_iter(is_built_in.then(|| Expression::NotIn(NAMESPACE_NAME.to_owned(), spared)))
        });
        json!({
            "name": self.name,
            "clientConfig": client_config,
            "rules": [{
                "apiGroups": [group],
                "apiVersions": [version],
                "resources": [plural],
                "operations": self.operations,
            }],
            // Requests in other versions are converted to the handler's.
            "matchPolicy": "Equivalent",
            "namespaceSelector": LabelSelector::from(namespaces),
            "objectSelector": LabelSelector::from(self.objects.clone()),
            "failurePolicy": if self.ignores_failures { "Ignore" } else { "Fail" },
            "timeoutSeconds": self.timeout.as_secs(),
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    }
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook")
            .field("name", &self.name)
            .field("kind", &self.kind.kind)
            .finish_non_exhaustive()
    }
}
