//! The whole objects that a controller has lately fetched or written, compressed.
//!
//! An entry is used only for the exact UID and resourceVersion that a metadata cache shows, so it is never stale. To
//! forget one costs a request, and nothing else.

use std::sync::Arc;

use hashbrown::HashMap;
use kube_client::core::{ApiResource, DynamicObject, ObjectMeta};
use parking_lot::Mutex;

use crate::{Cluster, object_ref::ObjectKey, predicates::hash_of};

/// What has been used since this many bytes were added stays. At most twice as many are held.
const GENERATION_BYTES: usize = 32 << 20;
/// What an entry costs besides its object.
const ENTRY_BYTES: usize = 192;

/// The hash of an object's server, kind and name. If two objects share one, they only push each other out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u64);

impl Slot {
    pub(super) fn of(cluster: &Cluster, resource: &ApiResource, key: ObjectKey<'_>) -> Self {
        Self(hash_of(&(cluster.server_id(), &resource.group, &resource.plural, key)))
    }
}

/// The last apply of a child.
#[derive(Clone, Copy)]
pub(super) struct Applied {
    /// The hash of what was sent.
    pub(super) wanted: u64,
    /// The hash of the answer, without its status and resourceVersion.
    pub(super) stored: u64,
    pub(super) has_status: bool,
}

struct Entry {
    uid: Option<String>,
    version: Option<String>,
    applied: Option<Applied>,
    compressed_json: Arc<[u8]>,
}

impl Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.compressed_json.len()
    }
}

#[derive(Default)]
struct Generations {
    recent: HashMap<Slot, Entry>,
    recent_bytes: usize,
    older: HashMap<Slot, Entry>,
}

impl Generations {
    fn remove(&mut self, slot: Slot) -> Option<Entry> {
        let recent = self.recent.remove(&slot).inspect(|entry| self.recent_bytes -= entry.bytes());
        recent.or_else(|| self.older.remove(&slot))
    }

    fn insert(&mut self, slot: Slot, entry: Entry) {
        if self.recent_bytes + entry.bytes() > GENERATION_BYTES {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += entry.bytes();
        self.recent.insert(slot, entry);
    }

    /// Finds the entry of a UID, and counts that as a use.
    fn get(&mut self, slot: Slot, uid: Option<&str>) -> Option<&Entry> {
        if let Some(entry) = self.older.remove(&slot) {
            self.insert(slot, entry);
        }
        self.recent.get(&slot).filter(|entry| entry.uid.as_deref() == uid)
    }
}

#[derive(Default)]
pub(crate) struct Remembered(Mutex<Generations>);

impl Remembered {
    /// Without `applied`, what is known of the object's last apply stays.
    pub(super) fn put(&self, slot: Slot, object: &DynamicObject, applied: Option<Applied>) {
        let Ok(json) = serde_json::to_vec(object) else { return };
        let compressed_json = lz4_flex::compress_prepend_size(&json).into();
        let ObjectMeta { uid, resource_version, .. } = &object.metadata;
        let mut generations = self.0.lock();
        let former = generations.remove(slot).filter(|former| former.uid == *uid);
        let applied = applied.or(former.and_then(|former| former.applied));
        let entry = Entry { uid: uid.clone(), version: resource_version.clone(), applied, compressed_json };
        generations.insert(slot, entry);
    }

    /// The object in the state that `known` names, and in the version of the API that `resource` names.
    pub(super) fn recall(
        &self,
        slot: Slot,
        resource: &ApiResource,
        known: &ObjectMeta,
    ) -> Option<DynamicObject> {
        let compressed_json = {
            let mut generations = self.0.lock();
            let entry = generations.get(slot, known.uid.as_deref())?;
            let is_current = entry.version.is_some() && entry.version == known.resource_version;
            is_current.then(|| Arc::clone(&entry.compressed_json))?
        };
        let json = lz4_flex::decompress_size_prepended(&compressed_json).ok()?;
        let object: DynamicObject = serde_json::from_slice(&json).ok()?;
        (object.types.as_ref()?.api_version == resource.api_version).then_some(object)
    }

    pub(super) fn last_apply(&self, slot: Slot, known: &ObjectMeta) -> Option<Applied> {
        self.0.lock().get(slot, known.uid.as_deref())?.applied
    }

    /// Drops the object of this UID.
    pub(crate) fn forget(
        &self,
        cluster: &Cluster,
        resource: &ApiResource,
        key: ObjectKey<'_>,
        uid: Option<&str>,
    ) {
        let slot = Slot::of(cluster, resource, key);
        let mut generations = self.0.lock();
        if generations.get(slot, uid).is_some() {
            generations.remove(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    fn config_map(uid: &str, version: &str, text: &str) -> DynamicObject {
        let mut object = DynamicObject::new("a", &ApiResource::erase::<ConfigMap>(&()));
        object.metadata.uid = Some(uid.into());
        object.metadata.resource_version = Some(version.into());
        object.data(json!({ "data": { "text": text } }))
    }

    #[test]
    fn only_the_exact_state_is_recalled() {
        let (remembered, kind) = (Remembered::default(), ApiResource::erase::<ConfigMap>(&()));
        let object = config_map("u", "1", "soup");
        remembered.put(Slot(0), &object, None);
        assert_eq!(remembered.recall(Slot(0), &kind, &object.metadata).as_ref(), Some(&object));
        for other in [config_map("u", "2", ""), config_map("v", "1", "")] {
            assert_eq!(remembered.recall(Slot(0), &kind, &other.metadata), None);
        }
        let other_version = ApiResource { api_version: "v2".into(), ..kind };
        assert_eq!(remembered.recall(Slot(0), &other_version, &object.metadata), None);
    }

    #[test]
    fn memory_is_bounded_and_what_is_in_use_stays() {
        let mut generations = Generations::default();
        let megabyte: Arc<[u8]> = vec![0; 1 << 20].into();
        for number in 0..200 {
            let entry = Entry { uid: None, version: None, applied: None, compressed_json: megabyte.clone() };
            generations.insert(Slot(number), entry);
            assert!(generations.get(Slot(0), None).is_some());
            let held: usize =
                generations.recent.values().chain(generations.older.values()).map(Entry::bytes).sum();
            assert!(held <= 2 * GENERATION_BYTES);
        }
        assert!(generations.get(Slot(1), None).is_none());
    }
}
