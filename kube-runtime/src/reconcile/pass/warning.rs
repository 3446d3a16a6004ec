//! What an owner should hear of although its pass does not fail.

use super::{Pass, PassState};
use crate::events::{Event, EventType};

/// The name of a variant is the Event's reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WarningReason {
    /// The controller works on in a less safe way.
    PermissionMissing,
    /// Something that may be a child was not deleted.
    ChildLeft,
}

/// One pass reports no more than these. The log has all.
const MAX_WARNINGS: usize = 8;

impl PassState {
    pub(super) fn warn(&self, reason: WarningReason, note: String) {
        let warning = Event {
            type_: EventType::Warning,
            reason: format!("{reason:?}"),
            action: "Reconcile".into(),
            note: Some(note.clone()),
            secondary: None,
        };
        let mut warnings = self.warnings().lock();
        if warnings.contains(&warning) {
            return;
        }
        tracing::warn!(owner = %self.owner_location().to_ref(), ?reason, "{note}");
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }
}

impl Pass {
    /// The Events of the warnings since the last call.
    pub(crate) fn take_warnings(&self) -> Vec<Event> {
        let state = self.state.as_deref().filter(|state| state.has_notes());
        state.map(|state| std::mem::take(&mut *state.warnings().lock())).unwrap_or_default()
    }
}
