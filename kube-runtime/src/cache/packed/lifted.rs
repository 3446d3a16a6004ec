//! The metadata that a record holds outside its compressed part, and that need not be inside it too.

use std::num::NonZeroU32;

use kube_client::{api::Lifted, core::ObjectMeta};

/// What a frame with this metadata can do without.
pub(super) fn from(meta: &ObjectMeta) -> Lifted {
    Lifted {
        generate_name: prefix_length(meta).is_some(),
        creation_timestamp: creation_second(meta).is_some(),
    }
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
