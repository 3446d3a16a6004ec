//! Turns an object that does not decode into a value.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

use crate::{ObjectMeta, Resource, redact, resource::kind_from_inner};

/// A `K`, or the metadata of an object that did not decode as one.
///
/// A list of these succeeds even if some of its objects do not fit `K`.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_core::{DeserializeGuard, ResourceExt};
///
/// let guard: DeserializeGuard<ConfigMap> = serde_json::from_str(r#"{"metadata":{"name":"a"},"data":7}"#)?;
/// assert_eq!(guard.name_any(), "a");
/// assert!(guard.0.is_err());
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeserializeGuard<K>(pub Result<K, InvalidObject>);

/// An object that did not decode.
#[derive(Clone, thiserror::Error)]
#[error("{error}")]
pub struct InvalidObject {
    /// The field and the cause, without the object's values.
    pub error: String,
    /// The object's metadata.
    pub metadata: ObjectMeta,
}

impl fmt::Debug for InvalidObject {
    // kubectl keeps a copy of all that it applies, a Secret's data included, in an annotation.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvalidObject")
            .field("error", &self.error)
            .field("namespace", &self.metadata.namespace)
            .field("name", &self.metadata.name)
            .finish_non_exhaustive()
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for DeserializeGuard<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let mismatch = match redact::from_value(&value) {
            Ok(object) => return Ok(Self(Ok(object))),
            Err(mismatch) => mismatch,
        };
        let metadata: Option<ObjectMeta> =
            redact::from_value(&value["metadata"]).map_err(serde::de::Error::custom)?;
        Ok(Self(Err(InvalidObject { error: mismatch.to_string(), metadata: metadata.unwrap_or_default() })))
    }
}

/// Writes the `K`. An [`InvalidObject`] is an error, since its data is gone.
impl<K: Serialize> Serialize for DeserializeGuard<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_ref().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<K: Resource> Resource for DeserializeGuard<K> {
    kind_from_inner!();

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|invalid| &invalid.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|invalid| &mut invalid.metadata, K::meta_mut)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn optional_types_mut(&mut self) -> Option<&mut Option<crate::TypeMeta>> {
        self.0.as_mut().ok()?.optional_types_mut()
    }
}
