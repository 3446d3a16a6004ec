//! The objects that make the API server call webhooks.
//!
//! A local server has no network of Services. But it follows a Service of the type `ExternalName`, and still expects the
//! certificate of `NAME.NAMESPACE.svc` there. So the webhook server is called just as it would be in a cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    Result,
    admin::{Admin, unique_name},
    wait,
};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const CONFIGURATIONS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

pub(super) struct Registrations {
    /// Webhook configurations, and CRDs with a conversion webhook.
    objects: Vec<Value>,
    /// The namespace and the name of each Service that they call.
    services: BTreeSet<(String, String)>,
}

impl Registrations {
    /// Takes the registrations out of `all`, and leads their Services to a port on loopback.
    pub(super) fn take(all: &mut Vec<Value>, port: u16) -> Self {
        let mut objects: Vec<_> = all.extract_if(.., |object| !client_configs(object).is_empty()).collect();
        let mut services = BTreeSet::new();
        for config in objects.iter_mut().flat_map(client_configs) {
            if let Some(service) = config.get_mut("service").filter(|service| service.is_object()) {
                service["port"] = port.into();
                services.insert(identity(service));
            }
        }
        all.retain(|object| {
            object["kind"] != "Service" || !services.contains(&identity(&object["metadata"]))
        });
        all.extend(services.iter().map(|(namespace, name)| {
            json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": { "namespace": namespace, "name": name },
                "spec": { "type": "ExternalName", "externalName": "127.0.0.1" },
            })
        }));
        Self { objects, services }
    }

    pub(super) fn service_hosts(&self) -> impl Iterator<Item = String> {
        self.services.iter().map(|(namespace, name)| format!("{name}.{namespace}.svc"))
    }

    /// Applies them, and waits until the webhook configurations are in force.
    pub(super) async fn apply(&self, admin: &Admin, ca_bundle: Option<&Value>) -> Result<()> {
        for mut object in self.objects.iter().cloned() {
            if let Some(bundle) = ca_bundle {
                client_configs(&mut object)
                    .into_iter()
                    .for_each(|config| config["caBundle"] = bundle.clone());
            }
            admin.apply_object(&object).await?;
        }
        for kind in CONFIGURATIONS {
            if self.objects.iter().any(|object| object["kind"] == kind) {
                await_configurations(admin, kind).await?;
            }
        }
        Ok(())
    }
}

fn identity(object: &Value) -> (String, String) {
    let text = |field: &str| object[field].as_str().unwrap_or("default").to_owned();
    (text("namespace"), text("name"))
}

fn client_configs(object: &mut Value) -> Vec<&mut Value> {
    let configs = if CONFIGURATIONS.iter().any(|kind| object["kind"] == *kind) {
        let hooks = object.get_mut("webhooks").and_then(Value::as_array_mut);
        hooks.into_iter().flatten().filter_map(|hook| hook.get_mut("clientConfig")).collect()
    } else if object["kind"] == "CustomResourceDefinition" {
        Vec::from_iter(object.pointer_mut("/spec/conversion/webhook/clientConfig"))
    } else {
        Vec::new()
    };
    configs.into_iter().filter(|config| config.is_object()).collect()
}

/// The server learns of the configurations of one kind in order. So this adds one more, which calls a Service that does
/// not exist, and waits until that fails a dry run which nothing else matches.
async fn await_configurations(admin: &Admin, kind: &str) -> Result<()> {
    let marker = unique_name("marker");
    let hook = json!({
        "name": format!("{marker}.testkit.invalid"),
        "clientConfig": { "service": { "namespace": "kube-system", "name": marker } },
        "rules": [{ "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["controllerrevisions"], "operations": ["CREATE"] }],
        "objectSelector": { "matchLabels": { "marker": marker } },
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let collection = format!("/apis/{API_VERSION}/{}s", kind.to_lowercase());
    admin.create(&collection, &json!({ "metadata": { "name": marker }, "webhooks": [hook] })).await?;

    let probe =
        json!({ "metadata": { "name": marker, "labels": { "marker": marker } }, "revision": 1, "data": {} });
    wait::until("the webhook configurations to be in force", || async {
        match admin
            .create("/apis/apps/v1/namespaces/kube-system/controllerrevisions?dryRun=All", &probe)
            .await
        {
            Err(error) if error.to_string().contains("testkit.invalid") => Ok(()),
            Err(error) => Err(error.to_string()),
            Ok(_) => Err("the server has not loaded them".to_owned()),
        }
    })
    .await?;
    admin.delete(&format!("{collection}/{marker}")).await
}
