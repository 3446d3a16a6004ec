//! Delivers the notices of a cache to one subscriber.
//!
//! Joins and leaves come before all else, so a subscriber that has read them knows the cache's present clusters. After
//! that the clusters take turns, so a flood in one delays no other.
//!
//! Never call into a cache while holding an inbox's lock: writers take the two the other way round.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll, Waker},
};

use hashbrown::HashMap;
use kube_client::Resource;
use parking_lot::Mutex;

use super::{
    CacheId, Delta, Detail, Notice, NoticeKind, Store, Stored, WatchCache,
    cluster_queue::{ClusterQueue, FormerStates, Next},
};
use crate::clusters::Cluster;

/// What a subscriber wants to hear of.
#[derive(Clone)]
pub(crate) struct Interest {
    pub(crate) detail: Detail,
    /// Whether it wants errors, and the names of undecodable objects.
    pub(crate) faults: bool,
    /// How many changes of a cluster may wait before states that `detail` asks for are dropped.
    pub(crate) capacity: Option<Arc<AtomicUsize>>,
}

impl Interest {
    pub(crate) fn changes(detail: Detail) -> Self {
        Self { detail, faults: false, capacity: None }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.as_ref().map_or(0, |capacity| capacity.load(Ordering::Relaxed))
    }
}

/// The writers' end of a subscription.
pub(super) struct Inbox<K> {
    pub(super) interest: Interest,
    /// A reflector's store has one writer. An informer may always get another, with a new cluster.
    ends_with_writer: bool,
    state: Mutex<InboxState<K>>,
}

struct InboxState<K> {
    queues: HashMap<CacheId, ClusterQueue<K>>,
    departures: VecDeque<Departure<K>>,
    /// The clusters that have joined, or whose labels have changed.
    announcements: BTreeSet<CacheId>,
    /// The clusters that may have notices, in the order of their turns.
    turns: VecDeque<CacheId>,
    closed: bool,
    waker: Option<Waker>,
}

/// A cluster whose `Left` is unread.
struct Departure<K> {
    id: CacheId,
    cluster: Cluster,
    /// For the cluster's next stay, if that begins before the subscriber has noticed the gap.
    former: FormerStates<K>,
}

impl<K> Inbox<K> {
    pub(super) fn new(interest: Interest, ends_with_writer: bool) -> Arc<Self> {
        let state = InboxState {
            queues: HashMap::new(),
            departures: VecDeque::new(),
            announcements: BTreeSet::new(),
            turns: VecDeque::new(),
            closed: false,
            waker: None,
        };
        Arc::new(Self { interest, ends_with_writer, state: Mutex::new(state) })
    }

    /// Begins a cluster's stay, and follows the watch caches of its `store`. `replaced` is the stay that ends with
    /// that, and its store.
    pub(super) fn join(
        self: &Arc<Self>,
        id: CacheId,
        cluster: &Cluster,
        store: &Store<K>,
        replaced: Option<(CacheId, &Store<K>)>,
    ) {
        let caches = store.caches();
        let replaced = replaced.map(|(id, store)| (id, self.unfollow(id, store)));

        let mut state = self.state.lock();
        let former = match replaced {
            Some((id, cached)) => state.end_stay(id, cached),
            None => state.take_former_states(cluster.name()),
        };
        state.queues.insert(id, ClusterQueue::new(cluster.clone(), store.clone(), caches.len(), former));
        state.announcements.insert(id);
        state.give_turn(id);
        drop(state);

        for cache in caches {
            cache.add_subscriber(self, id);
        }
    }

    pub(super) fn leave(self: &Arc<Self>, id: CacheId, store: &Store<K>) {
        let cached = self.unfollow(id, store);
        let mut state = self.state.lock();
        let former = state.end_stay(id, cached);
        if let Some(departure) = state.departures.back_mut().filter(|departure| departure.id == id) {
            departure.former = former;
        }
    }

    /// Stops following a store, and returns what it held then if the subscriber cares about former states.
    fn unfollow(self: &Arc<Self>, id: CacheId, store: &Store<K>) -> Option<Vec<Stored<K>>> {
        let mut cached = (self.interest.detail != Detail::Latest).then(Vec::new);
        for cache in store.caches() {
            cache.remove_subscriber(self, id, cached.as_mut());
        }
        cached
    }

    pub(super) fn relabel(&self, id: CacheId, cluster: &Cluster) {
        let mut state = self.state.lock();
        if let Some(queue) = state.queues.get_mut(&id) {
            queue.cluster = cluster.clone();
            state.announcements.insert(id);
            state.wake();
        }
    }

    /// Adds to the notices of one cluster.
    pub(super) fn update(&self, id: CacheId, push: impl FnOnce(&mut ClusterQueue<K>)) {
        let mut state = self.state.lock();
        if let Some(queue) = state.queues.get_mut(&id) {
            push(queue);
            state.give_turn(id);
        }
    }

    /// A watch cache's writer is gone. If that ends the subscription, what waits can still be read.
    pub(super) fn handle_writer_dropped(&self) {
        let mut state = self.state.lock();
        state.closed |= self.ends_with_writer;
        state.wake();
    }
}

impl<K> InboxState<K> {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn give_turn(&mut self, id: CacheId) {
        if let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.has_turn) {
            queue.has_turn = true;
            self.turns.push_back(id);
        }
        self.wake();
    }

    /// Drops a cluster's notices. A subscriber that never heard of the cluster does not hear that it left.
    fn end_stay(&mut self, id: CacheId, cached: Option<Vec<Stored<K>>>) -> FormerStates<K> {
        let Some(queue) = self.queues.remove(&id) else { return FormerStates::default() };
        self.announcements.remove(&id);
        if queue.has_turn {
            self.turns.retain(|other| *other != id);
        }
        if queue.introduced {
            let cluster = queue.cluster.clone();
            self.departures.push_back(Departure { id, cluster, former: FormerStates::default() });
            self.wake();
        }
        cached.map(|cached| queue.into_former_states(cached)).unwrap_or_default()
    }

    fn take_former_states(&mut self, name: &str) -> FormerStates<K> {
        let departure = self.departures.iter_mut().rev().find(|departure| departure.cluster.name() == name);
        departure.map(|departure| std::mem::take(&mut departure.former)).unwrap_or_default()
    }

    fn pop_membership(&mut self) -> Option<Notice<K>> {
        if let Some(Departure { id, cluster, .. }) = self.departures.pop_front() {
            return Some(Notice { id, cluster, kind: NoticeKind::Left });
        }
        let id = self.announcements.pop_first()?;
        let queue = self.queues.get_mut(&id)?;
        let kind =
            if queue.introduced { NoticeKind::Relabelled } else { NoticeKind::Joined(queue.store.clone()) };
        queue.introduced = true;
        Some(Notice { id, cluster: queue.cluster.clone(), kind })
    }

    fn pop_in_turn(&mut self) -> Option<(CacheId, Cluster, Next<K>)> {
        while let Some(id) = self.turns.pop_front() {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            let Some(next) = queue.pop() else {
                queue.has_turn = false;
                continue;
            };
            self.turns.push_back(id);
            return Some((id, queue.cluster.clone(), next));
        }
        None
    }
}

/// The reader's end. Dropping it unsubscribes.
pub(crate) struct Subscription<K> {
    pub(super) inbox: Arc<Inbox<K>>,
}

impl<K> Subscription<K> {
    /// A subscription to a reflector's cache, which is in no set of clusters. It ends with the cache's writer.
    pub(crate) fn of_cache(cache: &Arc<WatchCache<K>>, interest: Interest) -> Self {
        let inbox = Inbox::new(interest, true);
        inbox.join(CacheId::next(), &Cluster::standalone(None), &Store::of([Arc::clone(cache)]), None);
        Self { inbox }
    }

    /// The next `Joined`, `Relabelled` or `Left`, if one waits.
    pub(crate) fn next_membership(&self) -> Option<Notice<K>> {
        self.inbox.state.lock().pop_membership()
    }
}

impl<K: Resource> Subscription<K> {
    pub(crate) fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Notice<K>>> {
        let mut state = self.inbox.state.lock();
        if let Some(notice) = state.pop_membership() {
            return Poll::Ready(Some(notice));
        }
        let Some((id, cluster, next)) = state.pop_in_turn() else {
            if state.closed {
                return Poll::Ready(None);
            }
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        drop(state);

        let kind = match next {
            Next::Notice(kind) => kind,
            Next::FormerState(old, store) => {
                let new = store.get_stored(old.key()).filter(|new| new.uid() == old.uid());
                NoticeKind::Changed(Delta {
                    initial: true,
                    hides_states: true,
                    ..Delta::between(Some(old), new)
                })
            }
        };
        Poll::Ready(Some(Notice { id, cluster, kind }))
    }
}
