//! How the library writes to the reconciled object: its finalizers, its status, and the record of its children.
//!
//! Each write is a merge patch that names the version it was planned from. So it overwrites nobody, and its event is known
//! to hold nothing new. After a lost race the object is read, and the write is planned again. An object of another UID
//! counts as gone.

use std::{borrow::Cow, time::Duration};

use kube_client::{
    Api, Resource,
    api::{Patch, PatchParams},
    core::{ObjectMeta, Status},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{consistency::Journal, watch::backoff::ExponentialBackoff};

/// Between the races after the first.
const BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(5), Duration::from_millis(500));

pub(super) enum Plan {
    Nothing,
    Patch(Value),
    /// For an object that was built by hand, and has no version: operations that test what they rely on.
    Tested(json_patch::Patch),
    /// The patch depends on more of the object than its metadata.
    ReadFirst,
}

impl From<Option<Value>> for Plan {
    fn from(patch: Option<Value>) -> Self {
        patch.map_or(Self::Nothing, Self::Patch)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Unchanged,
    Written,
    Gone,
}

pub(super) enum Fault<E> {
    Plan(E),
    Read {
        error: kube_client::Error,
        /// The refusal of the write that made the read necessary.
        lost_race: Option<kube_client::Error>,
    },
    Write(kube_client::Error),
}

pub(super) struct GuardedWrite<'a, K> {
    pub(super) api: &'a Api<K>,
    pub(super) is_of_status: bool,
    pub(super) max_races: usize,
    /// That of the run, which knows of its earlier writes to the object.
    pub(super) journal: Option<&'a Journal>,
    /// Whether the event of a write that stored this should trigger no run.
    pub(super) is_echo: fn(&ObjectMeta) -> bool,
    pub(super) handed_in: &'a ObjectMeta,
    /// What the server last said of the object.
    pub(super) latest: &'a mut Option<K>,
}

impl<K: Resource + DeserializeOwned> GuardedWrite<'_, K> {
    /// The object's metadata after all that the run has read and written so far.
    pub(super) fn metadata(&self) -> Cow<'_, ObjectMeta> {
        let known = self.latest.as_ref().map_or(self.handed_in, K::meta);
        match self.journal.and_then(|journal| journal.after_edits(known)) {
            Some(edited) => Cow::Owned(edited),
            None => Cow::Borrowed(known),
        }
    }

    /// `plan` gets the [`metadata`](Self::metadata), and the whole object once the server has given it.
    pub(super) async fn run<E>(
        &mut self,
        mut plan: impl FnMut(&ObjectMeta, Option<&K>) -> Result<Plan, E>,
    ) -> Result<Ending, Fault<E>> {
        let mut races = 0;
        loop {
            let meta = self.metadata();
            let mut refusal = None;
            let sent = match plan(&meta, self.latest.as_ref()).map_err(Fault::Plan)? {
                Plan::Nothing => return Ok(Ending::Unchanged),
                Plan::Patch(mut patch) if has_version(&meta) || self.latest.is_some() => {
                    patch["metadata"]["resourceVersion"] = json!(meta.resource_version);
                    Some(self.send(&meta, Patch::Merge(patch)).await)
                }
                Plan::Tested(operations) => Some(self.send(&meta, Patch::Json(operations)).await),
                Plan::Patch(_) | Plan::ReadFirst => None,
            };
            match sent {
                Some(Ok(stored)) => {
                    *self.latest = Some(stored);
                    return Ok(Ending::Written);
                }
                Some(Err(error)) if races < self.max_races && self.is_overtaken(&meta, &error) => {
                    refusal = Some(error)
                }
                Some(Err(error)) => return Err(Fault::Write(error)),
                None => {}
            }

            let is_not_found =
                refusal.as_ref().and_then(kube_client::Error::status).is_some_and(Status::is_not_found);
            if is_not_found && !self.is_of_status {
                return Ok(Ending::Gone);
            }
            if refusal.is_some() && races > 0 {
                tokio::time::sleep(BACKOFF.delay_after(races as u32 - 1)).await;
            }
            races += usize::from(refusal.is_some());
            match (self.read().await, refusal) {
                (Err(error), lost_race) => return Err(Fault::Read { error, lost_race }),
                (Ok(false), _) => return Ok(Ending::Gone),
                // The object exists, so it is the subresource that does not.
                (Ok(true), Some(error)) if is_not_found => return Err(Fault::Write(error)),
                (Ok(true), _) => {}
            }
        }
    }

    /// Returns whether the server still has the object.
    pub(super) async fn read(&mut self) -> kube_client::Result<bool> {
        let known = self.latest.as_ref().map_or(self.handed_in, K::meta);
        let latest = self.api.get_opt(known.name.as_deref().unwrap_or_default()).await?;
        let Some(latest) = latest.filter(|latest| known.uid.is_none() || latest.meta().uid == known.uid)
        else {
            return Ok(false);
        };
        *self.latest = Some(latest);
        Ok(true)
    }

    async fn send(&self, before: &ObjectMeta, patch: Patch<Value>) -> kube_client::Result<K> {
        let name = before.name.as_deref().unwrap_or_default();
        let params = PatchParams::default();
        let stored = if self.is_of_status {
            self.api.patch_status(name, &params, &patch).await?
        } else {
            self.api.patch(name, &params, &patch).await?
        };
        if let Some(journal) = self.journal
            && (self.is_echo)(stored.meta())
        {
            journal.note_edit(before, stored.meta());
        }
        Ok(stored)
    }

    /// Whether someone has changed or deleted the object. Through an `Api` of another scope, no refusal says that.
    fn is_overtaken(&self, before: &ObjectMeta, error: &kube_client::Error) -> bool {
        let Some(status) = error.status() else { return false };
        let namespace = self.handed_in.namespace.as_deref();
        let is_in_scope = namespace.is_none() || namespace == self.api.namespace();
        let failed_test = !has_version(before) && status.is_invalid();
        is_in_scope && (status.is_lost_race() || status.is_not_found() || failed_test)
    }
}

/// An object that was built by hand has none.
pub(super) fn has_version(meta: &ObjectMeta) -> bool {
    meta.resource_version.as_deref().is_some_and(|version| !version.is_empty())
}
