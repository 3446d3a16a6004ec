//! Adds or removes one finalizer on the server.
//!
//! Every write names the resource version that it was planned from, and counts as done only if the server's answer
//! shows the edit.

use std::{
    fmt::Debug,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use kube_client::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::Instant;

use super::{Settled, has, reverted::RevertedEdits};
use crate::{backoff::ExponentialBackoff, own_writes::Journal, owner::has_only_library_finalizers};

const MAX_CONFLICTS: u32 = 10;
const CONFLICT_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_millis(5), Duration::from_millis(500));

#[derive(Clone, Copy, Hash)]
pub(super) enum Edit<'a> {
    Add(&'a str),
    Remove(&'a str),
}

/// What the event of a write does to the controller whose reconcile made it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Echo {
    /// The caller may count on it for its next run.
    Triggers,
    /// The caller goes on with the written object.
    Ignored,
    /// While the object has other finalizers, the program may count on the event to clean up under the next.
    TriggersIfHeld,
}

impl Echo {
    fn is_ignored(self, stored: &ObjectMeta) -> bool {
        self == Self::Ignored || self == Self::TriggersIfHeld && has_only_library_finalizers(stored)
    }
}

/// The server accepted a write, and stored the object without its effect.
#[derive(Debug, thiserror::Error)]
enum Reverted {
    #[error(
        "a mutating admission webhook or policy strips the finalizer {0}: the server stored the object without it"
    )]
    Stripped(String),
    #[error(
        "a mutating admission webhook or policy puts the finalizer {0} back: the server stored the object with it"
    )]
    PutBack(String),
}

impl Edit<'_> {
    /// Makes the edit, and returns the latest state of the object unless it is gone or recreated.
    pub(super) async fn apply<K>(
        self,
        api: &Api<K>,
        mut obj: Arc<K>,
        echo: Echo,
    ) -> kube_client::Result<Option<Settled<K>>>
    where
        K: Resource + Clone + DeserializeOwned + Debug,
    {
        let mut rereads = 0;
        let journal = Journal::current();
        loop {
            // The run may have written the object's status, or another finalizer, since it was handed `obj`.
            let edited = journal.as_ref().and_then(|journal| journal.after_edits(obj.meta()));
            let meta = edited.as_ref().unwrap_or(obj.meta());
            let Some(finalizers) = self.plan(meta) else {
                let object = match edited {
                    Some(edited) if edited.finalizers != obj.meta().finalizers => with_metadata(obj, edited),
                    _ => obj,
                };
                return Ok(Some(Settled { object, written: false }));
            };
            // Through an `Api` of another scope, a 404 or a conflict says nothing about this object.
            let in_scope = meta.namespace.is_none() || meta.namespace.as_deref() == api.namespace();
            let has_version = meta.resource_version.as_deref().is_some_and(|version| !version.is_empty());
            let mut conflict = None;
            // An object that was built by hand has no version to guard by, so it is read first.
            if has_version || rereads > 0 {
                match self.write(api, meta, finalizers).await {
                    Ok(stored) => {
                        if let Some(journal) = journal.filter(|_| echo.is_ignored(stored.meta())) {
                            journal.note_edit(meta, stored.meta());
                        }
                        return Ok(Some(Settled { object: Arc::new(stored), written: true }));
                    }
                    Err(error) if in_scope && code(&error) == Some(404) => return Ok(None),
                    Err(error) if in_scope && code(&error) == Some(409) && rereads < MAX_CONFLICTS => {
                        conflict = Some(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            if rereads > 0 {
                tokio::time::sleep(CONFLICT_BACKOFF.delay_after(rereads - 1)).await;
            }
            rereads += 1;
            obj = match api.get_opt(meta.name.as_deref().unwrap_or_default()).await {
                Ok(Some(latest)) if meta.uid.is_none() || latest.meta().uid == meta.uid => Arc::new(latest),
                Ok(_) => return Ok(None),
                // The right to `get` is optional. Without it, report the conflict: the watch will bring the
                // newer object, and the next reconcile tries again.
                Err(error) if code(&error) == Some(403) => return Err(conflict.unwrap_or(error)),
                Err(error) => return Err(error),
            };
        }
    }

    /// The list to write, or `None` if there is nothing to do.
    fn plan(self, meta: &ObjectMeta) -> Option<Vec<String>> {
        let present = meta.finalizers.iter().flatten().cloned();
        match self {
            // The server refuses new finalizers once deletion has begun.
            Self::Add(name) if has(meta, name) || meta.deletion_timestamp.is_some() => None,
            Self::Add(name) => Some(present.chain([name.to_owned()]).collect()),
            Self::Remove(name) => has(meta, name).then(|| present.filter(|other| other != name).collect()),
        }
    }

    /// Writes the list once, and gives the object as it was stored.
    async fn write<K>(
        self,
        api: &Api<K>,
        meta: &ObjectMeta,
        finalizers: Vec<String>,
    ) -> kube_client::Result<K>
    where
        K: Resource + Clone + DeserializeOwned + Debug,
    {
        let name = meta.name.as_deref().unwrap_or_default();
        let key =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&meta.namespace, name, &meta.uid, self));
        let reverted = api.client().shared_state::<RevertedEdits>();
        if reverted.is_backing_off(key, Instant::now()) {
            return Err(self.reverted());
        }
        let patch =
            json!({ "metadata": { "resourceVersion": meta.resource_version, "finalizers": finalizers } });
        let stored = api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        if self.plan(stored.meta()).is_some() {
            reverted.record(key, Instant::now());
            return Err(self.reverted());
        }
        reverted.forget(key);
        Ok(stored)
    }

    /// `add` and `remove` return the client's error, of which only `Service` can hold an error of another type.
    fn reverted(self) -> kube_client::Error {
        let cause = match self {
            Self::Add(name) => Reverted::Stripped(name.to_owned()),
            Self::Remove(name) => Reverted::PutBack(name.to_owned()),
        };
        kube_client::Error::Service(Box::new(cause))
    }
}

fn with_metadata<K: Resource + Clone>(mut object: Arc<K>, metadata: ObjectMeta) -> Arc<K> {
    *Arc::make_mut(&mut object).meta_mut() = metadata;
    object
}

fn code(error: &kube_client::Error) -> Option<u16> {
    match error {
        kube_client::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
