//! What follows when the server finds a write to a child invalid: an update that makes the change, if there is one.
//!
//! Servers word the refusal of an immutable field in many ways, and word other refusals alike. So nothing is concluded
//! from the words. A change is impossible only if updates have been tried, and the wish is valid as a new object.

use kube_client::core::{DynamicObject, ObjectMeta, Status};
use serde_json::{Value, json};

use super::{
    field_set::{Owned, union_of},
    marks::holds_managed_by,
    overlay::{Extra, Wish, extras, without},
    target::{Target, Written},
};
use crate::{
    reconcile::pass::{Error, merge_patch::merge_patch},
    watch::moment::Moment,
};

/// The dry runs in which fields that may clash with the wish are taken out, one at a time.
const MAX_TRIALS: usize = 16;

pub(super) struct Refusal<'a> {
    pub(super) error: Error,
    /// The state that the write was to.
    pub(super) present: &'a ObjectMeta,
    /// What was sent.
    pub(super) wanted: &'a DynamicObject,
    /// What would be created in place of the child.
    pub(super) replacement: &'a DynamicObject,
    pub(super) has_wish_changed: bool,
}

pub(super) enum Mended {
    /// The child has all that is wanted. Only the write was unfit to say so.
    AsItWas(Written),
    Updated(Written),
    /// Someone else has changed the child, or it was deleted to be recreated.
    Changed,
}

/// Whether the object itself is invalid. A policy or a webhook may deny an update that a delete and a create would get
/// around, and an object may be too large only with what others have added.
fn is_validation(status: &Status) -> bool {
    let is_of_admission = status.message.contains("ValidatingAdmissionPolicy")
        || status.message.starts_with("admission webhook");
    let is_too_large = status.causes().iter().any(|cause| cause.reason == "FieldValueTooLong");
    status.is_invalid() && !is_of_admission && !is_too_large
}

fn updated(live: &Value, wish: Wish<'_>) -> Value {
    let mut update = live.clone();
    wish.lay_over(&mut update);
    // A child that was created whole has these among our fields too, and a new object has other values in them.
    for field in ["uid", "resourceVersion", "creationTimestamp", "generation", "managedFields"] {
        update["metadata"][field] = live["metadata"][field].clone();
    }
    update["status"] = live["status"].clone();
    update
}

impl Target<'_> {
    pub(super) async fn mend(&mut self, refusal: Refusal<'_>) -> Result<Mended, Error> {
        if !refusal.error.status().is_some_and(is_validation) {
            return Err(refusal.error);
        }
        let asked = Moment::now();
        let Some(live) = self.load_with_managed_fields(refusal.present).await? else {
            return self.count_race().map(|()| Mended::Changed);
        };
        // What `create_once` has written is not for a later wish to remove. A tool that has restored the child holds all
        // of it, and has chosen nothing.
        let is_made_once = self.marks.mark.key.is_some();
        let entries = live.metadata.managed_fields.iter().flatten();
        let (ours, others): (Vec<_>, Vec<_>) = entries
            .partition(|entry| if is_made_once { self.is_own_apply(entry) } else { self.is_own(entry) });
        let edits = union_of(others.iter().copied().filter(|entry| !holds_managed_by(entry)));
        let (ours, theirs) = (union_of(ours), union_of(others));

        let (before, wanted) = (json!(live), json!(refusal.wanted));
        let mut as_created =
            self.as_created(refusal.wanted, &live).await.map_or_else(|| wanted.clone(), |it| json!(it));
        as_created["metadata"] = wanted["metadata"].clone();
        let ours = if refusal.has_wish_changed { Owned::in_set(&ours) } else { Owned::Nothing };
        let wish = Wish {
            wanted: &wanted,
            as_created: &as_created,
            ours,
            theirs: Owned::in_set(&theirs),
            gives_way: false,
        };
        let update = updated(&before, wish);
        if merge_patch(&before, &update).is_none() {
            self.learn_of(Some(&live));
            return Ok(Mended::AsItWas(Written { object: live, asked }));
        }

        let error = match self.edit(&before, &update).await {
            Ok(updated) => return Ok(Mended::Updated(updated)),
            Err(error) => error,
        };
        let Some(status) = error.status().filter(|status| is_validation(status)) else { return Err(error) };
        let suspects = extras(&update, &wanted, Owned::in_set(&theirs));
        if let Some(update) = self.without_clashes(&before, &update, suspects, status).await? {
            return self.edit(&before, &update).await.map(Mended::Updated);
        }
        // Someone may have made a change that cannot be undone, as a claim cannot shrink. That is no change of the wish.
        let own_changes = updated(&before, Wish { theirs: Owned::in_set(&edits), gives_way: true, ..wish });
        if own_changes != update {
            match self.send_edit(&before, &own_changes, true).await {
                Ok(_) => return Err(error),
                Err(kube_client::Error::Api(status)) if is_validation(&status) => {}
                Err(error) => return Err(self.location.cannot("repair")(error)),
            }
        }
        let status = status.clone();
        self.recreate(refusal, live, status).await.map(|()| Mended::Changed)
    }

    /// `update` without those of `suspects` that make it invalid, such as a default that fits only the former wish.
    async fn without_clashes(
        &self,
        before: &Value,
        update: &Value,
        mut suspects: Vec<Extra>,
        refusal: &Status,
    ) -> Result<Option<Value>, Error> {
        // This only spares requests: to take fields out cannot undo a change.
        if refusal.causes().iter().any(|cause| cause.message.contains("field is immutable")) {
            return Ok(None);
        }
        let nearness = |suspect: &Extra| {
            let path = suspect.field_path();
            let shared = |field: &str| {
                path.bytes().zip(field.bytes()).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count()
            };
            (refusal.causes().iter().map(|cause| shared(&cause.field)).max(), suspect.is_theirs)
        };
        suspects.sort_by_cached_key(|suspect| std::cmp::Reverse(nearness(suspect)));

        let (mut clashing, mut problems) = (Vec::new(), refusal.causes().len());
        for suspect in suspects.iter().take(MAX_TRIALS) {
            let trial = without(update, clashing.iter().copied().chain([suspect]));
            match self.send_edit(before, &trial, true).await {
                Ok(_) => return Ok(Some(trial)),
                Err(kube_client::Error::Api(status)) if is_validation(&status) => {
                    if status.causes().len() < problems {
                        problems = status.causes().len();
                        clashing.push(suspect);
                    }
                }
                Err(error) => return Err(self.location.cannot("repair")(error)),
            }
        }
        Ok(None)
    }

    /// Removes what others have added to a child, as far as the server lets it. `child` must have its `managedFields`.
    pub(super) async fn remove_foreign_fields(
        &self,
        mut child: Written,
        wanted: &DynamicObject,
    ) -> Result<Written, Error> {
        let wanted = json!(wanted);
        let theirs =
            union_of(child.object.metadata.managed_fields.iter().flatten().filter(|it| !self.is_own(it)));
        let mut foreign = extras(&json!(child.object), &wanted, Owned::in_set(&theirs));
        foreign.retain(|extra| extra.is_theirs);
        // Some cannot be removed, as a claim's `volumeName` cannot. Later items go first, so that positions hold.
        let singly = foreign.rchunks(1).filter(|_| foreign.len() > 1);
        for (trial, batch) in foreign.chunks(foreign.len().max(1)).chain(singly).enumerate() {
            let before = json!(child.object);
            match self.edit(&before, &without(&before, batch)).await {
                Ok(written) if trial == 0 => return Ok(written),
                Ok(written) => child = written,
                Err(error) if error.status().is_some_and(is_validation) => self.learn_of(Some(&child.object)),
                Err(error) => return Err(error),
            }
        }
        Ok(child)
    }
}
