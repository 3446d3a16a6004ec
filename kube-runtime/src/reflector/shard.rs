//! What one watch's writer shares with its readers and subscribers.

use std::sync::{Arc, Weak};

use kube_client::Resource;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use tokio::{sync::watch, time::Instant};

use super::{
    index::Source,
    mailbox::{Delta, Mailbox},
    stored::{Key, Stored},
    table::Table,
};
use crate::health::{Vitals, WatchHealth};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub(super) synced: bool,
    /// The writer is gone.
    pub(super) closed: bool,
}

pub(crate) struct Shard<K> {
    pub(super) contents: RwLock<Contents<K>>,
    /// Follows [`Contents::progress`], for those who wait for it or hold no lock.
    pub(super) progress: watch::Sender<Progress>,
}

pub(super) struct Contents<K> {
    pub(super) table: Table<K>,
    pub(super) vitals: Vitals,
    pub(super) progress: Progress,
    pub(super) listing: bool,
    /// Changes so far that replaced or deleted a state.
    overwrites: u64,
    subscribers: Vec<Weak<Mutex<Mailbox<K>>>>,
}

impl<K> Contents<K> {
    pub(super) fn tell_subscribers(&mut self, mut tell: impl FnMut(&mut Mailbox<K>)) {
        self.subscribers
            .retain(|mailbox| mailbox.upgrade().map(|mailbox| tell(&mut mailbox.lock())).is_some());
    }
}

impl<K: Resource> Contents<K> {
    pub(super) fn announce(&mut self, change: &Delta<K>) {
        self.overwrites += u64::from(change.old.is_some());
        self.tell_subscribers(|mailbox| mailbox.push(change.clone()));
    }
}

impl<K> Shard<K> {
    pub(super) fn new() -> Arc<Self> {
        let contents = Contents {
            table: Table::default(),
            vitals: Vitals::default(),
            progress: Progress::default(),
            listing: false,
            overwrites: 0,
            subscribers: Vec::new(),
        };
        Arc::new(Self { contents: RwLock::new(contents), progress: watch::Sender::default() })
    }

    pub(crate) fn len(&self) -> usize {
        self.contents.read().table.len()
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.progress.borrow().synced
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.progress.borrow().closed
    }

    /// For the writer. `None` once the store has been discarded, which a last write must not undo.
    pub(super) fn open_contents(&self) -> Option<RwLockWriteGuard<'_, Contents<K>>> {
        Some(self.contents.write()).filter(|contents| !contents.progress.closed)
    }

    pub(super) fn advance(&self, contents: &mut Contents<K>, change: impl FnOnce(&mut Progress)) {
        change(&mut contents.progress);
        self.progress.send_replace(contents.progress);
    }

    /// Whether a list is filling the shard, now or for the first time.
    pub(super) fn is_listing(&self) -> bool {
        let contents = self.contents.read();
        contents.listing || !contents.progress.synced
    }

    pub(crate) fn overwrites(&self) -> u64 {
        self.contents.read().overwrites
    }

    /// A mailbox that holds what is cached, and then receives every change.
    pub(crate) fn subscribe(&self) -> Arc<Mutex<Mailbox<K>>> {
        let mut contents = self.contents.write();
        let cached = contents.table.iter().map(|stored| Delta::written(None, stored.clone(), true));
        let mut mailbox = Mailbox::new(cached.collect());
        if self.is_synced() {
            mailbox.push_synced();
        }
        if self.is_closed() {
            mailbox.close();
        }
        let mailbox = Arc::new(Mutex::new(mailbox));
        contents.subscribers.retain(|mailbox| mailbox.strong_count() > 0);
        contents.subscribers.push(Arc::downgrade(&mailbox));
        mailbox
    }

    pub(super) fn close(&self) {
        let mut contents = self.contents.write();
        self.advance(&mut contents, |progress| progress.closed = true);
        contents.tell_subscribers(Mailbox::close);
    }

    /// Frees the objects, whoever still holds a reader. The shard is then unsynced for good.
    pub(crate) fn discard(&self) {
        let mut contents = self.contents.write();
        contents.table = Table::default();
        self.advance(&mut contents, |progress| *progress = Progress { synced: false, closed: true });
        contents.tell_subscribers(Mailbox::discard);
    }

    pub(crate) fn health(&self, cluster: &str, kind: &str) -> WatchHealth {
        let contents = self.contents.read();
        WatchHealth {
            synced: self.is_synced(),
            objects: contents.table.len(),
            ..contents.vitals.health(cluster, kind, Instant::now())
        }
    }

    /// Handles to the objects that pass `filter`. The caller decodes them after the lock is released.
    pub(super) fn collect(&self, filter: impl Fn(&Stored<K>) -> bool, into: &mut Vec<Stored<K>>) {
        into.extend(self.contents.read().table.iter().filter(|stored| filter(stored)).cloned());
    }
}

impl<K: Resource> Shard<K> {
    pub(super) fn get(&self, key: Key<'_>) -> Option<Stored<K>> {
        self.contents.read().table.get(key).cloned()
    }

    pub(super) fn lookup(&self, source: &Source<K>, value: &str) -> Vec<Stored<K>> {
        let found = self.contents.read().table.lookup(source, value);
        found.unwrap_or_else(|| {
            let table = &mut self.contents.write().table;
            table.build_index(source);
            table.lookup(source, value).unwrap_or_default()
        })
    }
}
