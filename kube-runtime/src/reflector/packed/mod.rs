//! Objects kept as compressed JSON, beside the few fields that a store needs at hand.

use std::{collections::BTreeMap, sync::Arc};

use kube_client::{Resource, core::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};

use super::stored::{Key, Owners, key_of};

/// One packed object. A clone shares its bytes.
pub(crate) struct Packed<K>(Arc<Record<K>>);

struct Record<K> {
    meta: ObjectMeta,
    bytes: Box<[u8]>,
    decode: fn(&[u8]) -> serde_json::Result<K>,
}

impl<K> Clone for Packed<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K> Packed<K> {
    pub(crate) fn unpack(&self) -> Option<K> {
        let json = zstd::decode_all(&*self.0.bytes).ok()?;
        (self.0.decode)(&json).inspect_err(|_| tracing::error!("a packed object does not decode")).ok()
    }

    pub(crate) fn key(&self) -> Key<'_> {
        key_of(&self.0.meta)
    }

    pub(crate) fn uid(&self) -> Option<&str> {
        self.0.meta.uid.as_deref()
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        self.0.meta.resource_version.as_deref()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.0.meta.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub(crate) fn owners(&self) -> Owners<'_> {
        Owners::of(&self.0.meta)
    }
}

/// Packs the objects of one store.
pub(crate) struct Packer<K> {
    encode: fn(&K) -> serde_json::Result<Vec<u8>>,
    decode: fn(&[u8]) -> serde_json::Result<K>,
}

impl<K: Resource> Packer<K> {
    pub(crate) fn new() -> Self
    where
        K: Serialize + DeserializeOwned,
    {
        Self { encode: |object| serde_json::to_vec(object), decode: |json| serde_json::from_slice(json) }
    }

    /// `None` if the object cannot be packed. The store then keeps it decoded.
    pub(crate) fn pack(&mut self, object: &K) -> Option<Packed<K>> {
        let bytes = zstd::bulk::compress(&(self.encode)(object).ok()?, 1).ok()?.into();
        let full = object.meta();
        let stamp = Owners::of(full).stamp;
        let meta = ObjectMeta {
            name: full.name.clone(),
            namespace: full.namespace.clone(),
            uid: full.uid.clone(),
            resource_version: full.resource_version.clone(),
            labels: full.labels.clone(),
            owner_references: full.owner_references.clone(),
            annotations: stamp
                .map(|text| BTreeMap::from([(crate::owner::OwnerStamp::ANNOTATION.into(), text.into())])),
            ..ObjectMeta::default()
        };
        Some(Packed(Arc::new(Record { meta, bytes, decode: self.decode })))
    }
}
