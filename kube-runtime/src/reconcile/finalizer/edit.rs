//! Adds or removes one finalizer on the server.
//!
//! A write counts as done only if the server's answer shows the edit.

use std::{borrow::Cow, fmt::Debug, sync::Arc};

use json_patch::{AddOperation, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf};
use kube_client::{Api, Resource, api::ObjectMeta, core::Status};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{has, reverted::RevertedEdits};
use crate::{
    clusters::owner::has_only_library_finalizers,
    consistency::Journal,
    object::hash_of,
    reconcile::guarded_write::{Ending, Fault, GuardedWrite, Plan, has_version},
};

const MAX_RACES: usize = 10;

/// An object after an edit.
pub(crate) struct Settled<K> {
    pub(crate) object: Arc<K>,
    /// If not, it was as it should be, though perhaps not in the caller's copy.
    pub(crate) written: bool,
}

#[derive(Clone, Copy, Hash)]
pub(crate) enum Edit<'a> {
    Add(&'a str),
    Remove(&'a str),
}

/// What the event of a write does to the controller whose reconcile made it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Echo {
    /// The caller goes on with the written object.
    Ignored,
    /// While the object has other finalizers, the program may count on the event to clean up under the next.
    TriggersIfHeld,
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
    pub(crate) async fn apply<K>(
        self,
        api: &Api<K>,
        obj: Arc<K>,
        echo: Echo,
    ) -> kube_client::Result<Option<Settled<K>>>
    where
        K: Resource + Clone + DeserializeOwned + Debug,
    {
        let (journal, mut latest) = (Journal::current(), None);
        let mut write = GuardedWrite {
            api,
            is_of_status: false,
            max_races: MAX_RACES,
            journal: journal.as_deref(),
            is_echo: match echo {
                Echo::Ignored => |_| true,
                Echo::TriggersIfHeld => has_only_library_finalizers,
            },
            handed_in: obj.meta(),
            latest: &mut latest,
        };
        let reverted = || api.client().shared_state::<RevertedEdits>();
        let plan = |meta: &ObjectMeta, _: Option<&K>| match self.plan(meta) {
            None => Ok(Plan::Nothing),
            Some(_) if reverted().is_backing_off(self.key(meta), Instant::now()) => Err(self.reverted()),
            Some(_) if !has_version(meta) => Ok(Plan::Tested(self.operations(meta))),
            Some(finalizers) => Ok(Plan::Patch(json!({ "metadata": { "finalizers": finalizers } }))),
        };
        let ending = write.run(plan).await.map_err(|fault| match fault {
            // The right to `get` is optional. Without it, the watch brings the newer object, and the next reconcile tries again.
            Fault::Read { error, lost_race: Some(conflict) }
                if error.status().is_some_and(Status::is_forbidden) =>
            {
                conflict
            }
            Fault::Plan(error) | Fault::Read { error, .. } | Fault::Write(error) => error,
        })?;

        let meta = write.metadata();
        match ending {
            Ending::Gone => return Ok(None),
            Ending::Unchanged => {}
            // An answer without a version is a mock's, and many of those return the fixture as it was.
            Ending::Written if self.plan(&meta).is_some() && has_version(&meta) => {
                reverted().record(self.key(&meta), Instant::now());
                return Err(self.reverted());
            }
            Ending::Written => reverted().forget(self.key(&meta)),
        }
        // The run may have edited the finalizers since it was handed `obj`.
        let edited = match meta {
            Cow::Owned(edited) => Some(edited),
            Cow::Borrowed(_) => None,
        };
        let mut object = latest.map_or(obj, Arc::new);
        if let Some(edited) = edited.filter(|edited| edited.finalizers != object.meta().finalizers) {
            *Arc::make_mut(&mut object).meta_mut() = edited;
        }
        Ok(Some(Settled { object, written: ending == Ending::Written }))
    }

    fn key(self, object: &ObjectMeta) -> u64 {
        hash_of(&(&object.namespace, &object.name, &object.uid, self))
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

    /// The edit as a JSON patch. Objects without a version are mostly the fixtures of tests, whose mocks expect these very
    /// operations from kube-rs.
    fn operations(self, meta: &ObjectMeta) -> json_patch::Patch {
        let present = meta.finalizers.as_deref().unwrap_or_default();
        let list = PointerBuf::from_tokens(["metadata", "finalizers"]);
        let test = |path, value| PatchOperation::Test(TestOperation { path, value });
        let add = |path, value| PatchOperation::Add(AddOperation { path, value });
        let mut operations = match self {
            Self::Add(name) if present.is_empty() => {
                vec![test(list.clone(), Value::Null), add(list, json!([name]))]
            }
            Self::Add(name) => {
                vec![test(list.clone(), json!(present)), add(list.with_trailing_token("-"), json!(name))]
            }
            Self::Remove(name) => {
                let index = present.iter().take_while(|other| *other != name).count();
                let path = list.with_trailing_token(index);
                vec![test(path.clone(), json!(name)), PatchOperation::Remove(RemoveOperation { path })]
            }
        };
        let same_object = |uid| test(PointerBuf::from_tokens(["metadata", "uid"]), json!(uid));
        operations.extend(meta.uid.as_ref().map(same_object));
        json_patch::Patch(operations)
    }

    /// Of the client's errors, only `Service` can hold an error of another type.
    fn reverted(self) -> kube_client::Error {
        let cause = match self {
            Self::Add(name) => Reverted::Stripped(name.to_owned()),
            Self::Remove(name) => Reverted::PutBack(name.to_owned()),
        };
        kube_client::Error::Service(Box::new(cause))
    }
}
