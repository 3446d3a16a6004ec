//! Leader election on a `Lease`, which replicas built on client-go can share.
//!
//! ```no_run
//! use kube_runtime::leader::LeaderElection;
//!
//! # async fn run_controllers() {}
//! # async fn example(client: kube_client::Client, pod_name: &str) -> Result<(), kube_runtime::leader::Error> {
//! let election = LeaderElection::new(client, "operators", "my-operator", pod_name);
//! election.run(run_controllers()).await?;
//! election.release().await;
//! # Ok(()) }
//! ```

pub(crate) mod campaign;
mod election;
pub(crate) mod record;
mod status;
pub(crate) mod timings;

pub use super::fence::Fence;
pub use campaign::Candidacy;
pub(crate) use election::no_answer;
pub use election::{Error, LeaderElection};
pub use status::LeaderStatus;
pub use timings::InvalidTimings;
