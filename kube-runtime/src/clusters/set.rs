use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kube_client::core::Selector;
use tokio::sync::watch;

use super::{
    Cluster, ClusterSetStatus, ClusterStatus, LookupError, Probing, Provider, SetChange,
    inventory::Inventory, runner::ProviderRunner,
};

type Filter = Arc<dyn Fn(&Cluster) -> bool + Send + Sync>;

/// A live set of clusters: those of one or more providers, perhaps filtered.
///
/// Clones and views are cheap and share their providers. A provider runs until the last set, stream or
/// informer that uses it is dropped, and its clusters are then disengaged.
#[derive(Clone)]
pub struct Clusters {
    pub(super) views: Arc<[View]>,
}

/// Those of one provider's clusters that pass a filter.
#[derive(Clone)]
pub(super) struct View {
    pub(super) provider: Arc<ProviderRunner>,
    pub(super) filter: Filter,
}

/// Two different providers could give the same name to their clusters.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot merge the providers {first:?} and {second:?}, whose cluster names could collide: rename one")]
#[non_exhaustive]
pub struct NameCollision {
    /// The provider's name in the first set.
    pub first: String,
    /// The provider's name in the second set.
    pub second: String,
}

impl Clusters {
    /// Starts a provider. Its clusters are named `name/…`.
    ///
    /// With a [`Client`](kube_client::Client) the set is synced at once, and its one cluster is called `name`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime, unless the provider is a `Client`.
    pub fn new(name: impl Into<String>, provider: impl Provider) -> Self {
        Self::with_probing(name, provider, Probing::default())
    }

    /// Like [`new`](Self::new), with other timings for the probes.
    ///
    /// A probe is a `GET /api`, by default about every 15 s and sooner after a failure. An error status, or no answer
    /// in 10 s, fails it. The clusters of a `Namespaces` provider share one probe, and a plain `Client` is never
    /// probed.
    pub fn with_probing(name: impl Into<String>, provider: impl Provider, probing: Probing) -> Self {
        Self::all_of(ProviderRunner::start(name.into(), provider, probing))
    }

    pub(crate) fn standalone(cluster: Cluster) -> Self {
        Self::all_of(ProviderRunner::fixed(cluster))
    }

    fn all_of(provider: Arc<ProviderRunner>) -> Self {
        Self { views: Arc::new([View { provider, filter: Arc::new(|_| true) }]) }
    }

    /// The clusters that are in either set. Two views of one provider merge into their union.
    ///
    /// # Errors
    ///
    /// If different providers have the same name, or names such as `a` and `a/b`.
    pub fn merge(&self, other: &Clusters) -> Result<Self, NameCollision> {
        let mut views = self.views.to_vec();
        for new in other.views.iter() {
            let second = &new.provider.name;
            match views
                .iter_mut()
                .find(|old| owns(&old.provider.name, second) || owns(second, &old.provider.name))
            {
                None => views.push(new.clone()),
                Some(old) if Arc::ptr_eq(&old.provider, &new.provider) => {
                    let (left, right) = (old.filter.clone(), new.filter.clone());
                    old.filter = Arc::new(move |cluster| left(cluster) || right(cluster));
                }
                Some(old) => {
                    return Err(NameCollision { first: old.provider.name.clone(), second: second.clone() });
                }
            }
        }
        Ok(Self { views: views.into() })
    }

    /// A live view of the clusters that `keep` accepts. It is asked again when labels change.
    ///
    /// `keep` must be quick, and depend on the cluster alone. A cluster for which it panics is left out. Leaving a
    /// view does not disengage a cluster.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&Cluster) -> bool + Send + Sync + 'static) -> Self {
        // Labels are outside input, and one cluster's must not stop the informers of all.
        let keep = Arc::new(move |cluster: &Cluster| {
            catch_unwind(AssertUnwindSafe(|| keep(cluster))).unwrap_or_else(|_| {
                tracing::error!(cluster = cluster.name(), "a filter of clusters panicked");
                false
            })
        });
        let narrow = |view: &View| {
            let (outer, keep) = (view.filter.clone(), keep.clone());
            View { provider: view.provider.clone(), filter: Arc::new(move |it| outer(it) && keep(it)) }
        };
        Self { views: self.views.iter().map(narrow).collect() }
    }

    /// A live view of the clusters whose labels match.
    #[must_use]
    pub fn filter_labels(&self, selector: Selector) -> Self {
        self.filter(move |cluster| selector.matches(cluster.labels()))
    }

    /// A live view of one provider's clusters, which does not wait for the other providers to sync.
    #[must_use]
    pub fn filter_provider(&self, provider: &str) -> Self {
        self.retain_providers(|name| name == provider)
    }

    /// A live view of the clusters with these qualified names, which waits only for their providers to sync.
    #[must_use]
    pub fn filter_names(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        self.retain_providers(|provider| names.iter().any(|name| owns(provider, name))).filter(
            move |cluster| {
                names.contains(cluster.name())
                    || cluster.is_stand_in() && names.iter().any(|name| name.starts_with(cluster.name()))
            },
        )
    }

    fn retain_providers(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self { views: self.views.iter().filter(|view| keep(&view.provider.name)).cloned().collect() }
    }

    /// Looks a cluster up by its qualified name. One whose first probe is still under way is returned.
    ///
    /// # Errors
    ///
    /// Tells apart an inventory that is not synced, a cluster that is unreachable, and one that is gone.
    pub fn get(&self, name: &str) -> Result<Cluster, LookupError> {
        let gone = || LookupError::Gone { name: name.to_owned() };
        let view = self.views.iter().find(|view| owns(&view.provider.name, name)).ok_or_else(gone)?;
        let (found, provider) = view.provider.read(|inventory| (inventory.get(name), inventory.status()));
        let Some(found) = found else {
            provider.check_synced()?;
            return Err(gone());
        };
        // Whether an unknown cluster would pass the filter is unknown too.
        if !found.cluster.is_stand_in() && !(view.filter)(&found.cluster) {
            return Err(gone());
        }
        match found.unreachable {
            None => Ok(found.cluster),
            Some(cause) => Err(LookupError::Unreachable { name: name.to_owned(), cause }),
        }
    }

    /// The clusters known now, reachable or not, sorted by name. Incomplete until the set is synced.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Cluster> + Send + use<> {
        self.status().clusters.into_iter().map(|status| status.cluster)
    }

    /// The health of every provider and cluster.
    pub fn status(&self) -> ClusterSetStatus {
        self.status_of(Inventory::clusters)
    }

    pub(super) fn status_of(&self, clusters: fn(&Inventory) -> Vec<ClusterStatus>) -> ClusterSetStatus {
        let mut status = ClusterSetStatus { providers: Vec::new(), clusters: Vec::new() };
        for view in self.views.iter() {
            let (provider, clusters) =
                view.provider.read(|inventory| (inventory.status(), clusters(inventory)));
            status.providers.push(provider);
            status.clusters.extend(clusters.into_iter().filter(|it| (view.filter)(&it.cluster)));
        }
        status.clusters.sort_by(|a, b| a.cluster.name().cmp(b.cluster.name()));
        status
    }

    /// Whether every provider has announced its first complete inventory.
    pub fn is_synced(&self) -> bool {
        self.views.iter().all(|view| view.provider.read(Inventory::status).synced)
    }

    /// Waits for [`is_synced`](Self::is_synced), with no deadline. [`status`](Self::status) says what holds it up.
    pub async fn wait_until_synced(&self) {
        let (sender, mut synced) = watch::channel(false);
        let _listening = self.listen(move |change| {
            if matches!(change, SetChange::Synced) {
                sender.send_replace(true);
            }
        });
        // The wait fails only without a sender. In a set of no providers, that has said `true` before it went.
        let _ = synced.wait_for(|synced| *synced).await;
        self.await_deliveries();
    }

    /// Whether other replicas have some of its providers' clusters.
    pub(crate) fn is_share(&self) -> bool {
        self.views.iter().any(|view| view.provider.is_share)
    }

    /// Whether the set can never hold a second cluster.
    pub(crate) fn is_one_client(&self) -> bool {
        matches!(&*self.views, [only] if only.provider.is_fixed())
    }
}

impl fmt::Debug for Clusters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let providers: Vec<_> = self.views.iter().map(|view| &view.provider.name).collect();
        f.debug_struct("Clusters").field("providers", &providers).finish_non_exhaustive()
    }
}

/// Whether a provider of this name could give a cluster that name.
fn owns(provider: &str, cluster: &str) -> bool {
    cluster.strip_prefix(provider).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
