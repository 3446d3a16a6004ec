//! What happens to stamped children when their owner is deleted.

use std::time::Duration;

use super::prune::Purpose;
use crate::{
    controller::Action,
    finalizer,
    owner::has_only_library_finalizers,
    pass::{Error, Pass, PassState},
};

/// How often an owner looks whether others' finalizers have gone, in case a predicate hides that change.
const FINALIZER_RECHECK: Duration = Duration::from_secs(30);

impl Pass {
    /// If the object is being deleted, removes the children that garbage collection cannot reach, and then the record of them.
    #[doc(hidden)]
    pub async fn remove_children(&self) -> Result<(), Error> {
        let state = self.state()?;
        let is_live = state.owner_meta().deletion_timestamp.is_none();
        if is_live || state.declared.managed.is_empty() || state.declared.manager.is_err() {
            return Ok(());
        }
        state.journal.clone().scope(Box::pin(state.clean_up())).await
    }

    /// Whether the object is being deleted, and the library's finalizer holds that up.
    #[doc(hidden)]
    pub fn holds_deletion(&self) -> bool {
        self.state.as_deref().is_some_and(|state| {
            let owner = state.owner_meta();
            owner.deletion_timestamp.is_some()
                && !state.declared.managed.is_empty()
                && state.record_name().is_ok_and(|name| finalizer::has(owner, &name))
        })
    }

    /// Whether only the library's finalizers are left on the object that the pass was handed.
    pub(crate) fn has_only_children_left(&self) -> bool {
        self.state.as_deref().is_some_and(|state| has_only_library_finalizers(state.owner_meta()))
    }

    /// For an object whose deletion the library [holds up](Self::holds_deletion). Like garbage collection, it removes the
    /// children only when all other finalizers have gone. Returns what follows the pass, in place of `action`.
    #[doc(hidden)]
    pub async fn finish_deletion(&self, action: Action) -> Result<Action, Error> {
        if has_only_library_finalizers(&self.state()?.latest_owner_meta().await) {
            return self.remove_children().await.map(|()| Action::await_change());
        }
        Ok(Action::requeue(
            action.requeue_after().map_or(FINALIZER_RECHECK, |delay| delay.min(FINALIZER_RECHECK)),
        ))
    }
}

impl PassState {
    async fn clean_up(&self) -> Result<(), Error> {
        self.remove(Purpose::Cleanup).await?.into_result()?;
        // Under the program's own finalizer, the record goes with the owner.
        let owner = self.latest_owner_meta().await;
        if finalizer::has(&owner, &self.record_name()?) {
            self.forget_clusters(|_| true).await?;
        }
        Ok(())
    }
}
