//! One packed object.
//!
//! Its bytes are, in order:
//!
//! 1. four `u16` lengths: of the name, the UID, the resourceVersion, and the name's `generateName` prefix;
//! 2. the `u32` second of its creation, or zero;
//! 3. the texts of the name, the UID and the resourceVersion;
//! 4. the `u32` length of the object in its [kept form](kube_client::api::Frame::keep), and that as one LZ4 block.

use std::{num::NonZeroU32, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube_client::core::ObjectMeta;

use super::{
    dictionaries::Dictionary,
    interner::SharedMetadata,
    lifted::{creation_second, prefix_length},
    siblings::{Base, Compressor},
    workspace::Workspace,
};
use crate::{cache::Owners, object::ObjectKey};

/// The number of texts: the name, the UID and the resourceVersion.
const FIELDS: usize = 3;
/// The position of the prefix's length among the lengths.
const PREFIX: usize = FIELDS;
/// The offset of the second of creation.
const CREATED_AT: usize = (PREFIX + 1) * size_of::<u16>();
const HEADER_BYTES: usize = CREATED_AT + size_of::<u32>();
/// The length of a field that is not set.
const ABSENT: u16 = u16::MAX;

/// A clone shares its bytes.
#[derive(Clone)]
pub(crate) struct Record {
    bytes: Arc<[u8]>,
    shared: Arc<SharedMetadata>,
    source: Source,
}

/// The text that a record's block copies from.
#[derive(Clone)]
pub(super) enum Source {
    Dictionary(Arc<Dictionary>),
    Sibling(Arc<Base>),
}

/// The last part of a record: the length of the encoded object, and its LZ4 block.
pub(super) struct Block<'a>(pub(super) &'a [u8]);

impl<'a> Block<'a> {
    pub(super) fn of(record: &'a [u8]) -> Self {
        Self(&record[start_of(record, FIELDS)..])
    }
}

fn length_of(record: &[u8], field: usize) -> Option<usize> {
    let length = u16::from_le_bytes([record[2 * field], record[2 * field + 1]]);
    (length != ABSENT).then_some(length.into())
}

fn start_of(record: &[u8], field: usize) -> usize {
    HEADER_BYTES + (0..field).filter_map(|earlier| length_of(record, earlier)).sum::<usize>()
}

impl Record {
    /// Packs the encoded object that `workspace` holds. `None` if a field is too long for the header.
    ///
    /// `is_new` says that it replaces no earlier state of the object.
    pub(super) fn new(
        meta: &ObjectMeta,
        shared: Arc<SharedMetadata>,
        is_new: bool,
        dictionary: &Arc<Dictionary>,
        compressor: &mut Compressor,
        workspace: &mut Workspace,
    ) -> Option<Self> {
        let fields = [&meta.name, &meta.uid, &meta.resource_version].map(Option::as_deref);
        let lengths = fields.into_iter().map(|field| field.map(str::len)).chain([prefix_length(meta)]);
        let mut header = [ABSENT.to_le_bytes(); FIELDS + 1];
        for (place, length) in header.iter_mut().zip(lengths) {
            if let Some(length) = length {
                *place = u16::try_from(length).ok().filter(|length| *length != ABSENT)?.to_le_bytes();
            }
        }
        let [name, uid, version] = fields.map(|field| field.unwrap_or_default().as_bytes());
        let created = creation_second(meta).map_or(0, u32::from).to_le_bytes();
        let header = [header.as_flattened(), &created, name, uid, version];
        let (bytes, source) = compressor.compress(&header, shared.family(), is_new, dictionary, workspace)?;
        Some(Self { bytes, shared, source })
    }

    /// The same object with another dictionary. It is not decoded.
    pub(super) fn repack(
        &self,
        dictionary: &Arc<Dictionary>,
        compressor: &mut Compressor,
        workspace: &mut Workspace,
    ) -> Option<Self> {
        self.plain(workspace)?;
        let (family, had_base) = (self.shared.family(), !self.uses_dictionary_alone());
        let (bytes, source) =
            compressor.compress(&[self.header()], family, had_base, dictionary, workspace)?;
        Some(Self { bytes, shared: Arc::clone(&self.shared), source })
    }

    /// What [`size`](Self::size) would be with this dictionary alone.
    pub(super) fn size_with(&self, dictionary: &Dictionary, workspace: &mut Workspace) -> Option<usize> {
        self.plain(workspace)?;
        Some(workspace.compress(&[self.header()], &dictionary.content)?.len())
    }

    fn header(&self) -> &[u8] {
        &self.bytes[..start_of(&self.bytes, FIELDS)]
    }

    /// The encoded object, decompressed.
    pub(super) fn plain<'a>(&self, workspace: &'a mut Workspace) -> Option<&'a [u8]> {
        let dictionary = self.dictionary().content.text();
        match &self.source {
            Source::Dictionary(_) => workspace.decompress(Block::of(&self.bytes), dictionary),
            Source::Sibling(base) => {
                workspace.decompress_base(Block::of(&base.bytes), dictionary)?;
                workspace.decompress_against_base(Block::of(&self.bytes))
            }
        }
    }

    /// Puts back the metadata that was lifted out of the kept form.
    pub(super) fn fill_in(&self, meta: &mut ObjectMeta) {
        [meta.name, meta.uid, meta.resource_version] =
            [0, 1, 2].map(|field| self.field(field).map(String::from));
        if let Some((name, length)) = meta.name.as_deref().zip(length_of(&self.bytes, PREFIX)) {
            meta.generate_name = name.get(..length).map(String::from);
        }
        if let Some(second) = self.creation_second() {
            meta.creation_timestamp = Timestamp::from_second(second.get().into()).ok().map(Time);
        }
        self.shared.fill_in(meta);
    }

    fn creation_second(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(u32::from_le_bytes(*self.bytes[CREATED_AT..].first_chunk()?))
    }

    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.bytes, &other.bytes)
    }

    /// The same for clones, and for no other object that exists at the same time.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.bytes).addr()
    }

    pub(super) fn shared(&self) -> &Arc<SharedMetadata> {
        &self.shared
    }

    /// The dictionary that the record needs, itself or through its base.
    pub(super) fn dictionary(&self) -> &Arc<Dictionary> {
        match &self.source {
            Source::Dictionary(dictionary) => dictionary,
            Source::Sibling(base) => &base.dictionary,
        }
    }

    pub(super) fn uses_dictionary_alone(&self) -> bool {
        matches!(self.source, Source::Dictionary(_))
    }

    /// The size of the object's own allocation.
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    fn field(&self, field: usize) -> Option<&str> {
        str::from_utf8(&self.bytes[start_of(&self.bytes, field)..][..length_of(&self.bytes, field)?]).ok()
    }

    pub(crate) fn key(&self) -> ObjectKey<'_> {
        (self.shared.namespace(), self.field(0).unwrap_or_default())
    }

    pub(crate) fn uid(&self) -> Option<&str> {
        self.field(1)
    }

    pub(crate) fn resource_version(&self) -> Option<&str> {
        self.field(2)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.shared.label(key)
    }

    pub(crate) fn owners(&self) -> Owners<'_> {
        self.shared.owners()
    }
}
