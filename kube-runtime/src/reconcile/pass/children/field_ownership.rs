//! Moves the ownership of a child's fields to the controller's apply, so that a field which the program drops goes.
//!
//! The server removes a dropped field only if no other entry of `managedFields` holds it. Whoever created the object
//! holds all that it had: the program before it used this library, or the tool that restored a backup.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube_client::core::ObjectMeta;
use serde_json::{Map, Value};

use super::{
    field_set::{self, set_of},
    marks::{MANAGED_BY, holds_label, holds_managed_by, holds_reference, holds_stamp, label},
    named::Knowledge,
    target::{Target, Written},
    wish::is_secret,
};
use crate::reconcile::pass::Error;

const APPLY: &str = "Apply";

impl Target<'_> {
    /// Before the first apply to an object without a mark, makes the program's own earlier writes count as that apply's.
    ///
    /// Returns the object's metadata afterwards, or `None` if it is no longer in the state `checked`.
    pub(super) async fn take_over_fields(
        &self,
        checked: &ObjectMeta,
        wanted: &ObjectMeta,
    ) -> Result<Option<ObjectMeta>, Error> {
        let latest = self.location.get_managed_fields().await?;
        let Some(present) = latest.filter(|latest| latest.resource_version == checked.resource_version)
        else {
            self.learn(Knowledge::InDoubt);
            return Ok(None);
        };
        let entries = present.managed_fields.clone().unwrap_or_default();
        // What `create_once` or `create_or_update` wrote beside an apply is not that apply's to remove.
        let is_by_other_means = label(&present, MANAGED_BY).is_none() && self.marks.mark.key.is_none();
        let (own, mut others): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(|entry| {
            self.is_own_apply(entry) || is_by_other_means && self.has_named_owner(entry, wanted)
        });
        if own.is_empty() {
            return Ok(Some(present));
        }

        let mut set = field_set::union_of(&own);
        if let Some(fields) = set.as_object_mut() {
            fields.remove("f:status");
            if is_secret(&self.location.resource)
                && let Some(texts) = fields.remove("f:stringData")
            {
                field_set::add(fields, &Map::from_iter([("f:data".to_owned(), texts)]));
            }
        }
        if matches!(&own[..], [only] if self.is_own_apply(only) && *set_of(only) == set) {
            return Ok(Some(present));
        }
        others.push(ManagedFieldsEntry {
            manager: Some(self.manager().to_owned()),
            operation: Some(APPLY.to_owned()),
            fields_v1: Some(FieldsV1(set)),
            ..own[0].clone()
        });
        let taken_over = ObjectMeta { managed_fields: Some(others), ..present.clone() };
        Ok(Some(self.edit_metadata(&present, &taken_over).await?.object.metadata))
    }

    /// Whether an entry is of the write that made the object the owner's, and so of the program.
    fn has_named_owner(&self, entry: &ManagedFieldsEntry, wanted: &ObjectMeta) -> bool {
        let owner_uid = &self.marks.mark.owner.uid;
        let mut uid_labels = wanted.labels.iter().flatten().filter(|(_, value)| *value == owner_uid);
        holds_reference(entry, owner_uid)
            || holds_stamp(entry)
            || uid_labels.any(|(key, _)| holds_label(entry, key))
    }

    pub(super) fn is_own_apply(&self, entry: &ManagedFieldsEntry) -> bool {
        self.is_own(entry) && entry.operation.as_deref() == Some(APPLY)
    }

    pub(super) fn is_own(&self, entry: &ManagedFieldsEntry) -> bool {
        entry.manager.as_deref() == Some(self.manager())
            && entry.subresource.as_deref().is_none_or(str::is_empty)
    }

    /// After an apply, takes its fields from the entries that hold them only because they wrote the object first. All
    /// their other fields stay theirs, as they may have come from anyone. Without `managedFields`, it does nothing.
    pub(super) async fn become_sole_owner(
        &self,
        applied: Written,
        is_adoption: bool,
    ) -> Result<Written, Error> {
        let present = &applied.object.metadata;
        let mut entries = present.managed_fields.clone().unwrap_or_default();
        let own = entries.iter().find(|entry| self.is_own_apply(entry));
        let Some(Value::Object(applied_set)) = own.map(|own| set_of(own).clone()) else { return Ok(applied) };

        entries.retain_mut(|entry| {
            let is_update = entry.operation.as_deref() != Some(APPLY)
                && entry.subresource.as_deref().is_none_or(str::is_empty);
            let gives_way = is_update && (is_adoption || holds_managed_by(entry) || self.is_own(entry));
            match &mut entry.fields_v1 {
                Some(FieldsV1(Value::Object(set))) if gives_way => {
                    field_set::subtract(set, &applied_set);
                    !set.is_empty()
                }
                _ => true,
            }
        });
        if Some(&entries) == present.managed_fields.as_ref() {
            return Ok(applied);
        }
        self.edit_metadata(present, &ObjectMeta { managed_fields: Some(entries), ..present.clone() }).await
    }
}
