//! What a kind's type says about namespaces.

use std::any::TypeId;

use kube_client::{Resource, core::ClusterResourceScope};

/// It is false for a kind that is known only at run time, whatever its scope.
pub(crate) fn is_cluster_scoped<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>()
}
