//! When to take each step of a rotation. It is told the time.
//!
//! 1. *Stage*: a next CA and certificate are stored, and the CA is published beside the present one.
//! 2. *Promote*: once the API servers have had time to load that CA, the next certificate is served.
//! 3. *Retire*: once the replicas have had time to follow, the former CA is withdrawn.
//!
//! Both waits run on this replica's own clock, from when it saw every target hold the CAs.

use std::time::Duration;

use tokio::time::Instant;

/// An API server normally loads a configuration within milliseconds.
const PUBLICATION: Duration = Duration::from_secs(10);
/// A replica that is cut off from the API server, and still gets requests, serves the former certificate meanwhile.
const RETIREMENT: Duration = Duration::from_secs(60 * 60);
/// A monotonic clock may stand still while the machine sleeps.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 60);

pub(super) struct Facts {
    /// The Secret's resourceVersion.
    pub(super) version: String,
    /// For how much longer the serving certificate is valid. It is zero if that lacks one of the server's names.
    pub(super) useful_life: Duration,
    pub(super) has_next: bool,
    pub(super) has_former: bool,
    /// Whether every target held the Secret's CAs already, before this round.
    pub(super) had_all_cas: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Wait(Duration),
    Stage,
    Promote,
    Retire,
}

pub(super) struct Rotation {
    lifetime: Duration,
    /// A version of the Secret, and since when its CAs have been published.
    published: Option<(String, Instant)>,
}

impl Rotation {
    pub(super) fn new(lifetime: Duration) -> Self {
        Self { lifetime, published: None }
    }

    /// Call it only when the targets hold the CAs.
    pub(super) fn decide(&mut self, facts: Facts, now: Instant) -> Step {
        self.published.take_if(|(version, _)| *version != facts.version || !facts.had_all_cas);
        let (_, since) = self.published.get_or_insert((facts.version, now));
        // A short lifetime shortens the waits, so that a rotation ends within the third that is left.
        let left_of = |wait: Duration| wait.min(self.lifetime / 10).saturating_sub(now - *since);
        let until_due = facts.useful_life.saturating_sub(self.lifetime / 3);

        let (wait, step) = match (facts.has_next, facts.has_former) {
            (true, _) => (left_of(PUBLICATION), Step::Promote),
            (false, true) if left_of(RETIREMENT) < until_due => (left_of(RETIREMENT), Step::Retire),
            (false, _) => (until_due, Step::Stage),
        };
        if wait.is_zero() { step } else { Step::Wait(wait.min(LONGEST_WAIT)) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Step::*, *};

    const YEAR: u64 = 365 * 24 * 3600;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn facts(version: &str, life: u64, has_next: bool, has_former: bool) -> Facts {
        Facts { version: version.into(), useful_life: seconds(life), has_next, has_former, had_all_cas: true }
    }

    fn check(lifetime: u64, rounds: impl IntoIterator<Item = (u64, Facts, Step)>) {
        let (mut rotation, start) = (Rotation::new(seconds(lifetime)), Instant::now());
        for (at, facts, step) in rounds {
            assert_eq!(rotation.decide(facts, start + seconds(at)), step, "at {at} s");
        }
    }

    #[test]
    fn a_rotation_begins_with_a_third_left_and_waits_before_each_later_step() {
        let rounds = [
            (0, facts("1", YEAR, false, false), Wait(LONGEST_WAIT)),
            (1, facts("1", YEAR / 3 + 5, false, false), Wait(seconds(5))),
            (6, facts("1", YEAR / 3, false, false), Stage),
            (7, facts("2", YEAR / 3, true, false), Wait(seconds(10))),
            (16, facts("2", YEAR / 3, true, false), Wait(seconds(1))),
            (17, facts("2", YEAR / 3, true, false), Promote),
            (18, facts("3", YEAR, false, true), Wait(LONGEST_WAIT)),
            (3617, facts("3", YEAR, false, true), Wait(seconds(1))),
            (3618, facts("3", YEAR, false, true), Retire),
        ];
        check(YEAR, rounds);
    }

    #[test]
    fn the_wait_begins_anew_when_a_target_has_lost_the_ca_or_the_secret_has_changed() {
        let rounds = [
            (0, facts("1", 0, true, false), Wait(seconds(10))),
            (9, Facts { had_all_cas: false, ..facts("1", 0, true, false) }, Wait(seconds(10))),
            (18, facts("2", 0, true, false), Wait(seconds(10))),
            (28, facts("2", 0, true, false), Promote),
        ];
        check(YEAR, rounds);
    }

    #[test]
    fn a_certificate_that_is_due_does_not_wait_for_the_former_ca_to_retire() {
        check(YEAR, [(0, facts("1", 0, false, true), Stage)]);
    }

    #[test]
    fn a_short_lifetime_shortens_the_waits() {
        check(
            30,
            [
                (0, facts("1", 10, true, false), Wait(seconds(3))),
                (3, facts("2", 27, false, true), Wait(seconds(3))),
            ],
        );
    }
}
