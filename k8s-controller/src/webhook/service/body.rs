//! Reads request bodies within a bound for each, and one for all together.

use std::{fmt::Display, pin::pin, sync::Arc};

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Refusal;

/// The budget is counted in blocks. Every request takes one at least, which also bounds their number.
const BLOCK_BYTES: usize = 16 << 10;

/// Memory for the bodies of one webhook's requests.
pub(super) struct Budget {
    max_body_bytes: usize,
    blocks: Arc<Semaphore>,
}

/// A request's part of the budget, until it is dropped.
pub(super) struct Share(OwnedSemaphorePermit);

impl Budget {
    pub(super) fn new(max_body_bytes: usize, total_bytes: usize) -> Self {
        let blocks = total_bytes.div_ceil(BLOCK_BYTES).min(Semaphore::MAX_PERMITS);
        Self { max_body_bytes, blocks: Arc::new(Semaphore::new(blocks)) }
    }

    /// Blocks are taken as the bytes arrive, so merely announcing a large body costs others nothing. Nobody waits for
    /// one, since requests that each hold a part could wait for each other.
    pub(super) async fn read<B>(&self, body: B) -> Result<(Vec<u8>, Share), Refusal>
    where
        B: Body<Data = Bytes, Error: Display>,
    {
        self.check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        let (mut body, mut bytes, mut blocks) = (pin!(body), Vec::new(), self.take_block()?);
        loop {
            let frame = match body.frame().await {
                Some(frame) => {
                    frame.map_err(|error| Refusal::malformed(format!("cannot read the body: {error}")))?
                }
                None => return Ok((bytes, Share(blocks))),
            };
            let Some(chunk) = frame.data_ref() else { continue };
            let size = bytes.len() + chunk.len();
            self.check_size(size)?;
            while blocks.num_permits() * BLOCK_BYTES < size {
                blocks.merge(self.take_block()?);
            }
            bytes.extend_from_slice(chunk);
        }
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if size <= self.max_body_bytes {
            return Ok(());
        }
        let message = format!("the body exceeds the limit of {} bytes", self.max_body_bytes);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    }

    fn take_block(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let block = Arc::clone(&self.blocks).try_acquire_owned();
        block.map_err(|_| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "other requests fill the memory for bodies")
        })
    }
}

impl Share {
    /// Keeps the share for as long as `response` is in memory, so that a caller who does not read cannot pile those up.
    pub(super) fn held_by(self, response: Bytes) -> Bytes {
        crate::response::holding(response, self.0)
    }
}
