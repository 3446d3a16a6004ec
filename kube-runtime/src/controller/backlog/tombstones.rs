//! The final states of owners that were deleted past their finalizer, and whose stamped children are still to be removed.
//!
//! Only a DELETED event makes one. An object that is merely missing from a list may be in the middle of a restore.

use std::{
    ops::ControlFlow,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hashbrown::HashMap;
use kube_client::Resource;
use tokio::{sync::mpsc, time::Instant};

use crate::{
    cache::{CacheId, Store, Stored},
    controller::queue::Key,
    object::key_of,
    reconcile::pass::OwnerGuard,
};

/// A standby runs none. Beyond this many, further ones are left to the leader.
const CAPACITY: usize = 1024;

/// The event may be of an object that has only left the watch's selectors. If that is gone when the server is asked much
/// later, as by a standby that takes over, it may have been deleted in any way.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(30);

struct Tombstone<K> {
    object: Arc<K>,
    /// `None` once it has had a run.
    expires: Option<Instant>,
}

impl<K> Tombstone<K> {
    fn is_valid(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() < expires)
    }
}

pub(crate) struct Tombstones<K> {
    guard: OwnerGuard,
    sender: mpsc::Sender<(Key<CacheId>, Arc<K>)>,
    arriving: mpsc::Receiver<(Key<CacheId>, Arc<K>)>,
    waiting: HashMap<Key<CacheId>, Tombstone<K>>,
    /// [`listen`] for this `K`. The backlog does not know that `K` can be sent.
    listen: fn(&Self, CacheId, &Store<K>),
}

impl<K: Resource + Send + Sync + 'static> Tombstones<K> {
    pub(crate) fn new(guard: OwnerGuard) -> Self {
        let (sender, arriving) = mpsc::channel(CAPACITY);
        Self { guard, sender, arriving, waiting: HashMap::new(), listen }
    }
}

fn listen<K: Resource + Send + Sync + 'static>(tombstones: &Tombstones<K>, id: CacheId, store: &Store<K>) {
    for cache in store.caches() {
        let (guard, sender) = (tombstones.guard.clone(), tombstones.sender.clone());
        cache.add_departure_listener(Box::new(move |departure| {
            if sender.is_closed() {
                return ControlFlow::Break(());
            }
            if let Some(object) = departure.final_state.and_then(Stored::object)
                && guard.was_passed_over(object.meta())
            {
                let _ = sender.try_send((Key::new(id, key_of(object.meta())), object));
            }
            ControlFlow::Continue(())
        }));
    }
}

impl<K> Tombstones<K> {
    pub(crate) fn cluster_joined(&self, id: CacheId, store: &Store<K>) {
        (self.listen)(self, id, store);
    }

    pub(crate) fn cluster_left(&mut self, id: CacheId) {
        self.waiting.retain(|key, _| key.cluster != id);
    }

    /// The next new one that `may_run`, which then waits for its run.
    pub(crate) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        may_run: impl Fn(&Key<CacheId>) -> bool,
    ) -> Option<Key<CacheId>> {
        while let Poll::Ready(Some((key, object))) = self.arriving.poll_recv(cx) {
            self.waiting.retain(|_, tombstone| tombstone.is_valid());
            if self.waiting.len() < CAPACITY && may_run(&key) {
                let expires = Some(Instant::now() + CONFIRMED_WITHIN);
                self.waiting.insert(key.clone(), Tombstone { object, expires });
                return Some(key);
            }
        }
        None
    }

    pub(crate) fn contains(&self, key: &Key<CacheId>) -> bool {
        self.waiting.get(key).is_some_and(Tombstone::is_valid)
    }

    /// The final state for a run that begins now. It stays for the retries of that run.
    pub(crate) fn begin_run(&mut self, key: &Key<CacheId>) -> Option<Arc<K>> {
        let tombstone = self.waiting.get_mut(key).filter(|tombstone| tombstone.is_valid())?;
        tombstone.expires = None;
        Some(Arc::clone(&tombstone.object))
    }

    /// Drops this one, unless a later owner of the name has left another.
    pub(crate) fn remove(&mut self, key: &Key<CacheId>, object: &Arc<K>) {
        if self.waiting.get(key).is_some_and(|waiting| Arc::ptr_eq(&waiting.object, object)) {
            self.waiting.remove(key);
        }
    }
}
