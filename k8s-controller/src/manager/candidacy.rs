//! Whether this replica should hold the lease, judging by its controllers. It is told the time.

use std::time::Duration;

use kube_runtime::{leader::Candidacy, observe::Ability};
use tokio::time::Instant;

/// A replica whose caches are still syncing, without a fault, leaves the lease to a warm standby for this long. It
/// cannot wait for ever, since a program may feed its controller's stream only once it leads.
const STANDBYS_FIRST: Duration = Duration::from_secs(10);
/// A leader gives up the lease when no controller could run for this long, so a passing fault causes no handover.
const LEADERS_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct CandidacyRule {
    /// The latest ability, and since when it holds.
    current: Option<(Ability, Instant)>,
    stands: bool,
}

impl CandidacyRule {
    pub(super) fn new() -> Self {
        Self { current: None, stands: false }
    }

    /// `ability` is the best of any controller.
    pub(super) fn decide(&mut self, ability: Ability, is_leader: bool, now: Instant) -> Candidacy {
        self.current.take_if(|(former, _)| *former != ability);
        let (_, since) = *self.current.get_or_insert((ability, now));
        self.stands = match ability {
            Ability::Able => true,
            Ability::Starting => is_leader || now - since >= STANDBYS_FIRST,
            Ability::Unable => is_leader && now - since < LEADERS_PATIENCE,
        };
        if self.stands { Candidacy::Able } else { Candidacy::Unable }
    }

    /// A sharded replica takes work from members that are doing it. So it joins them only when it `is_warm`, which is
    /// when all its sharded controllers can run. Once it has joined, it is treated like a leader.
    pub(super) fn decide_share(
        &mut self,
        ability: Ability,
        is_warm: bool,
        members: usize,
        now: Instant,
    ) -> Candidacy {
        let ability = match (self.stands || is_warm, members) {
            (true, _) => ability,
            (false, 0) => ability.min(Ability::Starting),
            (false, _) => Ability::Unable,
        };
        self.decide(ability, self.stands, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the replica stands at each second, given its ability then.
    fn stands(is_leader: bool, abilities: &[(u64, Ability)]) -> Vec<bool> {
        let (mut rule, start) = (CandidacyRule::new(), Instant::now());
        let decide =
            |&(second, ability)| rule.decide(ability, is_leader, start + Duration::from_secs(second));
        abilities.iter().map(decide).map(|candidacy| candidacy == Candidacy::Able).collect()
    }

    #[test]
    fn a_standby_stands_when_it_can_work_or_has_synced_for_long_without_a_fault() {
        use Ability::*;
        let abilities =
            [(0, Starting), (9, Starting), (10, Starting), (11, Unable), (999, Unable), (1000, Able)];
        assert_eq!(stands(false, &abilities), [false, false, true, false, false, true]);
    }

    #[test]
    fn a_leader_steps_down_only_for_a_lasting_fault() {
        use Ability::*;
        let abilities = [(0, Unable), (29, Unable), (30, Starting), (31, Unable), (60, Unable), (61, Unable)];
        assert_eq!(stands(true, &abilities), [true, true, true, true, true, false]);
    }

    #[test]
    fn a_sharded_replica_with_a_controller_that_cannot_run_joins_only_where_nobody_works() {
        let (mut rule, start) = (CandidacyRule::new(), Instant::now());
        let decide = |(second, members)| {
            rule.decide_share(Ability::Able, false, members, start + Duration::from_secs(second))
                == Candidacy::Able
        };
        let members = [(0, 2), (999, 1), (1000, 0), (1010, 0), (1011, 1), (2000, 2)];
        assert_eq!(members.map(decide), [false, false, false, true, true, true]);
    }
}
