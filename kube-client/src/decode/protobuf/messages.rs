//! Decodes messages straight into the values that their JSON would give.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference, Time};
use kube_core::{
    ListMeta, ObjectMeta, Status, TypeMeta,
    redact::Mismatch,
    response::{StatusCause, StatusDetails, StatusSummary},
};

use super::{
    Damaged, MAGIC,
    fields::{Field, Fields},
    leaves,
    members::map_entry,
};
use crate::decode::{DecodeError, Identity, json::embedded};

/// A `runtime.Unknown`: a message with the name of its type.
pub(in crate::decode) struct Envelope<'a> {
    types: &'a [u8],
    pub(in crate::decode) message: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(in crate::decode) fn open(bytes: &'a [u8]) -> Result<Self, Damaged> {
        let fields = Fields(bytes.strip_prefix(MAGIC).ok_or(Damaged)?);
        let part = |tag| fields.find(tag)?.ok_or(Damaged)?.bytes();
        Ok(Self { types: part(1)?, message: part(2)? })
    }

    pub(in crate::decode) fn types(&self) -> Result<TypeMeta, Damaged> {
        type_meta(self.types)
    }

    pub(in crate::decode) fn holds(&self, api_version: &str, kind: &str) -> bool {
        let is = |tag, wanted: &str| matches!(Fields(self.types).find(tag), Ok(Some(Field::Bytes(found))) if found == wanted.as_bytes());
        is(2, kind) && is(1, api_version)
    }

    pub(in crate::decode) fn is_status(&self) -> bool {
        matches!(Fields(self.types).find(2), Ok(Some(Field::Bytes(b"Status"))))
    }
}

/// Reads a message into a value, with one arm for each known tag.
macro_rules! read_fields {
    ($fields:expr, |$field:ident| { $($tag:pat => $action:expr,)+ }) => {{
        let mut fields = $fields;
        while let Some((tag, $field)) = fields.next()? {
            match tag {
                $($tag => $action,)+
                _ => {}
            }
        }
    }};
}

pub(super) fn type_meta(bytes: &[u8]) -> Result<TypeMeta, Damaged> {
    let mut types = TypeMeta::default();
    read_fields!(Fields(bytes), |field| {
        1 => types.api_version = field.string()?,
        2 => types.kind = field.string()?,
    });
    Ok(types)
}

pub(in crate::decode) fn list_meta(bytes: &[u8]) -> Result<ListMeta, Damaged> {
    let mut meta = ListMeta::default();
    read_fields!(Fields(bytes), |field| {
        1 => meta.self_link = field.optional_string()?,
        2 => meta.resource_version = field.optional_string()?,
        3 => meta.continue_ = field.optional_string()?,
        4 => meta.remaining_item_count = Some(field.int()?),
        5 => set_shard_info(&mut meta, field)?,
    });
    Ok(meta)
}

k8s_openapi::k8s_if_ge_1_36! {
    fn set_shard_info(meta: &mut ListMeta, message: Field<'_>) -> Result<(), Damaged> {
        let selector = message.fields()?.find(1)?.map(Field::string).transpose()?;
        meta.shard_info.get_or_insert_default().selector = selector.unwrap_or_default();
        Ok(())
    }
}

k8s_openapi::k8s_if_le_1_35! {
    fn set_shard_info(_: &mut ListMeta, _: Field<'_>) -> Result<(), Damaged> {
        Ok(())
    }
}

/// What to do with the `managedFields` in an object's metadata.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::decode) enum ManagedFields {
    Skip,
    /// Fail if they would not decode, and leave them out.
    Check,
    Build,
}

/// Decodes the metadata of a `PartialObjectMetadata` or of a whole object. Both have it in their first field.
pub(in crate::decode) fn metadata(
    object: &[u8],
    managed_fields: ManagedFields,
) -> Result<ObjectMeta, Box<DecodeError>> {
    let mut meta = ObjectMeta::default();
    match merge_metadata(&mut meta, object, managed_fields) {
        Ok(()) => Ok(meta),
        Err(damaged) => Err(DecodeError::new(meta, Mismatch { path: "metadata".into(), ..damaged.into() })),
    }
}

/// Reads the identity of an object from its metadata, without copying it, up to any damage.
pub(in crate::decode) fn identity(object: &[u8]) -> Identity<'_> {
    let mut identity = Identity::default();
    let mut read = || -> Result<(), Damaged> {
        read_fields!(Fields(object).find(1)?.ok_or(Damaged)?.fields()?, |field| {
            1 => identity.name = field.optional_str()?,
            3 => identity.namespace = field.optional_str()?,
            5 => identity.uid = field.optional_str()?,
            6 => identity.resource_version = field.optional_str()?,
        });
        Ok(())
    };
    // Decoding the object reports the damage.
    let _ = read();
    identity
}

fn merge_metadata(
    meta: &mut ObjectMeta,
    object: &[u8],
    managed_fields: ManagedFields,
) -> Result<(), Damaged> {
    let mut rest = Fields(object).find(1)?.ok_or(Damaged)?.fields()?;
    while let Some((tag, field)) = rest.next()? {
        match tag {
            1 => meta.name = field.optional_string()?,
            2 => meta.generate_name = field.optional_string()?,
            3 => meta.namespace = field.optional_string()?,
            4 => meta.self_link = field.optional_string()?,
            5 => meta.uid = field.optional_string()?,
            6 => meta.resource_version = field.optional_string()?,
            7 => meta.generation = Some(field.int()?).filter(|&generation| generation != 0),
            8 => meta.creation_timestamp = time(field)?,
            9 => meta.deletion_timestamp = time(field)?,
            10 => meta.deletion_grace_period_seconds = Some(field.int()?),
            11 => insert_entry(meta.labels.get_or_insert_default(), field)?,
            12 => insert_entry(meta.annotations.get_or_insert_default(), field)?,
            13 => rest.push(tag, &mut meta.owner_references, owner_reference(field)?),
            14 => rest.push(tag, &mut meta.finalizers, field.string()?),
            17 if managed_fields != ManagedFields::Skip => {
                let (mut entry, fields_text) = managed_fields_entry(field)?;
                if managed_fields == ManagedFields::Check && fields_text.is_none_or(embedded::is_sound) {
                    continue;
                }
                entry.fields_v1 = fields_text.map(embedded::parse).transpose().map_err(|_| Damaged)?;
                if managed_fields == ManagedFields::Build {
                    rest.push(tag, &mut meta.managed_fields, entry);
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn time(message: Field<'_>) -> Result<Option<Time>, Damaged> {
    Ok(leaves::time(message)?.map(Time))
}

fn insert_entry(map: &mut BTreeMap<String, String>, message: Field<'_>) -> Result<(), Damaged> {
    let (key, value) = map_entry(message)?;
    map.insert(key.string()?, value.string()?);
    Ok(())
}

fn owner_reference(message: Field<'_>) -> Result<OwnerReference, Damaged> {
    let mut owner = OwnerReference::default();
    read_fields!(message.fields()?, |field| {
        1 => owner.kind = field.string()?,
        3 => owner.name = field.string()?,
        4 => owner.uid = field.string()?,
        5 => owner.api_version = field.string()?,
        6 => owner.controller = Some(field.int()? != 0),
        7 => owner.block_owner_deletion = Some(field.int()? != 0),
    });
    Ok(owner)
}

/// The entry without its `fieldsV1`, and the JSON text of that.
fn managed_fields_entry(message: Field<'_>) -> Result<(ManagedFieldsEntry, Option<&[u8]>), Damaged> {
    let (mut entry, mut fields_text) = (ManagedFieldsEntry::default(), None);
    read_fields!(message.fields()?, |field| {
        1 => entry.manager = field.optional_string()?,
        2 => entry.operation = field.optional_string()?,
        3 => entry.api_version = field.optional_string()?,
        4 => entry.time = time(field)?,
        6 => entry.fields_type = field.optional_string()?,
        7 => fields_text = leaves::json_text(field)?,
        8 => entry.subresource = field.optional_string()?,
    });
    Ok((entry, fields_text))
}

pub(in crate::decode) fn status(bytes: &[u8]) -> Result<Status, Damaged> {
    let mut status = Status::default();
    read_fields!(Fields(bytes), |field| {
        1 => status.metadata = Some(list_meta(field.bytes()?)?),
        2 => status.status = match field.bytes()? {
            b"Success" => Some(StatusSummary::Success),
            b"Failure" => Some(StatusSummary::Failure),
            _ => None,
        },
        3 => status.message = field.string()?,
        4 => status.reason = field.string()?,
        5 => status.details = Some(status_details(field)?),
        6 => status.code = field.int()?.try_into().map_err(|_| Damaged)?,
    });
    Ok(status)
}

fn status_details(message: Field<'_>) -> Result<StatusDetails, Damaged> {
    let mut details = StatusDetails::default();
    read_fields!(message.fields()?, |field| {
        1 => details.name = field.string()?,
        2 => details.group = field.string()?,
        3 => details.kind = field.string()?,
        4 => details.causes.push(status_cause(field)?),
        5 => details.retry_after_seconds = field.int()?.try_into().unwrap_or(0),
        6 => details.uid = field.string()?,
    });
    Ok(details)
}

fn status_cause(message: Field<'_>) -> Result<StatusCause, Damaged> {
    let mut cause = StatusCause::default();
    read_fields!(message.fields()?, |field| {
        1 => cause.reason = field.string()?,
        2 => cause.message = field.string()?,
        3 => cause.field = field.string()?,
    });
    Ok(cause)
}
