//! The verbs on one object, and watches.

use either::Either;
use futures::Stream;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Api, Built, DeleteParams, GetParams, PartialObjectMeta, Patch, PatchParams, PostParams, Shape, Status,
    WatchEvent, WatchParams, to_json,
};
use crate::{Error, Result};

pub(super) fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Api(status)) if status.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

impl<K: DeserializeOwned> Api<K> {
    async fn object(&self, request: Built) -> Result<K> {
        self.send(request, Shape::Object).await?.object(self.codec).await
    }

    /// Reads the latest state of an object. A missing one is an [`Error::Api`] that [`is_not_found`](Status::is_not_found).
    pub async fn get(&self, name: &str) -> Result<K> {
        self.get_with(name, &GetParams::default()).await
    }

    /// Reads an object, at a version that may be older than the latest.
    pub async fn get_with(&self, name: &str, params: &GetParams) -> Result<K> {
        self.object(self.request.get(name, params)).await
    }

    /// Reads an object, or gives `None` if it does not exist.
    pub async fn get_opt(&self, name: &str) -> Result<Option<K>> {
        found(self.get(name).await)
    }

    /// Creates an object, and returns it as it was stored.
    pub async fn create(&self, params: &PostParams, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.object(self.request.create(params, to_json(object)?)).await
    }

    /// Replaces an object. It is a conflict if `object` has a resource version that is no longer the latest.
    pub async fn replace(&self, name: &str, params: &PostParams, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.object(self.request.replace(name, params, to_json(object)?)).await
    }

    /// Changes part of an object, and returns its new state.
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube_client::api::{Api, Patch, PatchParams};
    /// # async fn example(maps: Api<ConfigMap>) -> kube_client::Result<()> {
    /// let wanted = serde_json::json!({
    ///     "apiVersion": "v1",
    ///     "kind": "ConfigMap",
    ///     "metadata": { "name": "limits" },
    ///     "data": { "workers": "4" },
    /// });
    /// maps.patch("limits", &PatchParams::apply("my-operator"), &Patch::Apply(wanted)).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn patch<P: Serialize>(&self, name: &str, params: &PatchParams, patch: &Patch<P>) -> Result<K> {
        self.object(self.request.patch(name, params, patch)).await
    }

    /// Deletes an object.
    ///
    /// The server answers with the object if finalizers or a grace period keep it for now, and for some kinds
    /// always. Otherwise it answers with a [`Status`].
    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Result<Either<K, Status>> {
        let reply = self.send(self.request.delete(name, params), Shape::ObjectOrStatus).await?;
        reply.object_or_status(self.codec).await
    }

    /// Like [`delete`](Self::delete), and gives `None` if there is no such object.
    ///
    /// Any 404 counts as that, also for a kind that is not served, or is addressed without its namespace.
    pub async fn delete_opt(&self, name: &str, params: &DeleteParams) -> Result<Option<Either<K, Status>>> {
        found(self.delete(name, params).await)
    }

    /// Follows the changes after `version`, until the server ends the watch. With `""` or `"0"`, it begins with an
    /// `Added` event for each object that exists.
    ///
    /// An object that does not fit `K` is one [`Error::SerdeError`] item, and the stream goes on. Any other error
    /// ends it. Dropping the stream cancels the watch. kube-runtime's `watcher` resumes and relists for you.
    pub async fn watch(
        &self,
        params: &WatchParams,
        version: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<K>>> + Send + Unpin + use<K>> {
        Ok(self.send(self.request.watch(params, version), Shape::Watch).await?.events(self.codec))
    }
}

/// Short forms of the same verbs on [`metadata`](Api::metadata).
impl<K> Api<K> {
    /// Like [`get`](Self::get), for the metadata alone.
    pub async fn get_metadata(&self, name: &str) -> Result<PartialObjectMeta<K>> {
        self.metadata().get(name).await
    }

    /// Like [`get_with`](Self::get_with), for the metadata alone.
    pub async fn get_metadata_with(&self, name: &str, params: &GetParams) -> Result<PartialObjectMeta<K>> {
        self.metadata().get_with(name, params).await
    }

    /// Like [`get_opt`](Self::get_opt), for the metadata alone.
    pub async fn get_metadata_opt(&self, name: &str) -> Result<Option<PartialObjectMeta<K>>> {
        self.metadata().get_opt(name).await
    }

    /// Like [`get_metadata_opt`](Self::get_metadata_opt), with options.
    pub async fn get_metadata_opt_with(
        &self,
        name: &str,
        params: &GetParams,
    ) -> Result<Option<PartialObjectMeta<K>>> {
        found(self.get_metadata_with(name, params).await)
    }

    /// Like [`patch`](Self::patch), but only the metadata comes back. The patch may change any field.
    pub async fn patch_metadata<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<PartialObjectMeta<K>> {
        self.metadata().patch(name, params, patch).await
    }

    /// Like [`watch`](Self::watch), for the metadata alone.
    pub async fn watch_metadata(
        &self,
        params: &WatchParams,
        version: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<PartialObjectMeta<K>>>> + Send + Unpin + use<K>> {
        self.metadata().watch(params, version).await
    }
}
