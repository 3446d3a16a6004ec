//! Live sets of clusters, and the providers that say which clusters exist.
//!
//! A [`Provider`] announces clusters. [`Clusters::new`] engages each one at once, probes it on its own,
//! and disengages it when the provider drops it. A [`Client`](kube_client::Client) is a provider of one
//! cluster, so no cluster is special.
//!
//! ```no_run
//! use kube_client::Client;
//! use kube_runtime::clusters::{Clusters, ManualProvider, Member};
//!
//! # async fn example(hub: Client, paris: Client) -> Result<(), Box<dyn std::error::Error>> {
//! let provider = ManualProvider::new();
//! let spokes = Clusters::new("spokes", provider.clone());
//! provider.add(Member::new("paris", paris).label("tier", "edge"));
//!
//! let fleet = Clusters::new("hub", hub).merge(&spokes)?;
//! let edge = fleet.filter(|cluster| cluster.label("tier") == Some("edge"));
//! let version = edge.get("spokes/paris")?.client().apiserver_version().await?;
//! # Ok(()) }
//! ```

mod cause;
mod changes;
mod cluster;
mod fan_out;
mod inventory;
mod listener;
pub mod owner;
mod probe;
mod provider;
mod providers;
mod runner;
mod set;
mod status;

pub use cause::Cause;
pub use changes::Change;
pub use fan_out::{FanOut, FanOutError};
pub(crate) use listener::{Listening, SetChange};
pub use probe::Probing;
pub(crate) use provider::Shortcut;
pub use provider::{Announcement, Member, Provider};
pub use providers::{KubeconfigFiles, KubeconfigSecrets, ManualProvider, Namespaces};
pub use set::{Clusters, NameCollision};
pub use status::{ClusterSetStatus, ClusterStatus, LookupError, NotSynced, ProviderStatus};

pub use self::cluster::Cluster;
pub(crate) use self::cluster::{ClusterId, ConnectionId};
