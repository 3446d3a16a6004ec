//! Makes the requests that the machine decides on, and turns their responses into steps.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{
    FutureExt, Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube_client::{
    Api,
    api::{Frame, ListEvent, WatchEvent},
    core::watch::Bookmark,
    error::ResponseError,
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{
    Config, Error, ListControl, WatchStep,
    checker::Checker,
    fault::Fault,
    machine::{End, Machine, Request, Start},
    replay::{Seen, Verdict},
    summary::Summary,
};
use crate::{object::parse_version, watch::moment::Moment};

const END_MARKER: &str = "k8s.io/initial-events-end";

/// Lists and watches for as long as it is polled. The stream never ends.
pub(crate) fn steps<K: DeserializeOwned>(
    api: Api<K>,
    config: Config,
    control: Arc<ListControl>,
) -> impl Stream<Item = WatchStep<K>> + Send + Unpin {
    let decoder = api.kept_decoder();
    untyped_steps(api.untyped(), config, control).map(move |step| step.typed(&decoder))
}

pub(crate) fn untyped_steps(
    api: Api<()>,
    config: Config,
    control: Arc<ListControl>,
) -> BoxStream<'static, Step> {
    // The errors of such a client would only fill the log.
    if api.client().is_offline() {
        return stream::pending().boxed();
    }
    let mut driver = Driver::new(api, config, control);
    stream::poll_fn(move |cx| driver.poll_step(cx).map(Some)).boxed()
}

type Step = WatchStep<()>;

/// Where the current request stands.
enum Exchange {
    Due,
    Opening(BoxFuture<'static, kube_client::Result<Self>>),
    Page(BoxStream<'static, kube_client::Result<ListEvent<Frame<()>>>>),
    Watch(BoxStream<'static, kube_client::Result<WatchEvent<Frame<()>>>>),
}

struct Driver {
    api: Api<()>,
    machine: Machine,
    control: Arc<ListControl>,
    exchange: Exchange,
    summary: Summary,
    checker: Checker,
    /// Ends a backoff, or the wait for the server. Moving one timer costs less than starting one for each event.
    timer: Option<Pin<Box<Sleep>>>,
    /// Whether the timer has been set for the present wait.
    waiting: bool,
    /// A streaming list has just ended, so its response is now an open watch.
    became_watch: bool,
    /// When a trial list was asked for. It answers no wish for a list until it has begun.
    trial_asked: Option<Moment>,
    /// The latest request was a list, which found that an optional kind is not served.
    is_unserved: bool,
}

impl Driver {
    fn new(api: Api<()>, config: Config, control: Arc<ListControl>) -> Self {
        let api = if config.managed_fields == Some(false) { api.without_managed_fields() } else { api };
        Self {
            api,
            machine: Machine::new(config),
            control,
            exchange: Exchange::Due,
            summary: Summary::default(),
            checker: Checker::default(),
            timer: None,
            waiting: false,
            became_watch: false,
            trial_asked: None,
            is_unserved: false,
        }
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        if std::mem::take(&mut self.became_watch) {
            return Poll::Ready(WatchStep::Connected);
        }
        loop {
            let step = match self.poll_exchange(cx) {
                Poll::Ready(step) => step,
                Poll::Pending => ready!(self.poll_timer(cx)),
            };
            self.waiting = false;
            if let Some(step) = step {
                return Poll::Ready(step);
            }
        }
    }

    fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<Option<Step>> {
        self.control.wake_on_wish(cx.waker());
        // Whoever asks may have just installed the kind.
        if self.is_unserved && self.control.take_wish() {
            return Poll::Ready(self.send());
        }
        if !self.machine.is_listing() && self.control.take_wish() {
            self.machine.handle_list_wish(Instant::now());
            // A backoff is kept to. A request under way is given up.
            if !matches!(self.exchange, Exchange::Due) {
                return Poll::Ready(self.send());
            }
        }
        if !self.machine.is_listing()
            && self.checker.poll_divergence(cx, &self.api, &mut self.machine, &self.summary).is_ready()
        {
            return Poll::Ready(self.on_divergence());
        }
        Poll::Ready(match &mut self.exchange {
            Exchange::Due if self.machine.not_before().is_some() => return Poll::Pending,
            Exchange::Due => self.send(),
            Exchange::Opening(opening) => match ready!(opening.poll_unpin(cx)) {
                Ok(response) => self.on_open(response),
                Err(error) => self.on_client_error(error, Error::WatchStartFailed),
            },
            Exchange::Page(page) => match ready!(page.poll_next_unpin(cx)) {
                Some(Ok(event)) => self.on_page_event(event),
                Some(Err(error)) => self.on_client_error(error, Error::WatchFailed),
                None => self.on_end(),
            },
            Exchange::Watch(watch) => match ready!(watch.poll_next_unpin(cx)) {
                Some(Ok(event)) if self.machine.is_listing() => self.on_streaming_list_event(event),
                Some(Ok(event)) => self.on_watch_event(event),
                Some(Err(error)) => self.on_client_error(error, Error::WatchFailed),
                None => self.on_end(),
            },
        })
    }

    /// Waits for the end of a backoff, for a relist to fall due, or for the patience with the server to run out.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<Option<Step>> {
        let next_request = self.machine.not_before().or(self.machine.relist_due());
        let patience = self.machine.patience();
        let deadline = || match self.exchange {
            Exchange::Due => next_request.unwrap_or_else(Instant::now),
            _ => next_request.into_iter().fold(Instant::now() + patience, Instant::min),
        };
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline())));
        if !self.waiting {
            timer.as_mut().reset(deadline());
            self.waiting = true;
        }
        ready!(timer.poll_unpin(cx));
        Poll::Ready(if next_request == Some(timer.deadline()) {
            self.send()
        } else if self.machine.is_replaying() && matches!(self.exchange, Exchange::Watch(_)) {
            self.on_divergence()
        } else {
            self.on_fault(Fault::Stalled, Error::Stalled(patience))
        })
    }

    fn send(&mut self) -> Option<Step> {
        self.is_unserved = false;
        let request = self.machine.next_request(Instant::now());
        let asked = if self.machine.may_be_stale() { Moment::LONG_AGO } else { Moment::now() };
        self.trial_asked = self.machine.is_trial_list().then_some(asked);
        if self.machine.asks_for_new_list() && self.trial_asked.is_none() {
            self.control.note_asked(asked);
        }
        self.exchange = Exchange::Opening(open(self.api.clone(), request).boxed());
        None
    }

    fn on_open(&mut self, response: Exchange) -> Option<Step> {
        self.exchange = response;
        match self.machine.handle_open(Instant::now()) {
            Start::List => {
                self.trial_asked.take().into_iter().for_each(|asked| self.control.note_asked(asked));
                self.summary.clear();
                self.checker = Checker::default();
                Some(WatchStep::ListStarted)
            }
            Start::LaterPage => None,
            Start::Watch => {
                self.checker.handle_watch_start(&self.machine, &self.summary);
                Some(WatchStep::Connected)
            }
            Start::TooLate => self.send(),
        }
    }

    fn on_divergence(&mut self) -> Option<Step> {
        tracing::info!(
            url = self.api.resource_url(),
            "the server may have been restored, so it is listed again"
        );
        self.machine.handle_divergence();
        self.exchange = Exchange::Due;
        None
    }

    fn on_listed(&mut self, frame: Frame<()>) -> Option<Step> {
        self.summary.add(&frame.identity(), |hasher| hasher.of_content(&frame));
        Some(WatchStep::Listed(frame))
    }

    fn on_page_event(&mut self, event: ListEvent<Frame<()>>) -> Option<Step> {
        match event {
            ListEvent::Metadata(list) => {
                self.machine.handle_page_metadata(list.continue_, list.resource_version);
                None
            }
            ListEvent::Object(frame) => {
                self.machine.handle_version(None);
                self.on_listed(frame)
            }
        }
    }

    fn on_streaming_list_event(&mut self, event: WatchEvent<Frame<()>>) -> Option<Step> {
        match event {
            WatchEvent::Added(frame) => self.on_listed(frame),
            WatchEvent::Bookmark(bookmark) if is_end_marker(&bookmark) => {
                self.machine.handle_marker(bookmark.metadata.resource_version);
                self.became_watch = true;
                Some(WatchStep::ListFinished { version: self.version() })
            }
            WatchEvent::Error(status) => self.on_fault(Fault::of_status(&status), Error::WatchError(status)),
            // Nothing but additions comes before the marker of a real streaming list.
            WatchEvent::Modified(_) | WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => {
                tracing::debug!(url = self.api.resource_url(), "the server ignores streaming lists");
                self.exchange = Exchange::Due;
                self.machine.handle_streaming_ignored();
                None
            }
        }
    }

    fn on_watch_event(&mut self, event: WatchEvent<Frame<()>>) -> Option<Step> {
        match event {
            WatchEvent::Added(frame) | WatchEvent::Modified(frame) => self.on_change(frame, false),
            WatchEvent::Deleted(frame) => self.on_change(frame, true),
            WatchEvent::Bookmark(bookmark) if self.machine.is_replaying() => {
                // A server that lags may send one from before the events. One from after them comes in their place.
                let version = parse_version(&bookmark.metadata.resource_version);
                if version >= self.machine.version().and_then(parse_version) {
                    self.on_divergence()
                } else {
                    None
                }
            }
            WatchEvent::Bookmark(bookmark) => {
                self.machine.handle_version(Some(&bookmark.metadata.resource_version));
                self.version().map(|version| WatchStep::Bookmark { version })
            }
            WatchEvent::Error(status) => self.on_fault(Fault::of_status(&status), Error::WatchError(status)),
        }
    }

    fn on_change(&mut self, frame: Frame<()>, is_deletion: bool) -> Option<Step> {
        let (object, content) = (frame.identity(), self.summary.hasher.of_content(&frame));
        let version = object.resource_version.as_deref();
        let seen = version.and_then(parse_version).map(|version| Seen { version, is_deletion, content });
        match self.machine.handle_event(version, seen) {
            Verdict::New => {}
            Verdict::Repeated => return None,
            Verdict::Confirmed => return self.version().map(|version| WatchStep::Bookmark { version }),
            Verdict::Diverged => return self.on_divergence(),
        }
        self.summary.remove(&object);
        if is_deletion {
            return Some(WatchStep::Deleted { frame, version: self.version() });
        }
        self.summary.add(&object, |_| content);
        Some(WatchStep::Applied { frame, version: self.version() })
    }

    fn version(&self) -> Option<String> {
        self.machine.version().map(str::to_owned)
    }

    fn on_end(&mut self) -> Option<Step> {
        self.exchange = Exchange::Due;
        let end = self.machine.handle_end(Instant::now());
        if matches!(end, End::Interrupted | End::ClosedEarly) {
            self.control.note_interruption();
        }
        match end {
            End::Routine | End::Interrupted => None,
            End::Listed => Some(WatchStep::ListFinished { version: self.version() }),
            End::RepeatedToken => {
                let error = ResponseError::Malformed("a page names itself as the next one");
                Some(WatchStep::Failed(Error::InitialListFailed(error.into())))
            }
            End::ClosedEarly => Some(WatchStep::Failed(Error::ClosedEarly)),
        }
    }

    fn on_client_error(
        &mut self,
        error: kube_client::Error,
        while_watching: fn(kube_client::Error) -> Error,
    ) -> Option<Step> {
        if self.control.is_optional() && error.status().is_some_and(|status| status.code == 404) {
            return self.on_unserved();
        }
        let wrap = if self.machine.is_listing() { Error::InitialListFailed } else { while_watching };
        self.on_fault(Fault::of(&error), wrap(error))
    }

    fn on_unserved(&mut self) -> Option<Step> {
        self.exchange = Exchange::Due;
        self.is_unserved = self.machine.is_listing();
        self.machine.handle_unserved(Instant::now());
        if let Some(asked) = self.trial_asked.take() {
            self.control.note_asked(asked);
        }
        self.is_unserved.then_some(WatchStep::Unserved)
    }

    fn on_fault(&mut self, fault: Fault, error: Error) -> Option<Step> {
        self.exchange = Exchange::Due;
        self.control.note_interruption();
        if self.machine.resume_suspended_watch(fault, Instant::now()) {
            let url = self.api.resource_url();
            tracing::warn!(url, %error, "cannot list again; watching on until the next try");
            return None;
        }
        if self.machine.handle_fault(fault, Instant::now()) {
            return Some(WatchStep::Failed(error));
        }
        tracing::debug!(url = self.api.resource_url(), %error, "trying another way");
        None
    }
}

fn is_end_marker(bookmark: &Bookmark) -> bool {
    let metadata = &bookmark.metadata;
    metadata.annotations.get(END_MARKER).is_some_and(|value| value == "true")
        && !metadata.resource_version.is_empty()
}

async fn open(api: Api<()>, request: Request) -> kube_client::Result<Exchange> {
    Ok(match request {
        Request::Page(params) => Exchange::Page(api.list_frames(&params).await?.boxed()),
        Request::Watch(params, version) => {
            Exchange::Watch(api.watch_frames(&params, &version).await?.boxed())
        }
    })
}
