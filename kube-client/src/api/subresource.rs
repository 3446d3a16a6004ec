//! Status, scale, resize, eviction, logs and any other subresource.

use futures::AsyncBufRead;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Pod};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Api, Built, EvictParams, LogParams, PartialObjectMeta, Patch, PatchParams, PostParams, Scale, Status,
    to_json,
};
use crate::{Result, decode::Codec};

/// A kind with a `log` subresource.
pub trait Log {}

/// A kind with an `eviction` subresource.
pub trait Evict {}

/// A kind with a `resize` subresource.
pub trait Resize {}

/// A kind with an `ephemeralcontainers` subresource.
pub trait Ephemeral {}

impl Ephemeral for Pod {}
impl Log for Pod {}
impl Evict for Pod {}
impl Resize for Pod {}
impl<K: Log> Log for PartialObjectMeta<K> {}
impl<K: Evict> Evict for PartialObjectMeta<K> {}

impl<K> Api<K> {
    /// Not every subresource can answer with metadata alone, so this asks for none.
    async fn subresource<T: DeserializeOwned>(&self, request: Built, codec: Codec<T>) -> Result<T> {
        let request = self.validated(request)?;
        // Behind a proxy subresource, a 404 is the answer of whatever runs there.
        let is_proxied = request.uri().path().split('/').any(|segment| segment == "proxy");
        match self.client.reply(request).await {
            Ok(reply) => reply.object(codec).await,
            Err(error) if is_proxied => Err(error),
            Err(error) => Err(self.name_unserved_kind(error, ", or not this subresource of it")),
        }
    }

    /// Posts `body` to a subresource, such as a ServiceAccount's `token`, and decodes the reply.
    pub async fn create_subresource<I: Serialize, T: DeserializeOwned>(
        &self,
        subresource: &str,
        name: &str,
        params: &PostParams,
        body: &I,
    ) -> Result<T> {
        let request = self.request.create_subresource(subresource, name, params, to_json(body)?);
        self.subresource(request, Codec::default()).await
    }

    /// Reads an object's wanted and actual number of replicas.
    pub async fn get_scale(&self, name: &str) -> Result<Scale> {
        self.subresource(self.request.get_subresource("scale", name), Codec::default()).await
    }

    /// Patches an object's [`Scale`].
    pub async fn patch_scale<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<Scale> {
        self.subresource(self.request.patch_subresource("scale", name, params, patch), Codec::default()).await
    }

    /// Replaces an object's [`Scale`].
    pub async fn replace_scale(&self, name: &str, params: &PostParams, scale: &Scale) -> Result<Scale> {
        let request = self.request.replace_subresource("scale", name, params, to_json(scale)?);
        self.subresource(request, Codec::default()).await
    }
}

impl<K: DeserializeOwned> Api<K> {
    /// Reads a subresource that answers with the object itself.
    ///
    /// `subresource` may be a path, such as `proxy/stats/summary` on a node. Each segment is percent-encoded. One that
    /// is empty, is `.` or `..`, or contains `%` is refused.
    pub async fn get_subresource(&self, subresource: &str, name: &str) -> Result<K> {
        self.subresource(self.request.get_subresource(subresource, name), self.codec).await
    }

    /// Patches a subresource that answers with the object itself.
    pub async fn patch_subresource<P: Serialize>(
        &self,
        subresource: &str,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<K> {
        self.subresource(self.request.patch_subresource(subresource, name, params, patch), self.codec).await
    }

    /// Replaces a subresource that answers with the object itself.
    pub async fn replace_subresource<I: Serialize>(
        &self,
        subresource: &str,
        name: &str,
        params: &PostParams,
        body: &I,
    ) -> Result<K> {
        let request = self.request.replace_subresource(subresource, name, params, to_json(body)?);
        self.subresource(request, self.codec).await
    }

    /// Reads an object through its `status` subresource.
    pub async fn get_status(&self, name: &str) -> Result<K> {
        self.get_subresource("status", name).await
    }

    /// Patches an object's status. The patch is relative to the whole object, as in `{"status": {…}}`.
    pub async fn patch_status<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<K> {
        self.patch_subresource("status", name, params, patch).await
    }

    /// Replaces an object's status with that of `object`. The server ignores its spec.
    pub async fn replace_status(&self, name: &str, params: &PostParams, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.replace_subresource("status", name, params, object).await
    }
}

impl<K: DeserializeOwned + Resize> Api<K> {
    /// Reads a pod through its `resize` subresource.
    pub async fn get_resize(&self, name: &str) -> Result<K> {
        self.get_subresource("resize", name).await
    }

    /// Patches the resources of a pod's containers in place.
    pub async fn patch_resize<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<K> {
        self.patch_subresource("resize", name, params, patch).await
    }

    /// Replaces the resources of a pod's containers with those in `object`.
    pub async fn replace_resize(&self, name: &str, params: &PostParams, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.replace_subresource("resize", name, params, object).await
    }
}

impl<K: DeserializeOwned + Ephemeral> Api<K> {
    /// Reads a pod through its `ephemeralcontainers` subresource.
    pub async fn get_ephemeral_containers(&self, name: &str) -> Result<K> {
        self.get_subresource("ephemeralcontainers", name).await
    }

    /// Adds containers to a running pod, as `kubectl debug` does. The patch is relative to the whole pod.
    pub async fn patch_ephemeral_containers<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<K> {
        self.patch_subresource("ephemeralcontainers", name, params, patch).await
    }

    /// Sets a pod's ephemeral containers to those in `object`. The server refuses to change or remove one.
    pub async fn replace_ephemeral_containers(&self, name: &str, params: &PostParams, object: &K) -> Result<K>
    where
        K: Serialize,
    {
        self.replace_subresource("ephemeralcontainers", name, params, object).await
    }
}

impl Api<CertificateSigningRequest> {
    /// Reads a request through its `approval` subresource.
    pub async fn get_approval(&self, name: &str) -> Result<CertificateSigningRequest> {
        self.get_subresource("approval", name).await
    }

    /// Approves or denies a request, by a patch of its `status.conditions`.
    pub async fn patch_approval<P: Serialize>(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Result<CertificateSigningRequest> {
        self.patch_subresource("approval", name, params, patch).await
    }
}

impl<K: Evict> Api<K> {
    /// Deletes a pod if its disruption budgets allow. If they do not, the error has code 429.
    pub async fn evict(&self, name: &str, params: &EvictParams) -> Result<Status> {
        self.subresource(self.request.evict(name, params), Codec::default()).await
    }
}

impl<K: Log> Api<K> {
    /// Reads a pod's log, up to the client's [frame limit](crate::Client::limits).
    ///
    /// Bytes that are not UTF-8 become U+FFFD. [`log_stream`](Self::log_stream) gives any length, byte for byte.
    pub async fn logs(&self, name: &str, params: &LogParams) -> Result<String> {
        let bytes = self.client.reply(self.request.logs(name, params)?).await?.bytes().await?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Reads a pod's log as it arrives.
    ///
    /// ```no_run
    /// # use futures::{AsyncBufReadExt, TryStreamExt};
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_client::api::{Api, LogParams};
    /// # async fn example(pods: Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut lines = pods.log_stream("cart-0", &LogParams { follow: true, ..Default::default() }).await?.lines();
    /// while let Some(line) = lines.try_next().await? {
    ///     println!("{line}");
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn log_stream(
        &self,
        name: &str,
        params: &LogParams,
    ) -> Result<impl AsyncBufRead + Send + Unpin + use<K>> {
        self.client.request_stream(self.request.logs(name, params)?).await
    }
}
