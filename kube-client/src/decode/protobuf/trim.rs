//! Copies an object without some of its metadata. Nothing is decoded.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::{Damaged, fields::Fields};

/// The numbers of the fields of an `ObjectMeta`.
pub(in crate::decode) mod meta_field {
    pub(in crate::decode) const NAME: u32 = 1;
    pub(in crate::decode) const GENERATE_NAME: u32 = 2;
    pub(in crate::decode) const NAMESPACE: u32 = 3;
    pub(in crate::decode) const UID: u32 = 5;
    pub(in crate::decode) const RESOURCE_VERSION: u32 = 6;
    pub(in crate::decode) const CREATION_TIMESTAMP: u32 = 8;
    pub(in crate::decode) const LABELS: u32 = 11;
    pub(in crate::decode) const OWNER_REFERENCES: u32 = 13;
    pub(in crate::decode) const MANAGED_FIELDS: u32 = 17;
}

/// Appends `object` to `out`, without the fields of its metadata for whose numbers `is_unwanted` holds.
///
/// An object that is too damaged for that is appended as it is, so that whoever decodes it can say what is wrong.
pub(in crate::decode) fn append_without(object: &[u8], is_unwanted: impl Fn(u32) -> bool, out: &mut Vec<u8>) {
    if try_append(object, is_unwanted, out).is_err() {
        out.extend_from_slice(object);
    }
}

fn try_append(object: &[u8], is_unwanted: impl Fn(u32) -> bool, out: &mut Vec<u8>) -> Result<(), Damaged> {
    let mut after = Fields(object);
    let (before, metadata) = loop {
        let before = &object[..object.len() - after.0.len()];
        if let (1, metadata) = after.next()?.ok_or(Damaged)? {
            break (before, metadata.fields()?);
        }
    };
    // All damage shows in this first pass, before anything is written.
    let mut length = 0;
    for_each_wanted(metadata, &is_unwanted, |bytes| length += bytes.len())?;

    out.reserve(object.len() - metadata.0.len() + length);
    out.extend_from_slice(before);
    encode_key(1, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
    for_each_wanted(metadata, &is_unwanted, |bytes| out.extend_from_slice(bytes))?;
    out.extend_from_slice(after.0);
    Ok(())
}

/// Gives the bytes of each stretch of wanted fields.
fn for_each_wanted(
    mut rest: Fields<'_>,
    is_unwanted: impl Fn(u32) -> bool,
    mut visit: impl FnMut(&[u8]),
) -> Result<(), Damaged> {
    let mut stretch = rest.0;
    loop {
        let unread = rest.0.len();
        let next = rest.next()?;
        if next.is_none_or(|(number, _)| is_unwanted(number)) {
            visit(&stretch[..stretch.len() - unread]);
            stretch = rest.0;
        }
        if next.is_none() {
            return Ok(());
        }
    }
}
