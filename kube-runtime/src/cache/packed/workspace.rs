//! The buffers that all packed stores share on one thread.

use std::cell::Cell;

use super::{
    lz4::{self, IndexedText, MatchTable},
    record::Block,
};

/// A buffer that one large object grew past this is given back, since every thread that reads keeps its own.
const MAX_KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static IDLE: Cell<Option<Workspace>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Workspace {
    plain: Vec<u8>,
    /// The text of a sibling, which is never large.
    base: Vec<u8>,
    record: Vec<u8>,
    seen: MatchTable,
}

impl Workspace {
    /// Lends a workspace. `work` may run a user's code, and if that reads another store, it gets a new one.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        // A thread that is ending has no storage left, and a destructor may still read a store.
        let mut workspace = IDLE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = work(&mut workspace);
        if workspace.plain.capacity().max(workspace.record.capacity()) <= MAX_KEPT_BYTES {
            let _ = IDLE.try_with(|idle| idle.set(Some(workspace)));
        }
        result
    }

    /// The emptied buffer that [`compress`](Self::compress) reads.
    pub(super) fn plain_mut(&mut self) -> &mut Vec<u8> {
        self.plain.clear();
        &mut self.plain
    }

    pub(super) fn plain_len(&self) -> usize {
        self.plain.len()
    }

    /// The parts of `header`, and then the [`Block`] of what was last written or decompressed.
    pub(super) fn compress(&mut self, header: &[&[u8]], source: &IndexedText) -> Option<&[u8]> {
        self.record.clear();
        header.iter().for_each(|part| self.record.extend_from_slice(part));
        self.record.extend_from_slice(&u32::try_from(self.plain.len()).ok()?.to_le_bytes());
        source.compress(&self.plain, &mut self.seen, &mut self.record);
        Some(&self.record)
    }

    pub(super) fn decompress(&mut self, block: Block<'_>, dictionary: &[u8]) -> Option<&[u8]> {
        decompress_into(&mut self.plain, block, dictionary)
    }

    /// Leaves what [`compress`](Self::compress) reads as it is.
    pub(super) fn decompress_base(&mut self, block: Block<'_>, dictionary: &[u8]) -> Option<&[u8]> {
        decompress_into(&mut self.base, block, dictionary)
    }

    /// Like [`decompress`](Self::decompress), with the base that was decompressed last in place of a dictionary.
    pub(super) fn decompress_against_base(&mut self, block: Block<'_>) -> Option<&[u8]> {
        decompress_into(&mut self.plain, block, &self.base)
    }
}

fn decompress_into<'a>(out: &'a mut Vec<u8>, block: Block<'_>, source: &[u8]) -> Option<&'a [u8]> {
    let (length, block) = block.0.split_first_chunk()?;
    out.resize(u32::from_le_bytes(*length) as usize, 0);
    lz4::decompress(block, source, out)?;
    Some(out)
}
