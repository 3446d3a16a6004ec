use std::time::Duration;

/// What a controller does with an object after reconciling it. A change to the object runs it again in any case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    requeue_after: Option<Duration>,
}

impl Action {
    /// Runs the object again after `delay`, unless something runs it sooner. A delay of over a year counts as a year.
    #[must_use]
    pub const fn requeue(delay: Duration) -> Self {
        Self { requeue_after: Some(delay) }
    }

    /// Does nothing until the object, or one related to it, changes.
    #[must_use]
    pub const fn await_change() -> Self {
        Self { requeue_after: None }
    }

    /// The delay of a [`requeue`](Self::requeue).
    #[must_use]
    pub const fn requeue_after(&self) -> Option<Duration> {
        self.requeue_after
    }
}
