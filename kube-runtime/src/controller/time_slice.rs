//! How long the engine keeps its thread.
//!
//! Mappers, predicates, error policies and the part of a reconciler before its future all run on the engine's task.
//! Any of them can be slow, so no count of items bounds a poll: only the clock does.

use std::{pin::pin, task::Context, time::Duration};

use tokio::time::Instant;

const LENGTH: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub(super) struct TimeSlice {
    end: Instant,
}

impl TimeSlice {
    pub(super) fn start() -> Self {
        Self { end: Instant::now() + LENGTH }
    }

    pub(super) fn is_over(self) -> bool {
        Instant::now() >= self.end
    }
}

/// Has the task polled again after the runtime has looked at its sockets and timers, which waking it would not.
pub(super) fn yield_to_runtime(cx: &mut Context<'_>) {
    // The first poll is always pending, and schedules the wake-up.
    let _ = pin!(tokio::task::yield_now()).poll(cx);
}
