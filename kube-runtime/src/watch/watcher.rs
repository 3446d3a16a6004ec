//! Endless streams of the state of a kind: a list, then changes, and a new list whenever changes were missed.

use std::{
    future::ready,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{Stream, StreamExt};
use kube_client::{Api, Resource, api::KeptDecoder, core::PartialObjectMeta};
use serde::de::DeserializeOwned;

pub use super::{
    backoff::ExponentialBackoff as DefaultBackoff,
    list_watch::{Config, Error, Event, InitialListStrategy, ListSemantic, Result},
};
use super::{
    follow::{Observation, follow},
    handover::{self, Source},
    list_watch::{self, ListControl, WatchStep},
};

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
///
#[doc = include_str!("faults.md")]
pub fn watcher<K>(api: Api<K>, config: Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let (control, decoder) = (Arc::<ListControl>::default(), api.kept_decoder());
    Watcher { steps: list_watch::steps(api, config, Arc::clone(&control)), control, decoder }
}

/// A type of its own, by which a reflector knows it.
struct Watcher<S, K> {
    steps: S,
    control: Arc<ListControl>,
    decoder: KeptDecoder<K>,
}

impl<S, K> Stream for Watcher<S, K>
where
    S: Stream<Item = WatchStep<K>> + Unpin + 'static,
    K: DeserializeOwned + 'static,
{
    type Item = Result<Event<K>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { steps, control, decoder } = self.get_mut();
        loop {
            let Some(step) = ready!(steps.poll_next_unpin(cx)) else { return Poll::Ready(None) };
            let offer = |frame| handover::offer_source::<Self, K>(Source { frame, decoder: *decoder });
            if let Some(item) = step.decode(offer) {
                if matches!(item, Ok(Event::InitDone)) {
                    handover::offer_control(control);
                }
                return Poll::Ready(Some(item));
            }
        }
    }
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
    follow(api, Config::default().named(name)).filter_map(|observation| {
        ready(match observation {
            Observation::Present(object) => Some(Ok(Some(object))),
            Observation::Deleted(_) | Observation::Listed { is_empty: true } => Some(Ok(None)),
            Observation::Undecodable(error) => Some(Err(Error::Undecodable(error))),
            Observation::Failed(error) => Some(Err(error)),
            // The list that shows an object to have vanished also says what is there now.
            Observation::Vanished(_) | Observation::Listed { is_empty: false } | Observation::Recovered => {
                None
            }
        })
    })
}
