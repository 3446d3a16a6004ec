use std::sync::Arc;

use parking_lot::Mutex;

use crate::leadership::fence::{Fence, WeakFence};

/// A cheap, live view of an election, for metrics and health checks. It holds no client.
#[derive(Clone, Debug)]
pub struct LeaderStatus(Arc<ElectionState>);

#[derive(Debug)]
struct ElectionState {
    lease_name: String,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Clones of an election share its identity, so several may run work at once.
    terms: usize,
    /// Those of present terms, and of past ones whose reconciles have not all ended.
    fences: Vec<WeakFence>,
    /// Under sharding, the fence of the work that runs on one replica only.
    shared_lead: Option<WeakFence>,
    holder: Option<String>,
    last_error: Option<String>,
}

/// Counts as leading until it is dropped, which closes the fence.
pub(super) struct TermGuard {
    status: LeaderStatus,
    fence: Fence,
}

impl LeaderStatus {
    pub(super) fn new(lease_name: &str) -> Self {
        Self(Arc::new(ElectionState { lease_name: lease_name.to_owned(), state: Mutex::default() }))
    }

    /// The name of the Lease.
    pub fn lease_name(&self) -> &str {
        &self.0.lease_name
    }

    /// Whether this replica is running work under the Lease. Under sharding, that is the work that is not sharded.
    pub fn is_leader(&self) -> bool {
        let state = self.0.state.lock();
        state.terms > 0
            || state.shared_lead.as_ref().and_then(WeakFence::upgrade).is_some_and(|it| it.is_open())
    }

    /// Sharding has taken the election's place.
    pub(crate) fn follow_sharding(&self, leader: &Fence, holder: Option<&str>, error: Option<&str>) {
        let mut state = self.0.state.lock();
        state.shared_lead = Some(leader.downgrade());
        (state.holder, state.last_error) = (holder.map(str::to_owned), error.map(str::to_owned));
    }

    /// The identity that held the Lease when it was last read or written.
    pub fn holder(&self) -> Option<String> {
        self.0.state.lock().holder.clone()
    }

    /// Why the latest attempt to read or write the Lease failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.0.state.lock().last_error.clone()
    }

    pub(super) fn begin_term(&self, fence: &Fence) -> TermGuard {
        let mut state = self.0.state.lock();
        state.terms += 1;
        state.fences.retain(|known| known.upgrade().is_some_and(|known| !known.is_clone_of(fence)));
        state.fences.push(fence.downgrade());
        TermGuard { status: self.clone(), fence: fence.clone() }
    }

    /// Waits until the reconciles of all terms so far have ended.
    pub(super) async fn drained(&self) {
        let fences: Vec<Fence> = self.0.state.lock().fences.iter().filter_map(WeakFence::upgrade).collect();
        for fence in fences {
            fence.drained().await;
        }
    }

    pub(super) fn saw_holder(&self, holder: Option<&str>) {
        let mut state = self.0.state.lock();
        state.holder = holder.map(str::to_owned);
        state.last_error = None;
    }

    /// Returns whether the error differs from the one before.
    pub(super) fn failed(&self, error: &str) -> bool {
        self.0.state.lock().last_error.replace(error.to_owned()).as_deref() != Some(error)
    }
}

impl Drop for TermGuard {
    fn drop(&mut self) {
        self.fence.close();
        self.status.0.state.lock().terms -= 1;
    }
}
