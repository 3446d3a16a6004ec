//! A custom resource of a pod's size. It has k8s-openapi's traits, so both libraries take it for a resource.

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource,
    api::core::v1::{Pod, PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodCopy {
    api_version: String,
    kind: String,
    pub metadata: ObjectMeta,
    pub spec: Option<PodSpec>,
    pub status: Option<PodStatus>,
}

impl PodCopy {
    /// A copy that is ready to be created.
    pub fn of(Pod { metadata, spec, status }: Pod) -> Self {
        let metadata = ObjectMeta { uid: None, resource_version: None, managed_fields: None, ..metadata };
        Self { api_version: Self::API_VERSION.into(), kind: Self::KIND.into(), metadata, spec, status }
    }

    pub fn definition() -> Value {
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        json!({
            "metadata": { "name": format!("{}.{}", Self::URL_PATH_SEGMENT, Self::GROUP) },
            "spec": {
                "group": Self::GROUP,
                "scope": "Namespaced",
                "names": { "kind": Self::KIND, "plural": Self::URL_PATH_SEGMENT },
                "versions": [{
                    "name": Self::VERSION,
                    "served": true,
                    "storage": true,
                    "schema": { "openAPIV3Schema": schema },
                }],
            },
        })
    }
}

impl Resource for PodCopy {
    const API_VERSION: &'static str = "bench.example.com/v1";
    const GROUP: &'static str = "bench.example.com";
    const KIND: &'static str = "PodCopy";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "podcopies";
    type Scope = NamespaceResourceScope;
}

impl Metadata for PodCopy {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
