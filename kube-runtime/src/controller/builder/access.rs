//! The kinds that a controller uses, and where. `k8s-controller` derives RBAC from them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube_client::{
    Client, Resource,
    api::ListParams,
    core::{ApiResource, Expression, Selector},
};

use crate::{
    cache::informer::{Coverage, Informer},
    object::is_cluster_scoped,
};

/// What a controller does with a kind, besides watching it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Usage {
    /// It is the controller's own kind.
    Reconciled,
    /// Nothing.
    Watched,
    /// Passes write children of it.
    Managed,
    /// Passes read whole objects of it.
    Read,
}

/// One use of a kind.
#[derive(Clone)]
#[doc(hidden)]
pub struct Access {
    /// What is done with it.
    pub usage: Usage,
    /// The kind.
    pub kind: ApiResource,
    /// Whether the type says that its objects have no namespace.
    pub is_cluster_scoped: bool,
    /// `None` for a stream, which does not tell where its objects come from.
    coverage: Option<Coverage>,
}

impl Access {
    /// That of a program which only reads an informer's cache.
    pub fn of_informer<K: Resource + Send + Sync + 'static>(informer: &Informer<K>) -> Self {
        Self::new::<K>(Usage::Watched, informer.dyntype(), Some(informer.coverage()))
    }

    pub(crate) fn new<K: Resource + 'static>(
        usage: Usage,
        dyntype: &K::DynamicType,
        coverage: Option<Coverage>,
    ) -> Self {
        let kind = ApiResource::erase::<K>(dyntype);
        Self { usage, kind, is_cluster_scoped: is_cluster_scoped::<K>(), coverage }
    }

    /// One that covers the same places as the controller's own kind, which may not be known yet.
    pub(crate) fn beside_primary<K: Resource<DynamicType: Default> + 'static>(usage: Usage) -> Self {
        Self::new::<K>(usage, &K::DynamicType::default(), None)
    }

    /// Whether the objects come from a stream, so that their cluster and namespaces are unknown.
    pub fn is_stream(&self) -> bool {
        self.coverage.is_none()
    }

    /// `None` stands for all.
    pub fn namespaces(&self) -> Option<&Arc<BTreeSet<String>>> {
        self.coverage.as_ref()?.namespaces.as_ref().filter(|_| !self.is_cluster_scoped)
    }

    /// A list of the objects that it covers in each of its namespaces.
    pub fn selectors(&self) -> ListParams {
        let [label_selector, field_selector] =
            self.coverage.as_ref().map(|coverage| (*coverage.selectors).clone()).unwrap_or_default();
        ListParams { label_selector, field_selector, ..ListParams::default() }
    }

    /// The clients that the program itself gave. Those of a provider's clusters have credentials of their own.
    pub fn clients(&self) -> Vec<Client> {
        let clusters = self.coverage.iter().flat_map(|coverage| coverage.clusters.iter());
        clusters.filter(|cluster| cluster.is_fixed()).filter_map(|cluster| cluster.connection()).collect()
    }

    /// False if both are sure to have no object in common.
    pub fn may_overlap(&self, other: &Self) -> bool {
        if (&self.kind.group, &self.kind.plural) != (&other.kind.group, &other.kind.plural) {
            return false;
        }
        let (Some(ours), Some(theirs)) = (&self.coverage, &other.coverage) else { return true };
        let in_other_namespaces =
            self.namespaces().zip(other.namespaces()).is_some_and(|(ours, theirs)| ours.is_disjoint(theirs));
        let on_other_servers = match (&self.clients()[..], &other.clients()[..]) {
            ([ours], [theirs]) => ours.server_id() != theirs.server_id(),
            _ => false,
        };
        let mut selectors = ours.selectors.iter().zip(&*theirs.selectors);
        !(in_other_namespaces
            || on_other_servers && !self.spans_clusters() && !other.spans_clusters()
            || selectors.any(|(ours, theirs)| exclude_each_other(ours.as_deref(), theirs.as_deref())))
    }

    /// Whether it may reach into more than one cluster.
    pub fn spans_clusters(&self) -> bool {
        self.coverage.as_ref().is_some_and(|coverage| !coverage.clusters.is_one_client())
    }
}

/// Whether some key has no value, and cannot be absent, under both selectors.
fn exclude_each_other(left: Option<&str>, right: Option<&str>) -> bool {
    let both = [left, right].into_iter().flatten().filter_map(|text| text.parse::<Selector>().ok());
    let mut by_key: BTreeMap<String, (Selector, BTreeSet<String>)> = BTreeMap::new();
    for expression in both.flatten() {
        let (key, values) = match expression.clone() {
            Expression::In(key, values) | Expression::NotIn(key, values) => (key, values),
            Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, [value].into()),
            Expression::Exists(key) | Expression::DoesNotExist(key) => (key, BTreeSet::new()),
        };
        let (conditions, mentioned) = by_key.entry(key).or_default();
        conditions.extend([expression]);
        mentioned.extend(values);
    }
    by_key.values().any(|(conditions, mentioned)| {
        let mut values = mentioned.iter().map(|value| Some(value.as_str())).chain([Some("any other"), None]);
        !values.any(|value| conditions.matches_with(|_| value))
    })
}

impl std::fmt::Debug for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Access").field("usage", &self.usage).field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// The uses that a controller has been told of so far.
#[derive(Default)]
pub(crate) struct Accesses {
    placed: Vec<Access>,
    /// These cover the same places as the controller's own kind, whose client may be given later.
    beside_primary: Vec<Access>,
    /// Whether passes may have children of kinds that are named nowhere here.
    pub(crate) has_any_children: bool,
}

impl Accesses {
    pub(crate) fn add(&mut self, access: Access) {
        self.placed.push(access);
    }

    pub(crate) fn add_beside_primary(&mut self, access: Access) {
        self.beside_primary.push(access);
    }

    pub(crate) fn all(&self, primary: &Coverage) -> impl Iterator<Item = Access> {
        let place = |access: &Access| Access { coverage: Some(primary.clone()), ..access.clone() };
        self.placed.iter().cloned().chain(self.beside_primary.iter().map(place))
    }
}
