//! Cleaning up before an object goes away.
//!
//! Every write is guarded by the object's resource version. After a conflict the object is read again and
//! the write repeated, so other controllers' finalizers survive, and an object that has been deleted or
//! recreated under the same name is left alone. This needs `patch` and `get` on the kind.
//!
//! A mutating admission webhook or policy may strip the finalizer, or put it back, while the server reports success.
//! That is an error which says so. For a time that doubles from 0.5 s to 30 s, further calls for that object and
//! finalizer give the same error without a write.

mod edit;
mod error;
mod reverted;

use std::{fmt::Debug, sync::Arc};

use futures::{TryFuture, TryFutureExt};
use kube_client::{Api, Resource, api::ObjectMeta};
use serde::de::DeserializeOwned;

use self::edit::{Echo, Edit};
pub use self::error::Error;
use crate::{controller::Action, own_writes::Journal};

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
    under_finalizer(api, finalizer_name, obj, reconcile, |action| action.requeue_after().is_none()).await
}

/// `is_done` says whether a cleanup that has returned this action has finished.
pub(crate) async fn under_finalizer<K, ReconcileFut>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
    reconcile: impl FnOnce(Event<K>) -> ReconcileFut,
    is_done: fn(&Action) -> bool,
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
    if !is_done(&action) {
        return Ok(action);
    }
    Edit::Remove(finalizer_name)
        .apply(api, obj, Echo::TriggersIfHeld)
        .await
        .map_err(Error::RemoveFinalizer)?;
    Ok(action)
}

/// Adds a finalizer, making no request if `obj` has it already.
///
/// Returns the object as it is afterwards, or `None` if it is being deleted, is gone or has been recreated.
///
/// # Errors
///
/// If a request fails, or ten retries in a row meet a conflict. If a webhook strips the finalizer, the error is
/// [`Service`](kube_client::Error::Service).
pub async fn add<K>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
) -> kube_client::Result<Option<Settled<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Ok(Edit::Add(finalizer_name).apply(api, obj, Echo::Triggers).await?.filter(is_live))
}

/// [`add`], for a reconcile that goes on with the result: the write does not reconcile the object again.
#[doc(hidden)]
pub async fn add_quietly<K>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
) -> kube_client::Result<Option<Settled<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Ok(Edit::Add(finalizer_name).apply(api, obj, Echo::Ignored).await?.filter(is_live))
}

fn is_live<K: Resource>(settled: &Settled<K>) -> bool {
    settled.object.meta().deletion_timestamp.is_none()
}

/// The result of [`add`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Settled<K> {
    /// The object, with the finalizer.
    pub object: Arc<K>,
    /// Whether this call wrote it. If not, the object had it already, though perhaps not in the caller's copy.
    pub written: bool,
}

/// Removes a finalizer, making no request if `obj` lacks it. An object that is gone or recreated is no error.
///
/// # Errors
///
/// If a request fails, or ten retries in a row meet a conflict. If a webhook puts the finalizer back, the error is
/// [`Service`](kube_client::Error::Service).
pub async fn remove<K>(api: &Api<K>, finalizer_name: &str, obj: Arc<K>) -> kube_client::Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Edit::Remove(finalizer_name).apply(api, obj, Echo::Triggers).await.map(drop)
}

/// [`remove`], where the write does not reconcile the object again.
#[doc(hidden)]
pub async fn remove_quietly<K>(api: &Api<K>, finalizer_name: &str, obj: Arc<K>) -> kube_client::Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Edit::Remove(finalizer_name).apply(api, obj, Echo::Ignored).await.map(drop)
}

pub(crate) fn has(meta: &ObjectMeta, name: &str) -> bool {
    meta.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}
