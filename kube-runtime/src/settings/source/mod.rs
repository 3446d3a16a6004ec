//! Where ConfigMaps come from.

mod api;
mod local;
mod topic;

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub use self::local::{FixedSource, ManualSource};
use crate::clusters::Cause;

/// What a [`Source`] knows of one ConfigMap. The same version may come more than once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// The ConfigMap as it is now.
    Present(Arc<ConfigMap>),
    /// It does not exist.
    Missing,
    /// It cannot be read just now. The next `Present` or `Missing` ends that.
    Failing(Cause),
}

/// Hands out ConfigMaps by name: an `Api<ConfigMap>` of one namespace, a [`FixedSource`] or a [`ManualSource`].
///
/// Through the API, each name costs one watch for all the listeners that use clones of one `Client`, and needs
/// `list` and `watch` on that name alone.
///
/// With `Api::all`, a ConfigMap is looked up in the client's default namespace.
pub trait Source: Send + Sync {
    /// The ConfigMap's state as soon as it is known, then each change.
    ///
    /// The built-in sources never wait for a reader. One that falls 32 versions behind skips to the latest.
    fn updates(&self, name: &str) -> BoxStream<'static, Update>;

    /// How messages refer to the ConfigMap.
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Calls `callback` with each version, or with `None` when the ConfigMap is missing.
    ///
    /// Calls come in order on a blocking thread, so a slow one holds up no other listener. After a panic the
    /// callback still gets the next version.
    ///
    /// ```no_run
    /// use k8s_openapi::api::core::v1::ConfigMap;
    /// use kube_runtime::settings::Source;
    ///
    /// # async fn example(config_maps: kube_client::Api<ConfigMap>) {
    /// let subscription = config_maps.on_change("network", |version| match version {
    ///     Some(config_map) => println!("{:?}", config_map.data),
    ///     None => println!("there is no ConfigMap"),
    /// });
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    fn on_change(&self, name: &str, callback: impl FnMut(Option<&ConfigMap>) + Send + 'static) -> Subscription
    where
        Self: Sized,
    {
        let (mut updates, config_map) = (self.updates(name), self.describe(name));
        let callback = Arc::new(Mutex::new(callback));
        let task = tokio::spawn(async move {
            let mut delivered = None;
            while let Some(update) = updates.next().await {
                let version = match update {
                    Update::Present(version) => Some(version),
                    Update::Missing => None,
                    Update::Failing(_) => continue,
                };
                if delivered.as_ref() == Some(&version) {
                    continue;
                }
                delivered = Some(version.clone());
                let callback = callback.clone();
                let call = tokio::task::spawn_blocking(move || callback.lock()(version.as_deref()));
                if call.await.is_err() {
                    tracing::error!(config_map, "a ConfigMap's callback panicked");
                }
            }
        });
        Subscription { _task: AbortOnDropHandle::new(task) }
    }
}

impl<S: Source + ?Sized> Source for Arc<S> {
    fn updates(&self, name: &str) -> BoxStream<'static, Update> {
        (**self).updates(name)
    }

    fn describe(&self, name: &str) -> String {
        (**self).describe(name)
    }
}

/// Keeps a callback of [`Source::on_change`] registered. A call that has begun still finishes after the drop.
#[derive(Debug)]
#[must_use = "the callback is unregistered when this is dropped"]
pub struct Subscription {
    _task: AbortOnDropHandle<()>,
}
