//! Sends requests that `kube_core::Request`, or the program, has built, and decodes the replies.

use std::io;

use either::Either;
use futures::{AsyncBufRead, Stream, TryStreamExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header::ACCEPT_ENCODING};
use k8s_openapi::apimachinery::pkg::version::Info;
use kube_core::{Status, WatchEvent};
use serde::de::DeserializeOwned;

use super::writes::{self, Answer, Outcome, Write};
use crate::{
    Client, Error, Result,
    decode::{Codec, body::Reply, malformed},
    secret_data::Secrecy,
};

/// Each of these turns a status other than 2xx into [`Error::Api`], and inflates a gzipped reply. Those that
/// return the whole body refuse one that is larger than the [frame limit](Client::limits).
impl Client {
    /// Sends a request, and decodes the reply as JSON.
    pub async fn request<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T> {
        self.reply(request).await?.object(Codec::default()).await
    }

    /// Sends a request, and returns the reply as text.
    pub async fn request_text(&self, request: Request<Vec<u8>>) -> Result<String> {
        let bytes = self.reply(request).await?.bytes().await?;
        String::from_utf8(bytes).map_err(|_| malformed("it is not UTF-8"))
    }

    /// Sends a request that may be answered with a [`Status`] instead of an object, as a delete is.
    pub async fn request_status<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<Either<T, Status>> {
        self.reply(request).await?.object_or_status(Codec::default()).await
    }

    /// Sends a request, and reads the reply as it arrives. Each I/O error wraps an [`Error`].
    pub async fn request_stream(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<impl AsyncBufRead + Send + Unpin + use<>> {
        // gzip is not offered, because a proxy that compresses may buffer the lines of a followed log.
        let reply = self.reply_without_offering_gzip(request).await?;
        Ok(reply.chunks().map_err(io::Error::other).into_async_read())
    }

    /// Sends a watch request, and decodes its JSON events. Errors are as in [`Api::watch`](crate::Api::watch).
    pub async fn request_events<T: DeserializeOwned>(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>>> + Send + Unpin + use<T>> {
        Ok(self.reply(request).await?.events(Codec::default()))
    }

    /// The server's version.
    pub async fn apiserver_version(&self) -> Result<Info> {
        self.get_path("/version").await
    }

    pub(crate) async fn get_path<T: DeserializeOwned>(&self, path: &'static str) -> Result<T> {
        let request = Request::get(path).body(Vec::new()).map_err(Error::HttpError)?;
        self.request(request).await
    }

    /// Offers gzip, unless the request says what it accepts.
    ///
    /// The body of an `async fn` is compiled in each crate that awaits it. That of a boxed future is compiled here, once.
    pub(crate) fn reply(&self, mut request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Reply>> {
        Box::pin(async move {
            request.headers_mut().entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("gzip"));
            let Some(observer) = writes::current_observer() else {
                return self.reply_without_offering_gzip(request).await;
            };
            // These are boxed, so that they add nothing to the future of a read.
            match (observer.rehearsal(), Write::of(&request)) {
                (None, None) => self.reply_without_offering_gzip(request).await,
                (None, Some(write)) => Box::pin(self.observed_reply(request, &*observer, write)).await,
                (Some(rehearsal), write) => Box::pin(self.rehearsed_reply(request, &*rehearsal, write)).await,
            }
        })
    }

    async fn rehearsed_reply(
        &self,
        request: Request<Vec<u8>>,
        rehearsal: &dyn writes::Rehearsal,
        write: Option<Write>,
    ) -> Result<Reply> {
        let Some(answer) = rehearsal.answer(self, &request, write).await? else {
            return self.reply_without_offering_gzip(request).await;
        };
        let response = Response::new(answer.to_string().into_bytes().into());
        Reply::accept(response, self.limits().max_frame_bytes, Secrecy::None).await
    }

    async fn observed_reply(
        &self,
        request: Request<Vec<u8>>,
        observer: &dyn writes::WriteObserver,
        write: Write,
    ) -> Result<Reply> {
        let Some(number) = observer.begin(self, write.clone()).map_err(Error::Service)? else {
            return self.reply_without_offering_gzip(request).await;
        };
        let exchange = async {
            let mut reply = self.reply_without_offering_gzip(request).await?;
            let answer = reply.peek::<Answer>().await?;
            Ok((reply, answer))
        };
        match exchange.await {
            Ok((reply, answer)) => {
                let outcome = answer.map_or(Outcome::Unknown, |answer| Outcome::of_answer(&write, answer));
                observer.end(number, outcome);
                Ok(reply)
            }
            Err(error) => {
                observer.end(number, Outcome::of_error(&error));
                Err(error)
            }
        }
    }

    pub(super) async fn reply_without_offering_gzip(&self, request: Request<Vec<u8>>) -> Result<Reply> {
        let secrecy = Secrecy::of(request.method(), request.uri().path());
        let response = self.send(request.map(Into::into)).await?;
        Reply::accept(response, self.limits().max_frame_bytes, secrecy).await
    }
}
