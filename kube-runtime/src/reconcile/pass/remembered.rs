//! The whole objects that a controller has lately fetched or written, compressed, and what it last wrote to each child.
//!
//! An object is used only for the exact UID and resourceVersion that a metadata cache shows. To forget one costs a read.
//! The last writes are small and are kept apart, so that large objects cannot crowd them out, which would cost writes.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Weak},
};

use clru::CLruCache;
use hashbrown::HashMap;
use kube_client::core::{ApiResource, DynamicObject, ObjectMeta};
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    by_size::{ByteSize, SizedCache, sized_cache},
    merge_patch::merge_patch,
};
use crate::{
    clusters::Cluster,
    object::{ObjectKey, hash_of},
    watch::moment::Moment,
};

const OBJECT_BYTES: NonZeroUsize = NonZeroUsize::new(64 << 20).unwrap();
const LAST_WRITES: NonZeroUsize = NonZeroUsize::new(1 << 19).unwrap();
/// What an entry costs besides its object.
const ENTRY_BYTES: usize = 160;
/// How much of one object serves as the dictionary for others. It is indexed anew for each.
const DICTIONARY_BYTES: usize = 2 << 10;

/// Where an object is remembered. If two objects share one, they only push each other out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    /// The hash of its kind.
    kind: u64,
    /// The hash of its server, namespace and name.
    key: u64,
}

impl Slot {
    pub(super) fn of(cluster: &Cluster, resource: &ApiResource, key: ObjectKey<'_>) -> Self {
        Self {
            kind: hash_of(&(&resource.group, &resource.plural)),
            key: hash_of(&(cluster.server_id(), key)),
        }
    }
}

/// The last write of a child.
#[derive(Clone, Copy)]
pub(super) struct LastWrite {
    /// The hash of what the program wished for.
    pub(super) wish: u64,
    /// The hash of the answer, without its status and resourceVersion.
    pub(super) content: u64,
    /// The [`state_of`] the child in which it was last seen to have that content.
    pub(super) state: u64,
    pub(super) has_status: bool,
}

/// Tells one state of an object from the others.
pub(super) fn state_of(object: &ObjectMeta) -> u64 {
    hash_of(&(&object.uid, &object.resource_version))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Whole,
    /// What the server added to an applied child, besides metadata. Each pass brings the rest, however large it is.
    Difference,
}

#[derive(Clone)]
struct Entry {
    state: u64,
    /// When the request was sent.
    asked: Moment,
    compressed_json: Arc<[u8]>,
    dictionary: Arc<[u8]>,
}

/// The state of an object that a pass is after.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub(super) metadata: &'a ObjectMeta,
    /// An answer to an earlier request may lack defaults that the kind's definition has gained.
    pub(super) asked_after: Moment,
}

type Dictionaries = HashMap<(u64, Form), Weak<[u8]>>;
type Turn = tokio::sync::Mutex<()>;

pub(crate) struct Remembered {
    objects: Mutex<SizedCache<(Slot, Form), Entry>>,
    /// Each with the hash of the child's UID.
    last_writes: Mutex<CLruCache<Slot, (u64, LastWrite)>>,
    /// The children of a kind are much alike, so the start of one is the dictionary of all that are remembered with it.
    dictionaries: Mutex<Dictionaries>,
    fetches: Mutex<HashMap<Slot, Weak<Turn>>>,
}

impl Default for Remembered {
    fn default() -> Self {
        Self {
            objects: Mutex::new(sized_cache(OBJECT_BYTES)),
            last_writes: Mutex::new(CLruCache::new(LAST_WRITES)),
            dictionaries: Mutex::default(),
            fetches: Mutex::default(),
        }
    }
}

impl Remembered {
    pub(super) fn put(&self, slot: Slot, object: &DynamicObject, asked: Moment) {
        if let Ok(json) = serde_json::to_vec(object) {
            self.put_json((slot, Form::Whole), &object.metadata, &json, asked);
        }
    }

    /// Remembers the child that the apply of `sent` has led to, in place of the whole object.
    pub(super) fn put_applied(
        &self,
        slot: Slot,
        sent: &DynamicObject,
        stored: &DynamicObject,
        asked: Moment,
    ) {
        let difference = merge_patch(&sent.data, &stored.data).unwrap_or_else(|| json!({}));
        self.put_json((slot, Form::Difference), &stored.metadata, difference.to_string().as_bytes(), asked);
    }

    fn put_json(&self, key: (Slot, Form), metadata: &ObjectMeta, json: &[u8], asked: Moment) {
        let dictionary = self.dictionary_for(key, json);
        let compressed_json = compress_prepend_size_with_dict(json, &dictionary).into();
        let entry = Entry { state: state_of(metadata), asked, compressed_json, dictionary };
        // It fails only for an object that is larger than the whole budget.
        let _ = self.objects.lock().put_with_weight(key, entry);
    }

    fn dictionary_for(&self, (slot, form): (Slot, Form), json: &[u8]) -> Arc<[u8]> {
        let mut dictionaries = self.dictionaries.lock();
        dictionaries.get(&(slot.kind, form)).and_then(Weak::upgrade).unwrap_or_else(|| {
            let dictionary = Arc::from(&json[..json.len().min(DICTIONARY_BYTES)]);
            dictionaries.retain(|_, dictionary| dictionary.strong_count() > 0);
            dictionaries.insert((slot.kind, form), Arc::downgrade(&dictionary));
            dictionary
        })
    }

    /// The object in the wanted state, and in the version of the API that `resource` names.
    pub(super) fn recall(
        &self,
        slot: Slot,
        resource: &ApiResource,
        wanted: Wanted<'_>,
    ) -> Option<DynamicObject> {
        self.whole(slot, resource, |entry| entry.serves(wanted))
    }

    /// The object in whatever state the server gave to a request that was sent after `moment`.
    pub(super) fn asked_after(
        &self,
        slot: Slot,
        resource: &ApiResource,
        moment: Moment,
    ) -> Option<DynamicObject> {
        self.whole(slot, resource, |entry| entry.asked > moment)
    }

    fn whole(
        &self,
        slot: Slot,
        resource: &ApiResource,
        serves: impl Fn(&Entry) -> bool,
    ) -> Option<DynamicObject> {
        let object: DynamicObject = serde_json::from_slice(&self.json((slot, Form::Whole), serves)?).ok()?;
        (object.types.as_ref()?.api_version == resource.api_version).then_some(object)
    }

    /// The merge patch from the `data` of a child's [`LastWrite`] to that of the wanted state.
    pub(super) fn recall_difference(&self, slot: Slot, wanted: Wanted<'_>) -> Option<Value> {
        serde_json::from_slice(&self.json((slot, Form::Difference), |entry| entry.serves(wanted))?).ok()
    }

    fn json(&self, key: (Slot, Form), serves: impl Fn(&Entry) -> bool) -> Option<Vec<u8>> {
        let entry = self.objects.lock().get(&key).filter(|entry| serves(entry))?.clone();
        decompress_size_prepended_with_dict(&entry.compressed_json, &entry.dictionary).ok()
    }

    pub(super) fn note_write(&self, slot: Slot, child: &ObjectMeta, write: LastWrite) {
        self.last_writes.lock().put(slot, (hash_of(&child.uid.as_deref()), write));
    }

    pub(super) fn last_write(&self, slot: Slot, child: &ObjectMeta) -> Option<LastWrite> {
        let (uid, write) = *self.last_writes.lock().get(&slot)?;
        (uid == hash_of(&child.uid.as_deref())).then_some(write)
    }

    /// Waits until no other pass fetches the same. That one may have fetched what this one is after.
    pub(super) async fn turn_to_fetch(&self, slot: Slot) -> tokio::sync::OwnedMutexGuard<()> {
        let turn = {
            let mut fetches = self.fetches.lock();
            fetches.retain(|_, turn| turn.strong_count() > 0);
            let turn = fetches.get(&slot).and_then(Weak::upgrade).unwrap_or_default();
            fetches.insert(slot, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Drops all that is known of the object of this UID.
    pub(crate) fn forget(
        &self,
        cluster: &Cluster,
        resource: &ApiResource,
        key: ObjectKey<'_>,
        uid: Option<&str>,
    ) {
        let slot = Slot::of(cluster, resource, key);
        let mut last_writes = self.last_writes.lock();
        // The name may be a newer child's by now.
        if last_writes.get(&slot).is_some_and(|(written, _)| *written != hash_of(&uid)) {
            return;
        }
        last_writes.pop(&slot);
        let mut objects = self.objects.lock();
        objects.pop(&(slot, Form::Whole));
        objects.pop(&(slot, Form::Difference));
    }
}

impl ByteSize for Entry {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.compressed_json.len()
    }
}

impl Entry {
    fn serves(&self, wanted: Wanted<'_>) -> bool {
        wanted.metadata.resource_version.is_some()
            && self.state == state_of(wanted.metadata)
            && self.asked > wanted.asked_after
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    const SLOT: Slot = Slot { kind: 0, key: 0 };

    fn config_map(uid: &str, version: &str, text: &str) -> DynamicObject {
        let mut object = DynamicObject::new("a", &ApiResource::erase::<ConfigMap>(&()));
        object.metadata.uid = Some(uid.into());
        object.metadata.resource_version = Some(version.into());
        object.data(json!({ "data": { "text": text } }))
    }

    fn wanted(object: &DynamicObject) -> Wanted<'_> {
        Wanted { metadata: &object.metadata, asked_after: Moment::LONG_AGO }
    }

    #[test]
    fn only_the_exact_state_is_recalled() {
        let (remembered, kind) = (Remembered::default(), ApiResource::erase::<ConfigMap>(&()));
        let object = config_map("u", "1", "soup");
        remembered.put(SLOT, &object, Moment::now());
        assert_eq!(remembered.recall(SLOT, &kind, wanted(&object)).as_ref(), Some(&object));
        for other in [config_map("u", "2", ""), config_map("v", "1", "")] {
            assert_eq!(remembered.recall(SLOT, &kind, wanted(&other)), None);
        }
        let after_a_restart = Wanted { asked_after: Moment::now(), ..wanted(&object) };
        assert_eq!(remembered.recall(SLOT, &kind, after_a_restart), None);
        let other_version = ApiResource { api_version: "v2".into(), ..kind };
        assert_eq!(remembered.recall(SLOT, &other_version, wanted(&object)), None);
    }

    #[test]
    fn an_object_like_an_earlier_one_takes_little_room_and_outlives_it() {
        let (remembered, kind) = (Remembered::default(), ApiResource::erase::<ConfigMap>(&()));
        let mut dice = fastrand::Rng::with_seed(0);
        let text: String = std::iter::repeat_with(|| dice.alphanumeric()).take(1000).collect();
        let (first, second, other_slot) =
            (config_map("u", "1", &text), config_map("v", "2", &text), Slot { key: 1, ..SLOT });
        remembered.put(SLOT, &first, Moment::now());
        remembered.put(other_slot, &second, Moment::now());
        remembered.objects.lock().pop(&(SLOT, Form::Whole));
        assert!(remembered.objects.lock().weight() < ENTRY_BYTES + 100);
        assert_eq!(remembered.recall(other_slot, &kind, wanted(&second)).as_ref(), Some(&second));
    }
}
