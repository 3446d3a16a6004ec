//! Shared caches of one kind over a live set of clusters.

mod builder;
mod change;
mod follower;

use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Weak},
    task::{Poll, ready},
};

use futures::{Stream, stream};
use kube_client::Resource;
use tokio::task::coop;

pub(crate) use self::follower::ClusterFollower;
pub use self::{builder::Builder, change::Change};
use super::{Delta, Detail, Interest, Notice, NoticeKind, ScopedCache, Store, Subscription, WriterDropped};
use crate::{
    clusters::{Cause, Cluster, Clusters, LookupError},
    object::is_paused,
    watch::{health::WatchHealth, predicates::Predicate},
};

type Filter<K> = Arc<dyn Fn(&K, &K) -> bool + Send + Sync>;

/// Where an informer watches.
#[derive(Clone)]
pub(crate) struct Coverage {
    pub(crate) clusters: Clusters,
    /// `None` stands for all.
    pub(crate) namespaces: Option<Arc<BTreeSet<String>>>,
    pub(crate) selectors: Selectors,
}

impl Coverage {
    pub(crate) fn all_of(clusters: Clusters) -> Self {
        Self { clusters, namespaces: None, selectors: Selectors::default() }
    }
}

/// The label selector and the field selector of a watch.
pub(crate) type Selectors = Arc<[Option<String>; 2]>;

/// Why an informer cannot be read. An unsynced cache never reads as empty.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// A provider has not yet said which clusters exist.
    #[error("the clusters are not all known yet")]
    InventoryNotSynced,
    /// A watch has not completed its first list.
    #[error("{0}")]
    NotSynced(Box<WatchHealth>),
    /// The cluster exists, but has no valid connection, so it is not watched.
    #[error("cluster {name} is not watched: {cause}")]
    Unreachable {
        /// The cluster's name.
        name: String,
        /// What is wrong with its connection.
        cause: Cause,
    },
    /// The inventory is complete, and the informer's set has no such cluster.
    #[error("cluster {0} is not in the informer's set")]
    NoSuchCluster(String),
}

/// A cloneable, shared cache of one kind, over a live set of clusters.
///
/// It watches in the background from the start, so it is warm on a standby too. Equal requests on one connection (the
/// same type, namespace, selectors and form) share one watch and one copy of each object. The watch ends with the last
/// handle, subscription and store of the informers that share it. Objects have no `managedFields` unless the configuration
/// [asks for them](crate::watcher::Config::with_managed_fields).
///
/// ```no_run
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::{Client, core::PartialObjectMeta};
/// use kube_runtime::{Clusters, watcher};
///
/// # async fn example(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let hub = Clusters::new("hub", client);
/// let pods = hub.informer::<PartialObjectMeta<Pod>>(watcher::Config::default());
/// pods.wait_until_ready().await?;
/// println!("{} pods", pods.store_in("hub")?.len());
/// # Ok(())
/// # }
/// ```
///
#[doc = include_str!("sharing.md")]
pub struct Informer<K: Resource> {
    follower: Arc<ClusterFollower<K>>,
    dyntype: Arc<K::DynamicType>,
    /// `None` stands for all.
    namespaces: Option<Arc<BTreeSet<String>>>,
    selectors: Selectors,
    filter: Option<Filter<K>>,
}

impl<K: Resource + Send + Sync + 'static> Informer<K> {
    /// The objects of one cluster, once they have been listed.
    ///
    /// Ask again for each use: when the cluster leaves, its store is emptied and is no longer ready.
    pub fn store_in(&self, cluster: &str) -> Result<Store<K>, ReadError> {
        let cache = &self.follower.cache;
        let store = cache.store_in(cluster).or_else(|| {
            // The caller may have heard of a new cluster while this informer's turn to hear of it was still to come.
            self.clusters().await_deliveries();
            cache.store_in(cluster)
        });
        let store = store.ok_or_else(|| match self.clusters().get(cluster) {
            Err(LookupError::Gone { name }) => ReadError::NoSuchCluster(name),
            Err(LookupError::Unreachable { name, cause }) => ReadError::Unreachable { name, cause },
            // A cluster that is found now has joined or rotated since the look above.
            Err(LookupError::NotSynced(_)) | Ok(_) => ReadError::InventoryNotSynced,
        })?;
        self.hand_out_if_ready(store, Some(cluster))
    }

    /// The objects of all clusters together, once all have been listed. With several clusters, prefer
    /// [`store_in`](Self::store_in), which no other cluster can hold up.
    pub fn store(&self) -> Result<Store<K>, ReadError> {
        self.hand_out_if_ready(self.union(), None)
    }

    fn hand_out_if_ready(&self, store: Store<K>, cluster: Option<&str>) -> Result<Store<K>, ReadError> {
        if store.is_ready() {
            return Ok(self.hand_out(store));
        }
        match self.follower.health(cluster).into_iter().find(|watch| !watch.synced) {
            Some(watch) => Err(ReadError::NotSynced(Box::new(watch))),
            // The last list has ended just now.
            None if store.is_ready() => Ok(self.hand_out(store)),
            None => Err(ReadError::InventoryNotSynced),
        }
    }

    /// A store that outlived its watches would look ready for ever, and never change.
    fn hand_out(&self, store: Store<K>) -> Store<K> {
        store.holding(Arc::<ClusterFollower<K>>::clone(&self.follower))
    }

    /// Waits until the clusters are known and each has been listed, and returns the objects of all of them.
    ///
    /// It waits for as long as a watch fails: [`health`](Self::health) says why. The error means that the tokio
    /// runtime that ran a watch has shut down.
    pub async fn wait_until_ready(&self) -> Result<Store<K>, WriterDropped> {
        self.clusters().await_deliveries();
        let store = self.hand_out(self.union());
        store.wait_until_ready().await?;
        Ok(store)
    }

    /// The set of clusters that is watched.
    pub fn clusters(&self) -> &Clusters {
        &self.follower.clusters
    }

    /// The state of each watch.
    pub fn health(&self) -> Vec<WatchHealth> {
        self.follower.health(None)
    }

    /// A handle to the same cache whose subscribers and controllers hear only of the updates for which
    /// `matters(before, after)` holds. Additions, deletions, the start of a deletion and the start or end of a
    /// [pause](crate::controller::PAUSED) always pass.
    #[must_use]
    pub fn when(&self, matters: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.filter.clone();
        let filter = move |old: &K, new: &K| {
            earlier.as_ref().is_none_or(|earlier| earlier(old, new)) && matters(old, new)
        };
        Self { filter: Some(Arc::new(filter)), ..self.clone() }
    }

    /// [`when`](Self::when) for one of the [`predicates`](crate::predicates).
    #[must_use]
    pub fn when_changed(&self, predicate: impl Predicate<K> + Send + Sync + 'static) -> Self {
        self.when(move |old, new| {
            predicate.hash_property(new).is_none_or(|hash| predicate.hash_property(old) != Some(hash))
        })
    }

    /// What is cached, as additions, and then every change. A cluster that leaves causes no deletions. Nor does a
    /// rotation of its connection, after which its objects come as additions again.
    ///
    /// No watch waits for a subscriber. One that falls behind gets one change per object, from the state that it last
    /// saw to the newest.
    pub fn subscribe(&self) -> impl Stream<Item = Change<K>> + Send + Unpin + use<K> {
        let informer = self.clone();
        let notices = self.notices(Interest::changes(Detail::Latest));
        stream::poll_fn(move |cx| {
            loop {
                // A predicate behind a long backlog would otherwise keep its thread until the backlog is gone.
                let budget = ready!(coop::poll_proceed(cx));
                let Some(Notice { cluster, kind, .. }) = ready!(notices.poll_next(cx)) else {
                    return Poll::Ready(None);
                };
                budget.made_progress();
                if let NoticeKind::Changed(delta) = kind
                    && informer.passes(&delta)
                {
                    return Poll::Ready(Some(Change { cluster, delta }));
                }
            }
        })
    }

    /// Starts the watches if they wait for that. The subscription does not keep them alive, and has no filter.
    pub(crate) fn notices(&self, interest: Interest) -> Subscription<K> {
        self.follower.cache.start();
        self.follower.cache.subscribe(interest)
    }

    /// Whether a change gets past [`when`](Self::when). One for which the predicate panics does.
    pub(crate) fn passes(&self, delta: &Delta<K>) -> bool {
        let (Some(filter), Some(old), Some(new)) = (&self.filter, &delta.old, &delta.new) else {
            return true;
        };
        let (Some(old), Some(new)) = (old.object(), new.object()) else { return true };
        let starts_deletion =
            old.meta().deletion_timestamp.is_none() && new.meta().deletion_timestamp.is_some();
        let toggles_pause = is_paused(old.meta()) != is_paused(new.meta());
        starts_deletion
            || toggles_pause
            || catch_unwind(AssertUnwindSafe(|| filter(&old, &new))).unwrap_or(true)
    }

    /// Whether [`when`](Self::when) may keep changes from a controller.
    pub(crate) fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    /// The objects of all clusters, ready or not. It does not keep the watches alive.
    pub(crate) fn union(&self) -> Store<K> {
        self.follower.cache.union().clone()
    }

    pub(crate) fn coverage(&self) -> Coverage {
        Coverage {
            clusters: self.clusters().clone(),
            namespaces: self.namespaces.clone(),
            selectors: self.selectors.clone(),
        }
    }

    /// The cache of each watch, in one cluster or in all.
    pub(crate) fn scoped_caches(&self, only: Option<&str>) -> Vec<(Cluster, ScopedCache)> {
        let caches = self.follower.cache.scoped_caches(only);
        if caches.is_empty() {
            // The caller may have heard of a new cluster while this informer's turn to hear of it was still to come.
            self.clusters().await_deliveries();
            return self.follower.cache.scoped_caches(only);
        }
        caches
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }

    pub(crate) fn downgrade(&self) -> Weak<ClusterFollower<K>> {
        Arc::downgrade(&self.follower)
    }
}

impl<K: Resource> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self {
            follower: Arc::clone(&self.follower),
            dyntype: Arc::clone(&self.dyntype),
            namespaces: self.namespaces.clone(),
            selectors: self.selectors.clone(),
            filter: self.filter.clone(),
        }
    }
}

impl<K: Resource> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer")
            .field("kind", &self.follower.kind)
            .field("store", self.follower.cache.union())
            .finish()
    }
}
