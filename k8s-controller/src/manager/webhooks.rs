//! The manager's part in the feature `webhook`. `no_webhooks` has the same items for builds without it.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::core::DynamicObject;
use tokio_util::sync::CancellationToken;

use super::{Error, Manager, routes::WebhookReadiness};
use crate::{
    manifests::{self, WebhookPort},
    permissions::Need,
    webhook::Server,
};

#[derive(Default)]
pub(super) struct Setup(pub(super) Option<Server>);

impl Manager {
    /// Serves webhooks on every replica, from the start until the controllers have drained.
    ///
    /// `/readyz` then waits for the server's certificate and for the caches that its hooks [read](crate::webhook::Hook::reads),
    /// and no longer for the controllers or the lease. A Service sends requests only to ready pods, and the controllers'
    /// caches may need those requests to be answered.
    pub fn webhooks(mut self, server: Server) -> Self {
        self.webhooks = Setup(Some(server));
        self
    }
}

impl Setup {
    pub(super) fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.0.iter().flat_map(Server::crds).collect()
    }

    pub(super) fn configurations(
        &self,
        crds: &[CustomResourceDefinition],
    ) -> Result<Vec<DynamicObject>, manifests::Error> {
        let Some(server) = &self.0 else { return Ok(Vec::new()) };
        server.validate().map_err(|error| manifests::Error::Webhooks(error.into()))?;
        Ok(server.configurations(crds))
    }

    pub(super) fn port(&self) -> Option<WebhookPort<'_>> {
        self.0.as_ref().map(Server::port)
    }

    pub(super) fn needs(&self, crds: &[CustomResourceDefinition]) -> Vec<Need> {
        self.0.iter().flat_map(|server| server.needs(crds)).collect()
    }

    pub(super) fn readiness(&self) -> Option<WebhookReadiness> {
        let readiness = self.0.as_ref()?.readiness();
        Some(Box::new(move || readiness.check().map_err(|cause| cause.to_string())))
    }

    /// The future ends when the server has drained, which it does once both tokens are cancelled.
    pub(super) async fn start(
        self,
        draining: &CancellationToken,
        controllers_ended: &CancellationToken,
    ) -> Result<Option<BoxFuture<'static, Result<(), Error>>>, Error> {
        let Some(server) = self.0 else { return Ok(None) };
        let failure = |error: crate::webhook::Error| Error::Webhooks(error.into());
        let ended = server.start(draining.clone(), controllers_ended.clone()).await.map_err(failure)?;
        Ok(Some(ended.map_err(failure).boxed()))
    }
}
