//! The zstd contexts and buffers that all packed stores of a process share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use zstd::zstd_safe::{self, CCtx, CDict, DCtx};

/// From this size on, what matches nothing is not entropy-coded. Such an object is the slowest to decode and pack, and
/// packing shrinks it so far that the time is worth more than the last few bytes.
const LARGE_BYTES: usize = 2 << 10;
/// Idle workspaces that are kept. There are never more than were once in use at the same moment.
const MAX_IDLE: usize = 8;
/// Dictionaries that a workspace keeps indexed. An index is several times the size of its dictionary, and quick to
/// rebuild, so no store owns one.
const MAX_INDEXED: usize = 8;
/// A buffer or context that one large object grew past this is given back.
const MAX_KEPT_BYTES: usize = 512 << 10;

#[expect(clippy::vec_box, reason = "a workspace moves in and out for every object")]
static IDLE: Mutex<Vec<Box<Workspace>>> = Mutex::new(Vec::new());

/// The text that objects are compressed against. It may be empty.
pub(super) type Content = Arc<Box<[u8]>>;

#[derive(Default)]
pub(super) struct Workspace {
    plain: Vec<u8>,
    frame: Vec<u8>,
    record: Vec<u8>,
    compressor: Option<CCtx<'static>>,
    decompressor: Option<DCtx<'static>>,
    /// The most recently used comes first.
    indexed: Vec<Indexed>,
}

struct Indexed {
    content: Weak<Box<[u8]>>,
    level: i32,
    index: CDict<'static>,
}

impl Workspace {
    /// Lends a workspace. No lock is held meanwhile, so `work` may run a user's code.
    pub(super) fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let idle = IDLE.lock().pop();
        let mut workspace = idle.unwrap_or_default();
        let result = work(&mut workspace);
        workspace.trim();
        let mut idle = IDLE.lock();
        if idle.len() < MAX_IDLE {
            idle.push(workspace);
        }
        result
    }

    fn trim(&mut self) {
        for buffer in [&mut self.plain, &mut self.frame, &mut self.record] {
            if buffer.capacity() > MAX_KEPT_BYTES {
                *buffer = Vec::new();
            }
        }
        self.compressor.take_if(|context| context.sizeof() > MAX_KEPT_BYTES);
        self.indexed.retain(|indexed| indexed.content.strong_count() > 0);
    }

    /// The emptied buffer that [`compress`](Self::compress) reads.
    pub(super) fn plain_mut(&mut self) -> &mut Vec<u8> {
        self.plain.clear();
        &mut self.plain
    }

    /// The parts of `prefix`, and then a frame of what was last written or decompressed.
    pub(super) fn compress<'a>(
        &mut self,
        prefix: impl IntoIterator<Item = &'a [u8]>,
        dictionary: &Content,
    ) -> Option<&[u8]> {
        self.frame.clear();
        self.frame.reserve(zstd_safe::compress_bound(self.plain.len()));
        let context = self.compressor.get_or_insert_default();
        let level = if self.plain.len() < LARGE_BYTES { 1 } else { -1 };
        if dictionary.is_empty() {
            context.compress(&mut self.frame, &self.plain, level).ok()?;
        } else {
            let fits =
                |known: &Indexed| known.content.as_ptr() == Arc::as_ptr(dictionary) && known.level == level;
            if let Some(place) = self.indexed.iter().position(fits) {
                self.indexed[..=place].rotate_right(1);
            } else {
                let (content, index) = (Arc::downgrade(dictionary), CDict::try_create(dictionary, level)?);
                self.indexed.truncate(MAX_INDEXED - 1);
                self.indexed.insert(0, Indexed { content, level, index });
            }
            context.compress_using_cdict(&mut self.frame, &self.plain, &self.indexed[0].index).ok()?;
        }
        self.record.clear();
        prefix.into_iter().for_each(|part| self.record.extend_from_slice(part));
        self.record.extend_from_slice(&self.frame);
        Some(&self.record)
    }

    pub(super) fn decompress(&mut self, frame: &[u8], dictionary: &[u8]) -> Option<&[u8]> {
        let size = usize::try_from(zstd_safe::get_frame_content_size(frame).ok()??).ok()?;
        self.plain_mut().reserve(size);
        let context = self.decompressor.get_or_insert_default();
        context.decompress_using_dict(&mut self.plain, frame, dictionary).ok()?;
        Some(&self.plain)
    }
}
