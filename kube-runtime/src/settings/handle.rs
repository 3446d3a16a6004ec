//! The handle through which a program reads its settings.
//!
//! One task writes [`Published`], in the order of its fields. So whoever hears of a change finds the new value and
//! its status.

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Builder, Invalid, Source, Values};
use crate::clusters::Cause;

/// A typed value that follows a ConfigMap. Clones share it.
///
/// An invalid edit keeps the last good value. Deleting the ConfigMap restores the default, or keeps the last
/// value if there is none. It stops following when the last clone and stream of changes are dropped.
pub struct Settings<T> {
    pub(super) published: Arc<Published<T>>,
    pub(super) task: Arc<AbortOnDropHandle<()>>,
}

pub(super) struct Published<T> {
    pub(super) value: ArcSwap<T>,
    pub(super) status: Mutex<SettingsStatus>,
    pub(super) changed: watch::Sender<()>,
}

/// A snapshot of how [`Settings`] are doing, for metrics and diagnosis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SettingsStatus {
    /// The ConfigMap, as `namespace/name` if it comes from the API.
    pub config_map: String,
    /// Whether it exists.
    pub exists: bool,
    /// Whether its present data is invalid, so that an earlier value is in force.
    pub rejected: bool,
    /// How many edits have been rejected.
    pub rejections: u64,
    /// Why the latest of them was. This stays after the ConfigMap is mended.
    pub last_rejection: Option<Invalid>,
    /// The keys of the last valid version that the parser did not read.
    pub unknown_keys: Vec<String>,
    /// Why the ConfigMap cannot be watched just now.
    pub watch_error: Option<Cause>,
}

impl<T: PartialEq + Send + Sync + 'static> Settings<T> {
    /// Describes settings that `parse` makes of the ConfigMap `name`. [`Builder::start`] loads them.
    ///
    /// `parse` is a function of your own, [`Values::deserialize`], or `|values| values.document("config.yaml")`.
    /// It runs on a blocking thread, and a panic in it rejects that version.
    pub fn watch(
        source: impl Source,
        name: &str,
        parse: impl Fn(&Values) -> Result<T, Invalid> + Send + Sync + 'static,
    ) -> Builder<T> {
        Builder::new(source.describe(name), source.updates(name), Arc::new(parse))
    }
}

impl<T> Settings<T> {
    /// The value in force. This never blocks. Take it once for a reconcile, so that its fields belong together.
    pub fn get(&self) -> Arc<T> {
        self.published.value.load_full()
    }

    /// Yields after a different value has been stored since this call. It never ends.
    ///
    /// Changes that come while the stream is not polled yield one item. Pass it to a controller's
    /// `reconcile_all_on` to roll each change out to every object.
    pub fn changes(&self) -> impl Stream<Item = ()> + Send + Sync + Unpin + 'static + use<T> {
        // The sender is kept too, so that the stream outlives a source that ends.
        let keep_alive = (self.task.clone(), self.published.changed.clone());
        let receiver = self.published.changed.subscribe();
        Box::pin(stream::unfold((receiver, keep_alive), |(mut receiver, keep_alive)| async move {
            receiver.changed().await.ok()?;
            Some(((), (receiver, keep_alive)))
        }))
    }

    /// Rejections, unknown keys and the health of the watch.
    pub fn status(&self) -> SettingsStatus {
        self.published.status.lock().clone()
    }
}

impl<T> Clone for Settings<T> {
    fn clone(&self) -> Self {
        Self { published: self.published.clone(), task: self.task.clone() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Settings<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("value", &self.get()).field("status", &self.status()).finish()
    }
}
