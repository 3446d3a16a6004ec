use std::time::Duration;

use crate::observe::Outcome;

/// What a controller does with an object after reconciling it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action(Next);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    AwaitChange,
    Requeue(Duration),
    NotBefore(Duration),
    BackOff,
}

impl Action {
    /// Runs the object again after `delay`, unless something runs it sooner. A delay of over a year counts as a year.
    #[must_use]
    pub const fn requeue(delay: Duration) -> Self {
        Self(Next::Requeue(delay))
    }

    /// Runs the object again after `delay` and no sooner, whatever triggers it meanwhile. Only the start of its deletion
    /// cuts the wait short. The wait is not stored, so it ends with the process.
    #[must_use]
    pub const fn not_before(delay: Duration) -> Self {
        Self(Next::NotBefore(delay))
    }

    /// Does nothing until the object, or one related to it, changes.
    #[must_use]
    pub const fn await_change() -> Self {
        Self(Next::AwaitChange)
    }

    /// Runs the object again after its [backoff](crate::Config::backoff), which grows with each such run in a row.
    #[must_use]
    pub const fn back_off() -> Self {
        Self(Next::BackOff)
    }

    /// The delay of a [`requeue`](Self::requeue) or a [`not_before`](Self::not_before).
    #[must_use]
    pub const fn requeue_after(&self) -> Option<Duration> {
        match self.0 {
            Next::Requeue(delay) | Next::NotBefore(delay) => Some(delay),
            Next::AwaitChange | Next::BackOff => None,
        }
    }

    /// The delay of a [`not_before`](Self::not_before).
    pub(crate) fn least_delay(&self) -> Option<Duration> {
        match self.0 {
            Next::NotBefore(delay) => Some(delay),
            Next::AwaitChange | Next::Requeue(_) | Next::BackOff => None,
        }
    }

    /// Whether the object runs again without a trigger.
    pub(crate) fn runs_again(&self) -> bool {
        self.0 != Next::AwaitChange
    }
}

impl Outcome {
    /// Completed for `Ok(None)` and `await_change`, waiting for a requeue, and failed for an error.
    pub fn of_result<E>(result: &Result<Option<Action>, E>) -> Self {
        match result {
            Ok(Some(action)) if action.runs_again() => Self::Waiting,
            Ok(_) => Self::Completed,
            Err(_) => Self::Failed,
        }
    }
}
