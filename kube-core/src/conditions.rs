//! The `conditions` of a status, by Kubernetes' conventions.
//!
//! ```
//! use kube_core::conditions::{self, ConditionStatus, DesiredCondition};
//!
//! let mut list = Vec::new();
//! let ready = DesiredCondition::new("Ready", ConditionStatus::True, "Copied", "").observed_generation(Some(3));
//! assert!(conditions::set(&mut list, ready.clone()).is_changed());
//! // Nothing changed, so the status need not be written.
//! assert!(!conditions::set(&mut list, ready).is_changed());
//! assert!(conditions::find_observed(&list, "Ready", Some(4)).is_none());
//! ```

use std::fmt;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

/// The API's limit on a condition's message.
const MAX_MESSAGE_BYTES: usize = 32 * 1024;

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConditionStatus {
    /// It holds.
    True,
    /// It does not.
    False,
    /// The controller cannot tell.
    Unknown,
}

impl ConditionStatus {
    /// The text of the field `status`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl fmt::Display for ConditionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A condition without its `lastTransitionTime`, which [`set`] works out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DesiredCondition {
    /// Its name, such as `Ready`.
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one `PascalCase` word.
    pub reason: String,
    /// Why, for people. It is cut at 32 KiB.
    pub message: String,
    /// The `metadata.generation` that it speaks of.
    pub observed_generation: Option<i64>,
}

impl DesiredCondition {
    /// A condition that names no generation.
    pub fn new(
        type_: impl Into<String>,
        status: ConditionStatus,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let (type_, reason, message) = (type_.into(), reason.into(), message.into());
        Self { type_, status, reason, message, observed_generation: None }
    }

    /// Names the `metadata.generation` that the condition speaks of.
    #[must_use]
    pub fn observed_generation(self, generation: Option<i64>) -> Self {
        Self { observed_generation: generation, ..self }
    }
}

/// What [`set`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConditionChange {
    /// Nothing.
    Unchanged,
    /// The status is as before, but the reason, the message or the generation is new.
    Updated,
    /// The condition is new, or has another status.
    Transitioned,
}

impl ConditionChange {
    /// Whether the list differs, and so has to be written.
    pub fn is_changed(self) -> bool {
        self != Self::Unchanged
    }
}

/// The condition of a type.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// The condition of a type, if it speaks of exactly this generation.
pub fn find_observed<'a>(
    conditions: &'a [Condition],
    type_: &str,
    generation: Option<i64>,
) -> Option<&'a Condition> {
    find(conditions, type_).filter(|condition| condition.observed_generation == generation)
}

/// Adds a condition, or updates the one of its type in place. `lastTransitionTime` moves only with the status.
pub fn set(conditions: &mut Vec<Condition>, desired: DesiredCondition) -> ConditionChange {
    let DesiredCondition { type_, status, reason, mut message, observed_generation } = desired;
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    // The server keeps whole seconds, and what is read back should equal what was written.
    let now = Timestamp::now();
    let last_transition_time = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let status = status.to_string();
    let mut new = Condition { type_, status, reason, message, observed_generation, last_transition_time };

    let Some(old) = conditions.iter_mut().find(|old| old.type_ == new.type_) else {
        conditions.push(new);
        return ConditionChange::Transitioned;
    };
    let change = if old.status == new.status {
        new.last_transition_time = old.last_transition_time.clone();
        if *old == new { ConditionChange::Unchanged } else { ConditionChange::Updated }
    } else {
        ConditionChange::Transitioned
    };
    *old = new;
    change
}

/// Removes the condition of a type, and returns whether there was one.
pub fn remove(conditions: &mut Vec<Condition>, type_: &str) -> bool {
    conditions.extract_if(.., |condition| condition.type_ == type_).count() > 0
}

#[cfg(test)]
mod tests {
    use super::{ConditionChange::*, *};

    fn ready(holds: bool, reason: &str, generation: i64) -> DesiredCondition {
        DesiredCondition::new("Ready", holds.into(), reason, "").observed_generation(Some(generation))
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let cases = [
            (ready(true, "A", 1), Unchanged),
            (ready(true, "B", 1), Updated),
            (ready(true, "A", 2), Updated),
            (ready(false, "A", 1), Transitioned),
        ];
        for (desired, expected) in cases {
            let mut list = Vec::new();
            assert_eq!(set(&mut list, ready(true, "A", 1)), Transitioned);
            set(&mut list, DesiredCondition::new("Other", ConditionStatus::Unknown, "A", ""));
            list[0].last_transition_time = Time(Timestamp::UNIX_EPOCH);

            assert_eq!(set(&mut list, desired.clone()), expected);
            assert_eq!((list.len(), &list[0].reason), (2, &desired.reason));
            assert_eq!(list[0].last_transition_time.0 != Timestamp::UNIX_EPOCH, expected == Transitioned);
            assert_eq!(find_observed(&list, "Ready", desired.observed_generation), Some(&list[0]));
            assert_eq!(find_observed(&list, "Ready", Some(3)), None);
            assert!(remove(&mut list, "Ready") && !remove(&mut list, "Ready"));
            assert!(find(&list, "Other").is_some());
        }
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let long = DesiredCondition { message: "€".repeat(20_000), ..ready(true, "A", 1) };
        let mut list = Vec::new();
        set(&mut list, long.clone());
        assert_eq!(list[0].message.len(), 32_766);
        assert_eq!(set(&mut list, long), Unchanged);
    }
}
