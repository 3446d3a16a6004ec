//! The kinds that a controller manages or reads, and the watches of their metadata.

use std::{collections::BTreeSet, sync::Arc};

use kube_client::{
    Resource,
    core::{ApiResource, GroupVersionKind, StaticKind},
};
use tokio::sync::oneshot;

use super::{
    on_demand::{Demand, DynamicInformer, Role},
    watch::Watch,
};
use crate::{
    cache::{
        ScopedCache,
        informer::{Coverage, Informer},
    },
    clusters::{Cluster, Clusters, LookupError},
    object::is_cluster_scoped,
};

/// The kind that a call of a pass is about.
#[derive(Clone)]
pub(super) struct Kind {
    pub(super) resource: ApiResource,
    pub(super) is_namespaced: bool,
}

impl Kind {
    /// `None` for a type that does not tell, such as `DynamicObject`.
    pub(super) fn of<K: Resource<DynamicType: StaticKind> + 'static>() -> Option<Self> {
        let resource = ApiResource::erase::<K>(&K::DynamicType::of_type()?);
        Some(Self { resource, is_namespaced: !is_cluster_scoped::<K>() })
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

pub(super) struct Declaration {
    resource: Arc<ApiResource>,
    informer: Box<dyn AnyInformer>,
    is_filtered: bool,
    /// For a watch [on demand](super::on_demand). The controller follows it until the sender is dropped.
    demand: Option<(Demand, oneshot::Sender<()>)>,
}

/// One kind may be declared several times, for different clusters or namespaces.
#[derive(Clone, Default)]
pub(crate) struct Kinds {
    declarations: Vec<Arc<Declaration>>,
    /// Where any other kind is watched on demand.
    any: Vec<Coverage>,
}

impl Kinds {
    pub(crate) fn add<K: Resource + Send + Sync + 'static>(&mut self, informer: &Informer<K>) {
        self.insert(Arc::new(Declaration::new(informer)));
    }

    pub(super) fn insert(&mut self, declaration: Arc<Declaration>) {
        if !self.declarations.iter().any(|known| Arc::ptr_eq(known, &declaration)) {
            self.declarations.push(declaration);
        }
    }

    pub(crate) fn add_any(&mut self, coverage: Coverage) {
        self.any.push(coverage);
    }

    pub(crate) fn takes_any(&self) -> bool {
        !self.any.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.declarations.is_empty() && !self.takes_any()
    }

    pub(super) fn cluster_sets(&self) -> impl Iterator<Item = &Clusters> {
        let declared = self.declarations.iter().filter(|declaration| declaration.demand.is_none());
        let of_any = self.any.iter().map(|coverage| &coverage.clusters);
        declared.map(|declaration| declaration.informer.cluster_set()).chain(of_any)
    }

    /// Where a watch on demand in a cluster would belong, and that cluster as it is known there.
    pub(super) fn any_in(&self, cluster: &Cluster) -> Option<(&Coverage, Cluster)> {
        let all =
            self.any.iter().flat_map(|coverage| coverage.clusters.iter().map(move |known| (coverage, known)));
        let same = all.filter(|(_, known)| is_same_cluster(known, cluster));
        same.min_by_key(|(_, known)| known.name() != cluster.name())
    }

    pub(super) fn any_in_named(&self, cluster: &str) -> Option<&Coverage> {
        self.any.iter().find(|coverage| coverage.clusters.get(cluster).is_ok())
    }

    pub(super) fn on_demand(&self) -> impl Iterator<Item = (&Demand, &Arc<Declaration>)> {
        self.declarations
            .iter()
            .filter_map(|declaration| Some((&declaration.demand.as_ref()?.0, declaration)))
    }

    /// Whether a watch shows all that `demand` asks for.
    pub(super) fn covers(&self, demand: &Demand) -> bool {
        self.declarations.iter().any(|declaration| match &declaration.demand {
            Some((held, _)) => held == demand,
            None if is_same_kind(&declaration.resource, &demand.resource) => declaration
                .watches(Some(&demand.cluster))
                .filter(|watch| watch.shows_version(&demand.resource.version))
                .any(|watch| watch.scope.covers_namespace(demand.namespace.as_deref())),
            None => false,
        })
    }

    /// The watches of all kinds, in one cluster or in all.
    pub(super) fn watches(&self, only: Option<&str>) -> Vec<Watch> {
        self.declarations.iter().flat_map(|declaration| declaration.watches(only)).collect()
    }

    /// The watches of all kinds in the clusters of these names, and in those that the program gave as one client.
    pub(super) fn watches_among(&self, names: &BTreeSet<&str>) -> Vec<Watch> {
        let mut watches = Vec::new();
        for declaration in &self.declarations {
            if declaration.informer.cluster_set().is_one_client() {
                watches.extend(declaration.watches(None));
            } else {
                watches.extend(names.iter().flat_map(|name| declaration.watches(Some(name))));
            }
        }
        watches
    }

    pub(super) fn declares(&self, kind: &ApiResource) -> bool {
        self.declarations.iter().any(|declaration| is_same_kind(&declaration.resource, kind))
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

    /// The watches of one kind in a cluster, which an informer may know by another name. With a namespace, those on demand
    /// for other namespaces are left out.
    pub(super) fn watches_of(
        &self,
        kind: &ApiResource,
        cluster: &Cluster,
        namespace: Option<&str>,
    ) -> Vec<Watch> {
        let mut watches = self.watches_in(cluster, |declaration| {
            let only = declaration.demand.as_ref().and_then(|(demand, _)| demand.namespace.as_deref());
            let is_elsewhere = only.zip(namespace).is_some_and(|(only, wanted)| only != wanted);
            !is_elsewhere && is_same_kind(&declaration.resource, kind)
        });
        watches.retain(|watch| watch.shows_version(&kind.version));
        watches
    }

    /// The same for exactly one version of a kind, whose plural need not be known.
    pub(super) fn watches_of_version(&self, gvk: &GroupVersionKind, cluster: &Cluster) -> Vec<Watch> {
        self.watches_in(cluster, |Declaration { resource, .. }| {
            (&resource.kind, &resource.group, &resource.version) == (&gvk.kind, &gvk.group, &gvk.version)
        })
    }

    fn watches_in(&self, cluster: &Cluster, is_wanted: impl Fn(&Declaration) -> bool) -> Vec<Watch> {
        let find = |only| {
            let declarations = self.declarations.iter().filter(|declaration| is_wanted(declaration));
            let watches = declarations.flat_map(|declaration| declaration.watches(only));
            watches.filter(|watch| is_same_cluster(&watch.cluster, cluster)).collect::<Vec<_>>()
        };
        let by_name = find(Some(cluster.name()));
        if by_name.is_empty() { find(None) } else { by_name }
    }
}

impl Declaration {
    fn new<K: Resource + Send + Sync + 'static>(informer: &Informer<K>) -> Self {
        Self {
            resource: Arc::new(ApiResource::erase::<K>(informer.dyntype())),
            informer: Box::new(informer.clone()),
            is_filtered: informer.is_filtered(),
            demand: None,
        }
    }

    pub(super) fn on_demand(
        informer: &DynamicInformer,
        demand: Demand,
        holding: oneshot::Sender<()>,
    ) -> Self {
        Self { demand: Some((demand, holding)), ..Self::new(informer) }
    }

    pub(super) fn has_role(&self, role: Role) -> bool {
        self.demand.as_ref().is_some_and(|(demand, _)| demand.role == role)
    }

    pub(super) fn watches(&self, only: Option<&str>) -> impl Iterator<Item = Watch> {
        self.informer.caches(only).into_iter().map(|(cluster, ScopedCache { cache, scope })| Watch {
            cluster,
            resource: Arc::clone(&self.resource),
            cache,
            scope,
            is_filtered: self.is_filtered,
            is_on_demand: self.demand.is_some(),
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
