//! Lists and watches whose objects are not decoded until someone needs them. kube-runtime's watcher reads these.

use futures::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Api, Frame, KeptDecoder, ListEvent, ListParams, Shape, VersionMatch, WatchEvent, WatchParams};
use crate::{
    Error, Result,
    decode::{ListFrames, ListPart, ResponseError, SLOW_READER},
};

impl<K> Api<K> {
    /// Decodes what a cache has [kept](Frame::keep) of this `Api`'s frames.
    #[doc(hidden)]
    pub fn kept_decoder(&self) -> KeptDecoder<K>
    where
        K: DeserializeOwned,
    {
        KeptDecoder::new(self.codec)
    }

    /// The same requests, for frames that [`KeptDecoder::adopt`] gives their type back. Code that handles only those is
    /// compiled once, and not for each of a program's types.
    #[doc(hidden)]
    pub fn untyped(self) -> Api<()> {
        let codec = self.codec.untyped();
        self.with_codec(codec)
    }

    /// Like [`watch`](Self::watch), with each object as a frame. Any error ends the stream.
    #[doc(hidden)]
    pub async fn watch_frames(
        &self,
        params: &WatchParams,
        version: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<Frame<K>>>> + Send + Unpin + use<K>> {
        let reply = self.send(self.request.watch(params, version), Shape::Watch).await?;
        Ok(reply.event_frames(self.codec))
    }

    /// Like [`list_page`](Self::list_page), with each object as a frame. Any error ends the stream.
    ///
    /// If the server gives up on a slow reader, the same page is asked for again, and goes on where it broke off.
    #[doc(hidden)]
    pub async fn list_frames(
        &self,
        params: &ListParams,
    ) -> Result<impl Stream<Item = Result<ListEvent<Frame<K>>>> + Send + Unpin + use<K>> {
        let page = Box::new(Page {
            response: PageResponse::open(self, params).await?,
            api: self.clone(),
            params: params.clone(),
            delivered: 0,
            snapshot: None,
        });
        Ok(Box::pin(stream::try_unfold(page, |mut page| async move {
            Ok(page.next().await?.map(|event| (event, page)))
        })))
    }
}

/// One page of a list, across all the requests that it takes to read it.
struct Page<K> {
    api: Api<K>,
    params: ListParams,
    response: PageResponse<K>,
    /// Objects handed to the reader so far.
    delivered: usize,
    /// The page's resourceVersion, once the server has said it.
    snapshot: Option<String>,
}

struct PageResponse<K> {
    parts: ListFrames<K>,
    opened: Instant,
    /// Objects received so far. After a repeated request, the reader has had the first ones already.
    received: usize,
    /// Whether the reader got an object from this response. If not, a repeat would get no further.
    progressed: bool,
}

impl<K> PageResponse<K> {
    async fn open(api: &Api<K>, params: &ListParams) -> Result<Self> {
        let reply = api.send(api.request.list(params), Shape::List).await?;
        Ok(Self {
            parts: reply.list_frames(api.codec),
            opened: Instant::now(),
            received: 0,
            progressed: false,
        })
    }

    /// Whether the error may be the server's deadline for a response, which only a slow reader meets.
    fn was_outlasted(&self, error: &Error) -> bool {
        let broke_off = matches!(
            error,
            Error::HyperError(_) | Error::Service(_) | Error::Response(ResponseError::Truncated)
        );
        broke_off && self.progressed && self.opened.elapsed() >= SLOW_READER
    }
}

impl<K> Page<K> {
    async fn next(&mut self) -> Result<Option<ListEvent<Frame<K>>>> {
        while let Some(part) = self.response.parts.next().await {
            match part {
                Ok(ListPart::Types(_)) => {}
                Ok(ListPart::Metadata(metadata)) => {
                    self.snapshot = metadata.resource_version.clone().filter(|version| !version.is_empty());
                    return Ok(Some(ListEvent::Metadata(metadata)));
                }
                Ok(ListPart::Item(frame)) => {
                    self.response.received += 1;
                    if self.response.received > self.delivered {
                        self.delivered += 1;
                        self.response.progressed = true;
                        return Ok(Some(ListEvent::Object(frame)));
                    }
                }
                Err(error) if self.response.was_outlasted(&error) => {
                    let Some(params) = self.same_snapshot() else { return Err(error) };
                    tracing::debug!(url = self.api.resource_url(), %error, "asking for the page again");
                    self.response = Box::pin(PageResponse::open(&self.api, &params)).await?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// A request for the same objects in the same order, if there is one.
    fn same_snapshot(&self) -> Option<ListParams> {
        let params = self.params.clone();
        if params.continue_token.as_ref().is_some_and(|token| !token.is_empty()) {
            return Some(params);
        }
        // A server ignores the limit of a list that may come from its cache.
        let was_unlimited = params.resource_version.as_deref() == Some("0");
        Some(ListParams {
            limit: params.limit.filter(|_| !was_unlimited),
            resource_version: Some(self.snapshot.clone()?),
            version_match: Some(VersionMatch::Exact),
            ..params
        })
    }
}
