//! Runs a framer over a buffer, within the frame limit.

use super::{BoxFramer, Cut, ResponseError, buffer::Buffer};
use crate::Result;

pub(super) struct Cutter<F> {
    pub(super) buffer: Buffer,
    framer: BoxFramer<F>,
    limit: usize,
    /// Bytes consumed since the last frame. They count towards the next, so that filler cannot go on for ever.
    filler: usize,
}

pub(super) enum Progress<'a, F> {
    /// A frame, and the bytes that its spans refer to.
    Frame(F, &'a mut [u8]),
    /// Some work was done. Progress again.
    Again,
    /// Push a chunk into the buffer, or finish.
    Starved,
}

impl<F> Cutter<F> {
    pub(super) fn new(buffer: Buffer, framer: BoxFramer<F>, limit: usize) -> Self {
        Self { buffer, framer, limit, filler: 0 }
    }

    /// Does a bounded amount of work.
    pub(super) fn step(&mut self) -> Result<Progress<'_, F>> {
        loop {
            let (unread, allowed) = (self.buffer.unread(), self.limit - self.filler);
            // The framer never sees past the limit, so the outcome does not depend on how the bytes were chunked.
            match self.framer.cut(&unread[..unread.len().min(allowed)])? {
                Some(Cut { consumed, frame: Some(frame) }) => {
                    self.filler = 0;
                    return Ok(Progress::Frame(frame, self.buffer.consume(consumed)));
                }
                Some(Cut { consumed, frame: None }) => {
                    self.filler += consumed;
                    self.buffer.consume(consumed);
                }
                None if unread.len() > allowed => {
                    return Err(ResponseError::FrameTooLarge { limit: self.limit }.into());
                }
                None => return Ok(if self.buffer.fill()? { Progress::Again } else { Progress::Starved }),
            }
        }
    }

    /// Checks that the body may end here.
    pub(super) fn finish(&self) -> Result<()> {
        self.buffer.finish()?;
        if self.framer.may_end(self.buffer.unread()) { Ok(()) } else { Err(ResponseError::Truncated.into()) }
    }
}
