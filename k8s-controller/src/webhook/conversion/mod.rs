//! Typed conversion between the versions of a CRD, each to and from one hub version.

mod partial;
mod review;
mod round_trip;
mod unknown;

use std::{error::Error as StdError, fmt};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use kube_client::{
    CustomResourceExt,
    core::{
        crd::merge_crds,
        error_chain::ErrorChain,
        redact::{self, Mismatch},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub(super) use self::review::Converter;
pub use self::round_trip::RoundTripError;
use super::{BoxError, Error, service::abridged};

const DEFAULT_MAX_REQUEST_BYTES: usize = 64 << 20;

/// Converts between the versions of one CRD, by their `From` or `TryFrom` implementations to and from the version `Hub`.
///
/// Move the whole of `metadata` over, and `status` too. Keep what an older version has no field for in an annotation, and
/// test that with [`check_round_trip`](Self::check_round_trip).
///
/// The CRD stores `Hub`, unless that has `#[kube(storage = false)]`.
///
#[doc = include_str!("conversion.md")]
#[must_use]
pub struct Conversion<Hub> {
    /// The hub is first.
    versions: Vec<Version<Hub>>,
    max_request_bytes: usize,
}

struct Version<Hub> {
    api_version: String,
    /// It has this version alone.
    crd: CustomResourceDefinition,
    to_hub: fn(&Value) -> Result<Hub, Failure>,
    from_hub: fn(Hub) -> Result<Value, Failure>,
    /// An object of this version as its Rust type sees it.
    reencode: fn(&Value) -> Result<Value, Failure>,
}

/// Why one object was not converted.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the version {0:?} is unknown")]
    UnknownVersion(String),
    #[error(
        "the operator does not know the field {path} yet, and would lose it: upgrade the operator, or set it in {stored}"
    )]
    UnknownField { path: String, stored: String },
    #[error("it does not decode: {0}")]
    Mismatch(Mismatch),
    #[error("{}", ErrorChain(&**.0))]
    Refused(BoxError),
    #[error("{}; with placeholders for what is missing: {}", .0, ErrorChain(&**.1))]
    RefusedPlaceholder(String, BoxError),
}

impl Failure {
    fn refused(error: impl Into<BoxError>) -> Self {
        Self::Refused(error.into())
    }
}

impl<Hub: CustomResourceExt + DeserializeOwned + Serialize + 'static> Conversion<Hub> {
    /// A conversion that knows only the hub.
    pub fn new() -> Self {
        Self { versions: Vec::new(), max_request_bytes: DEFAULT_MAX_REQUEST_BYTES }.with::<Hub>()
    }

    /// Adds a version.
    pub fn with<K>(mut self) -> Self
    where
        K: CustomResourceExt + DeserializeOwned + Serialize,
        K: TryFrom<Hub, Error: Into<Box<dyn StdError + Send + Sync>>>,
        Hub: TryFrom<K, Error: Into<Box<dyn StdError + Send + Sync>>>,
    {
        self.versions.push(Version {
            api_version: K::api_resource().api_version,
            crd: K::crd(),
            to_hub: |object| {
                let object: K = redact::from_value(object).map_err(Failure::Mismatch)?;
                Hub::try_from(object).map_err(Failure::refused)
            },
            from_hub: |hub| to_json(&K::try_from(hub).map_err(Failure::refused)?),
            reencode: |object| to_json(&redact::from_value::<K>(object).map_err(Failure::Mismatch)?),
        });
        self
    }

    /// Sets the largest request, which is 64 MiB by default. The API server sends a whole page of a list in one.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.max_request_bytes = bytes;
        self
    }
}

impl<Hub> Conversion<Hub> {
    /// The definition of all versions, without the webhook's address.
    pub(super) fn crd(&self) -> Result<CustomResourceDefinition, Error> {
        let stored = self.stored().crd.spec.versions.first().map_or("", |version| &version.name);
        let crds = self.versions.iter().map(|version| version.crd.clone()).collect();
        merge_crds(crds, stored).map_err(Error::Versions)
    }

    fn stored(&self) -> &Version<Hub> {
        let is_stored =
            |version: &&Version<Hub>| version.crd.spec.versions.iter().any(|version| version.storage);
        self.versions.iter().find(is_stored).unwrap_or(&self.versions[0])
    }

    fn version(&self, api_version: &str) -> Result<&Version<Hub>, Failure> {
        let found = self.versions.iter().find(|version| version.api_version == api_version);
        found.ok_or_else(|| Failure::UnknownVersion(abridged(api_version).to_owned()))
    }

    fn convert(&self, object: Value, desired: &str) -> Result<Value, Failure> {
        let (from, to) =
            (self.version(object["apiVersion"].as_str().unwrap_or_default())?, self.version(desired)?);
        if from.api_version == to.api_version {
            return Ok(object);
        }
        let convert = |object: &Value| unknown::convert(object, (from, to), &self.stored().api_version);
        let converted = match (convert(&object), from.schema()) {
            (Err(mismatch @ Failure::Mismatch(_)), Some(schema)) => {
                partial::convert(&object, schema, convert).map_err(|failure| match failure {
                    Failure::Refused(error) => Failure::RefusedPlaceholder(mismatch.to_string(), error),
                    unknown @ Failure::UnknownField { .. } => unknown,
                    _ => mismatch,
                })?
            }
            (converted, _) => converted?,
        };
        with_identity_of(&object, converted, desired)
    }
}

impl<Hub> Version<Hub> {
    fn schema(&self) -> Option<&JSONSchemaProps> {
        self.crd.spec.versions.first()?.schema.as_ref()?.open_api_v3_schema.as_ref()
    }
}

/// By way of text, since `to_value` would widen the `f32` 0.1 to 0.10000000149011612.
fn to_json(object: &impl Serialize) -> Result<Value, Failure> {
    serde_json::to_vec(object).and_then(|text| serde_json::from_slice(&text)).map_err(Failure::refused)
}

/// The server refuses a conversion that changes the kind, the name, the namespace or the UID. Of the other metadata, it
/// takes only labels and annotations.
fn with_identity_of(original: &Value, converted: Value, api_version: &str) -> Result<Value, Failure> {
    let mut metadata = original["metadata"].as_object().cloned().unwrap_or_default();
    for field in ["labels", "annotations"] {
        match converted["metadata"]
            .get(field)
            .filter(|map| map.as_object().is_some_and(|map| !map.is_empty()))
        {
            Some(map) => metadata.insert(field.to_owned(), map.clone()),
            None => metadata.remove(field),
        };
    }
    let Value::Object(mut fields) = converted else {
        return Err(Failure::refused("the result is no JSON object"));
    };
    fields.insert("apiVersion".to_owned(), api_version.into());
    fields.insert("kind".to_owned(), original["kind"].clone());
    fields.insert("metadata".to_owned(), metadata.into());
    Ok(fields.into())
}

impl<Hub: CustomResourceExt + DeserializeOwned + Serialize + 'static> Default for Conversion<Hub> {
    fn default() -> Self {
        Self::new()
    }
}

impl<Hub> fmt::Debug for Conversion<Hub> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions: Vec<_> = self.versions.iter().map(|version| &version.api_version).collect();
        f.debug_struct("Conversion").field("versions", &versions).finish_non_exhaustive()
    }
}
