use std::{fmt, sync::Arc};

use kube_client::Resource;

use crate::{cache::Delta, clusters::Cluster};

/// One change to one object of an [`Informer`](super::Informer).
///
/// Both sides have the same UID: an object that was replaced under its name is a deletion and then an addition. For
/// a packed informer, each call that returns an object decodes it.
pub struct Change<K> {
    pub(crate) cluster: Cluster,
    pub(crate) delta: Delta<K>,
}

impl<K: Resource> Change<K> {
    /// The object's cluster.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.delta.latest().map_or("", |stored| stored.key().1)
    }

    /// The object's namespace.
    pub fn namespace(&self) -> Option<&str> {
        self.delta.latest()?.key().0
    }

    /// The object before the change, or for a deletion its final state. `None` if it is new to the subscriber.
    pub fn before(&self) -> Option<Arc<K>> {
        self.delta.old.as_ref()?.object()
    }

    /// The object after the change. `None` if it was deleted, or no longer matches the selectors.
    pub fn after(&self) -> Option<Arc<K>> {
        self.delta.new.as_ref()?.object()
    }

    /// The object before and after, as far as they exist. A mapper that looks at both also reaches what the object
    /// used to point to.
    pub fn states(&self) -> impl Iterator<Item = Arc<K>> + use<K> {
        self.before().into_iter().chain(self.after())
    }
}

impl<K> Clone for Change<K> {
    fn clone(&self) -> Self {
        Self { cluster: self.cluster.clone(), delta: self.delta.clone() }
    }
}

impl<K: Resource> fmt::Debug for Change<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Change")
            .field("cluster", &self.cluster.name())
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("before", &self.delta.old.as_ref().map(|stored| stored.resource_version()))
            .field("after", &self.delta.new.as_ref().map(|stored| stored.resource_version()))
            .finish()
    }
}
