//! Cleaning up before an object goes away.
//!
//! Every write is guarded by the object's resource version. After a conflict the object is read again and
//! the write repeated, so other controllers' finalizers survive, and an object that has been deleted or
//! recreated under the same name is left alone. This needs `patch` and `get` on the kind.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{TryFuture, TryFutureExt};
use kube_client::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{backoff::ExponentialBackoff, controller::Action};

const MAX_CONFLICTS: usize = 10;

/// What [`finalizer()`] asks its reconciler to do. Both must be safe to repeat.
#[derive(Debug)]
pub enum Event<K> {
    /// Bring the world in line with the object, which has the finalizer.
    Apply(Arc<K>),
    /// Undo what `Apply` did, however far that got. The finalizer is removed once this returns `Ok`.
    Cleanup(Arc<K>),
}

/// Why [`finalizer()`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error<ReconcileErr> {
    /// The reconciler failed on [`Event::Apply`].
    #[error("apply failed: {0}")]
    ApplyFailed(#[source] ReconcileErr),
    /// The reconciler failed on [`Event::Cleanup`], so the finalizer stays.
    #[error("cleanup failed: {0}")]
    CleanupFailed(#[source] ReconcileErr),
    /// The finalizer could not be added, so the reconciler did not run.
    #[error("cannot add the finalizer: {0}")]
    AddFinalizer(#[source] kube_client::Error),
    /// The finalizer could not be removed after a successful cleanup.
    #[error("cannot remove the finalizer: {0}")]
    RemoveFinalizer(#[source] kube_client::Error),
    /// The object has no name.
    #[error("the object has no name")]
    UnnamedObject,
    /// The finalizer's name is empty or holds white space.
    #[error("the finalizer's name is empty or holds white space")]
    InvalidFinalizer,
}

/// Reconciles an object under a finalizer, which holds up its deletion until cleanup has succeeded.
///
/// | The object | What happens |
/// | --- | --- |
/// | is live | The finalizer is added if it is missing, then `Apply` runs on the updated object |
/// | is being deleted, and has the finalizer | `Cleanup` runs, and any `Ok` removes the finalizer |
/// | is being deleted without it, or turns out to be gone | Nothing |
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
/// If the reconciler or a write fails. `api` must be scoped to the object's namespace.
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
    let latest = settle(api, Edit::Add(finalizer_name), obj).await.map_err(Error::AddFinalizer)?;
    let Some(obj) = latest.map(|it| it.object).filter(|obj| has(obj.meta(), finalizer_name)) else {
        return Ok(Action::await_change());
    };
    if obj.meta().deletion_timestamp.is_none() {
        return TryFutureExt::into_future(reconcile(Event::Apply(obj))).await.map_err(Error::ApplyFailed);
    }
    let cleanup = TryFutureExt::into_future(reconcile(Event::Cleanup(obj.clone())));
    let action = cleanup.await.map_err(Error::CleanupFailed)?;
    remove(api, finalizer_name, obj).await.map_err(Error::RemoveFinalizer)?;
    Ok(action)
}

/// Adds a finalizer, making no request if `obj` has it already.
///
/// Returns the object as it is afterwards, or `None` if it is being deleted, is gone or has been recreated.
///
/// # Errors
///
/// If a request fails, or ten retries in a row meet a conflict.
pub async fn add<K>(
    api: &Api<K>,
    finalizer_name: &str,
    obj: Arc<K>,
) -> kube_client::Result<Option<Settled<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let latest = settle(api, Edit::Add(finalizer_name), obj).await?;
    Ok(latest.filter(|settled| settled.object.meta().deletion_timestamp.is_none()))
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
/// If a request fails, or ten retries in a row meet a conflict.
pub async fn remove<K>(api: &Api<K>, finalizer_name: &str, obj: Arc<K>) -> kube_client::Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    settle(api, Edit::Remove(finalizer_name), obj).await.map(drop)
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Add(&'a str),
    Remove(&'a str),
}

impl Edit<'_> {
    /// The list to write, or `None` if there is nothing to do.
    fn plan(self, meta: &ObjectMeta) -> Option<Vec<String>> {
        let present = meta.finalizers.iter().flatten().cloned();
        match self {
            // The server refuses new finalizers once deletion has begun.
            Self::Add(name) if has(meta, name) || meta.deletion_timestamp.is_some() => None,
            Self::Add(name) => Some(present.chain([name.to_owned()]).collect()),
            Self::Remove(name) => has(meta, name).then(|| present.filter(|other| other != name).collect()),
        }
    }
}

fn has(meta: &ObjectMeta, name: &str) -> bool {
    meta.finalizers.iter().flatten().any(|finalizer| finalizer == name)
}

/// Makes the edit, and returns the latest state of the object unless it is gone or recreated.
async fn settle<K>(api: &Api<K>, edit: Edit<'_>, mut obj: Arc<K>) -> kube_client::Result<Option<Settled<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    let mut backoff = ExponentialBackoff::new(Duration::from_millis(5), Duration::from_millis(500));
    let mut conflicts = 0;
    while let Some(finalizers) = edit.plan(obj.meta()) {
        let meta = obj.meta();
        let name = meta.name.as_deref().unwrap_or_default();
        // Through an `Api` of another scope, a 404 or a conflict says nothing about this object.
        let in_scope = meta.namespace.is_none() || meta.namespace.as_deref() == api.namespace();
        let mut conflict = None;
        // An object that was built by hand has no version to guard by, so it is read first.
        if conflicts > 0 || meta.resource_version.as_deref().is_some_and(|version| !version.is_empty()) {
            let patch =
                json!({ "metadata": { "resourceVersion": meta.resource_version, "finalizers": finalizers } });
            match api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await {
                Err(error) if in_scope && code(&error) == Some(404) => return Ok(None),
                Err(error) if in_scope && code(&error) == Some(409) && conflicts < MAX_CONFLICTS => {
                    conflict = Some(error);
                }
                result => return result.map(|new| Some(Settled { object: Arc::new(new), written: true })),
            }
        }
        conflicts += 1;
        if conflicts > 1 {
            tokio::time::sleep(backoff.next_delay()).await;
        }
        obj = match api.get_opt(name).await {
            Ok(Some(latest)) if meta.uid.is_none() || latest.meta().uid == meta.uid => Arc::new(latest),
            Ok(_) => return Ok(None),
            // Without the right to `get`, the conflict is the real news, and the watch brings the object.
            Err(error) => return Err(conflict.filter(|_| code(&error) == Some(403)).unwrap_or(error)),
        };
    }
    Ok(Some(Settled { object: obj, written: false }))
}

fn code(error: &kube_client::Error) -> Option<u16> {
    match error {
        kube_client::Error::Api(status) => Some(status.code),
        _ => None,
    }
}
