//! Takes an operator out of a cluster, and leaves its custom resources readable and deletable.

use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::Pod, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    core::{ApiResource, DynamicObject, GroupVersionKind, Selector},
};
use kube_runtime::finalizer;
use serde_json::json;

use super::{Error, Manifests, erase, is_crd, kind_of};
use crate::{permissions::Finalizer, storage::Sweep};

/// Longer than a pod's grace period.
const PODS_PATIENCE: Duration = Duration::from_secs(120);
const PODS_POLL: Duration = Duration::from_millis(500);

impl Manifests {
    /// Removes the operator, and nothing of its users. The namespace, the CRDs, the custom resources and their children
    /// stay. If this fails, call it again.
    ///
    /// Without the operator, a finalizer would block deletions, and a conversion webhook would block reads. So this removes
    /// the controllers' finalizers, and has a converted CRD serve only the version that it stores. Installing again undoes both.
    ///
    /// # Errors
    ///
    /// If a request fails, as when the operator is needed to convert an object and is not running, or if its pods do not end.
    pub async fn uninstall(&self, client: &Client) -> Result<(), Error> {
        let (crds, others): (Vec<_>, Vec<_>) = self.objects.iter().partition(|object| is_crd(object));
        let (hooks, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|object| kind_of(object).ends_with("WebhookConfiguration"));
        for configuration in hooks {
            delete(client, configuration).await?;
        }
        let mut served_kinds = Vec::new();
        for crd in crds {
            served_kinds.extend(end_conversion(client, &crd.name_any()).await?);
        }

        // A running operator would put its finalizers back.
        delete(client, &erase(&self.deployment)?).await?;
        self.await_end_of_pods(client).await?;
        for finalizer in &self.finalizers {
            let is_same = |kind: &&ApiResource| {
                (&kind.group, &kind.plural) == (&finalizer.kind.group, &finalizer.kind.plural)
            };
            remove(client, finalizer, served_kinds.iter().find(is_same).unwrap_or(&finalizer.kind)).await?;
        }
        for object in others.into_iter().rev() {
            delete(client, object).await?;
        }
        Ok(())
    }

    async fn await_end_of_pods(&self, client: &Client) -> Result<(), Error> {
        let pods = Api::<Pod>::in_scope(client.clone(), self.deployment.metadata.namespace.as_deref(), &());
        let selector = Selector::from_iter(self.deployment.labels().clone());
        let is_of_deployment = |pod: &Pod| {
            let prefix = format!("{}-", self.deployment.name_any());
            pod.owner_references()
                .iter()
                .any(|owner| owner.kind == "ReplicaSet" && owner.name.starts_with(&prefix))
        };
        let ended = async {
            while pods.list(&ListParams::default().labels_from(&selector)).await?.iter().any(is_of_deployment)
            {
                tokio::time::sleep(PODS_POLL).await;
            }
            Ok(())
        };
        let ended = tokio::time::timeout(PODS_PATIENCE, ended)
            .await
            .map_err(|_| Error::StillRunning(PODS_PATIENCE))?;
        ended.map_err(failed("list the operator's pods".to_owned()))
    }
}

fn failed(step: String) -> impl FnOnce(kube_client::Error) -> Error {
    |error| Error::Uninstall { step, error: Box::new(error) }
}

async fn delete(client: &Client, object: &DynamicObject) -> Result<(), Error> {
    let gvk = object.types.as_ref().and_then(|types| GroupVersionKind::try_from(types).ok());
    let kind = ApiResource::from_gvk(&gvk.ok_or_else(|| Error::Serialize("an object has no kind".into()))?);
    let (api, name) = (
        Api::<DynamicObject>::in_scope(client.clone(), object.metadata.namespace.as_deref(), &kind),
        object.name_any(),
    );
    api.delete_opt(&name, &Default::default())
        .await
        .map(drop)
        .map_err(failed(format!("delete {} {name}", kind.kind)))
}

/// Gives the kind in the version that the CRD stores, if it exists.
async fn end_conversion(client: &Client, name: &str) -> Result<Option<ApiResource>, Error> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    let end = async {
        let Some(crd) = crds.get_opt(name).await? else { return Ok(None) };
        let Some(stored) = crd.spec.versions.iter().find(|version| version.storage) else { return Ok(None) };
        let gvk = GroupVersionKind::gvk(&crd.spec.group, &stored.name, &crd.spec.names.kind);
        let kind = ApiResource::from_gvk_with_plural(&gvk, &crd.spec.names.plural);
        if crd.spec.conversion.as_ref().is_none_or(|conversion| conversion.webhook.is_none()) {
            return Ok(Some(kind));
        }
        let mut ever_stored = crd.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
        if ever_stored.any(|version| *version != stored.name) {
            Sweep { client, kind: &kind, stores_all: true, staying: None, pause: Duration::ZERO }
                .run()
                .await?;
        }
        let mut versions = crd.spec.versions.clone();
        versions.iter_mut().for_each(|version| version.served = version.storage);
        let patch = json!({
            "metadata": { "uid": crd.metadata.uid },
            "spec": { "conversion": { "strategy": "None", "webhook": null }, "versions": versions },
        });
        crds.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(Some(kind))
    };
    end.await.map_err(|source| Error::Conversion { crd: name.to_owned(), source })
}

async fn remove(client: &Client, finalizer: &Finalizer, kind: &ApiResource) -> Result<(), Error> {
    let api_in =
        |namespace: Option<&str>| Api::<DynamicObject>::in_scope(client.clone(), namespace, kind).metadata();
    let remove_all = async {
        let mut objects = api_in(finalizer.namespace.as_deref()).list_stream(&finalizer.selectors);
        while let Some(object) = objects.try_next().await? {
            let api = api_in(object.metadata.namespace.as_deref());
            finalizer::remove(&api, &finalizer.name, object.into()).await?;
        }
        Ok(())
    };
    match remove_all.await {
        Err(kube_client::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map_err(failed(format!("remove the finalizer {}", finalizer.name))),
    }
}
