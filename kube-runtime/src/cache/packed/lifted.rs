//! The metadata that a record holds outside its compressed part, and that need not be inside it too.

use std::num::NonZeroU32;

use kube_client::{Resource, api::Lifted, core::ObjectMeta};

/// What a frame with this metadata can do without.
pub(super) fn from(meta: &ObjectMeta) -> Lifted {
    Lifted {
        generate_name: prefix_length(meta).is_some(),
        creation_timestamp: creation_second(meta).is_some(),
    }
}

/// Runs `work` on an object that lacks those fields. [`Packed::unpack`](super::Packed::unpack) fills them in again.
pub(super) fn without_lifted<K: Resource, T>(object: &mut K, work: impl FnOnce(&K) -> T) -> T {
    let from = object.meta_mut();
    let generate_name = prefix_length(from).and_then(|_| from.generate_name.take());
    let created = creation_second(from).and_then(|_| from.creation_timestamp.take());
    let texts =
        [&mut from.name, &mut from.namespace, &mut from.uid, &mut from.resource_version].map(Option::take);
    // A record does not tell empty from absent, so an empty map or list stays.
    let labels = from.labels.take_if(|labels| !labels.is_empty());
    let owners = from.owner_references.take_if(|owners| !owners.is_empty());

    let result = work(object);

    let to = object.meta_mut();
    [to.name, to.namespace, to.uid, to.resource_version] = texts;
    to.generate_name = generate_name.or(to.generate_name.take());
    to.creation_timestamp = created.or(to.creation_timestamp.take());
    to.labels = labels.or(to.labels.take());
    to.owner_references = owners.or(to.owner_references.take());
    result
}

/// How much of the name is the `generateName`, if the name begins with that.
pub(super) fn prefix_length(meta: &ObjectMeta) -> Option<usize> {
    let prefix = meta.generate_name.as_deref()?;
    meta.name.as_deref()?.starts_with(prefix).then_some(prefix.len())
}

/// The time of creation, if four bytes hold it exactly.
pub(super) fn creation_second(meta: &ObjectMeta) -> Option<NonZeroU32> {
    let time = meta.creation_timestamp.as_ref().filter(|time| time.0.subsec_nanosecond() == 0)?;
    NonZeroU32::new(time.0.as_second().try_into().ok()?)
}
