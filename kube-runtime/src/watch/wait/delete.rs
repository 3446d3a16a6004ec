//! Deleting an object and waiting until it is gone.

use std::fmt::Debug;

use kube_client::{Api, Resource, api::DeleteParams};
use serde::de::DeserializeOwned;

use super::{await_condition, conditions::is_deleted};

/// Why [`delete_and_finalize`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server did not say which object it is deleting.
    #[error("the deleted object has no UID to wait for")]
    NoUid,
    /// The request to delete failed.
    #[error("cannot delete the object: {0}")]
    Delete(#[source] kube_client::Error),
    /// The deletion began, but could not be followed.
    #[error("cannot wait for the deletion: {0}")]
    Await(#[source] super::Error),
}

/// Deletes an object and waits, with no deadline, until its finalizers have let it go. A dry run does not wait.
///
/// It needs `delete`, `list` and `watch` on the kind.
///
/// # Errors
///
/// If the object cannot be deleted, which includes its not existing, or cannot be watched.
pub async fn delete_and_finalize<K>(
    api: Api<K>,
    name: &str,
    delete_params: &DeleteParams,
) -> Result<(), Error>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    // A `Status` instead of the object means that it is gone already.
    let lingering = api.delete(name, delete_params).await.map_err(Error::Delete)?.left();
    let Some(object) = lingering.filter(|_| !delete_params.dry_run) else { return Ok(()) };
    let uid = object.meta().uid.clone().ok_or(Error::NoUid)?;
    await_condition(api, name, is_deleted(&uid)).await.map(drop).map_err(Error::Await)
}
