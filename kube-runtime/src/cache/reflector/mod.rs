//! Caches that a watcher keeps current.

mod handle;
mod lookup;
pub mod store;

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::Stream;
use kube_client::Resource;

use self::store::Writer;
pub use self::{
    handle::ReflectHandle,
    lookup::Lookup,
    store::{Store, store, store_shared},
};
pub use super::Index;
use super::Stored;
pub use crate::object::{ObjectRef, ObjectRefExtra};
use crate::watch::{
    handover::{self, Handover},
    health::Visibility,
    watcher::{self, Event},
};

/// Writes a watcher's events to a store, and passes them on.
///
/// Each event is in the store before it is passed on. The reflector adds an [`Event::Delete`] for each object that
/// vanished unseen: those that a new list lacks, before its `InitDone`, and one whose name was taken by an object of
/// another UID, before that object. An object that does not decode keeps its last good value until it is deleted.
///
/// Nothing happens unless the stream is polled.
///
/// The store is packed if `stream` is a watcher itself, with or without `default_backoff`. Behind any other adapter,
/// which might change the objects, it keeps them decoded.
///
/// ```no_run
/// use futures::StreamExt;
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_client::Api;
/// use kube_runtime::{metadata_watcher, reflector, watcher};
///
/// # async fn example(pods: Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
/// let (reader, writer) = reflector::store();
/// let events = metadata_watcher(pods, watcher::Config::default().without_managed_fields());
/// tokio::spawn(reflector(writer, events).for_each(|_| async {}));
/// reader.wait_until_ready().await?;
/// println!("{} pods", reader.len());
/// # Ok(())
/// # }
/// ```
pub fn reflector<K, S>(writer: Writer<K>, stream: S) -> Reflect<S, K>
where
    K: Resource + Clone + 'static,
    S: Stream<Item = watcher::Result<Event<K>>>,
{
    Reflect { stream, writer, gone: Vec::new().into_iter(), held: None }
}

pin_project_lite::pin_project! {
    /// The stream of [`reflector()`].
    #[must_use = "streams do nothing unless polled"]
    pub struct Reflect<S, K> {
        #[pin]
        stream: S,
        writer: Writer<K>,
        // Deletes to announce before `held`.
        gone: std::vec::IntoIter<Stored<K>>,
        held: Option<watcher::Result<Event<K>>>,
    }
}

impl<S, K> Stream for Reflect<S, K>
where
    K: Resource + Clone + 'static,
    S: Stream<Item = watcher::Result<Event<K>>>,
{
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let mut this = self.project();
        loop {
            if let Some(object) = this.gone.find_map(|gone| gone.object()) {
                return Poll::Ready(Some(Ok(Event::Delete(Arc::unwrap_or_clone(object)))));
            }
            if let Some(item) = this.held.take() {
                return Poll::Ready(Some(item));
            }
            let (polled, Handover { source, control }) = handover::poll(this.stream.as_mut(), cx);
            let Poll::Ready(item) = polled else {
                this.writer.0.sweep_copies();
                return Poll::Pending;
            };
            let Some(item) = item else { return Poll::Ready(None) };
            if let (Ok(Event::InitDone), Some(control)) = (&item, control) {
                this.writer.0.cache().set_list_control(control);
            }
            let gone = match &item {
                Ok(event) => this.writer.0.apply_event(event, source),
                Err(error) => Vec::from_iter(this.writer.0.apply_error(error, Visibility::Events)),
            };
            if gone.is_empty() {
                return Poll::Ready(Some(item));
            }
            *this.gone = gone.into_iter();
            *this.held = Some(item);
        }
    }
}

impl<S, K> fmt::Debug for Reflect<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflect").field("writer", &self.writer).finish_non_exhaustive()
    }
}
