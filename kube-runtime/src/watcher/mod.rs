//! Endless streams of the state of a kind: a list, then changes, and a new list whenever changes were missed.

mod config;
mod driver;
mod error;
mod machine;
mod page_size;

use std::{future::ready, task::Poll};

use futures::{Stream, StreamExt, stream};
use kube_client::{Api, Resource, core::PartialObjectMeta};
use serde::de::DeserializeOwned;

use self::driver::Driver;
pub(crate) use self::driver::{Step, steps};
pub use self::{
    config::{Config, InitialListStrategy, ListSemantic},
    error::{Error, Result},
};
pub use crate::backoff::ExponentialBackoff as DefaultBackoff;

/// One step in the state of a kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Event<K> {
    /// An object was created or changed.
    Apply(K),
    /// An object was deleted, or no longer matches the selectors.
    ///
    /// A bare watcher cannot tell what was deleted while it was disconnected. A [`reflector`](crate::reflector()) can,
    /// and adds those deletes.
    Delete(K),
    /// A list begins. If another list was under way, that one is void.
    Init,
    /// An object of the list.
    InitApply(K),
    /// The list is complete: what it did not hold does not exist.
    InitDone,
}

impl<K> Event<K> {
    /// Changes the event's object, if it has one.
    #[must_use]
    pub fn modify(mut self, change: impl FnOnce(&mut K)) -> Self {
        if let Self::Apply(object) | Self::Delete(object) | Self::InitApply(object) = &mut self {
            change(object);
        }
        self
    }
}

/// Lists and watches a kind, for as long as the stream is polled.
///
/// The stream never ends. After a fault it yields an [`Error`], waits, and resumes or lists again. An expired version
/// is routine and yields only the new list, unless it keeps happening. The wait is a deadline set at the fault, so time
/// that the caller spends elsewhere counts towards it.
///
/// ```no_run
/// use futures::StreamExt;
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::{Api, ResourceExt};
/// use kube_runtime::{WatchStreamExt, watcher};
///
/// # async fn example(pods: Api<Pod>) {
/// let mut changes = watcher(pods, watcher::Config::default()).applied_objects().boxed();
/// while let Some(change) = changes.next().await {
///     match change {
///         Ok(pod) => println!("{} changed", pod.name_any()),
///         Err(error) => eprintln!("{error}"),
///     }
/// }
/// # }
/// ```
pub fn watcher<K>(api: Api<K>, config: Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut driver = Driver::new(api, config);
    stream::poll_fn(move |cx| {
        loop {
            if let Step::Item(item) = std::task::ready!(driver.poll_step(cx)) {
                return Poll::Ready(Some(item));
            }
        }
    })
}

/// A [`watcher()`] that downloads only the metadata of objects.
pub fn metadata_watcher<K>(
    api: Api<K>,
    config: Config,
) -> impl Stream<Item = Result<Event<PartialObjectMeta<K>>>> + Send
where
    K: Resource + 'static,
{
    watcher(api.metadata(), config)
}

/// Follows one object by name: `Some` with each version, and `None` when it is absent or deleted.
///
/// It needs `list` and `watch` on that name alone. Like a [`watcher()`], it never ends, and may repeat a version.
pub fn watch_object<K>(api: Api<K>, name: &str) -> impl Stream<Item = Result<Option<K>>> + Send + use<K>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut listed = false;
    watcher(api, Config::default().named(name)).filter_map(move |item| {
        ready(match item {
            Ok(Event::Init) => {
                listed = false;
                None
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                listed = true;
                Some(Ok(Some(object)))
            }
            Ok(Event::InitDone) => (!listed).then_some(Ok(None)),
            Ok(Event::Delete(_)) => Some(Ok(None)),
            Err(Error::Undecodable(error)) if error.is_deletion() => Some(Ok(None)),
            Err(error) => {
                listed |= matches!(error, Error::Undecodable(_));
                Some(Err(error))
            }
        })
    })
}
