//! Shared caches of one kind over a live set of clusters.

mod builder;
mod cache;
mod change;
mod feed;
mod subscription;

use std::{fmt, future::ready, sync::Arc};

use futures::{Stream, StreamExt};
use kube_client::Resource;

use self::cache::Cache;
pub use self::{builder::Builder, change::Change};
pub(crate) use self::{
    cache::PartId,
    subscription::{Notice, Subscription},
};
use crate::{
    Cluster, Clusters, Predicate,
    clusters::{Cause, LookupError},
    health::{Probe, WatchHealth},
    reflector::{Store, store::WriterDropped},
};

type Filter<K> = Arc<dyn Fn(&K, &K) -> bool + Send + Sync>;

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
/// It watches in the background from the start, so it is warm on a standby too. Equal requests on one client (the
/// same type, namespace, selectors and form) share one watch and one copy of each object, and the watch ends with
/// its last handle. Objects have no `managedFields` unless the configuration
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
pub struct Informer<K: Resource> {
    cache: Arc<Cache<K>>,
    dyntype: Arc<K::DynamicType>,
    filter: Option<Filter<K>>,
}

impl<K: Resource + Send + Sync + 'static> Informer<K> {
    /// The objects of one cluster, once they have been listed.
    ///
    /// Ask again for each use: when the cluster leaves, its store is emptied and is no longer ready.
    pub fn store_in(&self, cluster: &str) -> Result<Store<K>, ReadError> {
        let find = || {
            let parts = self.cache.parts.lock();
            parts.by_name.get(cluster).filter(|part| part.cluster.is_engaged()).map(|part| part.store.clone())
        };
        // The caller may have heard of a new cluster before this informer did.
        let store = find().or_else(|| {
            self.cache.refresh();
            find()
        });
        let store = store.ok_or_else(|| match self.cache.clusters.get(cluster) {
            Err(LookupError::Gone { name }) => ReadError::NoSuchCluster(name),
            Err(LookupError::Unreachable { name, cause }) => ReadError::Unreachable { name, cause },
            // A cluster that is found now has joined or rotated since the refresh.
            Err(LookupError::NotSynced(_)) | Ok(_) => ReadError::InventoryNotSynced,
        })?;
        self.when_ready(store, |watch| watch.cluster == cluster)
    }

    /// The objects of all clusters together, once all have been listed. With several clusters, prefer
    /// [`store_in`](Self::store_in), which no other cluster can hold up.
    pub fn store(&self) -> Result<Store<K>, ReadError> {
        self.when_ready(self.union(), |_| true)
    }

    fn when_ready(
        &self,
        store: Store<K>,
        covers: impl Fn(&WatchHealth) -> bool,
    ) -> Result<Store<K>, ReadError> {
        if store.is_ready() {
            return Ok(store);
        }
        match self.health().into_iter().find(|watch| !watch.synced && covers(watch)) {
            Some(watch) => Err(ReadError::NotSynced(Box::new(watch))),
            None if store.is_ready() => Ok(store),
            None => Err(ReadError::InventoryNotSynced),
        }
    }

    /// Waits until the clusters are known and each has been listed, and returns the objects of all of them.
    ///
    /// It waits for as long as a watch fails: [`health`](Self::health) says why. The error means that the tokio
    /// runtime that ran a watch has shut down.
    pub async fn wait_until_ready(&self) -> Result<Store<K>, WriterDropped> {
        self.cache.refresh();
        self.cache.union.wait_until_ready().await?;
        Ok(self.union())
    }

    /// The set of clusters that is watched.
    pub fn clusters(&self) -> &Clusters {
        &self.cache.clusters
    }

    /// The state of each watch.
    pub fn health(&self) -> Vec<WatchHealth> {
        self.cache.health()
    }

    /// A handle to the same cache whose subscribers and controllers hear only of the updates for which
    /// `matters(before, after)` holds. Additions, deletions and the start of a deletion always pass.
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
        self.notices().filter_map(|notice| {
            ready(match notice {
                Notice::Change(_, change) => Some(change),
                _ => None,
            })
        })
    }

    pub(crate) fn notices(&self) -> Subscription<K> {
        Subscription::new(Arc::clone(&self.cache), self.filter.clone())
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    pub(crate) fn union(&self) -> Store<K> {
        self.cache.union.clone()
    }

    pub(crate) fn dyntype(&self) -> &K::DynamicType {
        &self.dyntype
    }

    /// A view for controllers that does not keep the watches alive.
    pub(crate) fn probe(&self) -> std::sync::Weak<dyn Probe> {
        Arc::<Cache<K>>::downgrade(&self.cache)
    }
}

impl<K: Send + Sync> Probe for Cache<K> {
    fn clusters(&self) -> Option<Clusters> {
        Some(self.clusters.clone())
    }

    fn watches(&self) -> Vec<WatchHealth> {
        self.health()
    }

    fn unsynced(&self) -> Vec<Cluster> {
        self.refresh();
        let parts = self.parts.lock();
        parts
            .by_name
            .values()
            .filter(|part| !part.store.is_ready())
            .map(|part| part.cluster.clone())
            .collect()
    }
}

impl<K: Resource> Clone for Informer<K> {
    fn clone(&self) -> Self {
        Self {
            cache: Arc::clone(&self.cache),
            dyntype: Arc::clone(&self.dyntype),
            filter: self.filter.clone(),
        }
    }
}

impl<K: Resource> fmt::Debug for Informer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Informer").field("kind", &self.cache.kind).field("store", &self.cache.union).finish()
    }
}
