use super::{Cause, Cluster, ClusterId};

/// A snapshot of a set's health, for readiness checks and metrics.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterSetStatus {
    /// The set's providers.
    pub providers: Vec<ProviderStatus>,
    /// The set's clusters, sorted by name.
    pub clusters: Vec<ClusterStatus>,
}

impl ClusterSetStatus {
    /// Whether the inventory of every provider has been complete. Unreachable clusters do not count.
    /// The error names the first provider that is not synced.
    pub(crate) fn check_synced(&self) -> Result<(), NotSynced> {
        self.providers.iter().try_for_each(ProviderStatus::check_synced)
    }
}

/// The state of one provider's inventory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProviderStatus {
    /// The provider's name.
    pub name: String,
    /// Whether its first inventory is complete. This never becomes false again.
    pub synced: bool,
    /// Why the inventory cannot be read at present.
    pub failure: Option<Cause>,
}

impl ProviderStatus {
    pub(super) fn check_synced(&self) -> Result<(), NotSynced> {
        if self.synced {
            Ok(())
        } else {
            Err(NotSynced { provider: self.name.clone(), cause: self.failure.clone() })
        }
    }
}

/// The state of one cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The cluster.
    pub cluster: Cluster,
    /// Why its last probe failed, or why it has no connection. `None` until a probe has failed.
    pub unreachable: Option<Cause>,
    /// Why the connection that was announced last has not replaced the one in use.
    pub rotation_error: Option<Cause>,
    pub(super) joined: ClusterId,
}

/// A provider has not yet announced all its clusters, so a missing one may still exist.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the inventory of provider {provider} is not synced{}",
    cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct NotSynced {
    /// The provider's name.
    pub provider: String,
    /// What holds it up, if anything has failed.
    pub cause: Option<Cause>,
}

/// Why [`Clusters::get`](super::Clusters::get) has no usable cluster. Only `Gone` justifies giving up on it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LookupError {
    /// It is too early to tell whether the cluster exists.
    #[error(transparent)]
    NotSynced(#[from] NotSynced),
    /// The cluster exists, but its last probe failed, it has no valid connection, or it is another replica's.
    #[error("cluster {name} is unreachable: {cause}")]
    Unreachable {
        /// The cluster's name.
        name: String,
        /// What went wrong.
        cause: Cause,
    },
    /// The inventory is complete, and the set has no cluster of this name.
    #[error("cluster {name} is not in the set")]
    Gone {
        /// The name that was looked up.
        name: String,
    },
}
