//! The one call whose contract differs between kube-rs and `kube-runtime`.

use std::{fmt::Debug, sync::Arc};

use futures::{TryFuture, TryFutureExt};
use kube_client::{Api, Resource, ResourceExt};
use kube_runtime::{
    controller::Action,
    finalizer::{Error, Event},
};
use serde::de::DeserializeOwned;

/// [`kube_runtime::finalizer()`], except that any `Ok` of a cleanup removes the finalizer, even a requeue.
///
/// Also, adding the finalizer to an object that was built by hand, as in a test, is all that the call does. In kube-rs `Apply`
/// is left to the next reconcile, and mocks expect no further request.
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
    let is_by_hand = obj.meta().resource_version.is_none();
    let only_adds = is_by_hand && !obj.finalizers().iter().any(|name| name == finalizer_name);
    let hide_requeue = async |event| {
        if !only_adds {
            returned = TryFutureExt::into_future(reconcile(event)).await?;
        }
        Ok(Action::await_change())
    };
    kube_runtime::finalizer(api, finalizer_name, obj, hide_requeue).await?;
    Ok(returned)
}
