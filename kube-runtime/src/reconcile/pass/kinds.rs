//! The kinds that a controller manages or reads, and the watches of their metadata.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube_client::{
    Resource,
    core::{ApiResource, ObjectMeta},
};

use super::{Error, remembered::Wanted};
use crate::{
    cache::{AnyCache, Progress, ScopedCache, WatchScope, informer::Informer},
    clusters::{Cluster, Clusters, LookupError},
    consistency::after_a_list,
    object::is_cluster_scoped,
    watch::{health::WatchHealth, moment::Moment},
};

/// How long a pass waits for a cache, or for an answer from another cluster while it prunes.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// The kind of a Rust type.
pub(super) struct Kind {
    pub(super) resource: ApiResource,
    pub(super) is_namespaced: bool,
}

impl Kind {
    pub(super) fn of<K: Resource<DynamicType: Default> + 'static>() -> Self {
        Self {
            resource: ApiResource::erase::<K>(&K::DynamicType::default()),
            is_namespaced: !is_cluster_scoped::<K>(),
        }
    }
}

/// Whether both name the same objects, in whichever version of the API.
pub(super) fn is_same_kind(left: &ApiResource, right: &ApiResource) -> bool {
    (&left.group, &left.plural) == (&right.group, &right.plural)
}

/// An informer, whatever its type.
trait AnyInformer: Send + Sync {
    fn cluster_set(&self) -> &Clusters;

    /// The caches in one cluster or in all.
    fn caches(&self, only: Option<&str>) -> Vec<(Cluster, ScopedCache)>;
}

impl<K: Resource + Send + Sync + 'static> AnyInformer for Informer<K> {
    fn cluster_set(&self) -> &Clusters {
        self.clusters()
    }

    fn caches(&self, only: Option<&str>) -> Vec<(Cluster, ScopedCache)> {
        self.scoped_caches(only)
    }
}

struct Declaration {
    resource: Arc<ApiResource>,
    informer: Box<dyn AnyInformer>,
}

/// One kind may be declared several times, for different clusters or namespaces.
#[derive(Default)]
pub(crate) struct Kinds(Vec<Declaration>);

impl Kinds {
    pub(crate) fn add<K: Resource + Send + Sync + 'static>(&mut self, informer: &Informer<K>) {
        let resource = Arc::new(ApiResource::erase::<K>(informer.dyntype()));
        self.0.push(Declaration { resource, informer: Box::new(informer.clone()) });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn cluster_sets(&self) -> impl Iterator<Item = &Clusters> {
        self.0.iter().map(|declaration| declaration.informer.cluster_set())
    }

    /// The watches of all kinds, in one cluster or in all.
    pub(super) fn watches(&self, only: Option<&str>) -> Vec<Watch> {
        self.0.iter().flat_map(|declaration| declaration.watches(only)).collect()
    }

    /// The watches of all kinds in the clusters of these names, and in those that the program gave as one client.
    pub(super) fn watches_among(&self, names: &BTreeSet<&str>) -> Vec<Watch> {
        let mut watches = Vec::new();
        for declaration in &self.0 {
            if declaration.informer.cluster_set().is_one_client() {
                watches.extend(declaration.watches(None));
            } else {
                watches.extend(names.iter().flat_map(|name| declaration.watches(Some(name))));
            }
        }
        watches
    }

    pub(super) fn has_kind(&self, kind: &ApiResource) -> bool {
        self.0.iter().any(|declaration| is_same_kind(&declaration.resource, kind))
    }

    /// The cluster of a name, or `None` if it has left all sets.
    pub(super) fn cluster(&self, name: &str) -> Result<Option<Cluster>, LookupError> {
        let mut found = None;
        for clusters in self.cluster_sets() {
            match clusters.get(name) {
                Ok(cluster) => found = Some(cluster),
                Err(LookupError::Gone { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }

    /// The watches of one kind in a cluster, which an informer may know by another name.
    pub(super) fn watches_of(&self, kind: &ApiResource, cluster: &Cluster) -> Vec<Watch> {
        let find = |only| {
            let declarations = self.0.iter().filter(|declaration| is_same_kind(&declaration.resource, kind));
            let watches = declarations.flat_map(|declaration| declaration.watches(only));
            watches.filter(|watch| is_same_cluster(&watch.cluster, cluster)).collect::<Vec<_>>()
        };
        let by_name = find(Some(cluster.name()));
        if by_name.is_empty() { find(None) } else { by_name }
    }
}

impl Declaration {
    fn watches(&self, only: Option<&str>) -> impl Iterator<Item = Watch> {
        self.informer.caches(only).into_iter().map(|(cluster, ScopedCache { cache, scope })| Watch {
            cluster,
            resource: Arc::clone(&self.resource),
            cache,
            scope,
        })
    }
}

/// A name outlasts a rotation of the connection. The cluster of every `Api` has the same name, though, and so is told
/// by its server.
pub(super) fn is_same_cluster(left: &Cluster, right: &Cluster) -> bool {
    match (left.server_id(), right.server_id()) {
        (Some(left_server), Some(right_server)) if left_server == right_server => true,
        (Some(_), Some(_)) if left.is_standalone() || right.is_standalone() => false,
        _ => left.name() == right.name(),
    }
}

/// One watch of a declared kind.
#[derive(Clone)]
pub(super) struct Watch {
    pub(super) cluster: Cluster,
    pub(super) resource: Arc<ApiResource>,
    pub(super) cache: Arc<dyn AnyCache>,
    pub(super) scope: Arc<WatchScope>,
}

impl Watch {
    /// Is the same for the watches of one cache, and for no other while that cache or a `Weak` of it lives.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.cache).addr()
    }

    /// The state of an object of this watch that `metadata` is of.
    pub(super) fn wanting<'a>(&self, metadata: &'a ObjectMeta) -> Wanted<'a> {
        // When a CRD gains a default, its objects change and keep their versions. The server then ends the watches.
        let may_be_custom = self.resource.group.contains('.');
        let asked_after = if may_be_custom { self.cache.progress().restarted() } else { Moment::LONG_AGO };
        Wanted { metadata, asked_after }
    }

    pub(super) fn is_caught_up(&self) -> bool {
        self.cache.progress().is_caught_up()
    }

    /// Waits a little for the cache to show all earlier writes, unless its watch is failing.
    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        if self.is_caught_up() {
            return Ok(());
        }
        let is_decided = |progress: &Progress| progress.is_caught_up() || progress.is_failing;
        let decided = tokio::time::timeout(PATIENCE, after_a_list(&*self.cache, is_decided)).await;
        if decided.is_ok() && self.is_caught_up() {
            return Ok(());
        }
        Err(Error::NotSynced(Box::new(WatchHealth {
            synced: false,
            namespace: self.scope.namespace.clone(),
            selector: self.scope.selectors(),
            ..self.cache.watch_health(self.cluster.name(), &self.resource.kind)
        })))
    }
}
