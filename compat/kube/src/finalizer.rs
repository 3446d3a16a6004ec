//! The one call whose contract differs between kube-rs and `kube-runtime`.

use std::{fmt::Debug, sync::Arc};

use futures::{TryFuture, TryFutureExt};
use kube_client::{Api, Resource};
use kube_runtime::{
    controller::Action,
    finalizer::{Error, Event},
};
use serde::de::DeserializeOwned;

/// [`kube_runtime::finalizer()`], except that any `Ok` of a cleanup removes the finalizer, even a requeue.
///
/// # Errors
///
/// As for [`kube_runtime::finalizer()`].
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
    let mut returned = Action::await_change();
    let hide_requeue = |event| {
        reconcile(event).map_ok(|action| {
            returned = action;
            Action::await_change()
        })
    };
    kube_runtime::finalizer(api, finalizer_name, obj, hide_requeue).await?;
    Ok(returned)
}
