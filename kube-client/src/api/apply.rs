//! Server-side apply of a typed object.

use kube_core::request;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, Patch, PatchParams, Resource};
use crate::{Error, Result};

impl<K: Resource + Serialize + DeserializeOwned> Api<K> {
    /// Creates or updates an object by a forced server-side apply, and returns its new state.
    ///
    /// `manager` then owns the fields that `object` sets, and those that it set before and no longer does are removed.
    /// If `object` has a resource version that is no longer the latest, that is a conflict. To fail where another
    /// manager owns a field, use [`patch`](Self::patch).
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # async fn example(maps: kube_client::Api<ConfigMap>) -> kube_client::Result<()> {
    /// let mut limits = ConfigMap::default();
    /// limits.metadata.name = Some("limits".into());
    /// limits.data = Some([("workers".into(), "4".into())].into());
    /// maps.apply("my-tool", &limits).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn apply(&self, manager: &str, object: &K) -> Result<K> {
        let mut body = self.to_applied(object)?;
        // The server refuses an apply that has them.
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        self.patch(name_of(object)?, &PatchParams::apply(manager).force(), &Patch::Apply(body)).await
    }

    /// Like [`apply`](Self::apply), for the status of `object` alone. Here too, a resourceVersion must be the latest.
    ///
    /// If `object` has no status, all fields of the status that `manager` owns are removed.
    pub async fn apply_status(&self, manager: &str, object: &K) -> Result<K> {
        let (name, whole) = (name_of(object)?, self.to_applied(object)?);
        let mut body = json!({
            "apiVersion": whole["apiVersion"],
            "kind": whole["kind"],
            "metadata": { "name": name },
        });
        if let Some(version) = &object.meta().resource_version {
            body["metadata"]["resourceVersion"] = json!(version);
        }
        if !whole["status"].is_null() {
            body["status"] = whole["status"].clone();
        }
        self.patch_status(name, &PatchParams::apply(manager).force(), &Patch::Apply(body)).await
    }

    /// An apply must name the kind. A `DynamicObject` may lack it, and metadata from the server names its own.
    fn to_applied(&self, object: &K) -> Result<Value> {
        let mut value = serde_json::to_value(object).map_err(Error::SerdeError)?;
        if let Value::Object(fields) = &mut value
            && fields.get("kind").is_none_or(|kind| kind == "PartialObjectMetadata")
        {
            fields.insert("apiVersion".to_owned(), json!(*self.api_version));
            fields.insert("kind".to_owned(), json!(*self.kind));
        }
        Ok(value)
    }
}

fn name_of(object: &impl Resource) -> Result<&str> {
    let unnamed = || request::Error::Validation("an object that is applied needs a metadata.name".into());
    Ok(object.meta().name.as_deref().ok_or_else(unnamed)?)
}
