use std::{borrow::BorrowMut, fmt, sync::Arc};

use kube_client::{Resource, core::ObjectMeta};
use tokio::time::Instant;

use super::{
    ReflectHandle, Store,
    mailbox::{Delta, Mailbox},
    packed::Packer,
    shard::Shard,
    stored::{Stored, key_of},
};
use crate::watcher::{self, Event};

/// The one writer of a [`Store`]. It is usually handed to a [`reflector`](crate::reflector()).
pub struct Writer<K> {
    shard: Arc<Shard<K>>,
    packer: Option<Packer<K>>,
}

impl<K> Writer<K> {
    pub(crate) fn with_packer(packer: Option<Packer<K>>) -> Self {
        Self { shard: Shard::new(), packer }
    }

    pub(crate) fn shard(&self) -> &Arc<Shard<K>> {
        &self.shard
    }

    /// A reader of this writer's store.
    #[must_use]
    pub fn as_reader(&self) -> Store<K> {
        Store::of(vec![Arc::clone(&self.shard)])
    }

    /// A stream of what is cached, and then of every object that changes. Always `Some`.
    #[must_use]
    pub fn subscribe(&self) -> Option<ReflectHandle<K>> {
        Some(ReflectHandle::new(Arc::clone(&self.shard)))
    }

    pub(crate) fn record_connection(&self) {
        self.shard.contents.write().vitals.record_connection(Instant::now());
    }

    pub(crate) fn forward_error(&self, error: watcher::Error) {
        let error = Arc::new(error);
        self.shard.contents.write().tell_subscribers(|mailbox| mailbox.push_error(Arc::clone(&error)));
    }
}

impl<K: Resource + Clone> Writer<K> {
    /// The writer of an empty store, for a kind that may be known only at run time.
    pub fn new(_dyntype: K::DynamicType) -> Self {
        Self::default()
    }

    /// The same as [`new`](Self::new). As in [`store_shared`](super::store_shared), the size is not used.
    pub fn new_shared(_buffer_size: usize, dyntype: K::DynamicType) -> Self {
        Self::new(dyntype)
    }

    /// Applies one event. This is how a test fills a store without a cluster.
    ///
    /// Listed objects are written in place as they come. [`Event::InitDone`] removes those that the list did not hold,
    /// and makes the store ready.
    pub fn apply_watcher_event(&mut self, event: &Event<K>) {
        self.consume(event.clone());
    }

    /// Applies an event, and returns the objects that it shows to be gone without saying so. The event is left as it
    /// was.
    pub(super) fn apply(&mut self, event: &mut Event<K>) -> Vec<Stored<K>> {
        match event {
            Event::Apply(object) => return Vec::from_iter(self.put(object, |lent| lent.clone(), false)),
            Event::InitApply(object) => return Vec::from_iter(self.put(object, |lent| lent.clone(), true)),
            Event::Delete(object) => self.delete(object),
            Event::Init => self.begin_list(),
            Event::InitDone => return self.finish_list(),
        }
        Vec::new()
    }

    /// [`apply`](Self::apply) without the copy of the object.
    pub(crate) fn consume(&mut self, event: Event<K>) {
        match event {
            Event::Apply(object) => drop(self.put(object, |own| own, false)),
            Event::InitApply(object) => drop(self.put(object, |own| own, true)),
            mut other => drop(self.apply(&mut other)),
        }
    }

    /// Notes an error, and returns the object that it shows to be gone.
    pub(crate) fn apply_error(&mut self, error: &watcher::Error) -> Option<Stored<K>> {
        let mut contents = self.shard.open_contents()?;
        contents.vitals.record_error(error, Instant::now());
        let watcher::Error::Undecodable(error) = error else { return None };
        let meta = error.metadata();
        let is_same = |cached: &Stored<K>| meta.uid.is_none() || cached.uid() == meta.uid.as_deref();
        if !error.is_deletion() && contents.table.keep_if(key_of(meta), is_same) {
            return None;
        }
        let gone = contents.table.remove(key_of(meta))?;
        contents.announce(&Delta::deleted(gone.clone(), true));
        Some(gone)
    }

    /// Returns the object of another UID that had this name.
    fn put<O: BorrowMut<K>>(
        &mut self,
        mut object: O,
        keep: impl FnOnce(O) -> K,
        listed: bool,
    ) -> Option<Stored<K>> {
        let meta = object.borrow().meta();
        if listed
            && self.shard.open_contents()?.table.keep_if(key_of(meta), |cached| is_unchanged(cached, meta))
        {
            return None;
        }
        let former = (!listed && self.packer.is_some()).then(|| self.shard.get(key_of(meta))).flatten();
        let packed =
            self.packer.as_mut().and_then(|packer| packer.pack(object.borrow_mut(), former.as_ref()));
        let (new, decoded) = match packed {
            Some(packed) => (Stored::Packed(packed), Some(object.borrow())),
            None => (Stored::Decoded(Arc::new(keep(object))), None),
        };
        let mut contents = self.shard.open_contents()?;
        let (slot, mut old) = contents.table.put(new.clone(), decoded);
        if let Some(packer) = &mut self.packer {
            packer.after_write(&mut contents.table, slot);
        }
        let replaced = old.take_if(|old| old.uid() != new.uid());
        if let Some(replaced) = &replaced {
            contents.announce(&Delta::deleted(replaced.clone(), true));
        }
        if !listed {
            contents.vitals.record_recovery();
        }
        let change = Delta::written(old, new, listed && !contents.progress.synced);
        contents.announce(&change);
        replaced
    }

    fn delete(&mut self, object: &K) {
        let Some(mut contents) = self.shard.open_contents() else { return };
        contents.vitals.record_recovery();
        if let Some(packer) = &mut self.packer {
            packer.note_removals(1);
        }
        let change = match contents.table.remove(key_of(object.meta())) {
            Some(cached) => Delta::deleted(cached, true),
            None => Delta::deleted(Stored::Decoded(Arc::new(object.clone())), false),
        };
        contents.announce(&change);
    }

    fn begin_list(&mut self) {
        let Some(mut contents) = self.shard.open_contents() else { return };
        contents.listing = true;
        contents.table.begin_list();
    }

    fn finish_list(&mut self) -> Vec<Stored<K>> {
        let Some(mut contents) = self.shard.open_contents() else { return Vec::new() };
        contents.listing = false;
        contents.vitals.record_list();
        contents.vitals.record_recovery();
        let swept = contents.table.sweep();
        if let Some(packer) = &mut self.packer {
            packer.note_removals(swept.len());
        }
        for gone in &swept {
            contents.announce(&Delta::deleted(gone.clone(), true));
        }
        if !contents.progress.synced {
            self.shard.advance(&mut contents, |progress| progress.synced = true);
            contents.tell_subscribers(Mailbox::push_synced);
        }
        swept
    }
}

fn is_unchanged<K: Resource>(cached: &Stored<K>, meta: &ObjectMeta) -> bool {
    meta.resource_version.is_some()
        && cached.resource_version() == meta.resource_version.as_deref()
        && cached.uid() == meta.uid.as_deref()
}

impl<K> Default for Writer<K> {
    fn default() -> Self {
        Self::with_packer(None)
    }
}

impl<K> Drop for Writer<K> {
    fn drop(&mut self) {
        self.shard.close();
    }
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("len", &self.shard.len())
            .field("packed", &self.packer.is_some())
            .finish()
    }
}
