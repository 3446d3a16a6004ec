//! Whether this replica should hold the lease, judging by its controllers. It is told the time.

use std::time::Duration;

use kube_runtime::__private::{Ability, Candidacy};
use tokio::time::Instant;

/// A replica whose caches are still syncing, without a fault, leaves the lease to a warm standby for this long. It
/// cannot wait for ever, since a program may feed its controller's stream only once it leads.
const STANDBYS_FIRST: Duration = Duration::from_secs(10);
/// A leader gives up the lease when no controller could run for this long, so a passing fault causes no handover.
const LEADERS_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct CandidacyRule {
    /// The latest ability, and since when it holds.
    current: Option<(Ability, Instant)>,
}

impl CandidacyRule {
    pub(super) fn new() -> Self {
        Self { current: None }
    }

    /// `ability` is the best of any controller.
    pub(super) fn decide(&mut self, ability: Ability, is_leader: bool, now: Instant) -> Candidacy {
        self.current.take_if(|(former, _)| *former != ability);
        let (_, since) = *self.current.get_or_insert((ability, now));
        let stands = match ability {
            Ability::Able => true,
            Ability::Starting => is_leader || now - since >= STANDBYS_FIRST,
            Ability::Unable => is_leader && now - since < LEADERS_PATIENCE,
        };
        if stands { Candidacy::Able } else { Candidacy::Unable }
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
}
