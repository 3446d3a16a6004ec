//! Objects of a kind that is chosen at run time.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::{Map, Value};

pub use crate::discovery::ApiResource;
use crate::{
    Resource, TypeMeta,
    discovery::kind_from_api_resource,
    object::ReadStatus,
    redact::{self, Mismatch},
    resource::metadata_field,
};

/// An object of any kind: typed metadata, and the rest as JSON.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_core::{ApiResource, DynamicObject};
///
/// let object = DynamicObject::new("limits", &ApiResource::erase::<ConfigMap>(&()))
///     .within("shop")
///     .data(serde_json::json!({ "data": { "workers": "4" } }));
/// let typed: ConfigMap = object.try_parse()?;
/// assert_eq!(typed.data.unwrap()["workers"], "4");
/// # Ok::<(), kube_core::dynamic::ParseDynamicObjectError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DynamicObject {
    /// The object's type. For an item in a list of a built-in kind, an `Api` fills it in from the list's.
    #[serde(flatten)]
    pub types: Option<TypeMeta>,
    /// The object's metadata.
    pub metadata: ObjectMeta,
    /// Every other top-level field, as a JSON object.
    #[serde(flatten)]
    pub data: Value,
}

/// A [`DynamicObject`] does not fit the type that was asked for. The message holds none of its values.
#[derive(Debug, thiserror::Error)]
#[error("the object does not fit the requested type: {0}")]
pub struct ParseDynamicObjectError(Mismatch);

impl DynamicObject {
    /// An object of the given kind with nothing but a name.
    pub fn new(name: &str, resource: &ApiResource) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        Self { types: Some(resource.type_meta()), metadata, data: Value::Null }
    }

    /// Sets every field besides the type and the metadata.
    #[must_use]
    pub fn data(self, data: Value) -> Self {
        Self { data, ..self }
    }

    /// Sets the namespace.
    #[must_use]
    pub fn within(mut self, namespace: &str) -> Self {
        self.metadata.namespace = Some(namespace.to_owned());
        self
    }

    /// Converts to a typed object.
    pub fn try_parse<K: Resource + DeserializeOwned>(self) -> Result<K, ParseDynamicObjectError> {
        redact::from_value(&self).map_err(ParseDynamicObjectError)
    }

    /// Takes the type out of `data`, which holds all top-level fields but the metadata.
    #[doc(hidden)]
    pub fn from_parts(metadata: ObjectMeta, mut data: Map<String, Value>) -> Self {
        let text = |key| data.get(key).and_then(Value::as_str).map(str::to_owned);
        let types =
            text("apiVersion").zip(text("kind")).map(|(api_version, kind)| TypeMeta { api_version, kind });
        if types.is_some() {
            data.retain(|key, _| key != "apiVersion" && key != "kind");
        }
        Self { types, metadata, data: Value::Object(data) }
    }
}

impl Default for DynamicObject {
    /// An object with no type, name or field.
    fn default() -> Self {
        Self { types: None, metadata: ObjectMeta::default(), data: Value::Object(Map::new()) }
    }
}

impl ReadStatus for DynamicObject {
    type Status = Value;

    fn read_status(&self) -> Option<&Value> {
        self.data.get("status")
    }
}

impl Resource for DynamicObject {
    kind_from_api_resource!();
    metadata_field!();

    fn optional_types_mut(&mut self) -> Option<&mut Option<TypeMeta>> {
        Some(&mut self.types)
    }
}

// Written out because `flatten` would build every value twice.
impl<'de> Deserialize<'de> for DynamicObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor)
    }
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = DynamicObject;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<DynamicObject, A::Error> {
        let mut metadata = None;
        let mut data = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            if key == "metadata" {
                metadata = fields.next_value()?;
            } else {
                data.insert(key, fields.next_value()?);
            }
        }
        Ok(DynamicObject::from_parts(metadata.unwrap_or_default(), data))
    }
}
