//! Cleaning up before an object goes away.
//!
//! Every write is guarded by the object's resource version. After a conflict the object is read again and
//! the write repeated, so other controllers' finalizers survive, and an object that has been deleted or
//! recreated under the same name is left alone. This needs `patch` and `get` on the kind.
//!
//! A mutating admission webhook or policy may strip the finalizer, or put it back, while the server reports success.
//! That is an error which says so. For a time that doubles from 0.5 s to 30 s, further calls for that object and
//! finalizer give the same error without a write. Another controller that removes the finalizer in a write of its
//! own is not noticed.

mod edit;
mod error;
mod reverted;

use std::{fmt::Debug, sync::Arc};

use futures::{TryFuture, TryFutureExt};
use kube_client::{Api, Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;

pub(crate) use self::edit::{Echo, Edit, Settled};
pub use self::error::Error;
use super::Action;
use crate::consistency::Journal;

/// What [`finalizer()`] asks its reconciler to do. Both must be safe to repeat.
#[derive(Debug)]
pub enum Event<K> {
    /// Bring the world in line with the object, which has the finalizer.
    Apply(Arc<K>),
    /// Undo what `Apply` did, however far that got. The finalizer is removed once this returns
    /// [`Action::await_change`]. After a requeue it stays, and this runs again.
    Cleanup(Arc<K>),
}

/// Reconciles an object under a finalizer, which holds up its deletion until cleanup has succeeded.
///
/// | The object | What happens |
/// | --- | --- |
/// | is live | The finalizer is added if it is missing, then `Apply` runs on the updated object |
/// | is being deleted, and has the finalizer | `Cleanup` runs. The finalizer is removed, unless that fails or asks for a requeue |
/// | is being deleted without it, or turns out to be gone | Nothing |
///
/// Under a controller, adding the finalizer does not reconcile the object again. Removing it does only if the object has
/// other finalizers, which may be the same program's.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube_client::{Api, Error};
/// use kube_runtime::{controller::Action, finalizer};
///
/// # async fn publish(_: &ConfigMap) -> Result<(), Error> { Ok(()) }
/// # async fn withdraw(_: &ConfigMap) -> Result<(), Error> { Ok(()) }
/// async fn reconcile(api: &Api<ConfigMap>, map: Arc<ConfigMap>) -> Result<Action, finalizer::Error<Error>> {
///     finalizer(api, "example.com/published", map, |event| async {
///         match event {
///             finalizer::Event::Apply(map) => publish(&map).await?,
///             finalizer::Event::Cleanup(map) => withdraw(&map).await?,
///         }
///         Ok(Action::await_change())
///     })
///     .await
/// }
/// ```
///
/// # Errors
///
/// If the reconciler or a write fails, or a webhook reverts the write. `api` must be scoped to the object's namespace.
pub async fn finalizer<K, ReconcileFut>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> ReconcileFut,
) -> Result<Action, Error<ReconcileFut::Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
    ReconcileFut: TryFuture<Ok = Action>,
{
    if obj.meta().name.is_none() {
        return Err(Error::UnnamedObject);
    }
    if finalizer_name.is_empty() || finalizer_name.contains(char::is_whitespace) {
        return Err(Error::InvalidFinalizer);
    }
    let latest =
        Edit::Add(finalizer_name).apply(api, obj, Echo::Ignored).await.map_err(Error::AddFinalizer)?;
    let Some(obj) = latest.map(|it| it.object).filter(|obj| has(obj.meta(), finalizer_name)) else {
        return Ok(Action::await_change());
    };
    if obj.meta().deletion_timestamp.is_none() {
        return TryFutureExt::into_future(reconcile(Event::Apply(obj))).await.map_err(Error::ApplyFailed);
    }
    if let Some(journal) = Journal::current() {
        journal.begin_cleanup();
    }
    let cleanup = TryFutureExt::into_future(reconcile(Event::Cleanup(obj.clone())));
    let action = cleanup.await.map_err(Error::CleanupFailed)?;
    if action.runs_again() {
        return Ok(action);
    }
    Edit::Remove(finalizer_name)
        .apply(api, obj, Echo::TriggersIfHeld)
        .await
        .map_err(Error::RemoveFinalizer)?;
    Ok(action)
}

/// Removes a finalizer with no cleanup, as when its operator is uninstalled. It makes no request if `obj` lacks it. An object
/// that is gone or recreated is no error.
///
/// # Errors
///
/// If a request fails, or ten retries in a row meet a conflict. If a webhook puts the finalizer back, the error is
/// [`Service`](kube_client::Error::Service).
pub async fn remove<K>(api: &Api<K>, finalizer_name: &str, obj: Arc<K>) -> kube_client::Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Edit::Remove(finalizer_name).apply(api, obj, Echo::TriggersIfHeld).await.map(drop)
}

pub(crate) fn has(meta: &ObjectMeta, name: &str) -> bool {
    meta.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}
