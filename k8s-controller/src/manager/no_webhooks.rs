//! Takes the place of `webhooks` in builds without the feature `webhook`, where a manager can have no server.

use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::core::DynamicObject;
use tokio_util::sync::CancellationToken;

use super::{Error, routes::WebhookReadiness};
use crate::{
    manifests::{self, WebhookPort},
    permissions::Need,
};

#[derive(Default)]
pub(super) struct Setup(());

impl Setup {
    pub(super) fn crds(&self) -> Vec<CustomResourceDefinition> {
        Vec::new()
    }

    pub(super) fn configurations(
        &self,
        _: &[CustomResourceDefinition],
    ) -> Result<Vec<DynamicObject>, manifests::Error> {
        Ok(Vec::new())
    }

    pub(super) fn port(&self) -> Option<WebhookPort<'_>> {
        None
    }

    pub(super) fn needs(&self, _: &[CustomResourceDefinition]) -> Vec<Need> {
        Vec::new()
    }

    pub(super) fn readiness(&self) -> Option<WebhookReadiness> {
        None
    }

    pub(super) async fn start(
        self,
        _: &CancellationToken,
        _: &CancellationToken,
    ) -> Result<Option<BoxFuture<'static, Result<(), Error>>>, Error> {
        Ok(None)
    }
}
