//! The operator's API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_core::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Objects of any kinds that are installed, upgraded and removed together.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "Bundle", namespaced, status = "BundleStatus")]
#[kube(
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].status"}"#
)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type=='Ready')].message"}"#
)]
pub(crate) struct BundleSpec {
    /// YAML or JSON, as kubectl apply takes it. Objects that name no namespace go into the Bundle's.
    pub(crate) manifests: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BundleStatus {
    /// The generation that the conditions speak of.
    pub(crate) observed_generation: Option<i64>,
    pub(crate) conditions: Vec<Condition>,
}
