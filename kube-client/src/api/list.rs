//! The verbs on a collection.

use std::{
    pin::Pin,
    task::{Poll, ready},
};

use either::Either;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{
    Api, DeleteParams, ListMeta, ListParams, ObjectList, PartialObjectMeta, Shape, Status, TypeMeta,
};
use crate::{
    Error, Result,
    decode::{ListPart, body::Reply, malformed},
};

const DEFAULT_PAGE_SIZE: u32 = 500;

/// A part of one page of a list.
#[derive(Clone, Debug, PartialEq)]
pub enum ListEvent<K> {
    /// The page's resource version and continue token. Servers send it before or after the objects.
    Metadata(ListMeta),
    /// One object.
    Object(K),
}

impl<K: DeserializeOwned> Api<K> {
    /// Reads the collection in one request. With a `limit`, that is one page of it.
    ///
    /// It fails if any object does not fit `K`. [`list_stream`](Self::list_stream) and
    /// [`DeserializeGuard`](kube_core::DeserializeGuard) get past such objects. It also fails past the client's
    /// [limit on a list](crate::client::Limits::max_list_bytes), which `list_stream` does not have.
    pub async fn list(&self, params: &ListParams) -> Result<ObjectList<K>> {
        self.collect(self.send(self.request.list(params), Shape::List).await?).await
    }

    /// Makes the same one request as [`list`](Self::list), and yields each object as it arrives.
    ///
    /// An object that does not fit `K` is one [`Error::SerdeError`] item, and the stream goes on. Any other error ends
    /// it. A body that is cut short is such an error, so a stream that ends without one was the whole page.
    pub async fn list_page(
        &self,
        params: &ListParams,
    ) -> Result<impl Stream<Item = Result<ListEvent<K>>> + Send + Unpin + use<K>> {
        let mut parts = self.send(self.request.list(params), Shape::List).await?.list(self.codec);
        Ok(stream::poll_fn(move |cx| {
            loop {
                let event = match ready!(parts.poll_next_unpin(cx)?) {
                    Some(ListPart::Item(object)) => ListEvent::Object(object),
                    Some(ListPart::Metadata(metadata)) => ListEvent::Metadata(metadata),
                    Some(ListPart::Types(_)) => continue,
                    None => return Poll::Ready(None),
                };
                return Poll::Ready(Some(Ok(event)));
            }
        }))
    }

    /// Yields every object of the collection, from pages of `limit` objects (500 if unset) that are fetched on demand.
    ///
    /// The pages are one consistent snapshot. A slow reader does not run into the server's deadline for one page, but
    /// if the server discards the snapshot, after about five minutes, the stream ends with a 410. Errors are as in [`list_page`](Self::list_page).
    ///
    /// ```no_run
    /// # use futures::TryStreamExt;
    /// # use k8s_openapi::api::core::v1::Pod;
    /// # use kube_client::{Api, ResourceExt};
    /// # async fn example(pods: Api<Pod>) -> kube_client::Result<()> {
    /// let mut all = pods.metadata().list_stream(&Default::default());
    /// while let Some(pod) = all.try_next().await? {
    ///     println!("{}", pod.name_any());
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn list_stream(&self, params: &ListParams) -> impl Stream<Item = Result<K>> + Send + Unpin + use<K> {
        let mut params = params.clone();
        params.limit.get_or_insert(DEFAULT_PAGE_SIZE);
        let api = self.clone();
        let request = move |params: ListParams| {
            let api = api.clone();
            Box::pin(async move { api.list_frames(&params).await }).try_flatten_stream()
        };
        let mut page = Some(request(params.clone()));
        let mut next_token = None;
        stream::poll_fn(move |cx| {
            while let Some(current) = &mut page {
                match ready!(Pin::new(current).poll_next(cx)) {
                    Some(Ok(ListEvent::Object(frame))) => {
                        return Poll::Ready(Some(frame.decode().map_err(Error::from)));
                    }
                    Some(Ok(ListEvent::Metadata(metadata))) => next_token = metadata.continue_,
                    Some(Err(error)) => {
                        page = None;
                        return Poll::Ready(Some(Err(error)));
                    }
                    None if next_token.is_none() => page = None,
                    None if next_token == params.continue_token => {
                        page = None;
                        return Poll::Ready(Some(Err(malformed("a page names itself as the next one"))));
                    }
                    None => {
                        params.continue_token = next_token.take();
                        page = Some(request(params.clone()));
                    }
                }
            }
            Poll::Ready(None)
        })
    }

    /// Deletes every object that `selection` would list. The server answers with them, or with a [`Status`].
    pub async fn delete_collection(
        &self,
        params: &DeleteParams,
        selection: &ListParams,
    ) -> Result<Either<ObjectList<K>, Status>> {
        let reply = self.send(self.request.delete_collection(params, selection), Shape::ListOrStatus).await?;
        match self.collect(reply).await {
            Err(Error::Api(status)) if !status.is_failure() => Ok(Either::Right(*status)),
            other => other.map(Either::Left),
        }
    }

    async fn collect(&self, reply: Reply) -> Result<ObjectList<K>> {
        let mut list =
            ObjectList { types: TypeMeta::default(), metadata: ListMeta::default(), items: Vec::new() };
        let mut parts = reply.list_within(self.codec, self.client.limits().max_list_bytes);
        while let Some(part) = parts.try_next().await.map_err(Error::in_whole_answer)? {
            match part {
                ListPart::Types(types) => list.types = types,
                ListPart::Metadata(metadata) => list.metadata = metadata,
                ListPart::Item(object) => list.items.push(object),
            }
        }
        self.codec.fill_in_types(&mut list);
        Ok(list)
    }
}

impl<K> Api<K> {
    /// Like [`list`](Self::list), for the metadata alone.
    pub async fn list_metadata(&self, params: &ListParams) -> Result<ObjectList<PartialObjectMeta<K>>> {
        self.metadata().list(params).await
    }
}
