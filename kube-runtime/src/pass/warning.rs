//! What an owner should hear of although its pass does not fail.

use super::{Pass, PassState};

/// `k8s-controller` publishes it as an Event. It has been logged.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub reason: WarningReason,
    pub note: String,
}

/// The name of a variant is the Event's reason.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WarningReason {
    /// The controller works on in a less safe way.
    PermissionMissing,
    /// Something that may be a child was not deleted.
    ChildLeft,
}

/// One pass reports no more than these. The log has all.
const MAX_WARNINGS: usize = 8;

impl PassState {
    pub(super) fn warn(&self, reason: WarningReason, note: String) {
        let (mut warnings, warning) = (self.warnings().lock(), Warning { reason, note });
        if warnings.contains(&warning) {
            return;
        }
        tracing::warn!(owner = %self.owner_location().to_ref(), ?reason, "{}", warning.note);
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }
}

impl Pass {
    /// The warnings since the last call.
    #[doc(hidden)]
    pub fn take_warnings(&self) -> Vec<Warning> {
        let state = self.state.as_deref().filter(|state| state.has_notes());
        state.map(|state| std::mem::take(&mut *state.warnings().lock())).unwrap_or_default()
    }
}
