//! What a watcher remembers of the objects that it has delivered, so that a [check](super::check) can compare them.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use kube_client::api::{Frame, Identity};

use crate::object::parse_version;

#[derive(Clone, Default)]
pub(super) struct Hasher(DefaultHashBuilder);

impl Hasher {
    pub(super) fn of_content(&self, frame: &Frame<()>) -> u64 {
        self.0.hash_one(frame.content())
    }

    pub(super) fn of_state(&self, object: &Identity<'_>) -> u32 {
        self.0.hash_one((&object.uid, &object.resource_version)) as u32
    }

    fn of_key(&self, object: &Identity<'_>) -> u32 {
        self.0.hash_one((&object.namespace, &object.name)) as u32
    }
}

/// The object that changed last. A restore undoes the latest changes, so if it has undone any, it has undone this one.
#[derive(Clone, Default)]
pub(super) struct Newest {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) version: u128,
    pub(super) content: u64,
}

#[derive(Default)]
pub(super) struct Summary {
    pub(super) hasher: Hasher,
    /// The hash of each object's state, by that of its key. Keys that collide can only make a check ask for a list.
    states: HashMap<u32, u32>,
    /// The sum of the hashes of all states.
    pub(super) digest: u32,
    pub(super) newest: Option<Newest>,
}

impl Summary {
    pub(super) fn clear(&mut self) {
        self.states.clear();
        (self.digest, self.newest) = (0, None);
    }

    /// An object that is not known yet, as none in a list is.
    pub(super) fn add(&mut self, object: &Identity<'_>, content: impl FnOnce(&Hasher) -> u64) {
        let state = self.hasher.of_state(object);
        self.states.insert(self.hasher.of_key(object), state);
        self.digest = self.digest.wrapping_add(state);

        let Some(version) = object.resource_version.as_deref().and_then(parse_version) else { return };
        let newest = self.newest.get_or_insert_default();
        if version > newest.version {
            object.namespace.as_deref().unwrap_or_default().clone_into(&mut newest.namespace);
            object.name.as_deref().unwrap_or_default().clone_into(&mut newest.name);
            (newest.version, newest.content) = (version, content(&self.hasher));
        }
    }

    pub(super) fn remove(&mut self, object: &Identity<'_>) {
        let state = self.states.remove(&self.hasher.of_key(object));
        self.digest = self.digest.wrapping_sub(state.unwrap_or_default());
        if self.states.len() < self.states.capacity() / 8 {
            self.states.shrink_to_fit();
        }
    }
}
