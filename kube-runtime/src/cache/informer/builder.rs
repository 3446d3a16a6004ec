use std::{collections::BTreeSet, fmt, sync::Arc};

use kube_client::{
    Api, Resource,
    core::{ApiResource, PartialObjectMeta},
};
use serde::de::DeserializeOwned;

use super::{ClusterFollower, Coverage, Informer, Selectors};
use crate::{
    cache::{CachedWatch, FleetCache, Form, Index},
    clusters::{Cluster, Clusters},
    object::is_cluster_scoped,
    watch::{presence::Presence, watcher},
};

/// The choices of an [`Informer`] beyond its watcher's configuration.
///
/// ```no_run
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_runtime::{Clusters, Informer};
///
/// # fn example(clusters: Clusters) {
/// let pods = Informer::<Pod>::builder(&clusters).namespaces(["shop", "billing"]).start();
/// # }
/// ```
#[must_use = "nothing is watched until `start`"]
pub struct Builder<K: Resource> {
    clusters: Clusters,
    dyntype: K::DynamicType,
    config: watcher::Config,
    namespaces: Option<Arc<BTreeSet<String>>>,
    form: Form,
    presence: Presence,
    indexes: Vec<Index<K>>,
    is_cluster_scoped: bool,
}

impl<K> Builder<K>
where
    K: Resource<DynamicType: Clone> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    /// Sets the selectors and other options of the watches.
    pub fn config(mut self, config: watcher::Config) -> Self {
        self.config = config;
        self
    }

    /// Watches only these namespaces, each on its own, so that a Role in each is enough. It has no effect on a
    /// cluster-scoped kind.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces = Some(Arc::new(namespaces.into_iter().map(Into::into).collect()));
        self
    }

    /// Keeps no decoded copy of what is read often, so that the cache stays small even if it is scanned all the time.
    ///
    /// It shares a watch only with others that do the same.
    pub fn packed(mut self) -> Self {
        self.form = Form::Packed;
        self
    }

    /// Keeps every object decoded, for a type with state that its `Deserialize` makes and that must last from read to
    /// read, such as a lock in a `#[serde(skip)]` field.
    pub fn decoded(mut self) -> Self {
        self.form = Form::Decoded;
        self
    }

    /// Makes the kind optional. While a server does not serve it, its cache there counts as synced and is empty, and the
    /// server is asked again every 10 s. No controller waits for such an informer before it starts.
    pub fn if_served(mut self) -> Self {
        self.presence = Presence::Optional;
        self
    }

    /// Keeps an index from the start, in every cluster, so that no [lookup](crate::reflector::Store::by_index) has to
    /// build it first.
    pub fn index(mut self, index: &Index<K>) -> Self {
        self.indexes.push(index.clone());
        self
    }

    /// Starts watching.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(self) -> Informer<K> {
        self.unstarted().started()
    }

    fn unstarted(self) -> Informer<K> {
        let Self { clusters, dyntype, mut config, namespaces, form, presence, indexes, is_cluster_scoped } =
            self;
        let coverage = Coverage {
            clusters,
            namespaces: namespaces.clone().filter(|_| !is_cluster_scoped),
            selectors: selectors_of(&config),
        };
        config.managed_fields.get_or_insert(false);
        let kind = dyntype.clone();
        let open = move |cluster: &Cluster| {
            let Some(client) = cluster.connection() else { return Vec::new() };
            let mut apis: Vec<Api<K>> = wanted(namespaces.as_deref(), cluster.namespace())
                .into_iter()
                .map(|namespace| {
                    Api::in_scope(client.clone(), namespace.filter(|_| !is_cluster_scoped), &kind)
                })
                .collect();
            // For a cluster-scoped kind, every namespace gives the same request.
            apis.dedup_by(|a, b| a.resource_url() == b.resource_url());
            let watches: Vec<_> =
                apis.into_iter().map(|api| CachedWatch::join(api, &config, form, presence)).collect();
            for watch in &watches {
                indexes.iter().for_each(|index| watch.add_index(index));
            }
            watches
        };
        Informer::unstarted(coverage, dyntype, open)
    }
}

fn selectors_of(config: &watcher::Config) -> Selectors {
    Arc::new([config.label_selector.clone(), config.field_selector.clone()])
}

/// The namespaces to watch in a cluster that may itself be one namespace. `None` stands for all.
fn wanted<'a>(chosen: Option<&'a BTreeSet<String>>, only: Option<&'a str>) -> Vec<Option<&'a str>> {
    match chosen {
        None => vec![only],
        Some(chosen) => chosen
            .iter()
            .map(String::as_str)
            .filter(|name| only.is_none_or(|only| only == *name))
            .map(Some)
            .collect(),
    }
}

impl<K> Informer<K>
where
    K: Resource<DynamicType: Clone> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    /// Starts an informer of what `api` covers, in one cluster that is named `default`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(api: Api<K>, mut config: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        config.managed_fields.get_or_insert(false);
        Self::standalone(api, config, K::DynamicType::default(), || (Form::Adaptive, Presence::Required))
            .started()
    }

    /// Begins an informer over the present and future members of `clusters`.
    pub fn builder(clusters: &Clusters) -> Builder<K>
    where
        K::DynamicType: Default,
    {
        Self::builder_with(clusters, K::DynamicType::default())
    }

    /// [`builder`](Self::builder) for a kind that is known only at run time.
    pub fn builder_with(clusters: &Clusters, dyntype: K::DynamicType) -> Builder<K> {
        Builder {
            clusters: clusters.clone(),
            dyntype,
            config: Default::default(),
            namespaces: None,
            form: Form::Adaptive,
            presence: Presence::Required,
            indexes: Vec::new(),
            is_cluster_scoped: is_cluster_scoped::<K>(),
        }
    }

    /// An informer that starts when it is first subscribed to. `choices` is asked now, and at each
    /// [`reopen`](ClusterFollower::reopen).
    pub(crate) fn standalone(
        api: Api<K>,
        config: watcher::Config,
        dyntype: K::DynamicType,
        choices: impl Fn() -> (Form, Presence) + Send + Sync + 'static,
    ) -> Self {
        let clusters = Clusters::standalone(Cluster::standalone(Some(api.client().clone())));
        let namespaces = api.namespace().map(|namespace| Arc::new(BTreeSet::from([namespace.to_owned()])));
        Self::unstarted(
            Coverage { clusters, namespaces, selectors: selectors_of(&config) },
            dyntype,
            move |_| {
                let (form, presence) = choices();
                vec![CachedWatch::join(api.clone(), &config, form, presence)]
            },
        )
    }

    fn unstarted(
        Coverage { clusters, namespaces, selectors }: Coverage,
        dyntype: K::DynamicType,
        open_watches: impl Fn(&Cluster) -> Vec<CachedWatch<K>> + Send + Sync + 'static,
    ) -> Self {
        let cache = FleetCache::new(Box::new(open_watches));
        let follower = ClusterFollower::new(clusters, K::kind(&dyntype).into_owned(), cache);
        Self { follower: Arc::new(follower), dyntype: Arc::new(dyntype), namespaces, selectors, filter: None }
    }

    fn started(self) -> Self {
        self.follower.cache.start();
        self
    }
}

/// The informers of passes. They have one type for all kinds, so that a program need not compile a cache for each.
impl Informer<PartialObjectMeta> {
    /// An informer of the places that another covers, which starts when it is first subscribed to.
    pub(crate) fn covering(
        Coverage { clusters, namespaces, .. }: Coverage,
        dyntype: ApiResource,
        is_cluster_scoped: bool,
        config: watcher::Config,
        presence: Presence,
    ) -> Self {
        let builder = Self::builder_with(&clusters, dyntype);
        Builder { namespaces, config, presence, is_cluster_scoped, ..builder }.unstarted()
    }

    /// An informer of an optional kind, in exactly this namespace of each cluster or in all. The Rust type need not
    /// know the kind's scope. It starts when it is first subscribed to.
    pub(crate) fn exactly(
        clusters: Clusters,
        namespace: Option<String>,
        dyntype: ApiResource,
        config: watcher::Config,
    ) -> Self {
        let namespaces = namespace.clone().map(|namespace| Arc::new(BTreeSet::from([namespace])));
        let coverage = Coverage { clusters, namespaces, selectors: selectors_of(&config) };
        let (config, kind) = (config.without_managed_fields(), dyntype.clone());
        Self::unstarted(coverage, dyntype, move |cluster| {
            let api = cluster.connection().map(|client| Api::in_scope(client, namespace.as_deref(), &kind));
            Vec::from_iter(api.map(|api| CachedWatch::join(api, &config, Form::Adaptive, Presence::Optional)))
        })
    }
}

impl Clusters {
    /// Starts an [`Informer`] of a kind in the present and future members of this set. [`Informer::builder`] has more
    /// choices.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn informer<K>(&self, config: watcher::Config) -> Informer<K>
    where
        K: Resource<DynamicType: Clone + Default> + Clone + DeserializeOwned + Send + Sync + 'static,
    {
        Informer::builder(self).config(config).start()
    }
}

impl<K: Resource> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("clusters", &self.clusters)
            .field("config", &self.config)
            .field("namespaces", &self.namespaces)
            .finish_non_exhaustive()
    }
}
