//! Applies what a watcher reports to a watch cache. This is the one place that follows a list from its start to its
//! end, and infers from it what has vanished.
//!
//! An informer hands over [steps](CacheWriter::apply_step), whose objects are still frames, so that a relist decodes
//! nothing that is unchanged, and a packed cache keeps the server's bytes. A reflector has decoded
//! [events](CacheWriter::apply_event), and their frames only if they come straight from a watcher.

use std::{hash::BuildHasher, sync::Arc};

use hashbrown::DefaultHashBuilder;
use kube_client::{
    Resource,
    api::{Checked, Frame},
    core::ObjectMeta,
    error::DecodeError,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Delta, Departure, Packer, Stored, WatchCache, copies,
    packed::Record,
    table::{Checksum, Table},
    watch_cache::Contents,
};
use crate::{
    object::{OwnedKey, key_of},
    watch::{
        handover::Source,
        health::Visibility,
        list_watch::{Error, Event, WatchStep},
        presence::Serving,
    },
};

/// How an object arrived.
enum Arrival {
    /// In a list.
    Listed,
    /// In a list, under the resourceVersion that is cached. Subscribers hear of it only if its metadata differs.
    Repeated,
    /// In a watch, which thereby got this far.
    Watched { version: Option<String> },
}

/// The one writer of a [`WatchCache`]. Dropping it closes the cache.
pub(crate) struct CacheWriter<K> {
    cache: Arc<WatchCache<K>>,
    packer: Option<Packer<K>>,
    hasher: DefaultHashBuilder,
    /// Whether the cache held anything when the latest list began.
    may_hold_listed: bool,
    next_sweep_of_copies: Instant,
}

impl<K> CacheWriter<K> {
    pub(crate) fn new(packer: Option<Packer<K>>, keeps_copies: bool) -> Self {
        Self {
            cache: WatchCache::new(keeps_copies),
            packer,
            hasher: DefaultHashBuilder::default(),
            may_hold_listed: false,
            next_sweep_of_copies: Instant::now() + copies::PERIOD,
        }
    }

    pub(crate) fn cache(&self) -> &Arc<WatchCache<K>> {
        &self.cache
    }

    /// Drops the decoded copies that are no longer read. Even a quiet watch gets a bookmark each minute, so this needs
    /// no timer.
    pub(super) fn sweep_copies(&mut self) {
        let now = Instant::now();
        if now < self.next_sweep_of_copies {
            return;
        }
        self.next_sweep_of_copies = now + copies::PERIOD;
        self.cache.sweep_copies();
    }
}

impl<K: Resource + DeserializeOwned> CacheWriter<K> {
    /// Applies one step, and passes any error on to the subscribers after showing it to `on_error`.
    pub(crate) fn apply_step(&mut self, step: WatchStep<K>, on_error: impl FnOnce(&Error)) {
        if !matches!(step, WatchStep::Listed(_)) {
            self.sweep_copies();
        }
        let Err(error) = self.try_step(step) else { return };
        on_error(&error);
        self.apply_error(&error, Visibility::Steps);
        if let Some(mut contents) = self.cache.write() {
            contents.announce_error(error);
        }
    }

    fn try_step(&mut self, step: WatchStep<K>) -> Result<(), Error> {
        match step {
            WatchStep::ListStarted => {
                self.cache.set_serving(Serving::Served);
                self.begin_list();
            }
            WatchStep::Listed(frame) => {
                let checksum = self.checksum(&frame);
                // A first list has nothing to compare with, so it need not read each identity twice.
                let is_cached = self.may_hold_listed && self.keep_if_cached(&frame, checksum);
                if !is_cached {
                    self.put_frame(frame, checksum, Arrival::Listed).map_err(Error::Undecodable)?;
                }
            }
            WatchStep::ListFinished { version } => drop(self.finish_list(version, Visibility::Steps)),
            WatchStep::Unserved => {
                // First, so that the runs which the deletions cause do not make those objects again.
                self.cache.set_serving(Serving::Unserved);
                self.begin_list();
                self.finish_list(None, Visibility::Steps);
                if let Some(mut contents) = self.cache.write() {
                    contents.health.record_unserved();
                }
            }
            WatchStep::Connected => {
                self.cache.set_serving(Serving::Served);
                if let Some(mut contents) = self.cache.write() {
                    contents.health.record_connection(Instant::now());
                }
            }
            WatchStep::Applied { frame, version } => {
                let checksum = self.checksum(&frame);
                // A watch from no version begins by repeating what was listed.
                let is_cached = version.is_none() && self.keep_if_cached(&frame, checksum);
                if !is_cached {
                    self.put_frame(frame, checksum, Arrival::Watched { version })
                        .map_err(Error::Undecodable)?;
                }
            }
            WatchStep::Deleted { frame, version } => {
                self.delete(frame.decode().map_err(Error::Undecodable)?, version)
            }
            WatchStep::Bookmark { version } => {
                if let Some(mut contents) = self.cache.write() {
                    contents.version = Some(version);
                }
            }
            WatchStep::Failed(error) => return Err(error),
        }
        Ok(())
    }

    fn put_frame(
        &mut self,
        mut frame: Frame<K>,
        checksum: Checksum,
        arrival: Arrival,
    ) -> Result<(), Box<DecodeError>> {
        self.packer.take_if(|_| self.cache.keeps_decoded());
        if self.packer.is_none() {
            self.put(Stored::Decoded(Arc::new(frame.decode()?)), None, checksum, arrival);
            return Ok(());
        }
        // An index function needs the object, which would otherwise be decoded for each index, under the write lock.
        let checked = if self.cache.read(Table::has_index_function) {
            Checked::Object(frame.build()?)
        } else {
            frame.check()?
        };
        let (meta, decoded) = match &checked {
            Checked::Object(object) => (object.meta(), Some(object)),
            Checked::Metadata(meta) => (meta, None),
        };
        let former = self.former_state(meta, &arrival);
        let new = match self.packer.as_mut().and_then(|packer| packer.pack(&frame, meta, former.as_ref())) {
            Some(packed) => Stored::Packed(packed),
            None => Stored::Decoded(Arc::new(frame.decode()?)),
        };
        self.put(new, decoded, checksum, arrival);
        Ok(())
    }

    fn checksum(&self, frame: &Frame<K>) -> Checksum {
        self.hasher.hash_one(frame.content()) as Checksum
    }

    /// Whether the cache holds the very state that a frame does. It is then spared from the sweep.
    fn keep_if_cached(&self, frame: &Frame<K>, checksum: Checksum) -> bool {
        let identity = frame.identity();
        let key = (identity.namespace.as_deref(), identity.name.as_deref().unwrap_or_default());
        let is_same = |cached: &Stored<K>, cached_checksum| {
            cached_checksum == checksum
                && cached.is_at(identity.uid.as_deref(), identity.resource_version.as_deref())
        };
        let Some(mut contents) = self.cache.write() else { return false };
        contents.arrivals += 1;
        contents.table.undecodable(key).is_none() && contents.table.keep_if(key, is_same)
    }
}

impl<K: Resource + Clone> CacheWriter<K> {
    /// Applies an event, and returns the objects that it shows to be gone without saying so.
    pub(crate) fn apply_event(&mut self, event: &Event<K>, source: Option<Source<K>>) -> Vec<Stored<K>> {
        match event {
            Event::Apply(object) => {
                let version = object.meta().resource_version.clone();
                Vec::from_iter(self.put_object(object, source, Arrival::Watched { version }))
            }
            Event::InitApply(object) => {
                Vec::from_iter(self.put_object(object, source, self.arrival_of_listed(object)))
            }
            Event::Delete(object) => {
                self.delete(object.clone(), object.meta().resource_version.clone());
                Vec::new()
            }
            Event::Init => {
                self.begin_list();
                Vec::new()
            }
            Event::InitDone => self.finish_list(None, Visibility::Events),
        }
    }

    /// Returns the object of another UID that had this one's name.
    fn put_object(&mut self, object: &K, source: Option<Source<K>>, arrival: Arrival) -> Option<Stored<K>> {
        let packed = source.and_then(|Source { frame, decoder }| {
            let former = self.former_state(object.meta(), &arrival);
            self.packer.get_or_insert_with(|| Packer::new(decoder)).pack(
                &frame,
                object.meta(),
                former.as_ref(),
            )
        });
        let new = packed.map_or_else(|| Stored::Decoded(Arc::new(object.clone())), Stored::Packed);
        self.put(new, Some(object), Checksum::default(), arrival)
    }

    /// The same resourceVersion does not prove the same state, since a restored server gives it out again. A decoded
    /// object need not be comparable at all, so it is stored again in any case.
    fn arrival_of_listed(&self, object: &K) -> Arrival {
        let key = key_of(object.meta());
        let cached = self.cache.read(|table| match table.undecodable(key) {
            Some(_) => None,
            None => table.get(key).cloned(),
        });
        let meta = object.meta();
        let at_same_version =
            cached.filter(|cached| cached.is_at(meta.uid.as_deref(), meta.resource_version.as_deref()));
        match at_same_version.and_then(|cached| cached.object()) {
            Some(cached) if cached.meta() == meta => Arrival::Repeated,
            _ => Arrival::Listed,
        }
    }
}

impl<K: Resource> CacheWriter<K> {
    /// Notes an error, and returns the object that it shows to be gone.
    pub(crate) fn apply_error(&mut self, error: &Error, visibility: Visibility) -> Option<Stored<K>> {
        let mut contents = self.cache.write()?;
        contents.health.record_error(error, visibility, Instant::now());
        let Error::Undecodable(error) = error else { return None };
        let meta = error.metadata();
        if !contents.listing && meta.resource_version.is_some() {
            contents.version.clone_from(&meta.resource_version);
        }
        mark_undecodable(&mut contents, error);
        contents.followers.wake(key_of(meta), meta.uid.as_deref().filter(|_| error.is_deletion()));

        // The last good state stays for as long as it is that of the same object.
        let is_same = |cached: &Stored<K>, _| meta.uid.is_none() || cached.uid() == meta.uid.as_deref();
        if !error.is_deletion() && contents.table.keep_if(key_of(meta), is_same) {
            return None;
        }
        let gone = contents.table.remove(key_of(meta))?;
        contents.announce(&Delta::deleted(gone.clone()));
        after_removals(&mut contents, self.packer.as_mut(), 1);
        Some(gone)
    }

    /// The cached state that an arriving object replaces. A first list is spared the lookup.
    fn former_state(&self, meta: &ObjectMeta, arrival: &Arrival) -> Option<Record> {
        let may_be_cached = self.may_hold_listed || matches!(arrival, Arrival::Watched { .. });
        if !may_be_cached {
            return None;
        }
        self.cache.read(|table| table.get(key_of(meta))?.record().cloned())
    }

    /// Stores an object, and returns the one of another UID that had its name. `decoded` is the same object, if at hand.
    fn put(
        &mut self,
        new: Stored<K>,
        decoded: Option<&K>,
        checksum: Checksum,
        arrival: Arrival,
    ) -> Option<Stored<K>> {
        let mut contents = self.cache.write()?;
        contents.arrivals += 1;
        let (slot, mut old) = contents.table.put(new.clone(), checksum, decoded);
        if let Some(packer) = &mut self.packer {
            packer.records.after_write(&mut contents.table, slot);
        }
        let was_undecodable = unmark_undecodable(&mut contents, &new);
        let replaced = old.take_if(|old| old.uid() != new.uid());
        if let Some(replaced) = &replaced {
            contents.announce(&Delta::deleted(replaced.clone()));
        }
        // A list skips whatever happened since the cached state. After a restore, even a generation that is the
        // same can stand for another spec.
        let skips_states = matches!(arrival, Arrival::Listed) && old.is_some();
        let initial = match arrival {
            Arrival::Repeated => return None,
            Arrival::Listed => !contents.is_synced(),
            Arrival::Watched { version } => {
                contents.version = version;
                contents.health.record_change();
                false
            }
        };
        contents.announce(&Delta {
            initial,
            hides_states: was_undecodable || skips_states,
            ..Delta::between(old, Some(new))
        });
        replaced
    }

    fn delete(&mut self, final_state: K, version: Option<String>) {
        let Some(mut contents) = self.cache.write() else { return };
        contents.version = version;
        contents.arrivals += 1;
        contents.health.record_change();
        let final_state = Stored::Decoded(Arc::new(final_state));
        unmark_undecodable(&mut contents, &final_state);
        let cached = contents.table.remove(final_state.key());
        contents
            .announce_departure(&Departure { last_cached: cached.as_ref(), final_state: Some(&final_state) });
        let Some(cached) = cached else {
            return contents.announce(&Delta { unannounced: true, ..Delta::deleted(final_state) });
        };
        if cached.uid() != final_state.uid() {
            // The event says nothing of the object that subscribers know under this name.
            contents.announce(&Delta::deleted(cached));
        } else {
            // Those who owned the cached state must hear of it, even if the final state does not name them.
            if cached.owners() != final_state.owners() {
                contents.announce(&Delta::between(Some(cached), Some(final_state.clone())));
            }
            contents.announce(&Delta::deleted(final_state));
        }
        after_removals(&mut contents, self.packer.as_mut(), 1);
    }

    fn begin_list(&mut self) {
        let Some(mut contents) = self.cache.write() else { return };
        contents.listing = true;
        contents.table.begin_list();
        self.may_hold_listed = contents.table.len() > 0;
    }

    fn finish_list(&mut self, version: Option<String>, visibility: Visibility) -> Vec<Stored<K>> {
        let Some(mut contents) = self.cache.write() else { return Vec::new() };
        contents.listing = false;
        contents.version = version;
        contents.listed = contents.control.as_ref().and_then(|control| control.asked());
        contents.list_ended = Some(Instant::now());
        contents.followers.wake_all();
        contents.health.record_list(visibility, Instant::now());
        for key in contents.table.sweep_undecodable() {
            contents.withdraw_undecodable(&key);
        }
        let swept = contents.table.sweep();
        for gone in &swept {
            contents.announce_departure(&Departure { last_cached: Some(gone), final_state: None });
            contents.announce(&Delta::deleted(gone.clone()));
        }
        after_removals(&mut contents, self.packer.as_mut(), swept.len());
        self.cache.mark_synced(&mut contents);
        swept
    }
}

fn mark_undecodable<K>(contents: &mut Contents<K>, error: &DecodeError) {
    let key = key_of(error.metadata());
    if error.is_deletion() {
        if let Some(key) = contents.table.unmark_undecodable(key) {
            contents.withdraw_undecodable(&key);
        }
    } else if error.metadata().name.is_some() {
        let key = OwnedKey::new(key);
        contents.announce_undecodable(&key);
        contents.table.mark_undecodable(key, Arc::new(error.clone()));
    }
}

/// Returns whether the object was marked.
fn unmark_undecodable<K: Resource>(contents: &mut Contents<K>, object: &Stored<K>) -> bool {
    let Some(key) = contents.table.unmark_undecodable(object.key()) else { return false };
    contents.withdraw_undecodable(&key);
    true
}

/// Gives back the memory that the cache no longer needs.
fn after_removals<K: Resource>(contents: &mut Contents<K>, packer: Option<&mut Packer<K>>, removed: usize) {
    let has_shrunk = contents.table.compact();
    match packer {
        Some(packer) if has_shrunk => packer.records.after_compaction(),
        Some(packer) => packer.records.note_removals(removed),
        None => {}
    }
}

impl<K> Drop for CacheWriter<K> {
    fn drop(&mut self) {
        self.cache.close();
    }
}
