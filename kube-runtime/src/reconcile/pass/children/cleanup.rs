//! What the library does for the children at the end of a pass, and when their owner is deleted.

use std::time::Duration;

use futures::future::BoxFuture;
use kube_client::core::{ObjectMeta, Status, error_chain};

use super::{
    Children,
    marks::{OWNER_UID, annotation},
    propagation::{Propagation, is_being_collected},
    prune::{Purpose, Remaining},
};
use crate::{
    clusters::owner::{RECORD_PREFIX, has_only_library_finalizers},
    reconcile::{
        Action, finalizer,
        pass::{Declared, Error, Pass, PassState, WarningReason},
    },
};

/// How often an owner looks whether others' finalizers or its children have gone, in case no event says so.
const RECHECK: Duration = Duration::from_secs(30);

impl Pass {
    /// Saves the record, and looks after the children that the pass has not named. It follows the reconciler, whether
    /// that has failed or not.
    pub(crate) async fn finish(&self) -> Result<(), Error> {
        let state = self.state()?;
        if !state.declared.has_children() {
            return Ok(());
        }
        self.children().keep_up(state).await
    }

    /// Whether a reconciler has failed only because its object, or that object's namespace, is being deleted. The
    /// deletion reconciles the object again if there is a cleanup to run, so this is no failure and needs no retry.
    pub(crate) fn is_overtaken_by_deletion(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        let Some(state) = self.state.as_deref().filter(|state| !state.journal.is_cleanup()) else {
            return false;
        };
        let owner = state.owner_meta();
        // A reconciler that handles its finalizer by hand may have failed in its cleanup.
        if owner.deletion_timestamp.is_some()
            && !is_being_collected(owner)
            && !has_only_library_finalizers(owner)
        {
            return false;
        }
        let is_of_own_namespace = |status: &Status| {
            let words = owner.namespace.as_ref().map(|name| format!("namespace {name} "));
            status.is_namespace_terminating() && words.is_some_and(|words| status.message.contains(&words))
        };
        state.has_met_deletion() || error_chain::statuses(error).any(is_of_own_namespace)
    }

    /// If the reconciler's action is a `not_before`, keeps to that even if the library's own work fails afterwards.
    pub(crate) fn honour(&self, action: &Action) {
        if let (Some(state), Some(delay)) = (&self.state, action.least_delay()) {
            state.note_least_delay(delay);
        }
    }

    /// Whether a child could not be made because the CRD of its optional kind has gone.
    pub(crate) fn has_met_unserved_kind(&self) -> bool {
        self.state.as_deref().is_some_and(PassState::has_met_unserved_kind)
    }

    /// Whether the run is only for [`clean_up_after_deletion`](Self::clean_up_after_deletion).
    pub(crate) fn is_of_deleted_object(&self) -> bool {
        self.state.as_deref().is_some_and(|state| state.is_of_deleted_object)
    }

    /// The reconciler cleans up from now on, and may make children for that.
    pub(crate) fn begin_cleanup(&self) {
        if let Some(state) = &self.state {
            state.journal.begin_cleanup();
        }
    }

    /// If the object is being deleted, removes the children that garbage collection cannot reach, and then the record of
    /// them. Returns the action with which to wait for them, if they go in steps or the deletion is in the foreground.
    pub(crate) fn remove_children(&self) -> BoxFuture<'_, Result<Option<Action>, Error>> {
        Box::pin(async move {
            let state = self.state()?;
            if state.owner_meta().deletion_timestamp.is_none() || !state.can_clean_up() {
                return Ok(None);
            }
            state.journal.clone().scope(state.clean_up()).await
        })
    }

    /// Whether the object is being deleted, and the library's finalizer holds that up.
    pub(crate) fn holds_deletion(&self) -> bool {
        self.state.as_deref().is_some_and(|state| {
            let owner = state.owner_meta();
            owner.deletion_timestamp.is_some()
                && state.record_name().is_ok_and(|name| finalizer::has(owner, &name))
                && state.can_clean_up()
        })
    }

    /// Whether only the library's finalizers are left on the object that the pass was handed.
    pub(crate) fn has_only_children_left(&self) -> bool {
        self.state.as_deref().is_some_and(|state| has_only_library_finalizers(state.owner_meta()))
    }

    /// For an object whose deletion the library [holds up](Self::holds_deletion). Like garbage collection, it removes the
    /// children only when all other finalizers have gone. Returns what follows the pass, in place of `action`.
    pub(crate) fn finish_deletion(&self, action: Action) -> BoxFuture<'_, Result<Action, Error>> {
        Box::pin(async move {
            if has_only_library_finalizers(&self.state()?.latest_owner_meta().await) {
                return Ok(self.remove_children().await?.unwrap_or_else(Action::await_change));
            }
            Ok(Action::requeue(action.requeue_after().map_or(RECHECK, |delay| delay.min(RECHECK))))
        })
    }

    /// For the final state of an object that [seems to have been deleted past its finalizer](OwnerGuard::was_passed_over).
    pub(crate) fn clean_up_after_deletion(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let state = self.state()?;
            // The same event comes for an object that has only left the watch's selectors.
            let latest = state.owner_location().get_metadata().await?;
            if latest.is_some_and(|latest| latest.uid == state.owner_meta().uid) {
                return Ok(());
            }
            // The server gives an object a finalizer for any other policy, and so cannot delete it at once.
            state.remove(&Purpose::Cleanup(Propagation::Background)).await.map(drop)
        })
    }
}

impl Children {
    fn keep_up<'a>(&self, state: &'a PassState) -> BoxFuture<'a, Result<(), Error>> {
        self.in_journal(async {
            let is_live = state.owner_meta().deletion_timestamp.is_none() && !state.has_met_deletion();
            let kept_up = if is_live { state.keep_up_unnamed().await } else { Ok(()) };
            state.save_record_if_permitted().await?;
            kept_up.or_else(
                |error| if matches!(error, Error::OwnerDeleted { .. }) { Ok(()) } else { Err(error) },
            )
        })
    }
}

impl Declared {
    pub(crate) fn has_children(&self) -> bool {
        !self.managed.is_empty() && self.manager.is_ok()
    }

    pub(crate) fn owner_guard(&self) -> Option<OwnerGuard> {
        let manager = self.manager.as_ref().ok().filter(|_| self.has_children())?;
        let record_name = format!("{RECORD_PREFIX}{}", manager.as_str());
        Some(OwnerGuard { record_name, has_own_finalizer: self.has_own_finalizer })
    }
}

/// What holds up the deletion of an owner of stamped children.
#[derive(Clone)]
pub(crate) struct OwnerGuard {
    record_name: String,
    has_own_finalizer: bool,
}

impl OwnerGuard {
    /// Whether the final state in an owner's DELETED event shows that its cleanup has not run.
    ///
    /// The server looks for finalizers before it deletes, and not again as it does. So one that is added in between holds
    /// nothing up. An object whose deletion did wait has a `deletionTimestamp`.
    pub(crate) fn was_passed_over(&self, owner: &ObjectMeta) -> bool {
        let finalizers = owner.finalizers.as_deref().unwrap_or_default();
        let has_finalizer =
            finalizers.contains(&self.record_name) || self.has_own_finalizer && !finalizers.is_empty();
        has_finalizer && owner.deletion_timestamp.is_none() && annotation(owner, &self.record_name).is_some()
    }
}

impl PassState {
    /// A program that no longer manages any kind still removes what it can reach without a declaration.
    fn can_clean_up(&self) -> bool {
        if self.declared.has_children() {
            return true;
        }
        let record = self.record();
        !record.clusters.is_empty() && record.clusters.values().all(|place| place.local)
    }

    /// The owner was deleted before a pass could give it a witness, or someone has removed that.
    fn propagation_in_doubt(&self) -> Propagation {
        // A program that vouches for children in its cleanup has ordered them deleted.
        if self.named().assumed_clusters().next().is_some() {
            return Propagation::Background;
        }
        let clusters = Vec::from_iter(self.recorded_clusters()).join(", ");
        if !clusters.is_empty() {
            let note = format!(
                "the stamped children in {clusters} are left: the owner's managedFields do not tell whether it was \
                 deleted with the policy Orphan. Their label {OWNER_UID} is {}",
                self.owner_uid().unwrap_or_default()
            );
            self.warn(WarningReason::ChildLeft, note);
        }
        Propagation::Orphan
    }

    async fn clean_up(&self) -> Result<Option<Action>, Error> {
        let has_finalizer = finalizer::has(&self.latest_owner_meta().await, &self.record_name()?);
        let may_have_children =
            self.record().needs_cleanup() || self.named().assumed_clusters().next().is_some();
        if has_finalizer || may_have_children {
            let propagation = match self.propagation().await {
                Ok(propagation) => propagation.unwrap_or_else(|| self.propagation_in_doubt()),
                // Someone has taken the finalizer off, and so has given up on the cleanup.
                Err(Error::OwnerDeleted { .. }) => return Ok(None),
                Err(error) => return Err(error),
            };
            if propagation != Propagation::Orphan {
                let remaining = self.remove(&Purpose::Cleanup(propagation)).await?;
                let waits_for_all = propagation == Propagation::Foreground;
                if remaining == Remaining::LaterSteps || remaining == Remaining::Deleted && waits_for_all {
                    return Ok(Some(Action::requeue(RECHECK)));
                }
            }
        }
        // Under the program's own finalizer, the record goes with the owner.
        if has_finalizer {
            match self.close_record().await {
                Ok(()) | Err(Error::OwnerDeleted { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}
