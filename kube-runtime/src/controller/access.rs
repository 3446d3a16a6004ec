//! The kinds that a controller uses, and where. `k8s-controller` derives RBAC from them.

use std::{collections::BTreeSet, sync::Arc};

use kube_client::{Client, Resource, core::ApiResource};

use crate::{informer::Coverage, scope::is_cluster_scoped};

/// What a controller does with a kind, besides watching it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(super) fn new<K: Resource + 'static>(
        usage: Usage,
        dyntype: &K::DynamicType,
        coverage: Option<Coverage>,
    ) -> Self {
        let kind = ApiResource::erase::<K>(dyntype);
        Self { usage, kind, is_cluster_scoped: is_cluster_scoped::<K>(), coverage }
    }

    /// Whether the objects come from a stream, so that their cluster and namespaces are unknown.
    pub fn is_stream(&self) -> bool {
        self.coverage.is_none()
    }

    /// `None` stands for all.
    pub fn namespaces(&self) -> Option<&Arc<BTreeSet<String>>> {
        self.coverage.as_ref()?.namespaces.as_ref().filter(|_| !self.is_cluster_scoped)
    }

    /// The clients that the program itself gave. Those of a provider's clusters have credentials of their own.
    pub fn clients(&self) -> Vec<Client> {
        let clusters = self.coverage.iter().flat_map(|coverage| coverage.clusters.iter());
        clusters.filter(|cluster| cluster.is_fixed()).filter_map(|cluster| cluster.connection()).collect()
    }

    /// Whether it may reach into more than one cluster.
    pub fn spans_clusters(&self) -> bool {
        self.coverage.as_ref().is_some_and(|coverage| !coverage.clusters.is_one_client())
    }
}

impl std::fmt::Debug for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Access").field("usage", &self.usage).field("kind", &self.kind).finish_non_exhaustive()
    }
}

/// The uses that a controller has been told of so far.
#[derive(Default)]
pub(super) struct Accesses {
    placed: Vec<Access>,
    /// These cover the same places as the controller's own kind, whose client may be given later.
    beside_primary: Vec<Access>,
}

impl Accesses {
    pub(super) fn add(&mut self, access: Access) {
        self.placed.push(access);
    }

    pub(super) fn add_beside_primary<K: Resource<DynamicType: Default> + 'static>(&mut self, usage: Usage) {
        self.beside_primary.push(Access::new::<K>(usage, &K::DynamicType::default(), None));
    }

    pub(super) fn all(&self, primary: &Coverage) -> impl Iterator<Item = Access> {
        let place = |access: &Access| Access { coverage: Some(primary.clone()), ..access.clone() };
        self.placed.iter().cloned().chain(self.beside_primary.iter().map(place))
    }
}
