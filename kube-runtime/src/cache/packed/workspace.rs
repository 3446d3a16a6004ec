//! The buffers that all packed stores share on one thread.

use std::cell::Cell;

use super::lz4::{IndexedText, MatchTable};

/// A buffer that one large object grew past this is given back, since every thread that reads keeps its own.
const MAX_KEPT_BYTES: usize = 64 << 10;

thread_local! {
    static IDLE: Cell<Option<Workspace>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Workspace {
    plain: Vec<u8>,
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

    /// The parts of `prefix`, and then a frame of what was last written or decompressed: its length and its block.
    pub(super) fn compress<'a>(
        &mut self,
        prefix: impl IntoIterator<Item = &'a [u8]>,
        dictionary: &IndexedText,
    ) -> Option<&[u8]> {
        self.record.clear();
        prefix.into_iter().for_each(|part| self.record.extend_from_slice(part));
        self.record.extend_from_slice(&u32::try_from(self.plain.len()).ok()?.to_le_bytes());
        dictionary.compress(&self.plain, &mut self.seen, &mut self.record);
        Some(&self.record)
    }

    pub(super) fn decompress(&mut self, frame: &[u8], dictionary: &IndexedText) -> Option<&[u8]> {
        let (length, block) = frame.split_first_chunk()?;
        self.plain.resize(u32::from_le_bytes(*length) as usize, 0);
        dictionary.decompress(block, &mut self.plain)?;
        Some(&self.plain)
    }
}
