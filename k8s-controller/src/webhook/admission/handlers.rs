//! What a program implements, and the one form in which a hook holds any of it.

use std::{collections::BTreeSet, error::Error as StdError};

use async_trait::async_trait;
use json_patch::PatchOperation;
use kube_client::{
    Resource,
    core::{
        edit,
        redact::{self, Mismatch},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::Admission;
use crate::webhook::BoxError;

/// Decides whether objects may be created and updated. It sees them after all defaulters and the schema's checks.
///
/// To refuse, call [`Admission::deny_field`] or [`Admission::deny`]. An `Err` means that the validator could not decide:
/// the request then fails, unless the hook [ignores failures](super::Hook::ignore_failures).
///
/// No hook is called for `status`. A panic's message goes only to the log.
#[async_trait]
pub trait Validator: Send + Sync + 'static {
    /// The kind, in the version to see it in. A type that holds only some of its fields will do.
    type Resource: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static;
    /// Why no decision was reached. The user sees its message.
    type Error: Into<Box<dyn StdError + Send + Sync>>;

    /// Judges a new object. It also judges an update whose stored object does not decode, so that it can be repaired.
    async fn create(&self, object: &Self::Resource, admission: &mut Admission) -> Result<(), Self::Error>;

    /// Judges a change, also one through the subresource `scale`. By default the new state is judged as if it were
    /// created, unless the change only lets a [deletion finish](Admission::is_finalizing).
    async fn update(
        &self,
        old: &Self::Resource,
        new: &Self::Resource,
        admission: &mut Admission,
    ) -> Result<(), Self::Error> {
        let _ = old;
        if admission.is_finalizing() { Ok(()) } else { self.create(new, admission).await }
    }
}

/// Decides whether objects may be deleted, in the manner of a [`Validator`].
///
/// It is a hook of its own, so that other validators do not make deletes depend on the operator.
#[async_trait]
pub trait DeleteValidator: Send + Sync + 'static {
    /// The kind, in the version to see it in.
    type Resource: Resource<DynamicType: Default> + DeserializeOwned + Send + Sync + 'static;
    /// Why no decision was reached. The user sees its message.
    type Error: Into<Box<dyn StdError + Send + Sync>>;

    /// Judges the deletion of a stored object.
    async fn delete(&self, object: &Self::Resource, admission: &mut Admission) -> Result<(), Self::Error>;
}

/// Changes objects as they are created and updated. It may deny them and fail, like a [`Validator`].
///
/// It is not called for an update that only lets a [deletion finish](Admission::is_finalizing).
///
/// The JSON patch holds only what the handler changed. Fields that your Rust type lacks are preserved, so the type may
/// be older than the cluster, or a view of a few fields.
///
/// If you edit a list, include a field that identifies each item in your type, and leave that field unchanged. The
/// fields that your type lacks then stay with their item when you insert, remove, reorder or edit items. To match old
/// items with new ones, the library tries equality, then `name` or a condition's `type`, then similarity, then
/// position. It can mismatch them if an edit makes two items equal, or changes both an item's `name` and another of its
/// fields.
#[async_trait]
pub trait Defaulter: Send + Sync + 'static {
    /// The kind, in the version to see it in. A type that holds only some of its fields will do.
    type Resource: Resource<DynamicType: Default> + DeserializeOwned + Serialize + Send + Sync + 'static;
    /// Why no decision was reached. The user sees its message.
    type Error: Into<Box<dyn StdError + Send + Sync>>;

    /// Edits the object. The patch holds that edit alone, so fields that the type does not know stay.
    ///
    /// The schema has not been checked yet, and the object may have its defaults already.
    async fn set_defaults(
        &self,
        object: &mut Self::Resource,
        admission: &mut Admission,
    ) -> Result<(), Self::Error>;
}

/// The objects of one request, undecoded.
#[derive(Clone, Copy)]
pub(super) struct Objects<'a> {
    /// The new state, or in a delete the stored one.
    pub(super) subject: &'a RawValue,
    /// The stored state in an update.
    pub(super) old: Option<&'a RawValue>,
}

impl Objects<'_> {
    /// As [`Admission::is_finalizing`]. It goes by the JSON, since the handler's type may lack what has changed.
    pub(super) fn is_finalizing(self) -> bool {
        let Some(old) = self.old.filter(|old| old.get().contains("\"deletionTimestamp\"")) else {
            return false;
        };
        let split = |object: &RawValue| {
            let mut rest: Value = serde_json::from_str(object.get()).ok()?;
            let metadata = rest.get_mut("metadata")?.as_object_mut()?;
            metadata.get("deletionTimestamp")?.as_str()?;
            metadata.remove("managedFields");
            metadata.remove("resourceVersion");
            let finalizers =
                metadata.remove("finalizers").and_then(|names| serde_json::from_value(names).ok());
            Some((finalizers.unwrap_or_else(BTreeSet::<String>::new), rest))
        };
        split(old).zip(split(self.subject)).is_some_and(|((before, old), (after, new))| {
            old == new && after.len() < before.len() && after.is_subset(&before)
        })
    }
}

/// Why a handler has not decided.
pub(super) enum Undecided {
    /// The object does not fit the handler's type.
    Mismatch(Mismatch),
    Failed(BoxError),
}

impl Undecided {
    fn failed(error: impl Into<BoxError>) -> Self {
        Self::Failed(error.into())
    }
}

#[async_trait]
pub(super) trait Handler: Send + Sync {
    async fn handle(
        &self,
        objects: Objects<'_>,
        admission: &mut Admission,
    ) -> Result<Vec<PatchOperation>, Undecided>;
}

pub(super) struct Validating<V>(pub(super) V);
pub(super) struct ValidatingDeletes<V>(pub(super) V);
pub(super) struct Defaulting<D>(pub(super) D);

fn decode<K: DeserializeOwned>(object: &RawValue) -> Result<K, Undecided> {
    redact::from_slice(object.get().as_bytes()).map_err(Undecided::Mismatch)
}

#[async_trait]
impl<V: Validator> Handler for Validating<V> {
    async fn handle(
        &self,
        objects: Objects<'_>,
        admission: &mut Admission,
    ) -> Result<Vec<PatchOperation>, Undecided> {
        let new = match decode(objects.subject) {
            // It is as it was stored, and could otherwise never go.
            Err(_) if admission.is_finalizing => return Ok(Vec::new()),
            decoded => decoded?,
        };
        let old = objects.old.map(decode).transpose().unwrap_or_else(|_| {
            admission.warn("the stored object does not decode, so this update was validated as a create");
            None
        });
        let judged = match old {
            Some(old) => self.0.update(&old, &new, admission).await,
            None => self.0.create(&new, admission).await,
        };
        judged.map(|()| Vec::new()).map_err(Undecided::failed)
    }
}

#[async_trait]
impl<V: DeleteValidator> Handler for ValidatingDeletes<V> {
    async fn handle(
        &self,
        objects: Objects<'_>,
        admission: &mut Admission,
    ) -> Result<Vec<PatchOperation>, Undecided> {
        let object = decode(objects.subject)?;
        self.0.delete(&object, admission).await.map(|()| Vec::new()).map_err(Undecided::failed)
    }
}

#[async_trait]
impl<D: Defaulter> Handler for Defaulting<D> {
    async fn handle(
        &self,
        objects: Objects<'_>,
        admission: &mut Admission,
    ) -> Result<Vec<PatchOperation>, Undecided> {
        // A default would turn it into a change that a validator, or the server, may refuse.
        if admission.is_finalizing {
            return Ok(Vec::new());
        }
        let mut object: D::Resource = decode(objects.subject)?;
        // As text, which is many times smaller than a tree of values while the handler waits.
        let before = serde_json::to_string(&object).map_err(Undecided::failed)?;
        self.0.set_defaults(&mut object, admission).await.map_err(Undecided::failed)?;
        let after = serde_json::to_string(&object).map_err(Undecided::failed)?;
        if after == before {
            return Ok(Vec::new());
        }
        let parse = |json| serde_json::from_str(json).map_err(Undecided::failed);
        Ok(edit::patch(&parse(objects.subject.get())?, &parse(&before)?, &parse(&after)?))
    }
}
