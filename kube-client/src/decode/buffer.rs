//! The part of a body that has arrived and is not yet consumed.

use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};

use super::{ResponseError, malformed};
use crate::Result;

/// The most that one [`Buffer::fill`] adds.
pub(super) const STEP: usize = 64 << 10;

/// Bytes are copied or inflated into it once, and then cut, edited and decoded in place. That leaves the
/// connection's own buffers free for reuse.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
    /// What is left of the last chunk from the wire.
    pending: Bytes,
    gzip: bool,
    /// Exists only within a gzip member, since it takes some 40 KB.
    inflater: Option<Decompress>,
}

impl Buffer {
    pub(super) fn new(gzip: bool) -> Self {
        Self { bytes: Vec::new(), consumed: 0, pending: Bytes::new(), gzip, inflater: None }
    }

    /// Takes the next chunk. The last [`fill`](Self::fill) must have returned false.
    pub(super) fn push(&mut self, chunk: Bytes) {
        self.pending = chunk;
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) -> &mut [u8] {
        self.consumed += count;
        &mut self.bytes[self.consumed - count..self.consumed]
    }

    /// A bounded piece of the pending chunk, without a copy, if it needs no inflating. All earlier bytes must be consumed.
    pub(super) fn take_plain(&mut self) -> Option<Bytes> {
        let count = self.pending.len().min(STEP);
        (!self.gzip && count > 0).then(|| self.pending.split_to(count))
    }

    /// Does one bounded step of work on the pending chunk. False means that another chunk is needed.
    pub(super) fn fill(&mut self) -> Result<bool> {
        if self.pending.is_empty() {
            // Even an empty view keeps the allocation that it came from alive.
            self.pending = Bytes::new();
            if self.inflater.is_none() {
                return Ok(false);
            }
        }
        self.compact(2 * STEP);
        if self.gzip {
            return self.inflate();
        }
        let count = self.pending.len().min(STEP);
        self.bytes.extend_from_slice(&self.pending[..count]);
        self.pending.advance(count);
        Ok(true)
    }

    fn inflate(&mut self) -> Result<bool> {
        let inflater = self.inflater.get_or_insert_with(|| Decompress::new_gzip(15));
        let input = &self.pending[..self.pending.len().min(STEP)];
        let (start, read_before, written_before) =
            (self.bytes.len(), inflater.total_in(), inflater.total_out());
        // A small event should not pay for clearing a whole step.
        self.bytes.resize(start + (input.len() * 16).clamp(2 << 10, STEP), 0);
        let status = inflater.decompress(input, &mut self.bytes[start..], FlushDecompress::None);
        let read = (inflater.total_in() - read_before) as usize;
        let written = (inflater.total_out() - written_before) as usize;
        self.bytes.truncate(start + written);
        self.pending.advance(read);
        match status {
            Ok(Status::StreamEnd) => self.inflater = None,
            Ok(_) if read + written > 0 => {}
            Ok(_) if self.pending.is_empty() => return Ok(false),
            _ => return Err(malformed("its gzip is damaged")),
        }
        Ok(true)
    }

    /// Checks that the body may end here.
    pub(super) fn finish(&self) -> Result<()> {
        if self.inflater.is_some() { Err(ResponseError::Truncated.into()) } else { Ok(()) }
    }

    /// Gives back the memory that a wait for the server has no use for. Inside a frame the rest is on its way, and
    /// the same pages would only be faulted in again.
    pub(super) fn rest(&mut self) {
        if self.unread().is_empty() {
            self.compact(0);
        }
    }

    /// Drops the consumed bytes. Shrinks to `keep` after a large frame, but not while one is growing.
    fn compact(&mut self, keep: usize) {
        self.bytes.drain(..std::mem::take(&mut self.consumed));
        let needed = keep.max(self.bytes.len());
        if self.bytes.capacity() > 4 * needed {
            self.bytes.shrink_to(needed);
        }
    }

    #[cfg(test)]
    pub(super) fn footprint(&self) -> (usize, bool) {
        (self.bytes.capacity(), self.inflater.is_some())
    }
}
