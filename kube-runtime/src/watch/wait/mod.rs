//! Waiting for one object to reach a state.

pub mod conditions;
pub mod delete;

use std::pin::pin;

use futures::StreamExt;
use kube_client::{Api, Resource};
use serde::de::DeserializeOwned;

pub use self::conditions::Condition;
use super::watcher;

/// Why a wait was given up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The object cannot be watched, for a reason that waiting will not mend.
    #[error("cannot watch the object: {0}")]
    ProbeFailed(#[source] watcher::Error),
}

/// Watches the object `name` until `cond` holds, and returns it as it was then, or `None` if it was absent.
///
/// There is no deadline, so wrap the call in [`tokio::time::timeout`]. It rides out broken connections and
/// server errors. A state that comes and goes during such a gap is not seen.
///
/// ```no_run
/// use std::time::Duration;
///
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_runtime::wait::{await_condition, conditions};
///
/// # async fn example(pods: kube_client::Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
/// let running = await_condition(pods, "web", conditions::is_pod_running());
/// tokio::time::timeout(Duration::from_secs(60), running).await??;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the server refuses the watch (400, 401, 403, 404 or 405), or the object does not decode.
pub async fn await_condition<K>(api: Api<K>, name: &str, cond: impl Condition<K>) -> Result<Option<K>, Error>
where
    K: Resource + DeserializeOwned + Send + 'static,
{
    let mut states = pin!(watcher::watch_object(api, name));
    loop {
        match states.next().await {
            Some(Ok(state)) if cond.matches_object(state.as_ref()) => return Ok(state),
            Some(Ok(_)) => {}
            Some(Err(error)) if is_lasting(&error) => return Err(Error::ProbeFailed(error)),
            Some(Err(error)) => tracing::warn!(name, %error, "still waiting for the object"),
            None => return Err(Error::ProbeFailed(watcher::Error::ClosedEarly)),
        }
    }
}

fn is_lasting(error: &watcher::Error) -> bool {
    use watcher::Error::*;
    let refusal = |code| matches!(code, 400 | 401 | 403..=405);
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
            kube_client::Error::Api(status) => refusal(status.code),
            other => matches!(other, kube_client::Error::Revoked | kube_client::Error::BuildRequest(_)),
        },
        WatchError(status) => refusal(status.code),
        NoResourceVersion | Undecodable(_) => true,
        ClosedEarly | Stalled(_) => false,
    }
}
