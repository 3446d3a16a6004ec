//! An election that runs apart from the work that it guards, for as many terms as it takes.

use tokio::sync::watch;
use tracing::warn;

use super::{Error, LeaderElection};
use crate::leadership::fence::Fence;

/// Whether a replica wants the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Candidacy {
    /// It can do the work.
    Able,
    /// It cannot for now, so it leaves the Lease to others.
    Unable,
    /// It is shutting down, and its last reconciles are under way. Only a sharded replica is told this, so that it
    /// can hand over the buckets that have none.
    Retiring,
    /// It has shut down.
    Retired,
}

impl LeaderElection {
    /// Holds the Lease whenever it can and `candidacy` is `Able`, and keeps `fence` open meanwhile. It returns once the
    /// replica has retired, its reconciles have ended and the Lease is released. If the sender of `candidacy` is just
    /// dropped, the Lease is left to expire.
    ///
    /// It uses connections of its own, so on a runtime of its own it waits for nothing that the work could block.
    pub async fn campaign(
        &self,
        fence: &Fence,
        mut candidacy: watch::Receiver<Candidacy>,
    ) -> Result<(), Error> {
        self.validate()?;
        let election = self.with_own_connections();
        let mut candidate = election.candidate();
        loop {
            let acquire = election.acquire(&mut candidate, Some(candidacy.clone()));
            let victory = tokio::select! {
                biased;
                () = until(&mut candidacy, |candidacy| candidacy == Candidacy::Retired) => break,
                victory = acquire => victory,
            };
            let term = until(&mut candidacy, |candidacy| candidacy != Candidacy::Able);
            election.lead(&mut candidate, victory, fence, term).await?;
            if *candidacy.borrow() != Candidacy::Unable {
                continue;
            }
            warn!(lease = self.qualified_name, "giving up the lease, since no controller can run");
            election.release().await;
        }
        if *candidacy.borrow() == Candidacy::Retired {
            election.release().await;
        }
        Ok(())
    }
}

/// Waits until `holds`, or until the sender is gone.
async fn until(candidacy: &mut watch::Receiver<Candidacy>, holds: impl Fn(Candidacy) -> bool) {
    let _ = candidacy.wait_for(|candidacy| holds(*candidacy)).await;
}
