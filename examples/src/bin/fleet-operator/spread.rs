//! The operator's API: a custom resource, and a ConfigMap of settings.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube_core::CustomResource;
use kube_runtime::settings::{Invalid, Values};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The label of a copy that holds its Spread's UID.
pub(crate) const OWNER: &str = "fleet.example.com/owner";
/// The label of a copy that holds [`Tuning::tag`].
pub(crate) const TAG: &str = "fleet.example.com/tag";

/// Keeps a copy of a ConfigMap in each matching spoke.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "fleet.example.com", version = "v1", kind = "Spread", namespaced, status = "SpreadStatus")]
#[kube(printcolumn = r#"{"name":"Source","type":"string","jsonPath":".spec.source"}"#)]
#[kube(printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[0].status"}"#)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SpreadSpec {
    /// The name of a ConfigMap in this namespace.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub(crate) source: String,
    /// The labels that a spoke's Secret must have. Without any, every spoke matches.
    #[serde(default)]
    pub(crate) cluster_selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SpreadStatus {
    /// The spokes that may hold a copy.
    pub(crate) clusters: Vec<String>,
    pub(crate) conditions: Vec<Condition>,
}

impl Spread {
    /// For a copy that was made before the library kept a record of the spokes, these are the only record.
    pub(crate) fn reported_clusters(&self) -> impl Iterator<Item = &String> {
        self.status.iter().flat_map(|status| &status.clusters)
    }
}

#[derive(Default, PartialEq)]
pub(crate) struct Tuning {
    pub(crate) tag: Option<String>,
}

impl Tuning {
    pub(crate) fn parse(values: &Values) -> Result<Self, Invalid> {
        let label_value = |tag: &str| {
            let plain = |it: char| it.is_ascii_alphanumeric();
            let valid = tag.len() <= 63 && tag.starts_with(plain) && tag.ends_with(plain);
            (valid && tag.chars().all(|it| plain(it) || "-_.".contains(it))).then(|| tag.to_owned()).ok_or(
                "a label value has up to 63 letters and digits, with only '-', '_' and '.' between them",
            )
        };
        Ok(Self { tag: values.get_with("tag", label_value)? })
    }
}
