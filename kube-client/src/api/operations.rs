//! What `kubectl rollout restart`, `cordon` and `create token` do.

use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Node, ServiceAccount},
};
use kube_core::util::Restart;
use serde_json::json;

use super::{Api, Patch, PatchParams, PostParams};
use crate::Result;

impl<K: Restart + serde::de::DeserializeOwned> Api<K> {
    /// Starts a rollout of new pods, by writing the time into the annotation that kubectl uses for it. A ReplicaSet
    /// takes the annotation, and keeps its pods.
    pub async fn restart(&self, name: &str) -> Result<K> {
        let annotations = json!({ "kubectl.kubernetes.io/restartedAt": Timestamp::now().to_string() });
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": annotations } } } });
        self.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
    }
}

impl Api<Node> {
    /// Keeps new pods off a node.
    pub async fn cordon(&self, name: &str) -> Result<Node> {
        self.set_unschedulable(name, true).await
    }

    /// Undoes [`cordon`](Self::cordon).
    pub async fn uncordon(&self, name: &str) -> Result<Node> {
        self.set_unschedulable(name, false).await
    }

    async fn set_unschedulable(&self, name: &str, unschedulable: bool) -> Result<Node> {
        let patch = Patch::Merge(json!({ "spec": { "unschedulable": unschedulable } }));
        self.patch(name, &PatchParams::default(), &patch).await
    }
}

impl Api<ServiceAccount> {
    /// Asks for a token of the account. It is in the `status` of the reply.
    pub async fn create_token_request(
        &self,
        name: &str,
        params: &PostParams,
        request: &TokenRequest,
    ) -> Result<TokenRequest> {
        self.create_subresource("token", name, params, request).await
    }
}
