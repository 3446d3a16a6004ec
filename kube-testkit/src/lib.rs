//! A real Kubernetes control plane and a fault proxy for tests.
//!
//! [`ControlPlane`] runs etcd and kube-apiserver on loopback and finds their binaries by itself.
//! [`FaultProxy`] stands between a client and that server, and misbehaves on demand.
//! A [`convergence`] check tries an operator with a fault at each of its writes and watches.
//!
//! ```no_run
//! use kube_testkit::{ControlPlane, Fault, FaultProxy, Match};
//!
//! # async fn test() -> Result<(), kube_testkit::Error> {
//! let cluster = ControlPlane::shared().await?;
//! let namespace = cluster.namespace().await?;
//!
//! let proxy = FaultProxy::start(&cluster).await?;
//! proxy.inject(Match::any().path_contains(&namespace).times(2), Fault::status(503));
//! let client = proxy.client().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The feature `node` adds `Node`, a stand-in for a kubelet, and `WholeCluster`, in which Kubernetes' own controllers run
//! workloads on such nodes.
//!
//! The kit runs on Linux and macOS.

mod access;
mod admin;
pub mod binaries;
mod control_plane;
pub mod convergence;
mod error;
mod installation;
#[cfg(feature = "node")]
mod node;
mod pki;
mod port;
mod process;
mod proxy;
mod upstream;
mod user;
mod wait;
#[cfg(feature = "node")]
mod whole_cluster;
pub mod workload;

pub use control_plane::{Backup, ControlPlane, ControlPlaneBuilder, EtcdVersion};
pub use error::{Error, Result};
pub use installation::Installation;
#[cfg(feature = "node")]
pub use node::Node;
pub use pki::CertifiedKey;
pub use proxy::{Fault, FaultProxy, Injection, LoggedRequest, Match, Traffic};
pub use user::{User, allow};
pub use wait::{Outcome, eventually, eventually_within};
#[cfg(feature = "node")]
pub use whole_cluster::{Behavior, Pods, WholeCluster};
