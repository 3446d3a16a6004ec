//! Shares the work among replicas, in place of a leader election.
//!
//! Objects or clusters are hashed into a fixed number of buckets, and a Lease says which replica holds each. Nothing is
//! written to the objects, and reconcilers do not change.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_client::{Api, Client};
//! use kube_runtime::{
//!     Controller, LeaderElection,
//!     controller::{Action, Request},
//!     sharding::{ShardBy, Sharding},
//! };
//!
//! # async fn reconcile(_: Request<ConfigMap>, _: Arc<()>) -> anyhow::Result<Action> { Ok(Action::await_change()) }
//! # async fn example(client: Client, pod_name: &str) -> anyhow::Result<()> {
//! let election = LeaderElection::new(client.clone(), "operators", "my-operator", pod_name);
//! let sharding = Sharding::new(election, ShardBy::Object);
//! let reconciles = Controller::new(Api::all(client), Default::default())
//!     .with_sharding(&sharding)
//!     .shutdown_on_signal()
//!     .run_requests(reconcile, Arc::new(()));
//! sharding.run(reconciles.for_each(|_| async {})).await?;
//! # Ok(()) }
//! ```

mod assignment;
mod buckets;
mod driver;
mod layout;
mod lease_watch;
mod log;
mod membership;
mod provider;
mod relay;
mod replica;
mod roster;
mod status;

use std::{fmt, sync::Arc};

use futures::future::join;
use tokio::sync::watch;

pub(crate) use self::{
    buckets::{BucketState, Buckets},
    layout::Layout,
    relay::Relayed,
};
pub use self::{layout::ShardBy, status::ShardingStatus};
use super::{
    fence::Fence,
    leader::{self, LeaderElection, campaign::Candidacy},
};

const DEFAULT_BUCKETS: u16 = 64;
/// Each bucket is a Lease, which every replica watches.
const MAX_BUCKETS: u16 = 1024;

/// Why a replica cannot take part.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The election's timings or its identity are invalid.
    #[error(transparent)]
    Election(#[from] leader::Error),
    /// The number of buckets is out of range.
    #[error("sharding needs from 1 to {MAX_BUCKETS} buckets, and not {0}")]
    BucketCount(u16),
    /// This sharding or a clone of it is being run.
    #[error("the sharding is running already")]
    AlreadyRunning,
}

/// One replica's part in sharing the work. Clones are the same replica.
///
/// No object is reconciled by two replicas at once, within the limits of a [`LeaderElection`]. A replica that gains a
/// bucket catches up with the server, and then reconciles all of the bucket's objects.
///
/// Shares differ by up to one bucket, so choose several buckets for each replica. Identities need not be unique. A
/// replica that gains buckets waits up to 2 s for all that are due to it before it relists. Meanwhile triggers arrive
/// late, and tracked reads wait. A replica whose watch of the Leases lags too much to confirm its renewals hands its
/// buckets over, and is not ready.
///
/// A manager joins once all its sharded controllers can run, or after 10 s if no other replica works. At shutdown it
/// hands over each bucket as soon as that bucket's reconciles have ended.
#[derive(Clone)]
pub struct Sharding {
    election: LeaderElection,
    buckets: Arc<Buckets>,
}

impl Sharding {
    /// Sharding into 64 buckets in place of `election`, whose Lease, identity and timings it uses.
    ///
    /// The sharded replicas hold that Lease together, so they exclude replicas that still run the election. The
    /// client needs `list`, `watch`, `create`, `update` and `delete` on the Leases of that namespace.
    pub fn new(election: LeaderElection, by: ShardBy) -> Self {
        Self::with_buckets(election, by, DEFAULT_BUCKETS)
    }

    /// [`new`](Self::new) with from 1 to 1,024 buckets. Replicas that differ in `by` or `buckets` exclude each other.
    pub fn with_buckets(election: LeaderElection, by: ShardBy, buckets: u16) -> Self {
        let buckets = Buckets::new(Layout { by, buckets }, election.lease().1);
        Self { election, buckets: Arc::new(buckets) }
    }

    /// Takes part until `work` is done, and then hands this replica's buckets over.
    ///
    /// `work` is polled from the start, on every replica. Of the controllers that it polls, those
    /// [with this sharding](crate::Controller::with_sharding) reconcile this replica's objects, and all others reconcile
    /// only on the one replica that leads. A replica that loses its buckets joins again, and `work` goes on.
    ///
    /// Renewals share this task with `work`, as those of [`LeaderElection::run`] do. If the future is dropped, the
    /// reconciles stop and the Leases are left to expire.
    ///
    /// # Errors
    ///
    /// At once, if the settings are invalid or the sharding is running already.
    pub async fn run<F: Future>(&self, work: F) -> Result<F::Output, Error> {
        self.validate()?;
        let operation = self.buckets.operate()?;
        let (candidacy, changes) = watch::channel(Candidacy::Able);
        let work = async {
            let output = self.leader_fence().scope(work).await;
            candidacy.send_replace(Candidacy::Retired);
            output
        };
        Ok(join(driver::take_part(&self.election, operation, changes), work).await.1)
    }

    /// What this replica holds, and what keeps it from working.
    pub fn status(&self) -> ShardingStatus {
        self.buckets.status()
    }

    /// Checks the settings, as [`run`](Self::run) does first.
    pub fn validate(&self) -> Result<(), Error> {
        self.election.validate()?;
        match self.buckets.layout.buckets {
            1..=MAX_BUCKETS => Ok(()),
            count => Err(Error::BucketCount(count)),
        }
    }

    /// What [`LeaderElection::campaign`] is to an election.
    pub async fn campaign(&self, candidacy: watch::Receiver<Candidacy>) -> Result<(), Error> {
        self.validate()?;
        driver::take_part(&self.election.with_own_connections(), self.buckets.operate()?, candidacy).await;
        Ok(())
    }

    /// The fence that is open on one replica at a time.
    #[doc(hidden)]
    pub fn leader_fence(&self) -> &Fence {
        self.buckets.fence(layout::Bucket::Leader)
    }

    /// The election that this replaces.
    pub fn election(&self) -> &LeaderElection {
        &self.election
    }

    pub(crate) fn buckets(&self) -> &Arc<Buckets> {
        &self.buckets
    }
}

impl fmt::Debug for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sharding")
            .field("election", &self.election)
            .field("layout", &self.buckets.layout)
            .finish_non_exhaustive()
    }
}
