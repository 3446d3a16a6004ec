//! Makes the requests that the machine decides on, and turns their responses into events.

use futures::{Stream, StreamExt, stream::BoxStream};
use kube_client::{
    Api, Resource,
    api::{ListEvent, WatchEvent},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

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

pub(crate) fn steps<K>(api: Api<K>, config: Config) -> impl Stream<Item = Step<K>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let api = if config.managed_fields == Some(false) { api.without_managed_fields() } else { api };
    let driver = Box::new(Driver { api, machine: Machine::new(config), response: None });
    futures::stream::unfold(driver, |mut driver| async move {
        loop {
            if let Some(step) = driver.advance().await {
                return Some((step, driver));
            }
        }
    })
}

enum Frame<K> {
    Page(ListEvent<K>),
    Watch(WatchEvent<K>),
}

type Response<K> = BoxStream<'static, kube_client::Result<Frame<K>>>;

struct Driver<K> {
    api: Api<K>,
    machine: Machine,
    response: Option<Response<K>>,
}

impl<K: Resource + DeserializeOwned + Send + 'static> Driver<K> {
    async fn advance(&mut self) -> Option<Step<K>> {
        let Some(response) = &mut self.response else {
            // Boxed, so that an idle watch does not carry the room that a request needs.
            return Box::pin(self.open()).await;
        };
        let patience = self.machine.patience();
        match timeout(patience, response.next()).await {
            Ok(Some(Ok(Frame::Page(event)))) => self.on_page_event(event),
            Ok(Some(Ok(Frame::Watch(event)))) => self.on_watch_event(event),
            Ok(Some(Err(kube_client::Error::Decode(error)))) => {
                self.machine.handle_version(error.metadata().resource_version.as_deref());
                Some(Step::Item(Err(Error::Undecodable(error))))
            }
            Ok(Some(Err(error))) => self.on_client_error(error, Error::WatchFailed),
            Ok(None) => self.on_end(),
            Err(_) => self.on_fault(Fault::Stalled, Error::Stalled(patience)),
        }
    }

    async fn open(&mut self) -> Option<Step<K>> {
        if let Some(time) = self.machine.not_before() {
            sleep_until(time).await;
        }
        let request = self.machine.next_request();
        let patience = self.machine.patience();
        let response = match timeout(patience, send(&self.api, &request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return self.on_client_error(error, Error::WatchStartFailed),
            Err(_) => return self.on_fault(Fault::Stalled, Error::Stalled(patience)),
        };
        self.response = Some(response);
        if self.machine.handle_open(Instant::now()) {
            return event(Event::Init);
        }
        matches!(request, Request::Watch(..)).then_some(Step::Connected)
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
                self.response = None;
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
        self.response = None;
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
        self.response = None;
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

async fn send<K>(api: &Api<K>, request: &Request) -> kube_client::Result<Response<K>>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    Ok(match request {
        Request::Page(params) => api.list_page(params).await?.map(|item| item.map(Frame::Page)).boxed(),
        Request::Watch(params, version) => {
            api.watch(params, version).await?.map(|item| item.map(Frame::Watch)).boxed()
        }
        Request::Verify(params) => {
            drop(api.list_page(params).await?);
            futures::stream::empty().boxed()
        }
    })
}
