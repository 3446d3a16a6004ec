use crate::observe::ReconcileReason;

const MAX_REASONS: usize = 8;

/// The first few distinct reasons for a run. Empty stands for [`ReconcileReason::ObjectUpdated`] alone, which is what
/// every object of a start-up has, and needs no allocation.
pub(super) struct Reasons(Vec<ReconcileReason>);

impl Reasons {
    pub(super) fn new(first: ReconcileReason) -> Self {
        Self(if first == ReconcileReason::ObjectUpdated { Vec::new() } else { vec![first] })
    }

    pub(super) fn add(&mut self, reason: ReconcileReason) {
        if self.0.is_empty() {
            if reason != ReconcileReason::ObjectUpdated {
                self.0 = vec![ReconcileReason::ObjectUpdated, reason];
            }
        } else if self.0.len() < MAX_REASONS && !self.0.contains(&reason) {
            self.0.push(reason);
        }
    }

    pub(super) fn into_vec(self) -> Vec<ReconcileReason> {
        if self.0.is_empty() { vec![ReconcileReason::ObjectUpdated] } else { self.0 }
    }
}
