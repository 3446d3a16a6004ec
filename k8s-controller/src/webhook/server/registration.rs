//! The objects that tell the API server about the webhooks.

use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    ResourceExt,
    core::{ApiResource, DynamicObject},
};
use serde_json::json;

use super::Server;
use crate::{
    manifests::{WebhookPort, qualified_name},
    permissions::Need,
    webhook::admission::Phase,
};

/// cert-manager copies the CA of the Certificate that this annotation names.
const INJECT_CA_FROM: &str = "cert-manager.io/inject-ca-from";

/// An object that has to hold the CA.
pub(in crate::webhook) struct Target {
    pub(in crate::webhook) kind: ApiResource,
    pub(in crate::webhook) name: String,
}

impl Server {
    /// The CRDs that are converted here, with all their versions.
    pub(crate) fn crds(&self) -> Vec<CustomResourceDefinition> {
        let register = |(name, crd): (&str, &CustomResourceDefinition)| {
            let mut crd = crd.clone();
            let webhook = json!({ "clientConfig": self.address.client_config(name), "conversionReviewVersions": ["v1"] });
            crd.spec.conversion =
                serde_json::from_value(json!({ "strategy": "Webhook", "webhook": webhook })).ok();
            self.ask_for_ca(&mut crd);
            crd
        };
        self.webhooks.conversions().map(register).collect()
    }

    /// A mutating and a validating configuration, unless one would be empty. `crds` are the operator's own.
    pub(crate) fn configurations(&self, crds: &[CustomResourceDefinition]) -> Vec<DynamicObject> {
        let configuration = |(phase, Target { kind, name })| {
            let hooks = self.webhooks.hooks().filter(|hook| hook.phase == phase);
            let entries: Vec<_> = hooks
                .flat_map(|hook| {
                    hook.registrations(&self.address.namespace, &self.address.client_config(&hook.name), crds)
                })
                .collect();
            let mut configuration = DynamicObject::new(&name, &kind).data(json!({ "webhooks": entries }));
            self.ask_for_ca(&mut configuration);
            configuration
        };
        self.configuration_targets().map(configuration).collect()
    }

    pub(crate) fn port(&self) -> WebhookPort<'_> {
        WebhookPort {
            namespace: &self.address.namespace,
            service: self.address.url.is_none().then_some(&self.address.name),
            address: self.listen.address(),
            certificate: self.certificates.folder().map(|folder| (self.address.secret_name(), folder)),
        }
    }

    pub(crate) fn needs(&self, crds: &[CustomResourceDefinition]) -> Vec<Need> {
        let of_hooks = self.webhooks.hooks().flat_map(|hook| hook.needs(crds));
        self.certificates.needs(&self.address, &self.targets()).into_iter().chain(of_hooks).collect()
    }

    pub(super) fn targets(&self) -> Vec<Target> {
        let crd = |(_, crd): (_, &CustomResourceDefinition)| Target {
            kind: ApiResource::erase::<CustomResourceDefinition>(&()),
            name: crd.name_any(),
        };
        self.webhooks
            .conversions()
            .map(crd)
            .chain(self.configuration_targets().map(|(_, target)| target))
            .collect()
    }

    fn configuration_targets(&self) -> impl Iterator<Item = (Phase, Target)> {
        let kinds = [
            (Phase::Mutating, ApiResource::erase::<MutatingWebhookConfiguration>(&())),
            (Phase::Validating, ApiResource::erase::<ValidatingWebhookConfiguration>(&())),
        ];
        let used =
            kinds.into_iter().filter(|(phase, _)| self.webhooks.hooks().any(|hook| hook.phase == *phase));
        used.map(|(phase, kind)| {
            (phase, Target { kind, name: qualified_name(&self.address.namespace, &self.address.name) })
        })
    }

    /// A certificate from files is published by whoever issues it.
    fn ask_for_ca(&self, object: &mut impl ResourceExt) {
        if self.certificates.folder().is_some() {
            let certificate = format!("{}/{}", self.address.namespace, self.address.secret_name());
            object.annotations_mut().insert(INJECT_CA_FROM.to_owned(), certificate);
        }
    }
}
