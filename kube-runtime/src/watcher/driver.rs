//! Makes the requests that the machine decides on, and turns their responses into events.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use kube_client::{
    Api, Resource,
    api::{ListEvent, WatchEvent},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    Config, Error, Event, Result,
    machine::{End, Fault, Machine, Request},
};

const END_MARKER: &str = "k8s.io/initial-events-end";

pub(crate) enum Step<K> {
    Item(Result<Event<K>>),
    /// A watch is open again. It may stay quiet, so this is the only sure sign that a fault is over.
    Connected,
}

pub(crate) fn steps<K>(api: Api<K>, config: Config) -> impl Stream<Item = Step<K>> + Send + Unpin
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut driver = Driver::new(api, config);
    futures::stream::poll_fn(move |cx| driver.poll_step(cx).map(Some))
}

/// Where the current request stands.
enum Exchange<K> {
    Due,
    Opening(BoxFuture<'static, kube_client::Result<Self>>),
    Page(BoxStream<'static, kube_client::Result<ListEvent<K>>>),
    Watch(BoxStream<'static, kube_client::Result<WatchEvent<K>>>),
}

/// It is polled by hand, since every layer of futures would copy each object, and hold room for one while idle.
pub(super) struct Driver<K> {
    api: Api<K>,
    machine: Machine,
    exchange: Exchange<K>,
    /// Ends a backoff, or the wait for the server. Moving one timer costs less than starting one for each event.
    alarm: Option<Pin<Box<Sleep>>>,
    /// Whether the alarm has been set for the present wait.
    waiting: bool,
}

impl<K: Resource + DeserializeOwned + Send + 'static> Driver<K> {
    pub(super) fn new(api: Api<K>, config: Config) -> Self {
        let api = if config.managed_fields == Some(false) { api.without_managed_fields() } else { api };
        Self {
            api,
            machine: Machine::new(config, K::metadata_api()),
            exchange: Exchange::Due,
            alarm: None,
            waiting: false,
        }
    }

    pub(super) fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step<K>> {
        loop {
            let step = match self.poll_exchange(cx) {
                Poll::Ready(step) => step,
                Poll::Pending => ready!(self.poll_alarm(cx)),
            };
            self.waiting = false;
            if let Some(step) = step {
                return Poll::Ready(step);
            }
        }
    }

    fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<Option<Step<K>>> {
        Poll::Ready(match &mut self.exchange {
            Exchange::Due if self.machine.not_before().is_some() => return Poll::Pending,
            Exchange::Due => self.send(),
            Exchange::Opening(opening) => match ready!(opening.poll_unpin(cx)) {
                Ok(response) => self.on_open(response),
                Err(error) => self.on_client_error(error, Error::WatchStartFailed),
            },
            Exchange::Page(page) => match ready!(page.poll_next_unpin(cx)) {
                Some(Ok(event)) => self.on_page_event(event),
                Some(Err(error)) => self.on_body_error(error),
                None => self.on_end(),
            },
            Exchange::Watch(watch) => match ready!(watch.poll_next_unpin(cx)) {
                Some(Ok(event)) => self.on_watch_event(event),
                Some(Err(error)) => self.on_body_error(error),
                None => self.on_end(),
            },
        })
    }

    fn poll_alarm(&mut self, cx: &mut Context<'_>) -> Poll<Option<Step<K>>> {
        let (backoff, patience) = (self.machine.not_before(), self.machine.patience());
        let time = || backoff.unwrap_or_else(|| Instant::now() + patience);
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(sleep_until(time())));
        if !std::mem::replace(&mut self.waiting, true) {
            alarm.as_mut().reset(time());
        }
        ready!(alarm.poll_unpin(cx));
        Poll::Ready(if backoff.is_some() {
            self.send()
        } else {
            self.on_fault(Fault::Stalled, Error::Stalled(patience))
        })
    }

    fn send(&mut self) -> Option<Step<K>> {
        let request = self.machine.next_request(Instant::now());
        self.exchange = Exchange::Opening(open(self.api.clone(), request).boxed());
        None
    }

    fn on_open(&mut self, response: Exchange<K>) -> Option<Step<K>> {
        self.exchange = response;
        if self.machine.handle_open(Instant::now()) {
            return event(Event::Init);
        }
        matches!(self.exchange, Exchange::Watch(_)).then_some(Step::Connected)
    }

    fn on_body_error(&mut self, error: kube_client::Error) -> Option<Step<K>> {
        let kube_client::Error::Decode(error) = error else {
            return self.on_client_error(error, Error::WatchFailed);
        };
        self.machine.handle_version(error.metadata().resource_version.as_deref());
        Some(Step::Item(Err(Error::Undecodable(error))))
    }

    fn on_page_event(&mut self, item: ListEvent<K>) -> Option<Step<K>> {
        match item {
            ListEvent::Metadata(list) => {
                self.machine.handle_page_metadata(list.continue_, list.resource_version);
                None
            }
            ListEvent::Object(object) => {
                self.machine.handle_version(None);
                event(Event::InitApply(object))
            }
        }
    }

    fn on_watch_event(&mut self, item: WatchEvent<K>) -> Option<Step<K>> {
        let listing = self.machine.is_listing();
        match item {
            WatchEvent::Error(status) => self.on_fault(Fault::of_status(&status), Error::WatchError(status)),
            WatchEvent::Added(object) if listing => event(Event::InitApply(object)),
            WatchEvent::Bookmark(bookmark)
                if listing
                    && bookmark.metadata.annotations.get(END_MARKER).is_some_and(|value| value == "true")
                    && !bookmark.metadata.resource_version.is_empty() =>
            {
                self.machine.handle_marker(bookmark.metadata.resource_version);
                event(Event::InitDone)
            }
            // Nothing but additions comes before the marker of a real streaming list.
            _ if listing => {
                tracing::debug!(url = self.api.resource_url(), "the server ignores streaming lists");
                self.exchange = Exchange::Due;
                self.machine.handle_streaming_ignored();
                None
            }
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                self.machine.handle_version(object.meta().resource_version.as_deref());
                event(Event::Apply(object))
            }
            WatchEvent::Deleted(object) => {
                self.machine.handle_version(object.meta().resource_version.as_deref());
                event(Event::Delete(object))
            }
            WatchEvent::Bookmark(bookmark) => {
                self.machine.handle_version(Some(&bookmark.metadata.resource_version));
                None
            }
        }
    }

    fn on_end(&mut self) -> Option<Step<K>> {
        self.exchange = Exchange::Due;
        match self.machine.handle_end(Instant::now()) {
            End::Routine => None,
            End::Listed => event(Event::InitDone),
            End::NoVersion => Some(Step::Item(Err(Error::NoResourceVersion))),
            End::ClosedEarly => Some(Step::Item(Err(Error::ClosedEarly))),
        }
    }

    fn on_client_error(
        &mut self,
        error: kube_client::Error,
        while_watching: fn(kube_client::Error) -> Error,
    ) -> Option<Step<K>> {
        let wrap = if self.machine.is_listing() { Error::InitialListFailed } else { while_watching };
        self.on_fault(Fault::of(&error), wrap(error))
    }

    fn on_fault(&mut self, fault: Fault, error: Error) -> Option<Step<K>> {
        self.exchange = Exchange::Due;
        if self.machine.handle_fault(fault, Instant::now()) {
            return Some(Step::Item(Err(error)));
        }
        tracing::debug!(url = self.api.resource_url(), %error, "listing again");
        None
    }
}

fn event<K>(event: Event<K>) -> Option<Step<K>> {
    Some(Step::Item(Ok(event)))
}

async fn open<K>(api: Api<K>, request: Request) -> kube_client::Result<Exchange<K>>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    Ok(match request {
        Request::Page(params) => Exchange::Page(api.list_page(&params).await?.boxed()),
        Request::Watch(params, version) => Exchange::Watch(api.watch(&params, &version).await?.boxed()),
        Request::Verify(params) => {
            drop(api.list_page(&params).await?);
            Exchange::Page(futures::stream::empty().boxed())
        }
    })
}
