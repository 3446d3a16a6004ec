//! What a cache shows once it has seen a write. It does no I/O.
//!
//! The resourceVersions of one resource in one cluster are decimal numbers, and can be compared. Those of an aggregated
//! API may not be, and nothing is expected of a version that is no number.

use kube_client::client::writes::{Outcome, Written};

use crate::{
    cache::{Follower, ObservedVersion},
    object::parse_version,
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expectation {
    /// The object has reached this version, or has done so and gone since.
    Reached(u128),
    /// No state of the object from before this version is left.
    NoneBefore(u128),
    /// The object of this UID is not there.
    Absent(String),
    /// The deletion of this UID has arrived. Absence would prove nothing while its addition is on the way.
    DeletionSeen(String),
}

impl Expectation {
    /// What a cache meets in turn. `is_selected` says whether it is known to cover the object as written. If not, it
    /// can only be expected to let go of earlier states.
    pub(super) fn of(outcome: &Outcome, is_selected: bool) -> Vec<Self> {
        let reached =
            |object: &Written| parse_version(&object.version).filter(|_| is_selected).map(Self::Reached);
        let steps = match outcome {
            Outcome::Unknown | Outcome::Refused => [None, None],
            Outcome::Stored(object) if is_selected => [reached(object), None],
            Outcome::Stored(object) => [parse_version(&object.version).map(Self::NoneBefore), None],
            Outcome::Removed(object) => [reached(object), Some(Self::Absent(object.uid.clone()))],
            Outcome::Deleted(uid) if is_selected => [Some(Self::DeletionSeen(uid.clone())), None],
            Outcome::Deleted(uid) => [Some(Self::Absent(uid.clone())), None],
            // The answer has the state from before the delete, which changes only an object that was not terminating.
            Outcome::DeletedEach(objects) => match &objects[..] {
                [object] => {
                    let changed = parse_version(&object.version).filter(|_| !object.is_terminating);
                    [reached(object), changed.map(|version| Self::NoneBefore(version.saturating_add(1)))]
                }
                _ => [None, None],
            },
        };
        steps.into_iter().flatten().collect()
    }

    pub(super) fn is_met(&self, seen: &ObservedVersion, follower: &Follower) -> bool {
        let is_at_least =
            |version: &str, least: u128| parse_version(version).is_none_or(|version| version >= least);
        match (self, &seen.object) {
            (Self::Reached(least) | Self::NoneBefore(least), Some((_, version))) => {
                is_at_least(version, *least)
            }
            (Self::Reached(least), None) => {
                seen.cache_version.as_deref().is_some_and(|version| is_at_least(version, *least))
            }
            (Self::NoneBefore(_), None) => true,
            (Self::Absent(uid), object) => object.as_ref().is_none_or(|(held, _)| held != uid),
            (Self::DeletionSeen(uid), _) => follower.saw_deletion_of(uid),
        }
    }

    /// Whether a list from after the write lacks its effect, as it does after a restore of the server.
    pub(super) fn is_refuted_by_list(&self, seen: &ObservedVersion, follower: &Follower) -> bool {
        match self {
            Self::DeletionSeen(uid) => !Self::Absent(uid.clone()).is_met(seen, follower),
            _ => !self.is_met(seen, follower),
        }
    }
}
