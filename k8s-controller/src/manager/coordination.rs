//! How a manager's replicas divide the work: one does all, or each does its share.

use kube_runtime::{
    LeaderElection, Sharding,
    controller::Monitor,
    leader::{Candidacy, Fence},
    observe::Ability,
    sharding,
};
use tokio::{sync::watch, time::Instant};

use super::{Error, candidacy::CandidacyRule};
use crate::permissions::Need;

const LEASES: (&str, &str) = ("coordination.k8s.io", "leases");

#[derive(Clone, Debug)]
pub(super) enum Coordination {
    Election(LeaderElection, Fence),
    Sharding(Sharding),
}

impl Coordination {
    pub(super) fn validate(&self) -> Result<(), Error> {
        match self {
            Self::Election(election, _) => Ok(election.validate()?),
            Self::Sharding(sharding) => sharding.validate().map_err(|error| match error {
                sharding::Error::Election(error) => Error::Election(error),
                other => Error::Sharding(other),
            }),
        }
    }

    pub(super) fn sharding(&self) -> Option<&Sharding> {
        match self {
            Self::Election(..) => None,
            Self::Sharding(sharding) => Some(sharding),
        }
    }

    /// It goes around all that runs on one replica at a time.
    pub(super) fn leader_fence(&self) -> &Fence {
        match self {
            Self::Election(_, fence) => fence,
            Self::Sharding(sharding) => sharding.leader_fence(),
        }
    }

    /// Returns once the replica has retired, or has lost an election's lease.
    pub(super) async fn campaign(self, candidacy: watch::Receiver<Candidacy>) -> Result<(), Error> {
        match self {
            Self::Election(election, fence) => Ok(election.campaign(&fence, candidacy).await?),
            Self::Sharding(sharding) => Ok(sharding.campaign(candidacy).await?),
        }
    }

    /// Whether this replica should take work now, given each controller and whether that needs a single leader.
    pub(super) fn candidacy(&self, rule: &mut CandidacyRule, controllers: &[(Monitor, bool)]) -> Candidacy {
        let abilities = Vec::from_iter(
            controllers.iter().map(|(monitor, needs_leader)| (monitor.ability(), *needs_leader)),
        );
        let best = abilities.iter().map(|(ability, _)| *ability).max().unwrap_or(Ability::Able);
        match self {
            Self::Election(election, _) => rule.decide(best, election.status().is_leader(), Instant::now()),
            Self::Sharding(sharding) => {
                let is_warm = abilities
                    .iter()
                    .all(|(ability, needs_leader)| *ability == Ability::Able || *needs_leader);
                rule.decide_share(best, is_warm, sharding.status().members, Instant::now())
            }
        }
    }

    /// Why the replica is not ready.
    pub(super) fn obstacle(&self) -> Option<String> {
        let (election, error) = match self {
            Self::Election(election, _) => (election, election.status().last_error()),
            Self::Sharding(sharding) => (sharding.election(), sharding.status().error),
        };
        Some(format!("lease {}: {}", election.lease().1, error?))
    }

    /// A replica that waits is ready. Else a rolling update would never stop the replicas that it waits for.
    pub(super) fn remark(&self) -> Option<String> {
        let status = self.sharding()?.status();
        Some(match status.blocked_by {
            None => format!("sharding: this replica owns {} of {} buckets", status.owned, status.buckets),
            Some(holder) => format!(
                "sharding: waiting for the lease {}, whose holder {holder:?} is elected or shards in another way",
                status.lease_name
            ),
        })
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let need = |election: &LeaderElection, verbs| {
            let (leases, _) = election.lease();
            Need::new(Some(leases.client()), leases.namespace(), LEASES, verbs)
        };
        match self {
            Self::Election(election, _) => {
                vec![
                    need(election, &["create"]),
                    need(election, &["get", "update"]).named(election.lease().1),
                ]
            }
            // The names of the members' Leases are not known in advance. `get` is for the elected replicas that are
            // still running when an upgrade replaces their role.
            Self::Sharding(sharding) => {
                vec![need(sharding.election(), &["get", "list", "watch", "create", "update", "delete"])]
            }
        }
    }
}
