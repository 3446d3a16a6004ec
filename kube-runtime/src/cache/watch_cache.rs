//! The objects of one watch, as its writer shares them with readers and subscribers.
//!
//! A watch cache is unsynced until its first list is complete. It is closed when its writer is dropped, and keeps its
//! objects then. It is discarded, and frees them, when its cluster leaves. Neither can be undone.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicBool, Ordering},
};

use kube_client::Resource;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    CacheId, Delta, Stored,
    cluster_queue::ClusterQueue,
    copies::{CopyState, Loans, Read},
    departures::{Departure, DepartureListener},
    followers::Followers,
    index::{IndexBuild, IndexSource},
    subscription::Inbox,
    table::{Current, Table},
};
use crate::{
    object::{ObjectKey, OwnedKey},
    watch::{
        health::{HealthTracker, WatchHealth},
        list_watch::{Error, ListControl},
        moment::Moment,
        presence::Serving,
    },
};

/// An index that lags the table by no more than this many objects catches up under the write lock.
const INDEX_LAG: usize = 64;
/// Under heavy churn an index may never get that close.
const INDEX_ROUNDS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Readiness {
    pub(super) synced: bool,
    pub(super) closed: bool,
}

pub(crate) struct WatchCache<K> {
    contents: RwLock<Contents<K>>,
    /// Follows [`Contents::readiness`], for those who wait for it or hold no lock.
    readiness: watch::Sender<Readiness>,
    /// Set once a reader has asked for decoded objects. The writer then packs no more.
    keeps_decoded: AtomicBool,
    /// When the cache was made. `None` if it keeps no decoded copies.
    copying_since: Option<Instant>,
    /// Readers that decoded all objects side by side would each hold a whole copy.
    whole_read: Mutex<()>,
    loans: Mutex<Loans<K>>,
}

pub(super) struct Contents<K> {
    pub(super) table: Table<K>,
    pub(super) health: HealthTracker,
    pub(super) listing: bool,
    /// The resourceVersion up to which the table is complete. It stays as it was while a list is under way, when some
    /// objects are newer. A reflector's events do not say that of a list, so it knows none until the next change.
    pub(super) version: Option<String>,
    /// When the latest complete list was asked for, if the watcher is known.
    pub(super) listed: Option<Moment>,
    /// When it ended.
    pub(super) list_ended: Option<Instant>,
    pub(super) control: Option<Arc<ListControl>>,
    pub(super) serving: Serving,
    /// The objects that have arrived, changed or not.
    pub(super) arrivals: u64,
    pub(super) followers: Followers,
    readiness: Readiness,
    subscribers: Vec<(Weak<Inbox<K>>, CacheId)>,
    departure_listeners: Vec<DepartureListener<K>>,
}

impl<K> Contents<K> {
    pub(super) fn is_synced(&self) -> bool {
        self.readiness.synced
    }

    pub(super) fn is_closed(&self) -> bool {
        self.readiness.closed
    }

    pub(super) fn is_optional(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.is_optional())
    }

    /// The subscribers that are left, each with its id for this cache's cluster.
    fn for_each_subscriber(&mut self, visit: &mut dyn FnMut(&Inbox<K>, CacheId)) {
        self.subscribers.retain(|(inbox, id)| {
            let Some(inbox) = inbox.upgrade() else { return false };
            visit(&inbox, *id);
            true
        });
    }

    fn tell_of_fault(&mut self, mut push: impl FnMut(&mut ClusterQueue<K>)) {
        self.for_each_subscriber(&mut |inbox, id| {
            if inbox.interest.faults {
                inbox.update(id, &mut push);
            }
        });
    }

    pub(super) fn announce_departure(&mut self, departure: &Departure<'_, K>) {
        self.departure_listeners.retain(|listener| listener(departure).is_continue());
    }

    pub(super) fn announce_undecodable(&mut self, key: &OwnedKey) {
        self.tell_of_fault(|queue| queue.push_undecodable(key.clone()));
    }

    pub(super) fn withdraw_undecodable(&mut self, key: &OwnedKey) {
        self.tell_of_fault(|queue| queue.withdraw_undecodable(key));
    }

    /// Not every error can be copied in full, so one subscriber, which is usually the only one, gets the original.
    pub(super) fn announce_error(&mut self, error: Error) {
        let subscribers = self.subscribers.iter().filter_map(|(inbox, id)| Some((inbox.upgrade()?, *id)));
        let mut interested = subscribers.filter(|(inbox, _)| inbox.interest.faults);
        let Some((first, first_id)) = interested.next() else { return };
        for (inbox, id) in interested {
            inbox.update(id, |queue| queue.push_error(error.duplicate()));
        }
        first.update(first_id, |queue| queue.push_error(error));
    }
}

impl<K: Resource> Contents<K> {
    pub(super) fn announce(&mut self, change: &Delta<K>) {
        if !self.followers.is_empty()
            && let Some(object) = change.latest()
        {
            self.followers.wake(object.key(), object.uid().filter(|_| change.new.is_none()));
        }
        self.for_each_subscriber(&mut |inbox, id| {
            inbox.update(id, |queue| queue.push_change(change.clone(), &inbox.interest));
        });
    }
}

impl<K> WatchCache<K> {
    pub(super) fn new(keeps_copies: bool) -> Arc<Self> {
        let contents = Contents {
            table: Table::default(),
            health: HealthTracker::default(),
            listing: false,
            version: None,
            listed: None,
            list_ended: None,
            control: None,
            serving: Serving::Served,
            arrivals: 0,
            followers: Followers::default(),
            readiness: Readiness::default(),
            subscribers: Vec::new(),
            departure_listeners: Vec::new(),
        };
        Arc::new(Self {
            contents: RwLock::new(contents),
            readiness: watch::Sender::default(),
            keeps_decoded: AtomicBool::new(false),
            copying_since: keeps_copies.then(Instant::now),
            whole_read: Mutex::new(()),
            loans: Mutex::default(),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.contents.read().table.len()
    }

    /// The resourceVersion up to which the cache is complete.
    pub(crate) fn version(&self) -> Option<String> {
        self.contents.read().version.clone()
    }

    /// Names the watcher that feeds the cache.
    pub(crate) fn set_list_control(&self, control: Arc<ListControl>) {
        self.contents.write().control = Some(control);
    }

    /// Any reconcile may have asked whether the kind is served, so subscribers hear of a new answer.
    pub(super) fn set_serving(&self, serving: Serving) {
        let Some(mut contents) = self.write() else { return };
        let former = std::mem::replace(&mut contents.serving, serving);
        if former != serving && contents.is_synced() {
            contents
                .for_each_subscriber(&mut |inbox, id| inbox.update(id, ClusterQueue::push_serving_changed));
        }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.inspect(Contents::is_optional)
    }

    pub(crate) fn add_departure_listener(&self, listener: DepartureListener<K>) {
        self.contents.write().departure_listeners.push(listener);
    }

    pub(super) fn keeps_decoded(&self) -> bool {
        self.keeps_decoded.load(Ordering::Relaxed)
    }

    pub(super) fn readiness(&self) -> Readiness {
        *self.readiness.borrow()
    }

    /// Waits until the cache is synced or closed, and returns whether it is synced.
    pub(super) async fn settled(&self) -> bool {
        let mut changes = self.readiness.subscribe();
        let settled = changes.wait_for(|readiness| readiness.synced || readiness.closed).await;
        settled.is_ok_and(|readiness| readiness.synced)
    }

    /// Whether a list is filling the cache, now or for the first time.
    pub(super) fn is_listing(&self) -> bool {
        let contents = self.contents.read();
        contents.listing || !contents.is_synced()
    }

    /// For the writer. `None` once the cache has been discarded, which a last write must not undo.
    pub(super) fn write(&self) -> Option<RwLockWriteGuard<'_, Contents<K>>> {
        Some(self.contents.write()).filter(|contents| !contents.readiness.closed)
    }

    fn set_readiness(&self, contents: &mut Contents<K>, readiness: Readiness) {
        contents.readiness = readiness;
        self.readiness.send_replace(readiness);
        contents.followers.wake_all();
    }

    pub(super) fn mark_synced(&self, contents: &mut Contents<K>) {
        if !contents.is_synced() {
            self.set_readiness(contents, Readiness { synced: true, closed: false });
            contents.for_each_subscriber(&mut |inbox, id| inbox.update(id, ClusterQueue::push_synced));
        }
    }

    /// Drops the decoded copies that are no longer read.
    pub(super) fn sweep_copies(&self) {
        let unread = self.write().map(|mut contents| contents.table.sweep_copies());
        drop(unread);
        self.loans.lock().purge();
    }

    pub(super) fn close(&self) {
        let mut contents = self.contents.write();
        contents.table.drop_copies();
        let readiness = Readiness { closed: true, ..contents.readiness };
        self.set_readiness(&mut contents, readiness);
        contents.for_each_subscriber(&mut |inbox, _| inbox.handle_writer_dropped());
    }

    /// Frees the objects, whoever still holds a reader.
    pub(super) fn discard(&self) {
        let mut contents = self.contents.write();
        contents.table = Table::default();
        *self.loans.lock() = Loans::default();
        self.set_readiness(&mut contents, Readiness { synced: false, closed: true });
    }

    /// Tells `inbox` what is cached, and from then on of every change.
    pub(super) fn add_subscriber(&self, inbox: &Arc<Inbox<K>>, id: CacheId) {
        let mut contents = self.contents.write();
        inbox.update(id, |queue| {
            queue.push_cached(contents.table.iter().cloned());
            if inbox.interest.faults {
                contents.table.undecodable_keys().for_each(|key| queue.push_undecodable(key.clone()));
            }
            if contents.is_synced() {
                queue.push_synced();
            }
        });
        if contents.readiness.closed {
            inbox.handle_writer_dropped();
        }
        contents.subscribers.retain(|(inbox, _)| inbox.strong_count() > 0);
        contents.subscribers.push((Arc::downgrade(inbox), id));
    }

    /// Tells `inbox` of no more changes, and adds what is cached at that moment to `cached`.
    pub(super) fn remove_subscriber(
        &self,
        inbox: &Arc<Inbox<K>>,
        id: CacheId,
        cached: Option<&mut Vec<Stored<K>>>,
    ) {
        let mut contents = self.contents.write();
        contents
            .subscribers
            .retain(|(other, other_id)| other.as_ptr() != Arc::as_ptr(inbox) || *other_id != id);
        if let Some(cached) = cached {
            cached.extend(contents.table.iter().cloned());
        }
    }

    pub(crate) fn health(&self, cluster: &str, kind: &str) -> WatchHealth {
        let contents = self.contents.read();
        WatchHealth {
            synced: contents.is_synced(),
            optional: contents.is_optional(),
            served: contents.serving == Serving::Served,
            objects: contents.table.len(),
            undecodable_objects: contents.table.undecodable_keys().len(),
            ..contents.health.health(cluster, kind, Instant::now())
        }
    }

    pub(super) fn inspect<T>(&self, read: impl FnOnce(&Contents<K>) -> T) -> T {
        read(&self.contents.read())
    }

    /// Reads the table under the lock. Objects are cheap to clone, and are decoded after it is released.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Table<K>) -> T) -> T {
        read(&self.contents.read().table)
    }
}

impl<K: Resource> WatchCache<K> {
    pub(super) fn get(&self, key: ObjectKey<'_>) -> Option<Stored<K>> {
        self.read(|table| table.get(key).cloned())
    }

    /// Decodes an object of this cache for a program's read, and keeps a copy if it is in demand.
    pub(super) fn decode(&self, stored: Stored<K>, read: Read) -> Option<Arc<K>> {
        let packed = match &stored {
            Stored::Decoded(object) => return Some(Arc::clone(object)),
            Stored::Packed(packed) => packed,
        };
        // Such a read costs nothing, so it does not count towards a copy.
        let lent = self.loans.lock().get(&packed.record);
        if lent.is_some() && read != Read::Whole {
            return lent;
        }
        let Some(since) = self.copying_since else { return lent.or_else(|| stored.object()) };
        match self.read(|table| table.note_read(&stored, read, since.elapsed())) {
            CopyState::Kept(copy) => Some(copy),
            CopyState::Unearned => stored.object(),
            CopyState::Earned => {
                let object = lent.or_else(|| stored.object())?;
                // Only the writer drops copies, so a cache that has lost it makes none.
                if let Some(mut contents) = self.write() {
                    contents.table.keep_copy(&stored, &object);
                }
                Some(object)
            }
        }
    }

    /// Decodes an object of this cache for a reconcile. While that holds it, readers of the store get the same.
    pub(super) fn lend(&self, stored: Stored<K>) -> Option<Arc<K>> {
        let object = stored.object()?;
        if let Stored::Packed(packed) = stored {
            self.loans.lock().insert(packed.record, &object);
        }
        Some(object)
    }

    pub(super) fn decode_all(&self) -> Vec<Arc<K>> {
        let _turn = self.copying_since.is_some().then(|| self.whole_read.lock());
        let all = self.read(|table| table.read_all(|_| true));
        all.into_iter().filter_map(|stored| self.decode(stored, Read::Whole)).collect()
    }

    pub(super) fn current(&self, key: ObjectKey<'_>, next_slot: &mut usize) -> Option<Current<K>> {
        self.read(|table| table.current(key, next_slot))
    }

    /// Decodes the objects that are packed, and has all later ones kept decoded. Readers and the watch go on meanwhile.
    ///
    /// An object that is being written or moved at that moment may stay packed until it changes. It reads the same.
    pub(super) fn keep_decoded(&self) {
        if self.keeps_decoded.swap(true, Ordering::Relaxed) {
            return;
        }
        for stored in self.read(Table::snapshot).into_iter().flatten() {
            if let Stored::Packed(_) = stored
                && let Some(object) = stored.object()
            {
                self.contents.write().table.keep_decoded(&stored, object);
            }
        }
    }

    pub(super) fn lookup(&self, source: &IndexSource<K>, value: &str) -> Vec<Stored<K>> {
        self.read_indexed(source, |table| table.lookup(source, value))
    }

    /// `read` gives `None` while the index has not been built.
    pub(super) fn read_indexed<T: Default>(
        &self,
        source: &IndexSource<K>,
        read: impl Fn(&Table<K>) -> Option<T>,
    ) -> T {
        self.read(&read).unwrap_or_else(|| {
            self.build_index(source);
            self.read(&read).unwrap_or_default()
        })
    }

    /// Builds an index from snapshots, with no lock held, until it is close enough to the table to be installed.
    /// Filing a packed object decodes it, which for a whole cache takes too long to keep readers and the watch waiting.
    pub(super) fn build_index(&self, source: &IndexSource<K>) {
        let mut build = IndexBuild::new(source.clone());
        for _ in 0..INDEX_ROUNDS {
            let Some(snapshot) = self.read(|table| (!table.has_index(source)).then(|| table.snapshot()))
            else {
                return;
            };
            if build.catch_up(snapshot) <= INDEX_LAG {
                break;
            }
        }
        self.contents.write().table.install_index(build);
    }
}
